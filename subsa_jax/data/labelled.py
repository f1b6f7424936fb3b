"""Reads the tables that `--labelled` names, and tells their labels apart."""

import contextlib
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from subsa_jax.data import locations
from subsa_jax.data.formats import columns
from subsa_jax.data.formats.cells import as_text
from subsa_jax.data.shares import open_share
from subsa_jax.data.tables import Record, TableOptions
from subsa_jax.data.texts import Text, digest, is_blank
from subsa_jax.runtime.errors import InputError
from subsa_jax.runtime.hosts import Hosts

MAX_EXAMPLES = 200_000


class Examples(NamedTuple):
    """Labelled texts, each pair of text and label once.

    Attributes:
        texts: The texts.
        keys: Each one's `label_key`.
        labels: For each key, the label as the tables first spell it.
        num_skipped: Records with no text or no label.
        files: The files read.
    """

    texts: list[Text]
    keys: list[str]
    labels: dict[str, Any]
    num_skipped: int
    files: list[str]


def label_key(cell: Any) -> str:
    """Gives what identifies a label, so that `Refund ` is `refund` and 1.0 is 1."""
    if isinstance(cell, list) and len(cell) < 2:
        return label_key(cell[0]) if cell else ""
    if isinstance(cell, float) and math.isnan(cell):
        return ""
    key = " ".join(columns.fold(as_text(cell)).split())
    return re.sub(r"^(-?\d+)\.0$", r"\1", key)


def label_cell(record: Record, column: str) -> Any:
    """Gives a record's label, however the column is cased; None if it has none."""
    if column in record:
        return record[column]
    alike = (v for k, v in record.items() if columns.fold(k) == columns.fold(column))
    return next(alike, None)


def read_examples(
    sources: Iterable[str], options: TableOptions, label_column: str
) -> Examples:
    """Reads the labelled rows of some tables, which must hold two classes or more."""
    found: dict[tuple[bytes, str], Text] = {}
    labels: dict[str, Any] = {}
    files: list[str] = []
    names, num_skipped = list(each_table(sources)), 0
    for name in names:
        present: dict[str, Any] = {}
        with blaming_labelled(), open_share(name, options, Hosts()) as share:
            files += share.files
            rows = zip(share.records(), share.texts(), strict=True)
            for row, (record, text) in enumerate(rows):
                present |= record
                label = single_label(label_cell(record, label_column), name, row)
                if is_blank(text) or not (key := label_key(label)):
                    num_skipped += 1
                    continue
                labels.setdefault(key, label)
                found.setdefault((digest(text), key), text)
                if len(found) > MAX_EXAMPLES:
                    raise InputError(
                        f"{name} passes the limit of {MAX_EXAMPLES:,} examples. "
                        "Choose fewer with `subsa select`."
                    )
        if present and not columns.has_all(present, [label_column]):
            raise InputError(
                f"--labelled: {name} has no column {label_column!r}. Its columns are "
                f"{columns.listing(present)}. Add one, or choose with --label_column."
            )
    if len(labels) < 2:
        has = (
            f"only the class {next(iter(labels.values()))!r}" if labels else "no label"
        )
        raise InputError(
            f"--labelled: {', '.join(names)} has {has} in its column {label_column!r}."
            " Label rows of two classes or more."
        )
    keys = [key for _, key in found]
    return Examples(list(found.values()), keys, labels, num_skipped, files)


def each_table(sources: Iterable[str]) -> Iterator[str]:
    """Opens up globs and lists with commas, since each file has columns of its own."""
    for given in filter(None, sources):
        names = [name.strip() for name in given.split(",")]
        yield from locations.matching(given) or [
            file for name in names for file in locations.matching(name) or [name]
        ]


@contextlib.contextmanager
def blaming_labelled() -> Iterator[None]:
    """Rewords a reader's errors, whose advice names flags that apply to --input."""
    try:
        yield
    except InputError as error:
        message = str(error).replace("--encoding", "--labelled_encoding")
        fault, *advice = re.split(r"(?<=\.) (?=[A-Z])", message)
        kept = [s for s in advice if " --" not in s or "--labelled_" in s]
        if len(kept) < len(advice):
            kept.append("Give a table with a header, like those that we write.")
        raise InputError(" ".join(["--labelled:", fault, *kept])) from error


def single_label(label: Any, name: str, row: int) -> Any:
    """Gives the one label in a cell of a table's row, or refuses several."""
    if isinstance(label, list) and len(label) < 2:
        return single_label(label[0], name, row) if label else None
    if isinstance(label, list | dict):
        raise InputError(
            f"{name}, row {row} (from 0) has the labels {as_text(label)[:60]}. "
            "Give each row one."
        )
    return label.strip() if isinstance(label, str) else label
