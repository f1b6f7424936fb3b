"""Reads and writes Parquet."""

import contextlib
import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from subsa_jax.data.formats import columns
from subsa_jax.data.formats.base import Reader, Record
from subsa_jax.data.formats.cells import as_text, as_utf8
from subsa_jax.runtime.errors import InputError, first_line

_BATCH_ROWS = 2048
_GROUP_ROWS = 2**16  # Written at once.
_ARROW_ERRORS = (pa.ArrowException, ValueError, TypeError, OverflowError)


def open_parquet(path: Path) -> Reader:
    """Opens a Parquet file, to be read a batch at a time."""
    with _opened(path) as file:
        names = file.schema_arrow.names
    columns.check_distinct(names, path)

    def records() -> Iterator[Record]:
        with _opened(path) as file:
            for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
                yield from batch.to_pylist()

    return Reader(names, records)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        # Given a name and not a file, Arrow might take it for a URL.
        with path.open("rb") as file:
            yield pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    except (OSError, *_ARROW_ERRORS) as error:
        raise InputError(
            f"Cannot read {path} as Parquet: {first_line(error)}. "
            "Export it again, or name its real --input_format."
        ) from error


def write_parquet(
    file: BinaryIO, names: Sequence[str], records: Iterable[Record]
) -> None:
    """Writes records, in several passes.

    A column that no Arrow type holds exactly becomes text.
    """

    def groups() -> Iterator[list[list[Any]]]:
        waiting = iter(records)
        while group := list(itertools.islice(waiting, _GROUP_ROWS)):
            yield [[record.get(name) for record in group] for name in names]

    found: list[set[pa.DataType]] = [set() for _ in names]
    for group in groups():
        for seen, cells in zip(found, group, strict=True):
            seen.add(_own_type(cells))
    kinds = [
        _common_type(seen, (group[place] for group in groups()))
        for place, seen in enumerate(found)
    ]
    schema = pa.schema(zip((as_utf8(n).decode() for n in names), kinds, strict=True))
    with pq.ParquetWriter(file, schema) as writer:
        for group in groups():
            writer.write_table(pa.table(list(map(_array, group, kinds)), schema=schema))


def _own_type(cells: list[Any]) -> pa.DataType:
    zone = next((cell.tzinfo for cell in cells if hasattr(cell, "tzinfo")), None)
    # Arrow infers neither of the last two types.
    for make_type in (lambda: None, pa.uint64, lambda: pa.timestamp("ns", zone)):
        with contextlib.suppress(*_ARROW_ERRORS):
            array = pa.array(cells, make_type())
            if _same(cells, array.to_pylist()):
                # Parquet lacks some of Arrow's types, such as the empty struct.
                pq.write_table(pa.table({"trial": array[:0]}), io.BytesIO())
                return array.type
    return pa.string()


def _common_type(seen: set[pa.DataType], groups: Iterator[list[Any]]) -> pa.DataType:
    """Gives one type for a column whose groups have these."""
    if len(seen) == 1:
        return next(iter(seen))
    with contextlib.suppress(*_ARROW_ERRORS):
        schemas = [pa.schema([("cell", kind)]) for kind in sorted(seen, key=str)]
        (kind,) = pa.unify_schemas(schemas, promote_options="permissive").types
        if all(_same(cells, pa.array(cells, kind).to_pylist()) for cells in groups):
            return kind
    return pa.string()


def _array(cells: list[Any], kind: pa.DataType) -> pa.Array:
    if kind == pa.string():
        cells = [None if cell is None else as_utf8(as_text(cell)) for cell in cells]
    return pa.array(cells, kind)


def _same(cell: Any, stored: Any) -> bool:
    """Compares by value, allowing for NaN and for the nulls that fill a struct."""
    if isinstance(cell, dict) and isinstance(stored, dict):
        return all(_same(cell.get(key), stored.get(key)) for key in cell | stored)
    if isinstance(cell, list | tuple) and isinstance(stored, list):
        return len(cell) == len(stored) and all(map(_same, cell, stored))
    if isinstance(cell, bool) != isinstance(stored, bool):
        return False
    return bool(cell == stored or (cell != cell and stored != stored))
