"""Keeps a spreadsheet from evaluating a CSV's cells, and undoes that on reading.

The guard is a leading apostrophe. A cell that already looks guarded gets one more, so
that taking one off always gives back what was there.
"""

import itertools
import re
from collections.abc import Sequence
from typing import Any

from subsa_jax.data.formats.base import Record
from subsa_jax.data.formats.cells import as_text
from subsa_jax.data.identity import row_id, stated_id

_SIGNED = re.compile(r"'*\s*[=@+-]")
_NUMBER = re.compile(r"\s*[+-][\d.,]*(\d[eE][+-]?\d+)?")


def is_formula(cell: Any) -> bool:
    """Tells whether a spreadsheet may evaluate this cell of a CSV."""
    return _is_signed(cell) and cell[0] != "'" and not _NUMBER.fullmatch(cell)


def guarded(record: Record, text_columns: Sequence[str]) -> Record:
    """Guards formulas and, since +44 would come back as 44, a text's signed number."""
    return {
        name: f"'{cell}"
        if _is_signed(cell) and (name in text_columns or not _NUMBER.fullmatch(cell))
        else cell
        for name, cell in record.items()
    }


def unguarded(record: Record, text_columns: Sequence[str], id_column: str) -> Record:
    """Takes the guards off a record that has one of our row ids.

    Some spreadsheets take them off themselves, and only CSV has them at all, so the
    id says whether an apostrophe belongs to the text.
    """
    if not any(map(_is_guarded, record.values())):
        return record
    if not (stated := stated_id(record, id_column)):
        return record
    bare = {name: without_guard(cell) for name, cell in record.items()}
    doubtful = [name for name in text_columns if _is_guarded(record.get(name))]
    for cells in itertools.product(*((bare[n], record[n]) for n in doubtful)):
        trial = bare | dict(zip(doubtful, cells, strict=True))
        if row_id(tuple(as_text(trial.get(n)) for n in text_columns)) == stated:
            return trial
    return bare


def without_guard(cell: Any) -> Any:
    """Takes off what looks like a guard."""
    return cell[1:] if _is_guarded(cell) else cell


def _is_signed(cell: Any) -> bool:
    return isinstance(cell, str) and bool(_SIGNED.match(cell))


def _is_guarded(cell: Any) -> bool:
    return _is_signed(cell) and cell[0] == "'"
