"""The transformer layers that every model family shares."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt32

Hidden = Float[Array, "batch seq dim"]
Heads = Float[Array, "batch heads seq head"]
Bias = Float[Array, "batch heads seq keys"]  # One may serve all the heads.

Drop = Callable[[Array], Array]  # Dropout, or `keep_all`.

# By their names in a Hugging Face config.json.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": lambda x: x * (1 + jax.lax.erf(x * 0.5**0.5)) / 2,
    "gelu_new": functools.partial(jax.nn.gelu, approximate=True),
    "gelu_pytorch_tanh": functools.partial(jax.nn.gelu, approximate=True),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
}
# Finite, so that a row of padding gives an average and not NaN.
MASKED = -1e30
# A cache is read this many slots at a time, and its length is a multiple of it.
CACHE_BLOCK = 256


def keep_all(array: Array) -> Array:
    """Stands in for dropout outside training."""
    return array


def dropout(seeds: UInt32[Array, " batch"], rate: float) -> Drop:
    """Makes the dropout for one pass.

    Unlike Flax's, it draws each row's masks from that row's own seed, so the way in
    which rows are dealt to devices changes nothing. The draws are a hash of each
    value's place, which compiles far sooner than JAX's generator.
    """
    calls = itertools.count()

    def drop(array: Array) -> Array:
        places = jnp.arange(array[0].size, dtype=jnp.uint32)
        own = _scrambled(_scrambled(seeds) + next(calls))[:, None]
        bits = _scrambled(_scrambled(places + own) ^ own).reshape(array.shape)
        return jnp.where(bits < jnp.uint32(int(rate * 2**32)), 0, array / (1 - rate))

    return drop if rate else keep_all


def _scrambled(bits: Array) -> Array:
    """MurmurHash3's last step, in which every bit in sways every bit out."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ (bits >> shift)) * jnp.uint32(factor)
    return bits ^ (bits >> 16)


class Rotation(NamedTuple):
    """Rotary positions: an angle for each leading pair of a head's dimensions."""

    angles: Float[Array, "batch seq pairs"]
    interleaved: bool  # Whether a pair are neighbours, or `pairs` apart.


class Past(NamedTuple):
    """How tokens use the keys and values in the variable collection `cache`.

    Attributes:
        starts: The first slot that a token sees.
        stops: The slot after its last.
        slots: Where its own key and value go afterwards; negative for nowhere.
    """

    starts: Int[Array, "batch seq"]
    stops: Int[Array, "batch seq"]
    slots: Int[Array, "batch seq"]


class Attention(nn.Module):
    """Multi-head self-attention. The bias carries masks and relative positions.

    Attributes:
        num_heads: Of queries.
        num_key_heads: Of keys and values, if groups of queries share them.
        head_dim: If the heads don't simply divide the hidden state.
        scaled: Whether logits are divided by the root of `head_dim`.
        input_bias: Whether the query, key and value projections have a bias.
        output_bias: Whether the output projection has one.
        dtype: Of the cache and of what is multiplied; see `product`.
    """

    num_heads: int
    num_key_heads: int | None = None
    head_dim: int | None = None
    scaled: bool = True
    input_bias: bool = True
    output_bias: bool = True
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(
        self,
        hidden: Hidden,
        bias: Bias,
        *,
        rotation: Rotation | None = None,
        past: Past | None = None,
        drop: Drop = keep_all,
    ) -> Hidden:
        batch, seq, dim = hidden.shape
        size = self.head_dim or dim // self.num_heads
        num_key_heads = self.num_key_heads or self.num_heads

        def heads(name: str, count: int) -> Heads:
            projected = _dense(count * size, self.input_bias, self.dtype, name)(hidden)
            return projected.reshape(batch, seq, count, size).swapaxes(1, 2)

        query, key = heads("query", self.num_heads), heads("key", num_key_heads)
        if rotation:
            query, key = _rotate(query, rotation), _rotate(key, rotation)
        if self.scaled:
            query *= size**-0.5
        key = key.astype(self.dtype)
        value = heads("value", num_key_heads).astype(self.dtype)

        mixed, mass = _attend(query, key, value, bias, drop)
        if past and not self.is_initializing():
            keys: Heads = self.get_variable("cache", "keys")
            values: Heads = self.get_variable("cache", "values")
            mixed = _attend_to_past(query, keys, values, past, mixed, mass)
            self.put_variable("cache", "keys", _store(keys, key, past.slots))
            self.put_variable("cache", "values", _store(values, value, past.slots))
        joined = mixed.swapaxes(1, 2).reshape(batch, seq, -1)
        return _dense(dim, self.output_bias, self.dtype, "output")(joined)


class FeedForward(nn.Module):
    """Two dense layers around an activation, which may gate a third."""

    width: int
    activation: str
    gated: bool = False
    use_bias: bool = True
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, hidden: Hidden) -> Hidden:
        def dense(name: str, size: int) -> nn.Dense:
            return _dense(size, self.use_bias, self.dtype, name)

        activate, wide = ACTIVATIONS[self.activation], dense("up", self.width)(hidden)
        if self.gated:
            wide *= activate(dense("gate", self.width)(hidden))
        else:
            wide = activate(wide)
        return dense("down", hidden.shape[-1])(wide)


def layer_norm(epsilon: float, name: str) -> nn.LayerNorm:
    """Normalises as PyTorch does; Flax's default variance loses digits."""
    return nn.LayerNorm(epsilon, use_fast_variance=False, name=name)


def product(subscripts: str, left: Array, right: Array) -> Array:
    """Multiplies in the type of `right`, and sums in float32."""
    left = left.astype(right.dtype)
    return jnp.einsum(subscripts, left, right, preferred_element_type=jnp.float32)


def _dense(size: int, use_bias: bool, dtype: Any, name: str) -> nn.Dense:
    dot = functools.partial(jax.lax.dot_general, preferred_element_type=jnp.float32)
    return nn.Dense(size, use_bias, dtype, dot_general=dot, name=name)


def _rotate(heads: Heads, rotation: Rotation) -> Heads:
    """Turns each pair. Interleaved ones come apart, which changes no dot product."""
    angles, num_pairs = rotation.angles[:, None], rotation.angles.shape[-1]
    turned, rest = heads[..., : 2 * num_pairs], heads[..., 2 * num_pairs :]
    if rotation.interleaved:
        x, y = turned[..., ::2], turned[..., 1::2]
    else:
        x, y = turned[..., :num_pairs], turned[..., num_pairs:]
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    return jnp.concatenate([x * cos - y * sin, y * cos + x * sin, rest], axis=-1)


def _attend(
    query: Heads, key: Heads, value: Heads, bias: Bias, drop: Drop = keep_all
) -> tuple[Heads, Array]:
    """Gives the weighted mean of the values, and the log of the weights' sum."""

    def by_key_head(array: Array) -> Array:
        return array.reshape(*key.shape[:2], -1, array.shape[-1])

    logits = product("bhqd,bhkd->bhqk", by_key_head(query), key)
    logits = logits.reshape(*query.shape[:3], -1) + bias
    peak = jax.lax.stop_gradient(logits.max(axis=-1, keepdims=True))
    weights = jnp.exp(logits - peak)
    total = weights.sum(axis=-1, keepdims=True)
    mixed = product("bhqk,bhkd->bhqd", by_key_head(drop(weights)), value)
    return mixed.reshape(query.shape) / total, peak + jnp.log(total)


def _attend_to_past(
    query: Heads, keys: Heads, values: Heads, past: Past, mixed: Heads, mass: Array
) -> Heads:
    """Folds in those blocks of the cache that some token sees."""

    def fold(block: Array, state: tuple[Heads, Array]) -> tuple[Heads, Array]:
        mixed, mass = state
        first = block * CACHE_BLOCK
        key, value = (
            jax.lax.dynamic_slice_in_dim(array, first, CACHE_BLOCK, axis=2)
            for array in (keys, values)
        )
        slots = first + jnp.arange(CACHE_BLOCK)
        is_seen = (past.starts[..., None] <= slots) & (slots < past.stops[..., None])
        bias = jnp.where(is_seen, 0, MASKED)[:, None]
        more, its_mass = _attend(query, key, value, bias)
        share = jax.nn.sigmoid(its_mass - mass)
        return mixed + share * (more - mixed), jnp.logaddexp(mass, its_mass)

    sees_any = past.starts < past.stops
    start = past.starts.min(where=sees_any, initial=keys.shape[2]) // CACHE_BLOCK
    stop = -(-past.stops.max(where=sees_any, initial=0) // CACHE_BLOCK)
    return jax.lax.fori_loop(start, stop, fold, (mixed, mass))[0]


def _store(cache: Heads, new: Heads, slots: Int[Array, "batch seq"]) -> Heads:
    rows = jnp.arange(len(slots))[:, None]
    return cache.at[rows, :, slots].set(
        new.swapaxes(1, 2), mode="drop", wrap_negative_indices=False
    )
