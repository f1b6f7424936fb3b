"""Per-class scores and a confusion matrix, from counts of truths and predictions."""

import collections
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

# Counts by true and predicted class. A truth that is no class is given by its name,
# and a missing prediction as -1.
Pairs = Mapping[tuple[int | str, int], int]


class ClassScores(NamedTuple):
    """Scores for each class; NaN where there is nothing to divide by.

    Attributes:
        precision: The share of the rows predicted as it that have its label.
        recall: The share of the rows with its label that are predicted as it.
        f1: Their harmonic mean, or 0 if no row is right.
        support: The rows with its label.
    """

    precision: Float[np.ndarray, " classes"]
    recall: Float[np.ndarray, " classes"]
    f1: Float[np.ndarray, " classes"]
    support: Int[np.ndarray, " classes"]


def class_scores(pairs: Pairs, num_classes: int) -> ClassScores:
    """Scores each class. A row whose truth is no class counts against precision."""
    right, support, predicted = np.zeros((3, num_classes), np.int64)
    for (truth, guess), count in pairs.items():
        if not isinstance(truth, str):
            support[truth] += count
        if guess >= 0:
            predicted[guess] += count
            right[guess] += count * (truth == guess)
    with np.errstate(invalid="ignore"):
        shares = right / predicted, right / support, 2 * right / (support + predicted)
    return ClassScores(*shares, support)


def folded_matrix(pairs: Pairs, kept: list[int]) -> Int[np.ndarray, "rows columns"]:
    """Counts pairs by truth (row) and prediction (column).

    The `kept` classes come first. Then comes a row for other classes and one for
    truths that are no class, and a column for other classes and one for no answer.
    """
    places = {place: index for index, place in enumerate(kept)}
    others, none = len(kept), len(kept) + 1
    matrix = np.zeros((none + 1, none + 1), np.int64)
    for (truth, guess), count in pairs.items():
        row = none if isinstance(truth, str) else places.get(truth, others)
        matrix[row, none if guess < 0 else places.get(guess, others)] += count
    return matrix


def most_confused(pairs: Pairs, count: int) -> list[int]:
    """Chooses classes for a matrix: both sides of the commonest mistakes first."""
    ranked = [pair for pair, _ in commonest_mistakes(pairs)]
    ranked += [pair for pair, size in collections.Counter(pairs).most_common() if size]
    sides = dict.fromkeys(side for pair in ranked for side in pair)
    return sorted([s for s in sides if not isinstance(s, str) and s >= 0][:count])


def commonest_mistakes(
    pairs: Pairs, count: int | None = None
) -> list[tuple[tuple[int | str, int], int]]:
    """Lists wrong pairs with their counts, the commonest first."""
    wrong = {pair: size for pair, size in pairs.items() if pair[0] != pair[1] and size}
    return collections.Counter(wrong).most_common(count)
