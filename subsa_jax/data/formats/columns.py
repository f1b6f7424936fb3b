"""Matches the column names that a user typed with those that a table has."""

import collections
import functools
import unicodedata
from collections.abc import Iterable, Sequence

from subsa_jax.runtime.errors import InputError

_MAX_LISTED = 40
_MAX_NAME_SHOWN = 40


@functools.lru_cache(maxsize=1024)
def fold(name: str) -> str:
    """Drops what people don't see as a difference: case and outer spaces."""
    return unicodedata.normalize("NFKC", name).lstrip("\ufeff").strip().casefold()


def has_all(present: Iterable[str], wanted: Iterable[str]) -> bool:
    """Tells whether each wanted name is present in some spelling."""
    return set(map(fold, wanted)) <= set(map(fold, present))


def listing(names: Iterable[str]) -> str:
    """Lists names on one line of bounded length."""
    shown = [
        repr(name if len(name) <= _MAX_NAME_SHOWN else name[:_MAX_NAME_SHOWN] + "...")
        for name in names
    ]
    if len(shown) > _MAX_LISTED:
        shown[_MAX_LISTED:] = [f"and {len(shown) - _MAX_LISTED} more"]
    return ", ".join(shown) or "none"


def resolve(
    present: Sequence[str], wanted: Sequence[str], where: object
) -> tuple[str, ...]:
    """Spells the text columns as the table does, preferring an exact match."""
    found = []
    for name in wanted:
        matches = [column for column in present if fold(column) == fold(name)]
        if not matches:
            raise InputError(
                f"{where} has no column {name!r}. Its columns are "
                f"{listing(present)}. Choose with --text_columns."
            )
        if len(matches) > 1 and name not in matches:
            raise InputError(
                f"In {where}, {name!r} could mean any of {listing(matches)}. "
                "Spell one exactly in --text_columns."
            )
        found.append(name if name in matches else matches[0])
    return tuple(found)


def check_distinct(names: Iterable[str], where: object) -> None:
    """Refuses repeated names, since a record could keep only one such column."""
    for name, count in collections.Counter(names).items():
        if count > 1:
            raise InputError(
                f"{where} has {count} columns named {listing([name])}. "
                "Give each its own name."
            )
