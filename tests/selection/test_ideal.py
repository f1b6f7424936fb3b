import numpy as np
import pytest

import subsa_jax
from tests.selection import literal

pytestmark = pytest.mark.many_devices


def literal_ideal(rows, budget, chosen, seed):
    """Runs every cascade, step by step, for every candidate at every pick."""
    cosines = literal.centred_cosines(rows)
    successors = literal.neighbours(cosines, 10)
    weights = [np.maximum(cosines[i, ends], 0) for i, ends in enumerate(successors)]
    chances = [(each / (each.sum() or 1)).tolist() for each in weights]
    all_coins = np.random.default_rng(seed).random((10, *np.shape(chances))).tolist()

    def count_active(starts, coins):
        active, fresh = set(starts), set(starts)
        while fresh:
            fresh = {
                end
                for i in fresh
                for end, coin, p in zip(
                    successors[i], coins[i], chances[i], strict=True
                )
                if coin < p
            } - active
            active |= fresh
        return len(active)

    def influence(starts):
        return sum(count_active(starts, coins) for coins in all_coins) / 10

    chosen, gains = list(chosen), []
    for _ in range(budget):
        candidates = [a for a in range(len(rows)) if a not in chosen]
        best = max(candidates, key=lambda a: influence([*chosen, a]))
        gains.append(influence([*chosen, best]) - influence(chosen))
        chosen.append(best)
    return chosen[-budget:], gains


def check(rows, budget, chosen=(), seed=0):
    expected, gains = literal_ideal(rows, budget, chosen, seed)
    picks = subsa_jax.select(rows, budget, "ideal", chosen, seed)
    assert picks.indices.tolist() == expected
    np.testing.assert_allclose(picks.gains, gains, atol=1e-12)


@pytest.mark.parametrize(("chosen", "seed"), [((), 0), ((), 1), ((3, 150, 299), 2)])
def test_every_pick_is_the_literal_one(chosen, seed):
    check(literal.clusters(300), 5, chosen, seed)


@pytest.mark.parametrize("name", literal.AWKWARD_POOLS)
def test_awkward_pools(name):
    rows = literal.AWKWARD_POOLS[name]
    check(rows, len(rows))


def test_two_pairs_worked_by_hand():
    # Each row has one neighbour of positive cosine, so it is sure to activate that.
    rows = np.array([[1, 0.1], [1, -0.1], [-1, 0.1], [-1, -0.1]])
    picks = subsa_jax.select(rows, 4, "ideal")
    assert picks.indices.tolist() == [0, 2, 1, 3]
    assert picks.gains.tolist() == [2, 2, 0, 0]


def test_skipped_rows_count_in_nothing():
    rows = literal.clusters(300)
    expected = subsa_jax.select(rows, 10, "ideal").indices.tolist()
    assert literal.select_among_skipped(rows, 5, "ideal", expected[:5]) == expected[5:]
