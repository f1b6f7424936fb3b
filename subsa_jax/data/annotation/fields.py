"""Carries a record's columns through an annotation tool, and back."""

import math
from collections.abc import Sequence
from typing import Any

from subsa_jax.data.formats.base import Record
from subsa_jax.data.formats.cells import as_text
from subsa_jax.data.identity import encodable
from subsa_jax.runtime.errors import InputError

# Both tools answer under this name.
ANSWER = "label"
# Every task has this field. Its value is the version of the layout described here.
MARK, VERSION = "subsa_task", 1
# A text that a tool cannot show under its own name is repeated under this, numbered.
SHOWN = "subsa_shown_"
# A column named like one of the tool's own fields travels under this prefix.
_OWN = "subsa_own_"
_MAX_EXACT_INTEGER = 2**53


def packed(
    record: Record, text_columns: Sequence[str], reserved: frozenset[str]
) -> Record:
    """Gives a task's fields: flat, valid as strict JSON, and clear of `reserved`."""
    fields = {}
    for name, cell in record.items():
        is_taken = name in reserved or name.startswith((_OWN, SHOWN, MARK))
        value = text_in(cell) if name in text_columns else _scalar(cell)
        fields[_OWN + name if is_taken else name] = value
    return fields | {MARK: VERSION}


def unpacked(fields: Record, reserved: frozenset[str], where: str) -> Record:
    """Gives back the columns that `packed` was given, without the tool's own."""
    if as_text(fields.get(MARK)).removesuffix(".0") not in ("", str(VERSION)):
        raise InputError(
            f"{where} is a task of version {fields[MARK]}, and this release reads "
            f"version {VERSION}. Upgrade subsa-jax."
        )
    return {
        name.removeprefix(_OWN): cell
        for name, cell in fields.items()
        if name not in reserved and not name.startswith((SHOWN, MARK))
    }


def text_in(cell: Any) -> str:
    """Spells a text cell as the string that its `row_id` was made from."""
    if isinstance(cell, list) and all(isinstance(token, str) for token in cell):
        cell = " ".join(cell)
    return (
        "" if isinstance(cell, float) and math.isnan(cell) else encodable(as_text(cell))
    )


def _scalar(cell: Any) -> Any:
    if isinstance(cell, int | float) and abs(cell) < _MAX_EXACT_INTEGER:
        return cell
    return as_text(cell) if isinstance(cell, list) else text_in(cell)
