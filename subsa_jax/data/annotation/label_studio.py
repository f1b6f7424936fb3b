"""Label Studio's tasks and labelling configuration, and its exports."""

import contextlib
import json
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any
from xml.etree import ElementTree

from subsa_jax.data.annotation import fields
from subsa_jax.data.annotation.votes import Vote, one_label
from subsa_jax.data.formats.base import Record
from subsa_jax.data.formats.cells import as_text
from subsa_jax.data.formats.columns import fold, listing
from subsa_jax.data.identity import our_column
from subsa_jax.runtime.errors import InputError

SOURCE = "Label Studio"
# What its flat exports put beside a task's data, over any field of the same name.
_ITS_FIELDS = frozenset(
    {"id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time"}
    | {"agreement", "history", "was_cancelled", "state"}
)
_RESERVED = _ITS_FIELDS | {fields.ANSWER}
_MAX_BUTTONS = 20


def task(record: Record, text_columns: Sequence[str]) -> Record:
    """Makes the task for a picked record."""
    shown = zip(_variables(text_columns), text_columns, strict=True)
    texts = {variable: fields.text_in(record.get(name)) for variable, name in shown}
    return {"data": fields.packed(record, text_columns, _RESERVED) | texts}


def configuration(text_columns: Sequence[str], classes: Sequence[str]) -> str:
    """Makes the XML that shows each text and asks for one of the classes."""
    view = ElementTree.Element("View")
    variables = _variables(text_columns)
    for column, variable in zip(text_columns, variables, strict=True):
        if len(text_columns) > 1:
            ElementTree.SubElement(view, "Header", value=_literal(column))
        ElementTree.SubElement(view, "Text", name=variable, value=f"${variable}")
    choices = ElementTree.SubElement(
        view,
        "Choices",
        name=fields.ANSWER,
        toName=variables[0],
        choice="single",
        required="true",
        layout="vertical" if len(classes) <= _MAX_BUTTONS else "select",
    )
    for name in classes:
        # An alias is what gets exported.
        alias = {} if _literal(name) == name else {"alias": name}
        ElementTree.SubElement(choices, "Choice", alias, value=_literal(name))
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode") + "\n"


def is_nested(record: Record) -> bool:
    """Tells a task, as imported or as the JSON export has it."""
    return isinstance(record.get("data"), dict) and (
        len(record) == 1
        or bool({"annotations", "completions", "predictions"} & record.keys())
    )


def is_flat(columns: Collection[str]) -> bool:
    """Tells the JSON_MIN, CSV and TSV exports, which have a row an annotation."""
    # A sheet of ours has these columns too if its pool was such an export.
    is_sheet = our_column(columns, "row_id") and fields.MARK not in columns
    return {"annotation_id", "annotator"} <= set(columns) and not is_sheet


def read_nested(
    tasks: Sequence[Record], label_column: str, name: str
) -> Iterator[tuple[Record, list[Vote]]]:
    """Gives each task's columns and votes. Drafts and predictions are no votes."""
    try:
        answers = [[(a, _choices(a)) for a in _annotations(task)] for task in tasks]
        asked = dict.fromkeys(q for own in answers for _, found in own for q in found)
        question = _question(asked, label_column, name)
        for row, (task, own) in enumerate(zip(tasks, answers, strict=True)):
            where = f"{name}, row {row} (from 0)"
            votes = [
                _vote(
                    one_label(found.get(question), where),
                    annotation.get("id"),
                    annotation.get("completed_by"),
                    annotation,
                )
                for annotation, found in own
            ]
            yield fields.unpacked(task["data"], frozenset(), where), votes
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(
            f"{name} starts like Label Studio's JSON, but not every task has its "
            "`data` and a list of `annotations`. Export it again."
        ) from error


def read_flat(
    records: Sequence[Record], question: str, name: str
) -> Iterator[tuple[Record, list[Vote]]]:
    """Gives each row's columns and its vote, which is in the column `question`."""
    for row, record in enumerate(records):
        where, cell = f"{name}, row {row} (from 0)", record.get(question)
        if isinstance(cell, str) and cell.startswith(('{"choices":', "[")):
            with contextlib.suppress(ValueError):
                cell = json.loads(cell)
        if isinstance(cell, dict):
            cell = cell.get("choices", cell)
        number, label = record.get("annotation_id"), one_label(cell, where)
        vote = _vote(label, number, record.get("annotator"), record)
        own = fields.unpacked(record, _ITS_FIELDS | {question}, where)
        yield own, [vote] if label or as_text(number) else []


def _annotations(task: Record) -> list[Record]:
    return task.get("annotations") or task.get("completions") or []


def _choices(annotation: Record) -> dict[str, Any]:
    """Gives the answer to each question; none for a skip, which may hold some."""
    if annotation.get("was_cancelled") or annotation.get("skipped"):
        return {}
    return {
        result.get("from_name", ""): result["value"]["choices"]
        for result in annotation.get("result") or ()
        if "choices" in result.get("value", ())
    }


def _question(asked: Collection[str], label_column: str, name: str) -> str:
    named = [question for question in asked if fold(question) == fold(label_column)]
    if len(named or asked) > 1:
        raise InputError(
            f"{name} answers several questions: {listing(asked)}. Choose one with "
            "--label_column."
        )
    return next(iter(named or asked), "")


def _vote(label: str, number: Any, by: Any, times: Record) -> Vote:
    if isinstance(by, dict):
        by = by.get("email") or by.get("id")
    # Every installation counts from 1, so the number alone would not tell them apart.
    own = f"{as_text(number)} {as_text(times.get('created_at'))}" if number else ""
    return Vote(
        SOURCE, label, own.strip(), as_text(by), as_text(times.get("updated_at"))
    )


def _variables(text_columns: Sequence[str]) -> list[str]:
    """Names each text's field: as its column, if that can follow a $."""
    return [
        name
        if re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) and name not in _RESERVED
        else f"{fields.SHOWN}{number}"
        for number, name in enumerate(text_columns, 1)
    ]


def _literal(name: str) -> str:
    """Swaps $, which would start a variable, for its full-width twin."""
    return name.replace("$", "\uff04")
