"""Trading hours, bar intervals and the wall clock."""
