"""Reads the tables that HardPT's commands are given."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hardpt_jax.examples import Example, example_of, with_spans
from hardpt_jax.options import ClozeOptions
from hardpt_jax.pipelines.configs import LabelledOptions
from hardpt_jax.problem import Labelled, Problem, worded
from subsa_jax.data.formats.base import Record, TableOptions
from subsa_jax.data.formats.columns import has_all, listing
from subsa_jax.data.labelled import (
    MAX_EXAMPLES,
    each_table,
    label_cell,
    label_key,
    single_label,
)
from subsa_jax.data.shares import Share, open_share
from subsa_jax.data.texts import is_blank
from subsa_jax.pipelines import summary
from subsa_jax.runtime.errors import InputError
from subsa_jax.runtime.hosts import Hosts
from subsa_jax.tasks.definition import Task, read_task


class Tables(NamedTuple):
    """What one flag's tables hold.

    Attributes:
        records: Every row.
        used: The places of those with a text and a label.
        labelled: Their examples and labels.
        files: The files read.
    """

    records: list[Record]
    used: list[int]
    labelled: Labelled
    files: list[str]


def settled_task(
    rows: LabelledOptions, options: ClozeOptions, table: TableOptions, shipped: Path
) -> Task:
    """Reads the task, if there is one, and lays the flags over it."""
    task = worded(read_task(rows.task, shipped) if rows.task else Task(), options)
    entity_columns = rows.entity_columns or task.cloze.entity_columns
    cloze = dataclasses.replace(task.cloze, entity_columns=entity_columns)
    return dataclasses.replace(
        task,
        text_columns=table.columns_or(task.text_columns),
        label_column=rows.label_column or task.label_column,
        cloze=cloze,
    )


def examples_in(
    share: Share, entity_columns: Sequence[str], name: str
) -> Iterator[tuple[Record, Example | None]]:
    """Streams a table's rows with their examples; None for a row with no text."""
    rows = zip(share.records(), share.texts(), strict=True)
    for row, (record, text) in enumerate(rows):
        example = None if is_blank(text) else example_of(text)
        if example and entity_columns:
            cells = {column: label_cell(record, column) for column in entity_columns}
            example = with_spans(example, cells, f"{name}, row {row} (from 0)")
        yield record, example


def read_tables(
    flag: str, sources: Iterable[str], task: Task, table: TableOptions
) -> Tables:
    """Reads every table that a flag names."""
    options = dataclasses.replace(table, text_columns=task.text_columns)
    names, column = list(each_table(sources)), task.label_column
    records: list[Record] = []
    used, examples, labels, files = [], [], [], list[str]()
    for name in names:
        present: dict[str, Any] = {}
        with open_share(name, options, Hosts()) as share:
            files += share.files
            rows = examples_in(share, task.cloze.entity_columns, name)
            for row, (record, example) in enumerate(rows):
                present |= record
                label = single_label(label_cell(record, column), name, row)
                if example and label_key(label):
                    used.append(len(records))
                    examples.append(example)
                    labels.append(label)
                records.append(record)
                if len(records) > MAX_EXAMPLES:
                    raise InputError(
                        f"{flag}: {name} passes the limit of {MAX_EXAMPLES:,} rows. "
                        "Choose fewer with `subsa select`."
                    )
        if present and not has_all(present, [column]):
            raise InputError(
                f"{flag}: {name} has no column {column!r}. Its columns are "
                f"{listing(present)}. Add one, or choose with --label_column."
            )
    source = f"{flag}={','.join(names)}"
    return Tables(records, used, Labelled(source, examples, labels), files)


def optional_tables(
    flag: str, sources: Sequence[str], task: Task, table: TableOptions
) -> Tables | None:
    """Does `read_tables` if the flag was given."""
    return read_tables(flag, sources, task, table) if any(sources) else None


def problem_lines(problem: Problem, tables: Tables) -> list[str]:
    """Says what was read, and what was left out."""
    size, num_trusted = len(problem.train.labels), len(problem.validation.labels)
    counts = {
        "rows have no text or no label": len(tables.records) - len(tables.used),
        "rows repeat another's text and label, and count once": len(tables.used) - size,
        "validation rows are also training rows, and were left out": problem.num_shared,
    }
    lines = [
        f"Read {size:,} labelled rows of {len(problem.classes.labels):,} classes"
        + (f", and {num_trusted:,} validation rows." if num_trusted else "."),
        *(f"{count:,} {what}." for what, count in counts.items() if count),
    ]
    if small := problem.small_classes():
        sizes = ", ".join(f"{name!r} ({n})" for name, n in list(small.items())[:20])
        more = f" and {len(small) - 20:,} more" if len(small) > 20 else ""
        lines.append(
            f"These classes have too few rows to be judged or evaluated, and keep all "
            f"that they have: {sizes}{more}."
        )
    return lines + summary.word_lines(problem.classes.words)
