"""The one error that this package raises for a user's mistake."""


class StrategyError(Exception):
    """Unusable settings, data or bundle. The message names the cause and the mend."""
