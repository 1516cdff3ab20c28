"""The outside world behind two small protocols. Knows nothing of strategies."""
