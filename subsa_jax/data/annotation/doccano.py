"""doccano's JSON Lines and label list, and its exports."""

import json
import posixpath
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from subsa_jax.data.annotation import fields
from subsa_jax.data.formats.base import Record
from subsa_jax.data.formats.columns import has_all
from subsa_jax.data.formats.files import format_of
from subsa_jax.runtime.errors import InputError, first_line

MAX_UNZIPPED_BYTES = 500_000_000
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


def is_export(columns: Sequence[str]) -> bool:
    """Tells its export by the first and last columns."""
    return list(columns[:2]) == ["id", "text"] and columns[-1] == "Comments"


def own_columns(record: Record, text_columns: Sequence[str], where: str) -> Record:
    """Gives back the columns that `example` was given, and any comments."""
    own = fields.unpacked(record, _RESERVED | {"text"}, where)
    if not has_all(own, text_columns):
        own = {"text": record.get("text")} | own
    comments = record.get("Comments")
    return own | ({"doccano_comments": comments} if comments else {})


def check_named(record: Record, where: str) -> None:
    """Refuses the old export, whose labels are keys in its database."""
    annotations = record.get("annotations")
    for annotation in annotations if isinstance(annotations, list) else ():
        if isinstance(annotation, dict) and isinstance(annotation.get("label"), int):
            raise InputError(
                f"{where} gives its label as the number {annotation['label']}, with no "
                "name for it. Export label names, as doccano's later releases do."
            )


def members(file: BinaryIO, name: str) -> Iterator[tuple[str, bytes]]:
    """Gives the name and bytes of each table in a zip."""
    try:
        archive = zipfile.ZipFile(file)
        tables = [
            member
            for member in archive.infolist()
            if format_of(Path(member.filename))
            and not posixpath.basename(member.filename).startswith(".")
        ]
        if not tables:
            raise InputError(f"{name} holds no table. Export it again as JSONL.")
        if (size := sum(member.file_size for member in tables)) > MAX_UNZIPPED_BYTES:
            raise InputError(
                f"{name} unzips to {size:,} bytes, over the limit of "
                f"{MAX_UNZIPPED_BYTES:,}. Export only the labelled rows."
            )
        for member in tables:
            yield member.filename, archive.read(member)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
        raise InputError(
            f"Cannot read {name} as a zip: {first_line(error)}. Download it again, or "
            "unzip it and give the files."
        ) from error


def annotator(member: str) -> str:
    """Names whose file this is, in any export; "" if any project may have it."""
    user = posixpath.splitext(member)[0]
    return "" if user in ("all", "admin") else f"doccano {user}"


def _reserved(text_columns: Sequence[str]) -> frozenset[str]:
    return _RESERVED if tuple(text_columns) == ("text",) else _RESERVED | {"text"}
