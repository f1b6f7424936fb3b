"""Reads and writes xlsx workbooks."""

import contextlib
import datetime
import itertools
import math
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import openpyxl
from openpyxl.cell import WriteOnlyCell

from subsa_jax.data.formats import columns, header, workbook_form
from subsa_jax.data.formats.base import Form, Reader, Record, TableOptions
from subsa_jax.data.formats.cells import as_text
from subsa_jax.runtime.errors import InputError, first_line

MAX_UNZIPPED_BYTES = 500_000_000
# Excel's own limits.
MAX_ROWS, MAX_COLUMNS, MAX_CELL_CHARACTERS = 1_048_576, 16_384, 32_767
_MAX_EXACT_INTEGER = 10**15 - 1

# Excel spells what XML cannot hold as _x000D_, and openpyxl leaves that to us.
_TO_ESCAPE = re.compile(
    r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})"
)
_ESCAPED = re.compile(r"_x(00[01][0-9A-F]|005F|D[89A-F][0-9A-F]{2}|FFF[EF])_")


def open_workbook(path: Path, options: TableOptions) -> Reader:
    """Opens the sheet that was asked for, or the one with the text columns."""
    with _opened(path, data_only=True) as book:
        heads = {sheet.title: _head(sheet) for sheet in book.worksheets}
    title = _choose_sheet(heads, path, options)
    where = f"{path}, sheet {title!r}"
    found = header.find(heads[title], options)
    if not found and not options.column_names:
        raise header.not_found(heads[title], options.text_columns, where)
    names = header.Names(options.column_names or (found.cells if found else ()), where)

    def records() -> Iterator[Record]:
        start = found.line if found else 0
        for cells in itertools.islice(_rows(path, title), start, None):
            if any(cell not in ("", None) for cell in cells):
                yield names.record(cells, None)

    return Reader(names.named, records)


@contextlib.contextmanager
def _opened(path: Path, *, data_only: bool) -> Iterator[Any]:
    # Its warnings are about styles and extensions that it would drop on saving.
    warnings.filterwarnings("ignore", category=UserWarning, module="openpyxl")
    try:
        with path.open("rb") as file:
            size = sum(part.file_size for part in zipfile.ZipFile(file).infolist())
            if size > MAX_UNZIPPED_BYTES:
                raise InputError(
                    f"{path} unzips to {size:,} bytes, over the limit of "
                    f"{MAX_UNZIPPED_BYTES:,}. Save it as CSV, which has no limit."
                )
            book = openpyxl.load_workbook(file, read_only=True, data_only=data_only)
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # A wrong recorded size would hide rows.
            yield book
    except InputError:
        raise
    except Exception as error:  # Damage shows as a zip, XML, key or value error.
        raise InputError(
            f"Cannot read {path} as a workbook: {first_line(error)}. Save it as xlsx "
            "with no password, or name its real --input_format."
        ) from error


def _head(sheet: Any) -> list[header.Row]:
    top = itertools.islice(sheet.values, header.NUM_HEAD_LINES)
    rows = (
        header.Row(line, [as_text(_unescaped(cell)) for cell in cells])
        for line, cells in enumerate(top, 1)
    )
    return [row for row in rows if "".join(row.cells).strip()]


def _choose_sheet(
    heads: dict[str, list[header.Row]], path: Path, options: TableOptions
) -> str:
    if options.sheet:
        titles = [title for title in heads if columns.has_all([title], [options.sheet])]
        if not titles:
            raise InputError(
                f"{path} has no sheet {options.sheet!r}. Its sheets are "
                f"{columns.listing(heads)}. Choose with --sheet."
            )
        return options.sheet if options.sheet in titles else titles[0]
    filled = [title for title, head in heads.items() if head]
    if not filled:
        raise header.not_found([], options.text_columns, path)
    titles = [title for title in filled if header.find(heads[title], options)]
    if len(titles or filled) == 1:
        return (titles or filled)[0]
    if titles or options.column_names:
        raise InputError(
            f"{path} has several sheets that could be the table: "
            f"{columns.listing(titles or filled)}. Choose with --sheet."
        )
    widest = {title: max(heads[title], key=lambda row: row.width) for title in filled}
    present = "; ".join(
        f"{title!r} has {columns.listing(filter(None, row.cells))}"
        for title, row in widest.items()
    )
    raise InputError(
        f"No sheet of {path} has the columns {columns.listing(options.text_columns)}: "
        f"{present}. Choose with --text_columns and --sheet."
    )


def _rows(path: Path, title: str) -> Iterator[list[Any]]:
    """Streams values. A formula gives its saved result or, with none, itself.

    Scripts save a text that starts with "=" as a formula with no result. openpyxl
    shows either formulas or results, so a second pass follows the first, but only as
    far as there are formulas.
    """

    def cells(*, data_only: bool) -> Iterator[tuple[int, Any]]:
        with _opened(path, data_only=data_only) as book:
            yield from enumerate(book[title].iter_rows())

    results = cells(data_only=True)
    for index, row in cells(data_only=False):
        values = [cell.value for cell in row]
        if any(cell.data_type == "f" for cell in row):
            saved = next(other for at, other in results if at == index)
            values = [
                getattr(value, "text", value)  # An array formula is an object.
                if result.value is None and result.data_type != "str"
                else result.value
                for value, result in zip(values, saved, strict=True)
            ]
        yield list(map(_unescaped, values))


def _unescaped(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), cell)


def write_workbook(
    file: BinaryIO,
    names: Sequence[str],
    records: Iterable[Record],
    path: Path,
    form: Form | None = None,
) -> None:
    """Writes one sheet, in two passes.

    What Excel would round or evaluate is stored as text.
    """
    names = workbook_form.ordered(names, form) if form else names

    def rows() -> Iterator[list[Any]]:
        own = (map(record.get, names) for record in records)
        for cells in itertools.chain([names], own):
            yield [_stored(c, name, path) for name, c in zip(names, cells, strict=True)]

    # All cells are checked first, as openpyxl cannot abandon a sheet quietly.
    if len(names) > MAX_COLUMNS or next(itertools.islice(rows(), MAX_ROWS, None), None):
        raise InputError(
            f"Cannot write {path}: a sheet holds {MAX_ROWS - 1:,} rows of "
            f"{MAX_COLUMNS:,} columns at most. Write .csv, .jsonl or .parquet."
        )
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Sheet1")
    typed: Iterable[list[Any]] = ([_typed(sheet, v) for v in row] for row in rows())
    if form:
        typed = workbook_form.laid_out(sheet, names, typed, form)
    for row in typed:
        sheet.append(row)
    if form and form.classes:
        listed = workbook_form.class_sheet(book)
        for name in form.classes:
            listed.append([_typed(listed, _stored(name, form.label_column, path))])
    book.save(file)


def _stored(cell: Any, name: str, path: Path) -> Any:
    if cell is None or _fits_excel(cell):
        return cell
    text = _TO_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", as_text(cell))
    if len(text.encode("utf-16-le")) > 2 * MAX_CELL_CHARACTERS:
        raise InputError(
            f"Cannot write {path}: a cell of column {columns.listing([name])} is over "
            f"Excel's {MAX_CELL_CHARACTERS:,} characters. Write .csv, .jsonl or "
            ".parquet."
        )
    return text


def _fits_excel(cell: Any) -> bool:
    if isinstance(cell, int):
        return abs(cell) <= _MAX_EXACT_INTEGER
    if isinstance(cell, float):
        return math.isfinite(cell)
    if isinstance(cell, datetime.timedelta):
        return cell.microseconds % 1000 == 0 and 0 <= cell.days < 100_000
    # Excel's clock has no zones, starts in 1900 and counts milliseconds.
    return (
        isinstance(cell, datetime.date | datetime.time)
        and getattr(cell, "tzinfo", None) is None
        and getattr(cell, "year", 9999) > 1900
        and getattr(cell, "microsecond", 0) % 1000 == 0
        and getattr(cell, "nanosecond", 0) == 0
    )


def _typed(sheet: Any, value: Any) -> Any:
    if isinstance(value, str):
        cell = WriteOnlyCell(sheet, value)
        cell.data_type = "s"  # Not a formula, nor an error such as #N/A.
        cell.number_format = "@"  # Nor after someone edits it.
    elif isinstance(value, float):
        cell = WriteOnlyCell(sheet, repr(value))  # openpyxl would drop a digit.
        cell.data_type = "n"
    else:
        return value
    return cell
