"""Reads task files, which name a task's columns, data source and prompt wording."""

import dataclasses
import json
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from subsa_jax.data.filesystem import expand_home
from subsa_jax.runtime.errors import InputError, first_line

VERSION = 1
SCORINGS = ("sum", "mean")
_TYPE_NAMES = {
    int: "a whole number",
    str: "a string, in quotes",
    list: "a list of strings, each in quotes",
    dict: "a table, with text in quotes",
}
_SCHEMA: dict[str, Any] = {
    "version": int,
    "text_columns": list,
    "label_column": str,
    "data": {
        "hub": str,
        "subset": str,
        "train": list,
        "test": list,
        "classes": list,
        "other_columns": list,
        "negative": str,
        "revision": str,
    },
    "prompt": {
        "instruction": str,
        "template": str,
        "separator": str,
        "scoring": str,
        "label_words": dict,
        "options_column": str,
        "embedded": str,
    },
    "cloze": {
        "template": str,
        "label_words": dict,
        "entity_columns": list,
        "max_tokens": int,
    },
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataSection:
    """A task file's `[data]` section, which tells experiments where the splits are.

    Attributes:
        hub: The data set's name on the Hugging Face Hub.
        subset: The name of its configuration on the Hub.
        train: The training split's name, then other names that its file may have.
        test: The test split's name, then other names that its file may have.
        classes: The class names, in the order of their numbers.
        other_columns: The publisher's names for the text columns and the label column.
        negative: In a relation task, the class that means no relation.
        revision: The patches that relabel TACRED's files, "tacrev" or "retacred".
    """

    hub: str = ""
    subset: str = ""
    train: tuple[str, ...] = ("train",)
    test: tuple[str, ...] = ("test", "validation", "dev")
    classes: tuple[str, ...] = ()
    other_columns: tuple[str, ...] = ()
    negative: str = ""
    revision: str = ""


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClozeSection:
    """A task file's `[cloze]` section, which words it for a masked language model.

    Attributes:
        template: A pattern with the text's fields and at least one `{mask}`.
        label_words: The words that fill the masks for each label.
        entity_columns: In a relation task, the columns that locate the head and tail.
        max_tokens: The length at which a text with its template is truncated.
    """

    template: str | None = None
    label_words: dict[str, str] = dataclasses.field(default_factory=dict)
    entity_columns: tuple[str, ...] = ()
    max_tokens: int | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task:
    """The contents of a task file. Anything omitted takes the command's default.

    The fields from `instruction` on are the `[prompt]` section, which words the task
    for a causal language model.

    Attributes:
        name: The file's name without its extension.
        instruction: The text that opens each prompt.
        template: The pattern in which a text and its label are written.
        separator: The text between examples.
        scoring: Whether a label's score is the "sum" or the "mean" over its tokens.
        label_words: The word that the model sees for each label in the tables.
        options_column: In multiple choice, the column that lists a row's answers.
        embedded: The template of the text that experiments embed, if not the raw text.
    """

    name: str = ""
    text_columns: tuple[str, ...] = ()
    label_column: str = "label"
    data: DataSection = DataSection()
    cloze: ClozeSection = ClozeSection()
    instruction: str | None = None
    template: str | None = None
    separator: str = "\n\n"
    scoring: str = "sum"
    label_words: dict[str, str] = dataclasses.field(default_factory=dict)
    options_column: str = ""
    embedded: str | None = None


def read_task(name: str, shipped: Path, *, others: Sequence[str] = ()) -> Task:
    """Reads the named task from the folder `shipped`, or else a TOML file at `name`.

    If neither exists, the error lists the shipped tasks and the names in `others`.
    """
    known = {file.stem: file for file in sorted(shipped.glob("*.toml"))}
    path = known.get(name.lower().replace("-", "")) or Path(expand_home(name))
    try:
        raw = path.read_bytes()
        fields = tomllib.loads(raw.decode(json.detect_encoding(raw)))
    except OSError as error:
        raise InputError(
            f"Cannot read --task={name}: {first_line(error)}. Give a TOML file, or "
            f"one of {', '.join([*known, *others])}."
        ) from error
    except ValueError as error:
        raise InputError(f"{path} is not UTF-8 TOML: {first_line(error)}.") from error
    if fields.get("version") != VERSION:
        raise InputError(
            f"{path} must begin with `version = {VERSION}`, the only version that "
            "this release reads."
        )
    _validate(fields, _SCHEMA, path)
    data = DataSection(**_section(fields, "data"))
    if data.negative and data.negative not in data.classes:
        raise InputError(
            f"In {path}, negative is {data.negative!r}, which is not among the "
            "classes. List it there, spelled the same."
        )
    if data.revision not in ("", "tacrev", "retacred"):
        raise InputError(f'In {path}, revision must be "tacrev" or "retacred".')
    return Task(
        name=path.stem,
        text_columns=tuple(fields.get("text_columns", ())),
        label_column=fields.get("label_column", "label"),
        data=data,
        cloze=ClozeSection(**_section(fields, "cloze")),
        **fields.get("prompt", {}),
    )


def _section(fields: dict[str, Any], name: str) -> dict[str, Any]:
    return {
        key: tuple(value) if isinstance(value, list) else value
        for key, value in fields.get(name, {}).items()
        if value
    }


def _validate(fields: dict[str, Any], schema: dict[str, Any], path: Path) -> None:
    for key, value in fields.items():
        if key not in schema:
            raise InputError(
                f"{path} has the unknown key {key!r}. Use {', '.join(schema)} there."
            )
        is_section = isinstance(schema[key], dict)
        expected = dict if is_section else schema[key]
        items = value.values() if isinstance(value, dict) else value
        if not isinstance(value, expected) or (
            schema[key] in (list, dict) and not all(type(item) is str for item in items)
        ):
            raise InputError(f"In {path}, {key} must be {_TYPE_NAMES[expected]}.")
        if is_section:
            _validate(value, schema[key], path)
