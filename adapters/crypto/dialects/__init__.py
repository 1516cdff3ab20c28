"""What differs between exchanges: rate limits, error codes, and where each fact is found."""
