"""Finds the header in a grid of cells, and names the cells below it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from subsa_jax.data.formats import columns
from subsa_jax.data.formats.base import Record, TableOptions
from subsa_jax.data.formats.files import empty_file
from subsa_jax.runtime.errors import InputError

# How far down a file the header may be.
NUM_HEAD_LINES = 100


class Row(NamedTuple):
    """A row that is not empty, near the top of a grid."""

    line: int  # Where it starts, from 1.
    cells: list[str]

    @property
    def width(self) -> int:
        """The number of cells up to the last filled one."""
        return max((i for i, cell in enumerate(self.cells, 1) if cell), default=0)


def find(
    head: Sequence[Row],
    options: TableOptions,
    *,
    confirm: Callable[[Row, Sequence[Row]], bool] = lambda row, below: True,
) -> Row | None:
    """Gives the row that names the columns and has only titles above it.

    Args:
        head: The top of the grid.
        options: Says which columns to look for.
        confirm: A further test for a header that is not the first row, given the
            rows below it.
    """
    if options.column_names:
        # Were the header there after all, it would otherwise become a text.
        given = list(map(columns.fold, options.column_names))
        is_there = head and list(map(columns.fold, head[0].cells)) == given
        return head[0] if is_there else None
    candidates = [
        row
        for index, row in enumerate(head)
        if columns.has_all(row.cells, options.text_columns)
        and all(_is_title(above, row, head[index - 1]) for above in head[:index])
        and (index == 0 or confirm(row, head[index + 1 :]))
    ]
    # The widest, because a title may itself be the word "Text".
    return max(candidates, key=lambda row: row.width, default=None)


def _is_title(row: Row, header: Row, last_above: Row) -> bool:
    """Tells a title from the true header of a table with a cell that says "text"."""
    set_apart = header.line > last_above.line + 1 or row.cells[0].startswith("#")
    if set_apart:
        return row.width < max(header.width, 2)
    return row.width < header.width and 2 * sum(map(bool, row.cells)) <= header.width


def not_found(head: Sequence[Row], wanted: Sequence[str], where: object) -> InputError:
    """Explains why `find` found no header."""
    if not head:
        return empty_file(where)
    missing = [name for name in wanted if not columns.has_all(head[0].cells, [name])]
    present = columns.listing(filter(None, head[0].cells))
    wider = next((row for row in head if row.width > 1), head[0])
    if wider is not head[0]:
        present += f" (or, below a title, {columns.listing(filter(None, wider.cells))})"
    later = next((row for row in head if columns.has_all(row.cells, wanted)), None)
    remedy = (
        f"If the header is row {later.line}, delete the rows above it."
        if later
        else "If there is no header row, name the columns with --column_names."
    )
    return InputError(
        f"{where} has no column {columns.listing(missing)}. Its columns are "
        f"{present}. Choose with --text_columns. {remedy}"
    )


class Names:
    """Turns rows of cells into records."""

    def __init__(self, cells: Sequence[str], where: object) -> None:
        self._cells = list(cells)
        self.named = [cell for cell in cells if cell.strip()]
        columns.check_distinct(self.named, where)

    def record(self, cells: Sequence[Any], missing: Any) -> Record:
        """Names the cells; a column with no name counts only where it is filled."""
        if len(cells) == len(self._cells) == len(self.named):
            return dict(zip(self.named, cells, strict=True))
        record = {}
        for index in range(max(len(cells), len(self._cells))):
            name = self._cells[index] if index < len(self._cells) else ""
            cell = cells[index] if index < len(cells) else missing
            if name.strip():
                record[name] = cell
            elif cell not in ("", None):
                record[self._stand_in(index)] = cell
        return record

    def _stand_in(self, index: int) -> str:
        # pandas leaves its index column unnamed, and expects it back that way.
        name = f"column_{index + 1}" if index else ""
        while name in self.named:
            name += "_"
        return name
