"""The command line. Each command imports its heavy libraries itself, so the rest start fast."""
