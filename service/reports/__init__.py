"""A run's figures and verdict, as files, a page and terminal output."""
