"""The `cover` method: facility location on the cosine, without centring.

F(A) = Σ_i max_{a in A} cos(i, a). A small pool gets the exact greedy. A larger one
gets, for each round of picks:

1. The greedy on a sample, which is the whole pool if that is of middling size.
2. Medoid steps on the whole pool: each pick gives way to the row of its cell that
   serves the cell best. None lowers F.
3. If the sample was a part of the pool, a few picks for the rows served worst.
4. The greedy among the picks alone, to put them in order and measure their gains.
"""

import numpy as np
from jaxtyping import Float, Int

from subsa_jax.runtime.progress import progress_bar
from subsa_jax.selection import cover_exact, cover_few, cover_sample, geometry
from subsa_jax.selection.kmeans_cells import TIE, Cells
from subsa_jax.selection.methods import SelectOptions
from subsa_jax.selection.pool import Pool

_EXACT_ROWS = 8192
_SAMPLE_ROWS = 20_480
_SAMPLE_VALUES = 2**26
_ROUND_PICKS = 2048
_MAX_STEPS = 3
_STEP_ROWS = 2**19  # Medoid steps after the first may read this many rows in all.
_RESERVE = 64  # One pick in this many is kept for the rows served worst.
_SCREENED_ROWS = 65_536
_TAIL_ROWS = 2048


def select(
    pool: Pool, budget: int, chosen: Int[np.ndarray, " chosen"], options: SelectOptions
) -> tuple[Int[np.ndarray, " budget"], Float[np.ndarray, " budget"]]:
    """Picks rows so that every row has a pick near it.

    Returns:
        The new rows, best first, and what each added to F. On a pool larger than
        the sample, those gains are estimates.
    """
    cells = Cells(pool, geometry.measure(pool, centre=False))
    if pool.num_usable <= _EXACT_ROWS:
        rows = pool.usable_rows(np.arange(pool.num_usable))
        units, known = cells.units(rows), np.flatnonzero(np.isin(rows, chosen))
        places, gains = pool.hosts.on_first(
            lambda: cover_exact.greedy(units, budget, known)
        )
        return rows[places], gains

    generator = np.random.default_rng(options.seed)
    rounds, picks = [], chosen
    with progress_bar("Selecting", total=budget, unit="pick") as bar:
        for share in np.array_split(np.arange(budget), -(-budget // _ROUND_PICKS)):
            cells.fix(picks)
            picks = _pick(cells, len(share), generator)
            rounds.append(_ordered(cells, picks, generator))
            bar.update(len(share))
    rows, gains = map(np.concatenate, zip(*rounds, strict=True))
    return rows, gains


def _pick(cells: Cells, count: int, generator: np.random.Generator) -> np.ndarray:
    """Makes one round of picks, in no particular order."""
    picks, scores = _from_sample(cells, count, generator), cells.floors
    if len(picks):
        picks, scores = _to_medoids(cells, picks)
    if missing := count - len(picks):
        picks = np.append(picks, _for_the_worst(cells, picks, scores, missing, generator))
    if missing := count - len(picks):  # So few rows are open that samples miss them.
        picks = np.append(picks, cells.farthest(scores, missing, picks))
    return picks


def _from_sample(
    cells: Cells, count: int, generator: np.random.Generator
) -> np.ndarray:
    """Runs the greedy on a sample, leaving some picks unmade if it is only a part."""
    pool = cells.pool
    sample, seed = _sample(pool, generator), int(generator.integers(2**63))
    weight = pool.num_usable / len(sample)
    is_open = cells.look_up(cells.is_open, sample)
    count = min(count - (count // _RESERVE if weight > 1 else 0), int(is_open.sum()))
    units, nearest = cells.units(sample), _nearest(cells, cells.floors, sample)
    places = pool.hosts.on_first(
        lambda: cover_sample.greedy(
            units, nearest, is_open, count, weight=weight, seed=seed
        )
    )
    return sample[places]


def _to_medoids(cells: Cells, picks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Moves picks to their cells' medoids.

    A row's summed cosine to a cell is its product with the cell's sum, so the
    medoid is the row nearest the cell's mean.

    Returns:
        The picks, and this process's rows' scores before the last move.
    """
    pool = cells.pool
    for _ in range(min(_MAX_STEPS, 1 + _STEP_ROWS // pool.num_usable)):
        units = cells.units(picks)
        division = cells.divide(units)
        means = division.sums / np.maximum(division.sizes, 1)[:, None]
        rows, scores = cells.closest(division, means)
        is_better = scores > np.einsum("ij,ij->i", units, means) - 0.5 + 2 * TIE
        moves = pool.hosts.agree(is_better & ~np.isin(rows, picks))
        picks = np.where(moves, rows, picks)
        if not moves.any():
            break
    return picks, pool.collect(division.scores)


def _for_the_worst(
    cells: Cells,
    picks: np.ndarray,
    scores: np.ndarray,
    count: int,
    generator: np.random.Generator,
) -> np.ndarray:
    """Makes up to `count` more picks, for the rows of a wide sample served worst."""
    pool = cells.pool
    rows = pool.sample(generator, _SCREENED_ROWS)
    rows = rows[cells.look_up(cells.is_open, rows) & ~np.isin(rows, picks)]
    # Every process sorts the same gathered values, so they agree.
    tail = rows[np.argsort(cells.look_up(scores, rows), kind="stable")[:_TAIL_ROWS]]
    units, nearest = cells.units(tail), _nearest(cells, scores, tail)
    count = min(count, len(tail))
    return tail[
        pool.hosts.on_first(lambda: cover_few.for_the_worst(units, nearest, count))
    ]


def _ordered(
    cells: Cells, picks: np.ndarray, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Orders picks on a fresh sample, since the one that made them flatters them."""
    pool, picks = cells.pool, np.sort(picks)
    sample = _sample(pool, generator)
    candidates, units = cells.units(picks), cells.units(sample)
    nearest = _nearest(cells, cells.floors, sample)
    places, gains = pool.hosts.on_first(
        lambda: cover_few.in_order(candidates, units, nearest)
    )
    return picks[places], gains * (pool.num_usable / len(sample))


def _sample(pool: Pool, generator: np.random.Generator) -> np.ndarray:
    size = min(_SAMPLE_ROWS, max(_SAMPLE_VALUES // pool.dim, _EXACT_ROWS))
    return pool.sample(generator, size)


def _nearest(cells: Cells, scores: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Turns some rows' scores into cosines to their nearest picks."""
    return np.maximum(cells.look_up(scores, rows) + 0.5, -1)
