"""Intervals for differences between methods, and a score for rankings."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Interval(NamedTuple):
    """A mean, and the ends of its 95% confidence interval."""

    mean: float
    low: float
    high: float


def auroc(scores: ArrayLike, is_positive: ArrayLike) -> float:
    """Gives the chance that a positive row outscores a negative one; a tie is half."""
    values, mask = np.asarray(scores), np.asarray(is_positive, bool)
    return float(np.sign(values[mask, None] - values[~mask]).mean() + 1) / 2


def paired_interval(scores: ArrayLike, baseline: ArrayLike) -> Interval:
    """Gives Student's t interval for the mean difference of two or more pairs."""
    from scipy.special import stdtrit

    differences = np.subtract(scores, baseline, dtype=np.float64)
    count, mean = len(differences), float(differences.mean())
    reach = float(stdtrit(count - 1, 0.975) * differences.std(ddof=1) / count**0.5)
    return Interval(mean, mean - reach, mean + reach)
