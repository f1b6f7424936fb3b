"""Label Studio's tasks and labelling configuration."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree

from subsa_jax.data.annotation import fields
from subsa_jax.data.formats.base import Record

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
