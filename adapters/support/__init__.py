"""Small helpers that the adapters and the service share."""
