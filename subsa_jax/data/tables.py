"""Opens a file, a glob or a Hugging Face data set as a stream of records."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from subsa_jax.data import formulas
from subsa_jax.data.formats import columns, files, hugging_face
from subsa_jax.data.formats.base import Reader, Record, TableOptions
from subsa_jax.data.formats.delimited import open_delimited
from subsa_jax.data.formats.json_values import open_json
from subsa_jax.data.formats.plain import open_plain
from subsa_jax.data.identity import our_column
from subsa_jax.data.paths import is_glob, matching_files
from subsa_jax.runtime.errors import InputError, first_line

__all__ = ["Record", "Table", "TableOptions", "open_files", "open_table"]


@dataclasses.dataclass(frozen=True)
class Table:
    """An opened table. Make one with `open_table`.

    Attributes:
        source: The file, glob, folder or data set name.
        options: How it is read.
        files: Every local file that is read; none for a name on the Hub.
        text_columns: The text columns, as the records spell them.
    """

    source: str
    options: TableOptions
    files: tuple[Path, ...]
    text_columns: tuple[str, ...]
    _readers: tuple[Reader, ...] = dataclasses.field(repr=False)

    def records(self) -> Iterator[Record]:
        """Streams the records, from the start on each call."""
        needed = set(self.text_columns)
        for reader in self._readers:
            ids = our_column(reader.columns, "row_id")
            for read in reader.records():
                record = read if needed <= read.keys() else self._respelled(read)
                yield (
                    formulas.unguarded(record, self.text_columns, ids)
                    if ids
                    else record
                )

    def parts(self) -> list["Table"]:
        """Gives a table for each file of a glob; in order, they make up this one."""
        if len(self._readers) != len(self.files):
            return [self]
        return [
            Table(str(path), self.options, (path,), self.text_columns, (reader,))
            for path, reader in zip(self.files, self._readers, strict=True)
        ]

    def _respelled(self, record: Record) -> Record:
        """Renames a text column that this file or JSON object spells another way."""
        renames = {}
        for name in self.text_columns:
            if name not in record and columns.has_all(record, [name]):
                (spelled,) = columns.resolve(list(record), [name], self.source)
                if spelled not in self.text_columns:
                    renames[spelled] = name
        return {renames.get(key, key): cell for key, cell in record.items()}


def open_table(source: str, options: TableOptions = TableOptions()) -> Table:  # noqa: B008
    """Finds a table's files and checks that each has the text columns.

    Args:
        source: A file, a glob, a folder written by `datasets`' `save_to_disk`, or
            the name of a data set on the Hugging Face Hub.
        options: How to read it.

    Returns:
        The table. A fault further down a file is raised when reading reaches it.

    Raises:
        InputError: If the source or an option is wrong.
    """
    _check_options(options)
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path's raises on "~x")
    try:
        paths = _local_files(source, path, options)
    except OSError as error:
        raise InputError(
            f"Cannot read {source}: {first_line(error)}. Check the path."
        ) from error
    if path.is_dir():
        readers = {source: hugging_face.open_saved(path, options)}
        paths = sorted(file for file in path.rglob("*") if file.is_file())
    elif paths:
        return open_files(source, paths, options)
    else:
        readers = {source: hugging_face.open_hub(source, options)}
    text_columns = _text_columns(readers, options)
    return Table(source, options, tuple(paths), text_columns, tuple(readers.values()))


def open_files(source: str, paths: Sequence[Path], options: TableOptions) -> Table:
    """Opens the given files, which `source` named, as one table."""
    _check_options(options)
    readers = {str(file): _open_file(file, options) for file in paths}
    text_columns = _text_columns(readers, options)
    return Table(source, options, tuple(paths), text_columns, tuple(readers.values()))


def _check_options(options: TableOptions) -> None:
    if not options.text_columns or not all(map(str.strip, options.text_columns)):
        raise InputError("--text_columns has an empty name. Name the text's column.")
    if options.input_format and not files.format_named(options.input_format):
        raise InputError(
            f"--input_format={options.input_format} is unknown. "
            f"Choose from {', '.join(files.FORMATS)}."
        )
    if options.quoting not in ("", "csv", "none"):
        raise InputError(f"--quoting={options.quoting} is unknown. Choose csv or none.")
    columns.check_distinct(options.column_names, "--column_names")


def _local_files(source: str, path: Path, options: TableOptions) -> list[Path]:
    """Lists the files named; none for a folder or for what may be a Hub name."""
    if not source.strip():
        raise InputError("The table's name is empty. Give a file or a data set.")
    if path.is_dir():
        return []
    if path.is_file():
        return [path]
    if path.exists():
        raise InputError(
            f"{source} is a pipe or a device, which cannot be read twice. "
            "Save it to a file first."
        )
    if is_glob(source):
        if found := matching_files(source):
            return found
        raise InputError(f"No file matches {source}. Check the pattern.")
    is_file_name = options.input_format or files.format_of(path)
    if is_file_name or files.is_gzipped(path) or not hugging_face.is_hub_id(source):
        raise InputError(f"There is no file {source}. Check the path.")
    return []


def _open_file(path: Path, options: TableOptions) -> Reader:
    match files.format_named(options.input_format) or files.format_of(path):
        case "csv":
            return open_delimited(path, options, usual=",")
        case "tsv":
            return open_delimited(path, options, usual="\t")
        case "json":
            return open_json(path, options, named_lines=False)
        case "jsonl":
            return open_json(path, options, named_lines=True)
        case "txt":
            return open_plain(path, options)
        case "parquet":
            from subsa_jax.data.formats.parquet import open_parquet

            return open_parquet(path)
        case "xlsx":
            from subsa_jax.data.formats.workbook import open_workbook

            return open_workbook(path, options)
    raise InputError(
        f"The extension of {path} names no table format. Pass --input_format as one "
        f"of {', '.join(files.FORMATS)} (txt is a text a line), or save it as one."
    )


def _text_columns(readers: dict[str, Reader], options: TableOptions) -> tuple[str, ...]:
    """Checks every file for the text columns, and spells them as the first does."""
    first: tuple[str, ...] = ()
    for where, reader in readers.items():
        own = columns.resolve(reader.columns, options.text_columns, where)
        first = first or own
        for ours, theirs in zip(first, own, strict=True):
            if ours != theirs and ours in reader.columns:
                raise InputError(
                    f"{where} has both {ours!r} and {theirs!r}, and the first file's "
                    f"text is in {ours!r}. Rename one of them."
                )
    return first
