"""Computes per-class scores and a confusion matrix from counts of predictions."""

import collections

import numpy as np
from jaxtyping import Int

from subsa_jax.tasks.metrics import ClassScores, Pairs, precision_recall_f1


def class_scores(pairs: Pairs, num_classes: int) -> ClassScores:
    """Scores each class. A row whose label is not a class counts against precision."""
    precision, recall, f1, support = precision_recall_f1(
        [num_classes if isinstance(truth, str) else truth for truth, _ in pairs],
        [prediction for _, prediction in pairs],
        labels=range(num_classes),
        average=None,
        sample_weight=list(pairs.values()),
        zero_division=np.nan,
    )
    return ClassScores(precision, recall, f1, support.astype(np.int64))


def confusion_matrix(pairs: Pairs, kept: list[int]) -> Int[np.ndarray, "rows columns"]:
    """Returns the confusion matrix of the `kept` classes, with true classes as rows.

    Two more rows count all other classes and the labels that are not a class. Two
    more columns count all other classes and the missing predictions.
    """
    positions = {label: position for position, label in enumerate(kept)}
    other, last = len(kept), len(kept) + 1
    matrix = np.zeros((last + 1, last + 1), np.int64)
    for (truth, prediction), count in pairs.items():
        row = last if isinstance(truth, str) else positions.get(truth, other)
        column = last if prediction < 0 else positions.get(prediction, other)
        matrix[row, column] += count
    return matrix


def most_confused(pairs: Pairs, count: int) -> list[int]:
    """Returns up to `count` classes, preferring those in the commonest mistakes."""
    ranked = [pair for pair, _ in commonest_mistakes(pairs)]
    ranked += [pair for pair, size in collections.Counter(pairs).most_common() if size]
    labels = dict.fromkeys(label for pair in ranked for label in pair)
    classes = [label for label in labels if not isinstance(label, str) and label >= 0]
    return sorted(classes[:count])


def commonest_mistakes(
    pairs: Pairs, count: int | None = None
) -> list[tuple[tuple[int | str, int], int]]:
    """Returns the wrong pairs with their counts, the commonest first."""
    wrong = {pair: size for pair, size in pairs.items() if pair[0] != pair[1] and size}
    return collections.Counter(wrong).most_common(count)
