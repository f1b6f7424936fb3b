"""Writes records as a table, in the format that the file's name implies."""

import csv
import gzip
import io
import itertools
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from subsa_jax.data import locations
from subsa_jax.data.formats import cells, files
from subsa_jax.data.formats.base import Record
from subsa_jax.data.formats.columns import fold
from subsa_jax.runtime import outputs
from subsa_jax.runtime.errors import InputError

_TEXT_FORMATS = ("csv", "tsv", "json", "jsonl")


def check_table_output(name: str, *, inputs: Iterable[str] = ()) -> None:
    """Refuses, before any long work, a table that could not be written."""
    locations.check_output(name, inputs=inputs)
    _output_format(Path(name))


def write_table(path: Path | None, records: Sequence[Record]) -> None:
    """Writes records, whole or not at all.

    Args:
        path: The file, or None for CSV on standard output.
        records: The rows. The columns are their keys, in the order first seen.

    Raises:
        InputError: If the file cannot be written or its format cannot hold a cell.
    """
    records = [{key: cells.plain(cell) for key, cell in r.items()} for r in records]
    names = list(dict.fromkeys(itertools.chain.from_iterable(records)))
    if path is None:
        _print(_encoded("csv", names, records))
        return
    kind = _output_format(path)
    with outputs.whole_file(path) as scratch, scratch.open("wb") as file:
        if kind == "parquet":
            from subsa_jax.data.formats.parquet import write_parquet

            write_parquet(file, names, records)
        elif kind == "xlsx":
            from subsa_jax.data.formats.workbook import write_workbook

            write_workbook(file, names, records, path)
        else:
            data = _encoded(kind, names, records)
            # With no time stamp, the same rows give the same bytes.
            file.write(gzip.compress(data, mtime=0) if files.is_gzipped(path) else data)


def add_columns(
    records: Sequence[Record], ours: dict[str, Sequence[Any]]
) -> tuple[list[Record], dict[str, str]]:
    """Appends our columns without overwriting any of the user's.

    Args:
        records: The user's rows, which are left unchanged.
        ours: For each new column, a value for each record.

    Returns:
        The longer records, and the new name of each of our columns that clashed,
        ignoring case, with one of the user's.
    """
    theirs = {fold(key) for record in records for key in record}
    taken = theirs | set(map(fold, ours))
    extended = [dict(record) for record in records]
    renames = {}
    for wanted, values in ours.items():
        name = wanted
        if fold(wanted) in theirs:
            while fold(name) in taken:
                name = f"subsa_{name}"
            taken.add(fold(name))
            renames[wanted] = name
        for record, value in zip(extended, values, strict=True):
            record[name] = cells.plain(value)
    return extended, renames


def _output_format(path: Path) -> str:
    kind = files.format_of(path)
    if kind in _TEXT_FORMATS or (
        kind not in ("", "txt") and not files.is_gzipped(path)
    ):
        return kind
    raise InputError(
        f"Cannot tell what format to give {path}. End its name with .csv, .tsv, .json "
        "or .jsonl (each may add .gz), .parquet or .xlsx."
    )


def _encoded(kind: str, names: Sequence[str], records: Sequence[Record]) -> bytes:
    if kind == "jsonl":
        text = "".join(cells.as_json(record) + "\n" for record in records)
    elif kind == "json":
        text = "[\n" + ",\n".join(map(cells.as_json, records)) + "\n]\n"
    else:
        text = _delimited(names, records, "," if kind == "csv" else "\t")
    return cells.as_utf8(text)


def _delimited(names: Sequence[str], records: Sequence[Record], separator: str) -> str:
    rows = [names, *([cells.as_text(r.get(name)) for name in names] for r in records)]
    # In these two cases, only a quoted header shows that a TSV's quotes aren't text.
    quote_all = separator == "\t" and (
        len(names) == 1 or any("\t" in cell for row in rows for cell in row)
    )
    quoting: Any = csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL
    lines = []
    for row in rows if names else ():
        # Told to end rows with LF, the csv module would leave a CR unquoted.
        line = io.StringIO()
        csv.writer(line, delimiter=separator, quoting=quoting).writerow(row)
        lines.append(line.getvalue().removesuffix("\r\n") + "\n")
    return "".join(lines)


def _print(data: bytes) -> None:
    if not hasattr(sys.stdout, "buffer"):  # A notebook, or redirected to a string.
        sys.stdout.write(data.decode())
        return
    sys.stdout.flush()
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
