"""Spells cells of any type as text or as JSON, losing nothing."""

import base64
import datetime
import decimal
import json
from typing import Any, Self

import numpy as np


class WrittenFloat(float):
    """A JSON number that Python would spell another way, such as 1.50 or 1e3."""

    written: str

    def __new__(cls, written: str) -> Self:
        number = super().__new__(cls, written)
        number.written = str(written)
        return number


def plain(cell: Any) -> Any:
    """Replaces a NumPy value by Python's own."""
    return cell.tolist() if isinstance(cell, np.generic | np.ndarray) else cell


def as_text(cell: Any) -> str:
    """Spells a cell for a format that has only strings."""
    if isinstance(cell, str):
        return cell
    if cell is None:
        return ""
    if isinstance(cell, int | float | dict | list | tuple):
        return as_json(cell)
    if isinstance(cell, datetime.date | datetime.time):
        return cell.isoformat()
    if isinstance(cell, bytes):
        try:
            return cell.decode()
        except UnicodeDecodeError:
            return "base64:" + base64.b64encode(cell).decode()
    return str(cell)


def as_json(cell: Any) -> str:
    """Spells a cell as JSON. Unlike `json.dumps`, it keeps a number's digits."""
    cell = plain(cell)
    if isinstance(cell, dict):
        pairs = (f"{as_json(as_text(k))}: {as_json(v)}" for k, v in cell.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(cell, list | tuple):
        return "[" + ", ".join(map(as_json, cell)) + "]"
    if isinstance(cell, WrittenFloat):
        return cell.written
    if isinstance(cell, decimal.Decimal) and cell.is_finite():
        return str(cell)
    return json.dumps(cell, ensure_ascii=False, default=as_text)


def as_utf8(text: str) -> bytes:
    """Encodes text; a lone surrogate becomes the JSON escape that it came from."""
    return text.encode(errors="backslashreplace")
