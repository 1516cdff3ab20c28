"""Recurrent reinforcement learning, after Moody and Saffell (2001)."""
