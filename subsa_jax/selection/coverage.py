"""How well picks cover the pool, beside random sets of the same size."""

from typing import NamedTuple

import numpy as np

from subsa_jax.data.vectors import Vectors

_SAMPLE_ROWS = 4096
_RANDOM_SETS = 5
_PICKS_AT_ONCE = 2048


class Coverage(NamedTuple):
    """The mean cosine of a row to its nearest pick; higher is better.

    Attributes:
        picks: For the picks.
        random: The mean for a few random sets of the same size.
        num_rows: The rows it was measured on.
    """

    picks: float
    random: float
    num_rows: int


def compare_with_random(
    vectors: Vectors, usable: np.ndarray, picks: np.ndarray, *, seed: int
) -> Coverage:
    """Measures coverage on a sample of the usable rows, or on all if they're few."""
    # A stream of its own, so that the sample is not the `random` method's picks.
    generator = np.random.default_rng([seed, 1])
    rows = np.flatnonzero(usable)

    def draw(count: int) -> np.ndarray:
        return np.sort(generator.choice(rows, min(count, len(rows)), replace=False))

    sample = unit_rows(vectors, draw(_SAMPLE_ROWS))
    others = [coverage(sample, vectors, draw(len(picks))) for _ in range(_RANDOM_SETS)]
    return Coverage(
        coverage(sample, vectors, picks), float(np.mean(others)), len(sample)
    )


def coverage(units: np.ndarray, vectors: Vectors, picks: np.ndarray) -> float:
    """Gives the mean cosine of unit vectors to the nearest of the picked rows."""
    nearest = np.full(len(units), -1.0)
    for start in range(0, len(picks), _PICKS_AT_ONCE):
        picked = unit_rows(vectors, picks[start : start + _PICKS_AT_ONCE])
        nearest = np.maximum(nearest, (units @ picked.T).max(axis=1))
    return float(nearest.mean())


def unit_rows(vectors: Vectors, rows: np.ndarray) -> np.ndarray:
    """Gathers rows at unit length, in float32."""
    taken = vectors.take(rows)
    taken /= np.sqrt(np.einsum("ij,ij->i", taken, taken, dtype=np.float64))[:, None]
    return taken
