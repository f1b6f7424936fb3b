"""Reads CSV and TSV. Every cell is a string."""

import csv
import dataclasses
import functools
import itertools
import re
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from subsa_jax.data.formats import header
from subsa_jax.data.formats.base import Reader, Record, TableOptions
from subsa_jax.data.formats.files import empty_file, read_lines
from subsa_jax.runtime.errors import InputError

MAX_CELL_CHARACTERS = 16_000_000
_SEPARATORS = ",\t;|"
# Decoded text never holds a lone surrogate, so this splits nothing.
_NO_SEPARATOR = "\ud800"
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class _Layout:
    path: Path
    encoding: str
    start: int  # The line of the header or, without one, of the first row.
    separator: str
    spaced: bool  # Typed as "a, b, c".

    def lines(self) -> Iterator[str]:
        lines = read_lines(self.path, self.encoding)
        return itertools.islice(lines, self.start - 1, None)

    def rows(self, *, quoted: bool) -> Iterator[tuple[int, list[str]]]:
        """Streams rows, each with the line it starts on."""
        reader = csv.reader(
            self.lines(),
            strict=True,
            **_dialect(self.separator, quoted=quoted, spaced=self.spaced),
        )
        line = self.start
        try:
            for cells in reader:
                yield line, cells
                line = self.start + reader.line_num
        except csv.Error as error:
            cause = (
                f"a cell runs past {MAX_CELL_CHARACTERS:,} characters, or its "
                "opening quote is never closed"
                if "limit" in str(error)
                else "a cell opens with a quote but does not end with one"
            )
            raise _BadCellError(
                f"{self.path}, line {line}: {cause}. Fix the cell (a quote inside "
                'quotes is written ""), or pass --quoting=none if quotes are text.'
            ) from error


class _BadCellError(InputError):
    """The file does not follow CSV's rules for quotes."""


def open_delimited(path: Path, options: TableOptions, *, usual: str) -> Reader:
    """Opens a file whose separator is `usual` unless its header shows another."""
    # The csv module's limit is process-wide, and by default below a long document.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    layout, cells, has_header = _find_layout(path, options, usual)
    names = header.Names(cells, path)

    @functools.cache
    def is_quoted() -> bool:
        if options.quoting:
            return options.quoting == "csv"
        only_cell = layout.separator == _NO_SEPARATOR
        has_tabs = (usual if only_cell else layout.separator) == "\t"
        return not has_tabs or _tabs_are_quoted(layout, len(cells), has_header)

    def records() -> Iterator[Record]:
        rows = itertools.islice(layout.rows(quoted=is_quoted()), has_header, None)
        for row in _checked(rows, len(cells), path):
            yield names.record(row, "")

    return Reader(names.named, records)


def _dialect(separator: str, *, quoted: bool, spaced: bool) -> dict[str, Any]:
    return {
        "delimiter": separator,
        "quoting": csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        "skipinitialspace": spaced and separator != " ",
    }


def _find_layout(
    path: Path, options: TableOptions, usual: str
) -> tuple[_Layout, Sequence[str], bool]:
    """Gives the layout, the column names and whether the file holds them."""
    lines = read_lines(path, options.encoding)
    top = list(itertools.islice(lines, header.NUM_HEAD_LINES))
    separators = usual + _SEPARATORS.replace(usual, "")
    first = 1
    if top and (hint := _EXCEL_HINT.fullmatch(top[0])) and hint[1] not in '"\r':
        separators, first = hint[1], 2
    if top and top[0].startswith("```"):
        raise InputError(f"{path}, line 1 is a code fence. Delete the ``` lines.")

    def head(separator: str, first: int, *, spaced: bool) -> list[header.Row]:
        dialect = _dialect(separator, quoted=options.quoting != "none", spaced=spaced)
        reader = csv.reader(top[first - 1 :], **dialect)
        rows, line = [], first
        try:
            for cells in reader:
                if "".join(cells).strip():
                    rows.append(header.Row(line, cells))
                line = first + reader.line_num
        except csv.Error:
            pass  # An overlong cell; reading the records reports it.
        return rows

    heads = {separator: head(separator, first, spaced=True) for separator in separators}
    found = {
        separator: row
        for separator, rows in heads.items()
        if (row := header.find(rows, options, confirm=_fits_rows))
    }
    if not found:
        separator = _likeliest(heads, len(options.column_names))
        _check_given_names(heads[separator], options, path)
        layout = _Layout(path, options.encoding, first, separator, spaced=False)
        return layout, options.column_names, False

    def merit(separator: str) -> tuple[bool, bool, int]:
        # Under a wrong separator, the true header passes for a title.
        is_first = found[separator] is heads[separator][0]
        width = len(found[separator].cells)
        return is_first and width > 1, is_first or separator == usual, width

    separator = max(found, key=merit)
    start, cells = found[separator]
    as_typed = [row.cells for row in head(separator, start, spaced=False)]
    after_separators = as_typed[0][1:] + (as_typed[1][1:2] if as_typed[1:] else [])
    spaced = len(cells) > 1 and all(cell.startswith(" ") for cell in after_separators)
    if len(cells) == 1:
        # Nothing is separated, and Excel leaves commas bare where it uses ";".
        separator = _NO_SEPARATOR
    layout = _Layout(path, options.encoding, start, separator, spaced)
    return layout, options.column_names or (cells if spaced else as_typed[0]), True


def _fits_rows(row: header.Row, below: Sequence[header.Row]) -> bool:
    """Tells a header from a sentence such as "call, text, or write"."""
    num_fitting = sum(len(other.cells) == len(row.cells) for other in below)
    return 2 * num_fitting > len(below)


def _likeliest(heads: dict[str, list[header.Row]], num_names: int) -> str:
    """Chooses a separator without the help of a header."""

    def merit(separator: str) -> tuple[bool, int]:
        width = statistics.mode([len(row.cells) for row in heads[separator]] or [0])
        return width == num_names > 1, width if num_names != 1 else 0

    return max(heads, key=merit)


def _check_given_names(
    head: Sequence[header.Row], options: TableOptions, path: Path
) -> None:
    if not head:
        raise empty_file(path)
    if not options.column_names:
        raise header.not_found(head, options.text_columns, path)
    num_cells = max(len(row.cells) for row in head)
    if num_cells < len(options.column_names):
        raise InputError(
            f"--column_names has {len(options.column_names)} names, but the rows of "
            f"{path} have {num_cells}. Give one name for each column."
        )


def _tabs_are_quoted(layout: _Layout, width: int, has_header: bool) -> bool:
    """Tells a spreadsheet's TSV from GLUE's, where a quote is just a character.

    One stray quote anywhere decides it, so this costs a pass over the file, and a
    second if some cell opens with a quote.
    """
    opens_quote = bare_quote = False
    for index, line in enumerate(layout.lines()):
        if line.count(layout.separator) + 1 != width and line.strip():
            return True  # Only quotes could explain it; if not, reading will say so.
        if '"' in line:
            for cell in line.split(layout.separator):
                if cell.lstrip(" " if layout.spaced else "").startswith('"'):
                    opens_quote = True
                elif '"' in cell:
                    bare_quote = True
            if index == 0 and has_header and opens_quote:
                return True
    if not opens_quote or (bare_quote and width > 1):
        return False
    spanning = 0
    try:
        for line_number, cells in layout.rows(quoted=True):
            if not spanning and any("\n" in cell or "\r" in cell for cell in cells):
                spanning = line_number
    except _BadCellError:
        return False
    if spanning and width == 1:
        raise InputError(
            f"{layout.path}, line {spanning}: a quote opens here and closes on a later "
            "line. Pass --quoting=csv if that is one text, or --quoting=none if each "
            "line is."
        )
    return not spanning and not bare_quote


def _checked(
    rows: Iterator[tuple[int, list[str]]], width: int, path: Path
) -> Iterator[list[str]]:
    """Drops empty rows and refuses those with too many cells."""

    def is_record(cells: list[str]) -> bool:
        if len(cells) == 1:
            return width == 1 or bool(cells[0].strip())
        return any(cells)

    rows = (row for row in rows if is_record(row[1]))
    top = list(itertools.islice(rows, header.NUM_HEAD_LINES))
    # Some exports end every row with a separator. In only a few rows, a spare empty
    # cell means that an unquoted separator has shifted the others.
    allowed = min((len(cells) for _, cells in top), default=0)
    for line, cells in itertools.chain(top, rows):
        if len(cells) > width and (len(cells) > allowed or any(cells[width:])):
            raise InputError(
                f"{path}, line {line} has {len(cells)} cells, not {width}. Put quotes "
                "around a text that holds the separator, or name every column (in "
                "the header or in --column_names)."
            )
        yield cells
