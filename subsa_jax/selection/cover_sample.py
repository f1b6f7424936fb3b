"""The greedy for facility location on up to some twenty thousand rows, a byte a pair.

A byte holds the distance of two rows, sqrt(1 - cos), on a scale that ends at a
*horizon*: about as far as any row will be from its pick. Coding the root keeps
precision among close rows, where most gains are made.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, UInt8

from subsa_jax.runtime import devices
from subsa_jax.selection import cover_exact
from subsa_jax.selection.cover_exact import padded

_TILE = 1024
_LAST_CODE = 255
RANK = 2
SHARE = 1.0


def greedy(units, nearest, is_open, budget, weight, generator):
    size = -(-len(units) // _TILE) * _TILE
    rows = jax.device_put(padded(units, 0, size))
    others = units[
        generator.choice(len(units), min(len(units), int(budget * SHARE) + RANK), False)
    ]
    nearest = np.maximum(nearest, np.asarray(_second_best(rows, others))[: len(units)])
    horizon = max(1 - float(np.quantile(nearest, 0.001)), 1e-6)
    scale = _LAST_CODE**2 / horizon
    table = _table(rows, scale)
    start = np.maximum((nearest - 1) * scale, -(_LAST_CODE**2))
    start = padded(start.astype(np.float32), np.inf, size)
    return cover_exact.lazy_greedy(
        table, start, padded(is_open, False, size), budget, own_weight=1 / weight
    )[0]


@jax.jit
def _second_best(rows, others):
    def tile(part):
        scores = cover_exact.cosines(part, others)
        for _ in range(RANK - 1):
            scores = jnp.where(scores == scores.max(axis=1, keepdims=True), -1, scores)
        return scores.max(axis=1)

    return lax.map(tile, rows.reshape(-1, _TILE, rows.shape[1])).ravel()


@jax.jit
def _table(rows: Float[Array, "size dim"], scale: float) -> UInt8[Array, "size size"]:
    """Codes every pair, multiplying only those on one side of the diagonal."""
    size = len(rows)
    corners = jnp.stack(jnp.triu_indices(size // _TILE), axis=1) * _TILE

    def step(table: Array, corner: Array) -> tuple[Array, None]:
        top, left = corner
        first, second = (lax.dynamic_slice_in_dim(rows, at, _TILE) for at in corner)
        gaps = (1 - cover_exact.cosines(first, second)) * scale
        codes = (jnp.sqrt(jnp.clip(gaps, 0, _LAST_CODE**2)) + 0.5).astype(jnp.uint8)
        table = lax.dynamic_update_slice(table, codes, (top, left))
        return lax.dynamic_update_slice(table, codes.T, (left, top)), None

    return lax.scan(step, jnp.zeros((size, size), jnp.uint8), corners)[0]
