"""Kill switches, loss limits and caps."""
