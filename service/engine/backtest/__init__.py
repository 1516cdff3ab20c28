"""The driver over a file of bars."""
