"""The error that a command reports in one line, with no traceback."""


class UserError(Exception):
    """Something that the user can put right. The message names the cause and the cure."""
