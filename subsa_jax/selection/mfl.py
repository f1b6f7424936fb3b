"""The `mfl` method: the exact greedy for facility location, on centred vectors."""

import numpy as np
from jaxtyping import Float, Int

from subsa_jax.selection import cover_exact, limits
from subsa_jax.selection.methods import SelectOptions
from subsa_jax.selection.pool import Pool
from subsa_jax.selection.units import Units


def select(
    pool: Pool, budget: int, chosen: Int[np.ndarray, " chosen"], options: SelectOptions
) -> tuple[Int[np.ndarray, " budget"], Float[np.ndarray, " budget"]]:
    """Adds the row that most raises every row's cosine to its nearest pick.

    Returns:
        The new rows in pick order, and what each added to the sum of those cosines,
        which start at -1.
    """
    size = pool.num_usable
    limits.check_all_pairs(
        "mfl",
        pool,
        host_bytes=4 * size * pool.dim,
        device_bytes=cover_exact.memory_bytes(size, pool.dim),
    )
    units = Units(pool, centre=True)
    places, gains = cover_exact.greedy(
        units.read(0, size), budget, units.places(chosen)
    )
    return units.rows[places], gains
