"""The `random` method: uniform, without replacement."""

import numpy as np

from subsa_jax.selection import geometry
from subsa_jax.selection.methods import SelectOptions
from subsa_jax.selection.pool import Pool


def select(
    pool: Pool, budget: int, chosen: np.ndarray, options: SelectOptions
) -> tuple[np.ndarray, np.ndarray]:
    """Walks one seeded shuffle, so that a second round continues the first."""
    geometry.check(pool)
    order = np.random.default_rng(options.seed).permutation(np.flatnonzero(pool.usable))
    front = order[: budget + len(chosen)]
    return front[~np.isin(front, chosen)][:budget], np.zeros(budget)
