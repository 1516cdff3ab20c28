"""Working orders at a venue: the order manager, exits, resting stops and reconciliation."""
