"""Reproductions of the two sources, on any file of bars."""
