"""The one error that users are meant to see."""

import re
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


def without_flags(error: InputError, remedy: str) -> InputError:
    """Swaps a reader's advice for `remedy`, if it names flags that a command lacks."""
    fault, *advice = re.split(r"(?<=\.) (?=[A-Z])", str(error))
    fault = re.sub(r", or [^,]* --\w+\.$", ".", fault)
    kept = [re.sub(r", or [^,]* --\w+\.$", ".", sentence) for sentence in advice]
    if any(" --" in sentence for sentence in kept):
        kept = [*(sentence for sentence in kept if " --" not in sentence), remedy]
    return InputError(" ".join([fault, *kept]))


def report(error: BaseException) -> None:
    """Prints an error as one line on stderr."""
    message = " ".join(str(error).splitlines())
    if isinstance(error, MemoryError):
        message = f"Out of memory ({first_line(error)}). Use fewer rows or picks."
    print(f"Error: {message}", file=sys.stderr, flush=True)
