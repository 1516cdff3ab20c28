"""Futures: their specifications, trading hours, expiries and price limits."""
