"""What drives the trader: a file on a simulated clock, or a feed on the wall clock."""
