"""Scores for predictions."""

import collections
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

_Z95 = 1.959964


class Accuracy(NamedTuple):
    """The share of rows predicted right.

    Attributes:
        value: That share.
        low: The lower end of its 95% Wilson interval.
        high: The upper end.
        majority: The share that always giving the commonest true label would get.
        num_rows: The rows scored.
    """

    value: float
    low: float
    high: float
    majority: float
    num_rows: int


def accuracy(truths: Sequence[Hashable], predictions: Sequence[Hashable]) -> Accuracy:
    """Scores at least one row. A missing prediction is wrong."""
    return accuracy_of(collections.Counter(zip(truths, predictions, strict=True)))


def accuracy_of(pairs: Mapping[tuple[Any, Any], int]) -> Accuracy:
    """Does the same from the count of each pair of truth and prediction."""
    count, truths = sum(pairs.values()), collections.Counter[Any]()
    for (truth, _), size in pairs.items():
        truths[truth] += size
    value = sum(size for (a, b), size in pairs.items() if a == b) / count
    pull = _Z95**2 / count
    middle = (value + pull / 2) / (1 + pull)
    half = math.sqrt(pull * value * (1 - value) + pull**2 / 4) / (1 + pull)
    majority = max(truths.values()) / count
    return Accuracy(
        value, max(middle - half, 0), min(middle + half, 1), majority, count
    )
