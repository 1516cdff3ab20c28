"""Many markets at once: their bars, their exchange rates, and imports of them."""
