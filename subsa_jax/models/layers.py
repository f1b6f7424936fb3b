"""The transformer layers that every model family shares."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Hidden = Float[Array, "batch seq dim"]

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


class Attention(nn.Module):
    """Multi-head self-attention. The bias carries masks and relative positions.

    One bias may serve all the heads.
    """

    num_heads: int

    @nn.compact
    def __call__(
        self, hidden: Hidden, bias: Float[Array, "batch heads seq seq"]
    ) -> Hidden:
        batch, seq, dim = hidden.shape

        def heads(name: str) -> Float[Array, "batch heads seq head"]:
            projected = nn.Dense(dim, name=name)(hidden)
            return projected.reshape(batch, seq, self.num_heads, -1).swapaxes(1, 2)

        query, key, value = heads("query"), heads("key"), heads("value")
        logits = jnp.einsum("bhqd,bhkd->bhqk", query * key.shape[-1] ** -0.5, key)
        mixed = jnp.einsum("bhqk,bhkd->bhqd", jax.nn.softmax(logits + bias), value)
        return nn.Dense(dim, name="output")(mixed.swapaxes(1, 2).reshape(hidden.shape))


class FeedForward(nn.Module):
    """Two dense layers around an activation."""

    width: int
    activation: str

    @nn.compact
    def __call__(self, hidden: Hidden) -> Hidden:
        wide = ACTIVATIONS[self.activation](nn.Dense(self.width, name="up")(hidden))
        return nn.Dense(hidden.shape[-1], name="down")(wide)


def layer_norm(epsilon: float, name: str) -> nn.LayerNorm:
    """Normalises as PyTorch does; Flax's default variance loses digits."""
    return nn.LayerNorm(epsilon, use_fast_variance=False, name=name)
