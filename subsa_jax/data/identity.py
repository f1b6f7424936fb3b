"""What identifies a row, and how to find the columns that we added to it."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable

from subsa_jax.data.formats.base import Record
from subsa_jax.data.formats.cells import as_text
from subsa_jax.data.formats.columns import fold

Text = str | tuple[str, ...]

DIGEST_BYTES = 10
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_ROW_ID = re.compile(rf"r[0-9a-f]{{{2 * DIGEST_BYTES}}}")


def row_id(text: Text) -> str:
    """Names a row by its text alone, so the name survives sorting and a larger pool.

    Version 1 of the recipe, which saved labels rely on and which must not change:
    put each part in NFC, trim it and replace each run of white space by one space;
    join the parts with a line feed; take the 10-byte BLAKE2b digest of the UTF-8.
    The leading "r" stops spreadsheets from reading the digits as a number.
    """
    return "r" + digest(text).hex()


def digest(text: Text) -> bytes:
    """Gives the bytes that `row_id` spells."""
    parts = (text,) if isinstance(text, str) else text
    # No part holds a line feed once its white space is collapsed.
    joined = "\n".join(
        [" ".join(unicodedata.normalize("NFC", part).split()) for part in parts]
    )
    encoded = encodable(joined).encode()
    return hashlib.blake2b(encoded, digest_size=DIGEST_BYTES).digest()


def encodable(text: str) -> str:
    """Replaces any half of an emoji, which JSON can spell and no tokenizer accepts."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def our_column(columns: Iterable[str], name: str) -> str | None:
    """Finds a column of ours, which took a prefix if the user had one by its name."""
    pattern = f"(subsa_)*{name}".replace("_", "[_ ]")  # A tidied header says "Row ID".
    alike = (column for column in columns if re.fullmatch(pattern, fold(column)))
    return max(alike, key=lambda c: (len(fold(c)), c.count("_")), default=None)


def stated_id(record: Record, column: str | None) -> str:
    """Gives the `row_id` in a record's column; "" if it holds anything else."""
    cell = as_text(record.get(column)).strip().lower() if column else ""
    return cell if _ROW_ID.fullmatch(cell) else ""
