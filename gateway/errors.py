"""The kind of error that needs no traceback."""


class UserError(Exception):
    """Its message says what happened and what to do, and is all that a command prints."""
