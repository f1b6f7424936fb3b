import numpy as np
import pytest

import subsa_jax
from tests.selection import literal

pytestmark = pytest.mark.many_devices


def literal_mfl(rows, budget, chosen):
    cosines = literal.centred_cosines(rows)
    chosen, gains = list(chosen), []
    for _ in range(budget):
        nearest = cosines[chosen].max(axis=0, initial=-1)
        rises = np.maximum(cosines - nearest, 0).sum(axis=1)
        rises[chosen] = -np.inf
        chosen.append(int(np.argmax(rises >= rises.max() - 1e-9)))
        gains.append(rises[chosen[-1]])
    return chosen[-budget:], gains


def check(rows, budget, chosen=()):
    expected, gains = literal_mfl(rows, budget, chosen)
    picks = subsa_jax.select(rows, budget, "mfl", chosen)
    assert picks.indices.tolist() == expected
    np.testing.assert_allclose(picks.gains, gains, rtol=1e-5, atol=1e-5)
    return expected


@pytest.mark.parametrize("chosen", [(), (3, 150, 299)])
def test_every_pick_is_the_literal_one(chosen):
    check(literal.clusters(300), 60, chosen)


@pytest.mark.parametrize("name", literal.AWKWARD_POOLS)
def test_awkward_pools(name):
    rows = literal.AWKWARD_POOLS[name]
    check(rows, len(rows))


def test_skipped_rows_count_in_nothing():
    rows = literal.clusters(300)
    expected = check(rows, 10)
    assert literal.select_among_skipped(rows, 5, "mfl", expected[:5]) == expected[5:]
