"""Checks on the arguments and flags that users give."""

import numbers
from collections.abc import Iterable, Sequence
from typing import Any

from subsa_jax.runtime.errors import InputError


def choice(name: str, value: str, choices: Iterable[str]) -> str:
    """Finds a choice however it is cased or hyphenated, or lists the choices."""
    spelled = {_plain(option): option for option in choices}
    if _plain(value) not in spelled:
        raise InputError(
            f"There is no {name} {value!r}. Choose from {', '.join(spelled.values())}."
        )
    return spelled[_plain(value)]


def listed(flag: str, given: Sequence[Any], every: Sequence[str], example: str) -> Any:
    """Gives a list flag's distinct items, with `every` in place of "all"."""
    if not given:
        raise InputError(f"Say what to run, as in --{flag}={example}.")
    spelled = (every if every and str(v).lower() == "all" else [v] for v in given)
    return tuple(dict.fromkeys(item for items in spelled for item in items))


def _plain(name: str) -> str:
    return str(name).strip().lower().replace("-", "").replace("_", "")


def check_count(name: str, value: object, *, least: int) -> None:
    """Refuses anything but a whole number of at least `least`."""
    is_whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not is_whole or int(value) < least:  # type: ignore[call-overload]
        raise InputError(
            f"The {name} must be a whole number, {least} or more, not {value!r}."
        )
