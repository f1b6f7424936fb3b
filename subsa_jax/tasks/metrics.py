"""Scores for predictions."""

import collections
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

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
    count = len(truths)
    value = sum(a == b for a, b in zip(truths, predictions, strict=True)) / count
    pull = _Z95**2 / count
    middle = (value + pull / 2) / (1 + pull)
    half = math.sqrt(pull * value * (1 - value) + pull**2 / 4) / (1 + pull)
    majority = max(collections.Counter(truths).values()) / count
    return Accuracy(
        value, max(middle - half, 0), min(middle + half, 1), majority, count
    )
