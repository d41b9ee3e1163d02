"""The errors that a command reports in one line, with no traceback."""

from ..io._files import FormatError, MissingExtra


class UserError(Exception):
    """Something that the user can put right. The message names the cause and the cure."""


EXPECTED = (UserError, FormatError, MissingExtra, OSError, MemoryError)


def explain(error: BaseException) -> str:
    """The line for one of the `EXPECTED` errors."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename2 or error.filename}: {error.strerror}."
    return str(error) or type(error).__name__
