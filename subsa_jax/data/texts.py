"""The text of each record, and its identity."""

import math
import unicodedata
from collections.abc import Iterator, Mapping, Set
from typing import Any

import numpy as np

from subsa_jax.data.formats.cells import as_text
from subsa_jax.data.identity import DIGEST_BYTES, Text, digest, encodable, row_id
from subsa_jax.data.tables import Record, Table
from subsa_jax.runtime.errors import InputError

__all__ = [
    "DIGEST_BYTES",
    "Text",
    "checked_texts",
    "digest",
    "encodable",
    "is_blank",
    "row_id",
    "text_of",
    "texts",
]

MAX_TEXT_CHARACTERS = 1_000_000
_INVISIBLE_CATEGORIES = frozenset({"Cc", "Cf", "Zl", "Zp", "Zs"})
# Fillers and variation selectors: letters, marks or symbols that show nothing.
_INVISIBLE = frozenset("\u034f\u115f\u1160\u2800\u3164\uffa0").union(
    map(chr, range(0xFE00, 0xFE10))
)


def texts(table: Table) -> Iterator[Text]:
    """Streams a text for each record: a string, or a tuple for several columns.

    Raises:
        InputError: If a cell is nested, or longer than `MAX_TEXT_CHARACTERS`.
    """
    for part in table.parts():
        for row, record in enumerate(part.records()):
            yield text_of(record, part, row)


def text_of(record: Record, table: Table, row: int) -> Text:
    """Gives the text of the record that is a table's `row`."""
    cells = [_text(record.get(name), table, row, name) for name in table.text_columns]
    return cells[0] if len(cells) == 1 else tuple(cells)


def _text(cell: Any, table: Table, row: int, name: str) -> str:
    def refuse(fault: str) -> InputError:
        where = f"{table.source}, row {row} (from 0), column {name!r}"
        return InputError(f"{where} {fault}, or choose other --text_columns.")

    if isinstance(cell, str):
        text = cell
    elif isinstance(cell, list) and all(isinstance(token, str) for token in cell):
        text = " ".join(cell)
    elif isinstance(cell, list | dict):
        raise refuse("holds a nested value, not a text. Flatten it")
    elif isinstance(cell, float) and math.isnan(cell):
        text = ""  # How pandas writes a missing text.
    elif isinstance(cell, bytes):
        try:
            text = cell.decode()
        except UnicodeDecodeError as error:
            raise refuse("holds bytes that are not UTF-8. Decode them") from error
    else:
        text = as_text(cell)
    if len(text) > MAX_TEXT_CHARACTERS:
        raise refuse(
            f"has {len(text):,} characters, over the limit of "
            f"{MAX_TEXT_CHARACTERS:,}. Shorten it"
        )
    return encodable(text)


def checked_texts(texts: Any) -> list[Text]:
    """Gives each text that a Python caller passed as the tuple of its parts."""
    # A mapping or a data frame would give its keys, and a set no fixed order.
    is_wrong = isinstance(texts, str | bytes | Mapping | Set) or not np.iterable(texts)
    if is_wrong or hasattr(texts, "columns"):
        raise InputError(
            f"texts must be a list of strings, not {type(texts).__name__}. Put a "
            "single text in a list; of a table, give one column."
        )
    checked: list[Text] = []
    for index, text in enumerate(texts):
        parts = (text,) if isinstance(text, str) else text
        is_row = isinstance(parts, list | tuple | np.ndarray) and np.iterable(parts)
        if not (is_row and len(parts) and all(isinstance(part, str) for part in parts)):
            raise InputError(
                f"texts[{index}] is {' '.join(repr(text).split()):.40}, not a string "
                "or a pair of strings. Remove or replace it."
            )
        checked.append(tuple(map(encodable, parts)))
    return checked


def is_blank(text: Text) -> bool:
    """Tells whether every part is empty, white space or invisible."""
    for character in text if isinstance(text, str) else "".join(text):
        category = unicodedata.category(character)
        if category not in _INVISIBLE_CATEGORIES and character not in _INVISIBLE:
            return False
    return True
