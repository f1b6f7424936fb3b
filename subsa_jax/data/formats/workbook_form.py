"""Lays out a workbook so that it is pleasant to fill in."""

import math
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from openpyxl.cell import Cell, WriteOnlyCell
from openpyxl.styles import Alignment, Font, PatternFill
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.datavalidation import DataValidation

from subsa_jax.data.formats.base import Form

_CLASS_SHEET = "Classes"
_TEXT_WIDTH, _LABEL_WIDTH, _OTHER_WIDTH = 80, 20, 12
_LINE_POINTS, _MAX_LINES = 15, 27  # A row is at most 409 points high.


def ordered(names: Sequence[str], form: Form) -> list[str]:
    """Puts the label column right after the texts."""
    others = [name for name in names if name != form.label_column]
    place = max(n for n, name in enumerate(others, 1) if name in form.text_columns)
    return [*others[:place], form.label_column, *others[place:]]


def laid_out(
    sheet: Any, names: Sequence[str], rows: Iterable[list[Any]], form: Form
) -> Iterator[list[Any]]:
    """Sets up a write-only sheet, and styles its rows as they pass."""
    letters = {name: get_column_letter(n) for n, name in enumerate(names, 1)}
    label = letters[form.label_column]
    widths = dict.fromkeys(form.text_columns, _TEXT_WIDTH // len(form.text_columns[:2]))
    longest = max(map(len, form.classes), default=0)
    widths[form.label_column] = min(max(_LABEL_WIDTH, longest + 4), _TEXT_WIDTH // 2)
    for name, letter in letters.items():
        sheet.column_dimensions[letter].width = widths.get(name, _OTHER_WIDTH)
    sheet.freeze_panes = "A2"
    cursor = sheet.sheet_view.selection[0]
    cursor.activeCell = cursor.sqref = f"{label}2"

    top, wrapped = Alignment(vertical="top"), Alignment(vertical="top", wrap_text=True)
    bold, tint = Font("Calibri", 11, bold=True), PatternFill("solid", fgColor="FFF8DC")
    line = 0
    for line, row in enumerate(rows, 1):
        cells = [c if isinstance(c, Cell) else WriteOnlyCell(sheet, c) for c in row]
        for name, cell in zip(names, cells, strict=True):
            cell.alignment = wrapped if name in form.text_columns else top
            if line == 1:
                cell.font = bold
            if name == form.label_column:
                cell.fill = tint
                cell.number_format = "@"  # A typed 1-2 must not become a date.
        # LibreOffice would leave each row one line high, and hide the rest.
        num_lines = max(
            _num_lines(cell.value, widths[name])
            for name, cell in zip(names, cells, strict=True)
            if name in form.text_columns
        )
        sheet.row_dimensions[line].height = _LINE_POINTS * min(num_lines, _MAX_LINES)
        yield cells
    # Sorting from the header's buttons moves whole rows.
    sheet.auto_filter.ref = f"A1:{letters[names[-1]]}{line}"
    if form.classes:
        sheet.data_validations.append(_drop_down(form, f"{label}2:{label}{line}"))


def class_sheet(book: Any) -> Any:
    """Adds the hidden sheet whose rows, from the second, are the drop-down's."""
    sheet = book.create_sheet(_CLASS_SHEET)
    sheet.sheet_state = "hidden"
    # Were a class named "text" on top, this would pass for the table.
    sheet.append(["The classes in the drop-down"])
    return sheet


def _num_lines(text: object, width: int) -> int:
    """Estimates generously how many lines a text wraps to."""
    sizes = (
        sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in line)
        for line in str(text).split("\n")
    )
    return sum(math.ceil(size / (0.9 * width)) or 1 for size in sizes)


def _drop_down(form: Form, cells: str) -> DataValidation:
    # A list written in place holds only 255 characters, and no name with a comma.
    return DataValidation(
        type="list",
        formula1=f"{_CLASS_SHEET}!$A$2:$A${len(form.classes) + 1}",
        sqref=cells,
        allow_blank=True,
        showErrorMessage=True,
        errorStyle="warning",  # Labelling often turns up a class that nobody foresaw.
        errorTitle="Not one of the classes",
        error="This label is not in the list. Keep it anyway?",
    )
