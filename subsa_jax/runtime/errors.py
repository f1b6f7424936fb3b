"""The one error that users are meant to see."""

import sys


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


def report(error: BaseException) -> None:
    """Prints an error as one line on stderr."""
    message = " ".join(str(error).splitlines())
    if isinstance(error, MemoryError):
        message = f"Out of memory ({first_line(error)}). Use fewer rows or picks."
    print(f"Error: {message}", file=sys.stderr, flush=True)
