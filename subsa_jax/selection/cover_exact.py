"""The exact greedy for facility location, on a table of every pair.

F(A) = Σ_i max_{a in A} cos(i, a), where a row with no pick counts -1. A gain can
only fall as picks are added, so an old gain bounds the new one, and each step
scores again only the rows whose bounds lead (Minoux's lazy greedy).
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Shaped

from subsa_jax.runtime import devices

# Two rows that serve only each other tie exactly, so rounding must not decide.
_TIE = 1e-6
_ROW_STEP = 256  # Each size compiles, so tables are padded to a multiple of this.


class _State(NamedTuple):
    nearest: Float[Array, " rows"]  # Each row's similarity to its nearest pick.
    bounds: Float[Array, " candidates"]  # -inf once taken.
    is_fresh: Bool[Array, " candidates"]  # Whether the bound is the gain itself.
    places: Int[Array, " candidates"]
    gains: Float[Array, " candidates"]
    count: Int[Array, ""]


def greedy(
    units: Float[np.ndarray, "pool dim"],
    budget: int,
    chosen: Int[np.ndarray, " chosen"],
) -> tuple[Int[np.ndarray, " budget"], Float[np.ndarray, " budget"]]:
    """Adds the row of highest gain `budget` times, the lowest row on ties.

    Args:
        units: Rows of length one, or zero, in float32.
        budget: How many to pick; at most the rows not yet chosen.
        chosen: The places in `units` of earlier picks.

    Returns:
        The new picks' places in `units`, in order, and what each added to F.
    """
    is_chosen = np.zeros(len(units), bool)
    is_chosen[np.asarray(chosen, np.int64)] = True
    rows = jax.device_put(padded(units))
    table = cosines(rows, rows)
    nearest = _nearest(table, padded(is_chosen), len(units))
    return lazy_greedy(table, nearest, padded(~is_chosen), budget)


def memory_bytes(num_rows: int, dim: int) -> int:
    """Estimates what `greedy` allocates: the table, and two copies of the rows."""
    size = padded_size(num_rows)
    return 4 * size * (size + 2 * dim + _ROW_STEP)


def padded_size(num_rows: int) -> int:
    """Rounds a count of rows up to one of the sizes that programs compile for."""
    return -(-num_rows // _ROW_STEP) * _ROW_STEP


def padded(values: np.ndarray, fill: float = 0, size: int = 0) -> np.ndarray:
    """Copies values and fills them out to `size` rows, or else to `padded_size`."""
    shape = size or padded_size(len(values)), *values.shape[1:]
    out = devices.aligned_empty(shape, values.dtype)
    out[: len(values)], out[len(values) :] = values, fill
    return out


@jax.jit
def cosines(
    candidates: Float[Array, "candidates dim"], rows: Float[Array, "rows dim"]
) -> Float[Array, "candidates rows"]:
    """Multiplies unit vectors in full float32, on any device."""
    return jnp.matmul(candidates, rows.T, precision="highest")


def first_true(flags: Bool[Array, "*rows columns"]) -> Int[Array, "*rows"]:
    """Finds the first set flag of each row, faster than a CPU's `argmax` does."""
    places = jnp.arange(flags.shape[-1], dtype=jnp.float32)
    return jnp.where(flags, places, places[-1]).min(axis=-1).astype(jnp.int32)


def lazy_greedy(
    table: Shaped[Array, "candidates rows"],
    nearest: Float[np.ndarray | Array, " rows"],
    is_open: Bool[np.ndarray, " candidates"],
    budget: int,
    *,
    own_weight: float = 1.0,
) -> tuple[Int[np.ndarray, " budget"], Float[np.ndarray, " budget"]]:
    """Runs the greedy on a table of similarities.

    Args:
        table: In float32, or as bytes, where b stands for the similarity -b².
        nearest: Each row's similarity to earlier picks; infinite for padding.
        is_open: Which candidates may be picked.
        budget: How many to pick.
        own_weight: The weight of a candidate's gain on the row of its own number.

    Returns:
        The places of the picks among the candidates, in order, and their gains.
    """
    batch = 16 if devices.on_cpu() else _ROW_STEP
    done = _lazy_greedy(table, nearest, is_open, budget, 1.0 - own_weight, batch)
    places, gains = (np.asarray(values)[:budget] for values in done)
    return places.astype(np.int64), gains.astype(np.float64)


@jax.jit
def _nearest(
    table: Float[Array, "size size"], is_chosen: Bool[Array, " size"], num_rows: int
) -> Float[Array, " size"]:
    places = jnp.flatnonzero(is_chosen, size=len(table))
    start = jnp.where(jnp.arange(len(table)) < num_rows, -1.0, jnp.inf)
    return lax.fori_loop(
        0, is_chosen.sum(), lambda i, best: jnp.maximum(best, table[places[i]]), start
    )


@functools.partial(jax.jit, static_argnames="batch")
def _lazy_greedy(
    table: Array,
    nearest: Array,
    is_open: Array,
    budget: int,
    discount: float,
    batch: int,
) -> tuple[Array, Array]:
    def read(values: Array) -> Array:
        is_coded = table.dtype == jnp.uint8
        return -jnp.square(values.astype(jnp.float32)) if is_coded else values

    def leaders(state: _State) -> tuple[Array, Array]:
        """Gives the lowest row that ties for the best bound, and if it is proved."""
        place = first_true(state.bounds >= state.bounds.max() - _TIE)
        return place, state.is_fresh[place]

    def rescore(state: _State) -> _State:
        stale = jnp.where(state.is_fresh, -jnp.inf, state.bounds)
        bounds, places = lax.top_k(stale, batch)
        gains = jnp.maximum(read(table[places]) - state.nearest, 0).sum(axis=1)
        own = jnp.maximum(read(table[places, places]) - state.nearest[places], 0)
        gains = jnp.where(bounds > -jnp.inf, gains - discount * own, jnp.inf)
        return state._replace(
            bounds=state.bounds.at[places].min(gains),
            is_fresh=state.is_fresh.at[places].set(True),
        )

    def is_unsettled(state: _State) -> Array:
        stale = jnp.where(state.is_fresh, -jnp.inf, state.bounds).max()
        fresh = jnp.where(state.is_fresh, state.bounds, -jnp.inf).max()
        return (stale > fresh) | ~leaders(state)[1]

    def pick(state: _State) -> _State:
        state = lax.while_loop(is_unsettled, rescore, state)
        place = leaders(state)[0]
        return _State(
            nearest=jnp.maximum(state.nearest, read(table[place])),
            bounds=state.bounds.at[place].set(-jnp.inf),
            is_fresh=state.bounds <= 0,  # A gain of nothing can fall no further.
            places=state.places.at[state.count].set(place),
            gains=state.gains.at[state.count].set(state.bounds[place]),
            count=state.count + 1,
        )

    size = len(table)
    start = _State(
        nearest.astype(jnp.float32),
        jnp.where(is_open, jnp.inf, -jnp.inf).astype(jnp.float32),
        jnp.zeros(size, bool),
        jnp.zeros(size, jnp.int32),
        jnp.zeros(size, jnp.float32),
        jnp.int32(0),
    )
    done = lax.while_loop(lambda state: state.count < budget, pick, start)
    return done.places, done.gains
