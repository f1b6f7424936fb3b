"""The `cover` method: facility location on the cosine, without centring.

F(A) = Σ_i max_{a in A} cos(i, a). A small pool gets the exact greedy. A larger one
gets, for each round of picks:

1. The greedy on a sample, which is the whole pool if that is of middling size.
2. Medoid steps on the whole pool: each pick gives way to the row of its cell that
   serves the cell best. None lowers F.
3. If the sample was a part of the pool, a few picks for the rows served worst.
4. The greedy among the picks alone, to put them in order and measure their gains.
"""

import jax
import numpy as np
from jaxtyping import Float, Int

from subsa_jax.runtime.progress import progress_bar
from subsa_jax.selection import cover_exact, cover_sample, geometry
from subsa_jax.selection.cover_exact import padded
from subsa_jax.selection.kmeans_cells import TIE, Cells, Division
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
    pool = cells.pool
    sample = pool.sample(generator, _sample_size(pool))
    weight = pool.num_usable / len(sample)
    is_open = cells.look_up(cells.is_open, sample)
    wanted = min(count - (count // _RESERVE if weight > 1 else 0), int(is_open.sum()))
    units, nearest = cells.units(sample), _nearest(cells, cells.floors, sample)
    rng = np.random.default_rng(generator.integers(2**63))
    picks = sample[
        pool.hosts.on_first(
            lambda: cover_sample.greedy(units, nearest, is_open, wanted, weight, rng)
        )
    ]
    scores = cells.floors
    if wanted:
        picks, division = _to_medoids(cells, picks)
        scores = pool.collect(division.scores)
    if len(picks) < count:
        more = _for_the_worst(cells, picks, scores, count - len(picks), generator)
        picks = np.concatenate([picks, more])
    if len(picks) < count:
        picks = np.concatenate(
            [picks, cells.farthest(scores, count - len(picks), picks)]
        )
    return picks


def _sample_size(pool: Pool) -> int:
    return min(_SAMPLE_ROWS, max(_SAMPLE_VALUES // pool.dim, _EXACT_ROWS))


def _nearest(cells: Cells, scores: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Turns some rows' scores into cosines to their nearest picks."""
    return np.maximum(cells.look_up(scores, rows) + 0.5, -1)


def _to_medoids(cells: Cells, picks: np.ndarray) -> tuple[np.ndarray, Division]:
    """Moves picks to their cells' medoids, and gives the cells of the last step.

    A row's summed cosine to a cell is its product with the cell's sum, so the
    medoid is the row nearest the cell's mean.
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
    return picks, division


def _for_the_worst(cells, picks, scores, count, generator):
    pool = cells.pool
    screened = pool.sample(generator, _SCREENED_ROWS)
    screened = screened[
        cells.look_up(cells.is_open, screened) & ~np.isin(screened, picks)
    ]
    order = np.argsort(cells.look_up(scores, screened), kind="stable")
    tail = screened[order[:_TAIL_ROWS]]
    if not len(tail):
        return tail
    units, nearest = cells.units(tail), _nearest(cells, scores, tail)
    weights = padded((1 / (np.arange(len(tail)) + TAILW)).astype(np.float32))

    def run():
        rows = padded(units)
        table = cover_exact.cosines(rows, rows * weights[:, None])
        start = padded(nearest * weights[: len(tail)], np.inf)
        is_open = padded(np.ones(len(tail), bool))
        return cover_exact.lazy_greedy(
            table,
            start,
            is_open,
            min(count, len(tail)),
            own_weight=len(screened) / pool.num_usable,
        )[0]

    return tail[pool.hosts.on_first(run)]


TAILW = 128


def _ordered(
    cells: Cells, picks: np.ndarray, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Runs the greedy among the picks, on a sample that had no part in making them."""
    pool, picks = cells.pool, np.sort(picks)
    sample = pool.sample(generator, _sample_size(pool))
    candidates, units = cells.units(picks), cells.units(sample)
    nearest = _nearest(cells, cells.floors, sample)

    def run() -> tuple[np.ndarray, np.ndarray]:
        table = cover_exact.cosines(padded(candidates), padded(units))
        is_open = padded(np.ones(len(picks), bool))
        return cover_exact.lazy_greedy(
            table, padded(nearest, np.inf), is_open, len(picks)
        )

    places, gains = pool.hosts.on_first(run)
    return picks[places], gains * (pool.num_usable / len(sample))
