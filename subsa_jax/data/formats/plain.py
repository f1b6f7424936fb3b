"""Reads plain text, a record a line."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from subsa_jax.data.formats import columns, header
from subsa_jax.data.formats.base import Reader, Record, TableOptions
from subsa_jax.data.formats.delimited import open_delimited
from subsa_jax.data.formats.files import empty_file, read_lines
from subsa_jax.runtime.errors import InputError


def open_plain(path: Path, options: TableOptions) -> Reader:
    """Opens a file of lines, or the table that a .txt file turns out to be."""
    lines = read_lines(path, options.encoding)
    top = list(itertools.islice(lines, header.NUM_HEAD_LINES))
    if not top:
        raise empty_file(path)
    if not options.input_format and _is_table(path, top, options):
        return open_delimited(path, options, usual="\t")
    name, *others = options.column_names or ("text",)
    if others:
        raise InputError(
            "--input_format=txt has one column, but --column_names names several. "
            "Pass --input_format=tsv or csv."
        )

    def records() -> Iterator[Record]:
        for line in read_lines(path, options.encoding):
            yield {name: line.rstrip("\r\n")}

    return Reader([name], records)


def _is_table(path: Path, top: list[str], options: TableOptions) -> bool:
    """Tells whether the flags or a header make it a table; refuses if unclear."""
    if options.column_names:
        return len(options.column_names) > 1
    if not columns.has_all(["text"], options.text_columns):
        return True
    filled = [line.rstrip("\r\n") for line in top if line.strip()] or [""]
    cells = filled[0].strip().split("\t")
    if len(cells) > 1 and columns.has_all(cells, ["text"]):
        return True
    # Not quite every line, since a table's cells may hold line breaks.
    num_tabbed = sum("\t" in line.lstrip() for line in filled)
    if len(cells) > 1 and 2 * num_tabbed > len(filled):
        raise InputError(
            f"{path} looks like a tab-separated table with the columns "
            f"{columns.listing(cells)}. Choose with --text_columns (and "
            "--column_names if that is no header), or pass --input_format=txt to "
            "read each line as a text."
        )
    cells = re.split("[,;|]", filled[0].lower().replace('"', ""))
    if len(cells) > 1 and "text" in cells:
        raise InputError(
            f"{path} starts with what looks like a header. Pass --input_format=csv "
            "to read it as a table, or --input_format=txt to read each line as a text."
        )
    return False
