"""The driver on the wall clock, for paper and live trading."""
