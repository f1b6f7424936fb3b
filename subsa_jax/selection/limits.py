"""The refusal of pools too large for the methods that compare all pairs."""

from subsa_jax.runtime import memory
from subsa_jax.runtime.errors import InputError
from subsa_jax.selection.pool import Pool

MAX_ROWS = 100_000
_REMEDY = "Use the method cover or subsa, which grow linearly with the pool."


def check_all_pairs(method: str, pool: Pool, *, num_bytes: int) -> None:
    """Refuses a pool over the limit, or one for which `num_bytes` is not available."""
    size = pool.num_usable
    if size > MAX_ROWS:
        raise InputError(
            f"The method {method} takes at most {MAX_ROWS:,} rows; these {size:,} "
            f"need {size * size:,} cosines and about {memory.describe(num_bytes)} of "
            f"memory. {_REMEDY}"
        )
    memory.require(
        num_bytes, work=f"The method {method} on {size:,} rows", remedy=_REMEDY
    )
