"""The daemon, its books, and the two drivers of the core."""
