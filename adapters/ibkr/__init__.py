"""Hang Seng futures through Interactive Brokers' gateway."""
