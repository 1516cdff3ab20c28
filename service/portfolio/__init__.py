"""Positions, their value and their size. These are pure functions, and part of the core."""
