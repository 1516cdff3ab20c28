"""Index futures: their terms, trading hours, expiries and price limits."""
