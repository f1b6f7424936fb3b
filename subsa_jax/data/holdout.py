"""The mark on rows that are set aside as a test, which no command learns from."""

import re

from subsa_jax.data.formats.base import Record
from subsa_jax.data.formats.columns import fold

ROLE, TRAIN, HOLDOUT = "role", "train", "holdout"


def is_held_out(record: Record) -> bool:
    """Tells whether our `role` column, which may have taken a prefix, says so."""
    return any(
        isinstance(cell, str)
        and cell.strip().lower() == HOLDOUT
        and re.fullmatch(f"(subsa_)*{ROLE}", fold(name))
        for name, cell in record.items()
    )


def kept_out_lines(count: int, work: str) -> list[str]:
    """Counts the held-out texts that some work did not use, if there are any."""
    return [f"{count:,} held-out rows were kept out of {work}."] if count else []
