"""doccano's JSON Lines and label list."""

import json
from collections.abc import Sequence

from subsa_jax.data.annotation import fields
from subsa_jax.data.formats.base import Record

# What its importer or its exporter would take for its own.
_RESERVED = frozenset(
    {"id", "data", "Comments", fields.ANSWER}
    | {"cls", "example_uuid", "filename", "upload_name", "#line_number"}
)


def example(record: Record, text_columns: Sequence[str]) -> Record:
    """Makes the line for a picked record. doccano shows only the field `text`."""
    parts = (fields.text_in(record.get(name)) for name in text_columns)
    own = fields.packed(record, text_columns, _reserved(text_columns))
    return {"text": "\n\n".join(parts), fields.ANSWER: []} | own


def label_list(classes: Sequence[str]) -> str:
    """Makes the file that its Labels page imports."""
    labels = [{"text": name} for name in classes]
    return json.dumps(labels, ensure_ascii=False, indent=2) + "\n"


def _reserved(text_columns: Sequence[str]) -> frozenset[str]:
    return _RESERVED if tuple(text_columns) == ("text",) else _RESERVED | {"text"}
