"""The policy over the three groups, and its two updates, as pure functions."""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

QUANTILE = 0.7
_WIDTH = 64
_OPTIMIZER = optax.scale_by_adam()

Rewards = Float[Array, " episodes"]
Actions = Int[Array, "episodes rows"]


class Observation(NamedTuple):
    """What the policy sees of each row.

    Attributes:
        features: Standardised.
        prior: The log-chances of the groups, which the network learns to correct.
    """

    features: Float[Any, "rows features"]
    prior: Float[Any, "rows 3"]


class AgentState(NamedTuple):
    """All that an update changes."""

    params: Any
    moments: optax.OptState


class Policy(nn.Module):
    """Gives each row's log-chances, independently of the other rows."""

    @nn.compact
    def __call__(self, seen: Observation) -> Float[Array, "rows 3"]:
        hidden = jnp.tanh(nn.Dense(_WIDTH)(seen.features))
        change = nn.Dense(3, kernel_init=nn.initializers.zeros)(hidden)
        return jax.nn.log_softmax(seen.prior + change)


@jax.jit
def init(key: Array, seen: Observation) -> AgentState:
    """Makes a policy that follows the prior."""
    params = Policy().init(key, seen)
    return AgentState(params, _OPTIMIZER.init(params))


@jax.jit
def log_chances(params: Any, seen: Observation) -> Float[Array, "rows 3"]:
    """Runs the policy."""
    return jnp.asarray(Policy().apply(params, seen))


def quantile_loss(log_likelihoods: Rewards, rewards: Rewards) -> Float[Array, ""]:
    """Equations 1 and 2: the mean of -log π over episodes that reach the quantile ψ."""
    return -log_likelihoods.mean(
        where=rewards >= jnp.quantile(rewards, QUANTILE, method="higher")
    )


def reinforce_loss(log_likelihoods: Rewards, rewards: Rewards) -> Float[Array, ""]:
    """REINFORCE, with the round's mean reward as its baseline."""
    return -((rewards - rewards.mean()) * log_likelihoods).mean()


LOSSES = {"quantile": quantile_loss, "reinforce": reinforce_loss}


@functools.partial(jax.jit, static_argnames="rule")
def update(
    state: AgentState,
    seen: Observation,
    actions: Actions,
    rewards: Rewards,
    *,
    rule: str,
    rate: float,
) -> AgentState:
    """Takes one Adam step on a round's episodes."""

    def loss(params: Any) -> Array:
        taken = log_chances(params, seen)[jnp.arange(actions.shape[1]), actions]
        return LOSSES[rule](taken.mean(axis=1), rewards)

    change, moments = _OPTIMIZER.update(jax.grad(loss)(state.params), state.moments)
    return AgentState(
        jax.tree.map(lambda p, c: p - rate * c, state.params, change), moments
    )
