"""Which model serves: retraining, checks before promotion, and the store of bundles."""
