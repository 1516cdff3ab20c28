"""`tillerd sweep`: a search for settings, and an honest test of the ones that it finds."""
