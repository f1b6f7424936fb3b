"""A task's classes: their labels, and the words that a model knows them by."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from subsa_jax.data.formats.cells import as_text
from subsa_jax.data.formats.columns import listing
from subsa_jax.data.labelled import label_key
from subsa_jax.runtime.errors import InputError

MAX_CLASSES = 1000


@dataclasses.dataclass(frozen=True)
class Classes:
    """The classes, in a fixed order.

    Attributes:
        labels: Each as the tables spell it.
        words: Each as the model sees it.
        places: The class that a `label_key` names, be it a label's or a word's.
    """

    labels: list[Any]
    words: list[str]
    places: dict[str, int]


def parse_label_words(items: Sequence[str]) -> dict[str, str]:
    """Reads the items of `--label_words`."""
    pairs = [item.partition("=") for item in items]
    if not all(label.strip() and word.strip() for label, _, word in pairs):
        raise InputError(
            "--label_words takes LABEL=WORD pairs, as in 0=negative,1=positive, "
            f"not {','.join(items)!r}."
        )
    return {label.strip(): word.strip() for label, _, word in pairs}


def classes_of(spelled: Mapping[str, Any], label_words: dict[str, str]) -> Classes:
    """Lists the classes that have words, or else those that occur.

    Args:
        spelled: Each label that occurs, by its `label_key`.
        label_words: What the model calls each label; may be empty.
    """
    if not label_words:
        ranked = sorted(spelled.items())
        label_words = {key: as_text(label) for key, label in ranked}
    if len(label_words) > MAX_CLASSES:
        raise InputError(
            f"There are {len(label_words):,} classes, over the limit of "
            f"{MAX_CLASSES:,}. Check that --label_column names the labels."
        )
    by_word = {label_key(word): i for i, word in enumerate(label_words.values())}
    by_label = {label_key(label): i for i, label in enumerate(label_words)}
    if min(len(by_word), len(by_label)) < len(label_words) or "" in by_word:
        raise InputError(
            f"The label words {listing(label_words.values())} must all differ, and "
            "so must their labels. Give each class its own."
        )
    places, labels = by_word | by_label, list[Any](label_words)
    for key, label in spelled.items():
        if key not in places:
            raise InputError(
                f"--labelled has the label {as_text(label)!r}, but there are words "
                f"only for {listing(label_words)}. Correct it, or give --label_words."
            )
        labels[places[key]] = label
    return Classes(labels, list(label_words.values()), places)
