"""Prices in, target position out. No clock, network, settings or orders."""
