"""The one error that users are meant to see."""


class InputError(ValueError):
    """A file, flag or argument is wrong. The message names it and the remedy.

    Commands print the message as one line and exit with status 1.
    """


def first_line(error: BaseException) -> str:
    """Shortens a library's error to something that fits inside one of ours."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__
