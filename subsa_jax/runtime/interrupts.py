"""Makes Ctrl-C and SIGTERM end a command, wherever they arrive."""

import contextlib
import signal
import sys
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any


class _Interrupted(KeyboardInterrupt):
    """Raised on Ctrl-C. Unlike its base class, it supports weak references."""


class _Terminated(SystemExit):
    """Raised on SIGTERM. Unlike its base class, it supports weak references."""


@contextlib.contextmanager
def exit_on_signals() -> Iterator[None]:
    """Unwinds the block on Ctrl-C or SIGTERM, and exits with status 130 or 143.

    Unwinding removes any half-written file. Python discards an exception that is
    raised in a finalizer or a garbage-collection callback, where JAX spends much of
    its time, and some libraries discard them too. So if the interrupt is freed before
    the block has ended, it is raised again at the next function call.
    """
    received: list[int] = []
    report_unraisable = sys.unraisablehook

    def stop(number: int, _: FrameType | None) -> None:
        received.append(number)
        # The traceback holds this frame, so a local variable would form a cycle.
        raise new_interrupt(number)

    def new_interrupt(number: int) -> BaseException:
        error = _Interrupted() if number == signal.SIGINT else _Terminated(128 + number)
        finalizer = weakref.finalize(error, sys.setprofile, stop_at_next_call)
        stack.callback(finalizer.detach)
        return error

    def stop_at_next_call(frame: FrameType, event: str, _: Any) -> None:
        if event in ("call", "c_call"):
            stop(received[-1], frame)  # Raising also removes this profile function.

    def on_unraisable(unraisable: Any) -> None:
        if not issubclass(unraisable.exc_type, _Interrupted | _Terminated):
            report_unraisable(unraisable)

    with contextlib.ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            # A shell starts its background jobs with Ctrl-C ignored.
            if signal.getsignal(number) != signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, stop))
        stack.callback(setattr, sys, "unraisablehook", report_unraisable)
        sys.unraisablehook = on_unraisable
        try:
            yield
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)
        except Exception:
            if received:  # A library has turned the interrupt into an error of its own.
                sys.exit(128 + received[0])
            raise
