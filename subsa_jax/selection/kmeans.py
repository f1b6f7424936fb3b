"""The `kmeans` method: the row nearest the centre of each k-means cluster.

Rows are centred and made unit. Centres start by k-means++ (Arthur and Vassilvitskii
2007) and move by Lloyd's steps, on a sample if the pool is large. One last step uses
the whole pool. Rows already chosen are centres that never move.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from subsa_jax.data.vectors import as_vectors
from subsa_jax.selection import geometry
from subsa_jax.selection.cover_exact import first_true, padded
from subsa_jax.selection.kmeans_cells import Cells, Division
from subsa_jax.selection.methods import SelectOptions
from subsa_jax.selection.pool import Pool

_SAMPLE_ROWS = 32_768
_SAMPLE_VALUES = 2**26
_ROWS_PER_CENTRE = 4  # The least in a sample, whatever the two limits above.
_MAX_STEPS = 25


def select(
    pool: Pool, budget: int, chosen: Int[np.ndarray, " chosen"], options: SelectOptions
) -> tuple[Int[np.ndarray, " budget"], Float[np.ndarray, " budget"]]:
    """Picks from each of `budget` clusters the open row nearest its mean.

    A cluster with no open row, as among duplicates, gives way to the row farthest
    from every centre.

    Returns:
        The new rows, largest cluster first, and zeros: there is no gain to report.
    """
    cells = Cells(pool, geometry.measure(pool, centre=True))
    cells.fix(chosen)
    generator = np.random.default_rng(options.seed)
    key = int(generator.integers(2**31))
    size = min(_SAMPLE_ROWS, _SAMPLE_VALUES // pool.dim)
    sample = pool.sample(generator, max(size, _ROWS_PER_CENTRE * budget))
    units, floors = cells.units(sample), cells.look_up(cells.floors, sample)
    centres = pool.hosts.on_first(lambda: _fit(units, floors, budget, key))

    division = cells.divide(centres)
    rows, _ = cells.closest(division, _means(division, centres))
    rows = rows[np.argsort(-division.sizes, kind="stable")]
    rows = rows[rows >= 0]
    if len(rows) < budget:
        spare = cells.farthest(pool.collect(division.scores), budget - len(rows), rows)
        rows = np.concatenate([rows, spare])
    return rows, np.zeros(budget)


def _fit(
    units: Float[np.ndarray, "sample dim"],
    floors: Float[np.ndarray, " sample"],
    count: int,
    key: int,
) -> Float[np.ndarray, "count dim"]:
    """Clusters a sample, until no row changes cell or for `_MAX_STEPS` steps."""
    seeds = _seeds(padded(units), padded(floors, np.inf), count, jax.random.key(key))
    centres = units[np.asarray(seeds)[:count]]

    sample = Pool(as_vectors(units))
    origin = np.zeros(sample.dim, np.float32)
    frame = geometry.Frame(origin, origin, np.float32(1), np.float32(0))
    ones = sample.spread(np.ones(len(units), np.float32))
    cells = Cells(sample, geometry.Geometry(frame, ones, units.sum(axis=0)))
    cells.floors, last = floors, np.empty(0)
    for _ in range(_MAX_STEPS):
        division = cells.divide(centres)
        centres, labels = _means(division, centres), sample.collect(division.labels)
        if np.array_equal(labels, last):
            break
        last = labels
    return centres


def _means(division: Division, centres: np.ndarray) -> np.ndarray:
    """Gives each cell's mean. An empty cell keeps its centre."""
    sizes = division.sizes[:, None]
    means = np.where(sizes > 0, division.sums / np.maximum(sizes, 1), centres)
    return means.astype(np.float32)


@jax.jit
@jax.default_matmul_precision("highest")
def _seeds(
    units: Float[Array, "size dim"],
    floors: Float[Array, " size"],
    count: int,
    key: Array,
) -> Int[Array, " size"]:
    """Draws rows with chances in proportion to squared distance from the centres."""
    squares = jnp.square(units).sum(axis=1)

    # Drawing by a race, unlike by a running sum, is hardly ever upset by rounding.
    def step(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        distances, places = state
        times = jax.random.exponential(
            jax.random.fold_in(key, index), (len(units),), jnp.float32
        )
        speeds = jnp.maximum(distances, 0) / jnp.maximum(times, 1e-30)
        place = first_true(speeds == speeds.max())
        new = squares + squares[place] - 2 * (units @ units[place])
        return jnp.minimum(distances, new), places.at[index].set(place)

    # No two rows are farther apart than 4, so with no centre the draw is uniform.
    start = jnp.clip(squares - 2 * floors, 0, 4), jnp.zeros(len(units), jnp.int32)
    return lax.fori_loop(0, count, step, start)[1]
