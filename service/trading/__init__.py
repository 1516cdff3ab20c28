"""From a target to a position: switches, sizing, execution and reconciliation."""
