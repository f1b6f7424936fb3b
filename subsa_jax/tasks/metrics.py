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


def relation_f1(
    truths: Sequence[int], predictions: Sequence[int], negative: int
) -> float:
    """Gives micro-F1 outside the class `negative`, as in PTR (Han et al. 2021).

    It is 0 if no row has a relation or is given one.
    """
    return _pooled_f1(truths, predictions, {*truths, *predictions} - {negative})


def semeval_f1(
    truths: Sequence[int], predictions: Sequence[int], classes: Sequence[str]
) -> float:
    """Gives the official score of SemEval-2010 Task 8: the relations' mean F1.

    A relation's two directions are pooled, but only the right one is a hit. As in the
    task's scorer, the mean is over the relations that occur in `truths`, and never
    over Other. With none, it is 0.

    Args:
        truths: Each row's class.
        predictions: The class that it was given.
        classes: Their names by number, such as "Cause-Effect(e1,e2)" and "Other".
    """
    directions = collections.defaultdict[str, set[int]](set)
    for number, name in enumerate(classes):
        directions[name.partition("(")[0].strip().casefold()].add(number)
    scores = [
        _pooled_f1(truths, predictions, own)
        for relation, own in directions.items()
        if relation != "other" and not own.isdisjoint(truths)
    ]
    return sum(scores) / max(len(scores), 1)


def _pooled_f1(
    truths: Sequence[int], predictions: Sequence[int], counted: set[int]
) -> float:
    pairs = zip(truths, predictions, strict=True)
    hits = sum(1 for truth, given in pairs if truth == given and truth in counted)
    size = sum(label in counted for label in (*truths, *predictions))
    return 2 * hits / max(size, 1)
