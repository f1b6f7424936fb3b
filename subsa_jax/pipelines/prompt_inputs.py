"""Reads the task, the classes and the examples of `subsa prompt`."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

from subsa_jax.data.class_table import read_classes
from subsa_jax.data.formats.base import TableOptions
from subsa_jax.data.formats.cells import as_text
from subsa_jax.data.formats.columns import format_names
from subsa_jax.data.labelled import (
    LabelledExamples,
    check_classes,
    label_key,
    read_examples,
)
from subsa_jax.data.non_labels import without_multi_label
from subsa_jax.pipelines.prompt_config import PromptConfig, PromptTaskOptions
from subsa_jax.runtime.checks import match_choice
from subsa_jax.runtime.errors import InputError
from subsa_jax.tasks.classes import Classes, build_classes, parse_label_words
from subsa_jax.tasks.definition import SCORINGS, Task, read_task


class PromptInputs(NamedTuple):
    """What the prompts are made of, apart from the rows to label.

    Attributes:
        descriptions: Under `--classes`, a description, which may be empty, for each
            class's label word. Without that flag there are none.
        files: The files that were read.
    """

    examples: LabelledExamples
    classes: Classes
    descriptions: dict[str, str]
    files: list[str]


def resolve_task(options: PromptTaskOptions, tasks_dir: Path) -> Task:
    """Reads the task file, if there is one, and overrides it with the flags."""
    task = read_task(options.task, tasks_dir) if options.task else Task()
    if task.options_column:
        raise InputError(
            f"In --task={options.task}, each row has its own answers instead of a "
            "class. Run it with `subsa evaluate`."
        )
    scoring = match_choice("scoring", task.scoring, SCORINGS)
    overrides: dict[str, Any] = {"scoring": scoring}
    for name in ("instruction", "template"):
        if (value := getattr(options, name)) is not None:
            overrides[name] = value.replace("\\n", "\n")  # Shells leave \n unexpanded.
    if options.label_words:
        overrides["label_words"] = parse_label_words(options.label_words)
    return dataclasses.replace(task, **overrides)


@without_multi_label("For several labels on a row, use `hardpt fit --multi_label`.")
def read_inputs(
    config: PromptConfig, task: Task, text_columns: tuple[str, ...]
) -> PromptInputs:
    """Reads `--labelled` and `--classes`, and checks them against each other."""
    options = TableOptions(text_columns=text_columns, encoding=config.labelled_encoding)
    examples = read_examples(config.labelled, options, config.label_column)
    files = ", ".join(examples.files)
    source = f"--labelled: the column {config.label_column!r} of {files}"
    if config.classes:
        return _with_declared_classes(config, task, examples, source)
    labels = list(examples.labels.values())
    check_classes(source, labels, len(examples.held_out), declared=task.label_words)
    names = examples.class_names
    named = {key: names.get(key, key) for key in sorted(examples.labels) if names}
    classes = build_classes(examples.labels, task.label_words or named)
    return PromptInputs(examples, classes, {}, examples.files)


def _with_declared_classes(
    config: PromptConfig, task: Task, examples: LabelledExamples, source: str
) -> PromptInputs:
    declared, files = read_classes(config.classes, config.labelled_encoding)
    keys = list(map(label_key, declared))
    if len(set(keys)) < max(len(keys), 2) or "" in keys:
        raise InputError(
            f"--classes has {format_names(declared)}. Give two or more names that are "
            "not read as a missing label, and that differ in more than case or spacing."
        )
    words = {label_key(label): word for label, word in task.label_words.items()}
    if config.task_options.label_words and (strays := words.keys() - keys):
        raise InputError(
            f"--label_words has {format_names(sorted(strays))}, which --classes lacks. "
            "Spell the labels alike in both."
        )
    label_words = {name: words.get(label_key(name), name) for name in declared}
    if unknown := [label for key, label in examples.labels.items() if key not in keys]:
        # As in `hardpt fit`, numbers from 0 stand for the classes in their order.
        numbered = {str(i): word for i, word in enumerate(label_words.values())}
        if not examples.labels.keys() <= numbered.keys() - keys:
            raise InputError(
                f"{source} has the label {as_text(unknown[0])!r}, which is none of the "
                f"classes {format_names(declared)}. Correct it, or add it to --classes."
            )
        label_words = numbered
    classes = build_classes(examples.labels, label_words)
    descriptions = dict(zip(classes.words, declared.values(), strict=True))
    return PromptInputs(examples, classes, descriptions, [*examples.files, *files])
