"""What every reader takes and gives back."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

Record = dict[str, Any]
_UNNAMED = ("text",)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableOptions:
    """How to read a table. Each field is a command flag of the same name.

    Attributes:
        text_columns: The columns that hold the text; several make a pair.
        encoding: The encoding of a text file.
        column_names: Names for the columns of a file that has no header row.
        input_format: Overrides the extension: csv, tsv, json, jsonl, parquet,
            xlsx or txt.
        quoting: "csv" if quotes wrap cells, "none" if they are part of the text.
            By default "csv", except that a tab-separated file is examined.
        sheet: The xlsx sheet. By default the one that has the text columns.
        split: The Hugging Face split. By default the only one, else "train".
        subset: The Hugging Face configuration.
    """

    text_columns: tuple[str, ...] = _UNNAMED
    encoding: str = "utf-8"
    column_names: tuple[str, ...] = ()
    input_format: str = ""
    quoting: str = ""
    sheet: str = ""
    split: str = ""
    subset: str = ""

    def columns_or(self, others: tuple[str, ...]) -> tuple[str, ...]:
        """Gives the text columns if any were named, even "text"; else any `others`."""
        is_named = self.text_columns is not _UNNAMED
        return self.text_columns if is_named else others or self.text_columns


class Form(NamedTuple):
    """What makes a workbook pleasant to fill in.

    Attributes:
        text_columns: These are wide, and wrap.
        label_column: This stands next to them.
        classes: Its drop-down, if any.
    """

    text_columns: tuple[str, ...]
    label_column: str
    classes: tuple[str, ...] = ()


class Reader(NamedTuple):
    """One opened file or data set. It holds no file handle between passes."""

    columns: Sequence[str]
    records: Callable[[], Iterator[Record]]
