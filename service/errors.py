"""The one error that the service raises for a user's mistake."""


class UserError(Exception):
    """The command cannot go on. The message names the cause and the mend."""
