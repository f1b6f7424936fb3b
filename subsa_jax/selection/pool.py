"""The pool of vectors, spread over the devices, and a pass over it.

Rows are cut into equal *slabs*, and a *round* is one slab for each device, so one
compiled `jax.pmap` serves the whole pass. Within a slab a kernel sees one float32
*block* at a time, small enough to stay in a CPU's cache: nothing the size of the
pool is ever made. A CPU reads slabs where they lie, in memory or in a mapped file.
An accelerator keeps them if they fit, and otherwise gets them anew on each pass.

In a job of several processes each holds a run of the rows. Row numbers, sums and
rankings are always the whole pool's, and the methods that give them are collectives
(see `runtime.hosts`). Per-row values are only ever this process's own.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from subsa_jax.data.vectors import Vectors
from subsa_jax.runtime import devices
from subsa_jax.runtime.hosts import Hosts

Block = Float[Array, "block dim"]
# Called as kernel(block, shared, *per_row); returns (sums, per-row values).
Kernel = Callable[..., tuple[Any, Any]]
# For each round, an array shaped (devices, slab, ...).
PerRow = Sequence[Any] | np.ndarray

# The most values in a block, and in a slab.
_CPU_SIZES = (512 * 768, 2**25)
_ACCELERATOR_SIZES = (2**27, 2**27)
_ROW_STEP = 32  # Keeps every block a whole number of 64-byte lines.
_CPU_KEPT_BYTES = 2**28  # Of slabs that had to be copied.


class _Round(NamedTuple):
    """Slabs on the devices, each flat, and the position of each one's first value."""

    values: jax.Array
    offsets: np.ndarray


class Pool:
    """Vectors ready for passes.

    Attributes:
        vectors: This process's rows, skipped ones included.
        usable: Which of them belong to the pool. The others may hold anything.
        hosts: The processes that hold the pool between them.
        first_row: The number, in the whole pool, of this process's first row.
        num_rows: The rows of all processes.
        num_usable: How many of those are usable.
        dim: The length of a row.
        num_passes: How many times every row has been read.
    """

    def __init__(
        self,
        vectors: Vectors,
        usable: Bool[np.ndarray, " own"] | None = None,
        hosts: Hosts | None = None,
    ) -> None:
        self.vectors = vectors
        self.usable = np.ones(vectors.num_rows, bool) if usable is None else usable
        self.hosts = hosts or Hosts()
        own = vectors.num_rows, int(np.count_nonzero(self.usable))
        counts = np.array([(0, 0), *self.hosts.gather(own)]).cumsum(axis=0)
        self.first_row, self._first_rank = map(int, counts[self.hosts.index])
        self.num_rows, self.num_usable = map(int, counts[-1])
        self._num_own_usable = own[1]
        self.dim = vectors.dim
        self.num_passes = 0
        self._num_devices = jax.local_device_count()
        self._in_place = (
            isinstance(vectors.parts[0], jax.Array) and self._num_devices == 1
        )
        self._block, self._slab, num_slabs = self._sizes()
        self._num_rounds = num_slabs // self._num_devices
        # The last slabs reach back into those before them, so as to end with the
        # pool. A slab owns only the rows from its `firsts` on.
        self._firsts = np.arange(num_slabs) * self._slab
        self._starts = np.minimum(self._firsts, max(vectors.num_rows - self._slab, 0))
        self._kept: dict[int, _Round] = {}
        self._spare_bytes = (
            _CPU_KEPT_BYTES
            if devices.on_cpu()
            else devices.free_bytes() * self._num_devices * 3 // 4
        )

    def _sizes(self) -> tuple[int, int, int]:
        """Chooses the rows in a block, the rows in a slab and the number of slabs."""
        num_rows, dim = max(self.vectors.num_rows, 1), self.dim
        block, slab = _CPU_SIZES if devices.on_cpu() else _ACCELERATOR_SIZES
        step = self._num_devices
        if devices.on_cpu():
            step *= _divide_up(devices.num_lanes(), step)
        num_slabs = _divide_up(_divide_up(num_rows * dim, slab), step) * step
        if self._in_place:
            num_slabs = 1
        share = _divide_up(num_rows, num_slabs)
        num_blocks = _divide_up(share, max(block // dim, _ROW_STEP))
        block_rows = _divide_up(_divide_up(share, num_blocks), _ROW_STEP) * _ROW_STEP
        return block_rows, block_rows * _divide_up(share, block_rows), num_slabs

    def own(self, rows: Int[np.ndarray, " rows"]) -> tuple[np.ndarray, np.ndarray]:
        """Says which of these rows are this process's, and where it keeps those."""
        places = rows - self.first_row
        is_own = (places >= 0) & (places < self.vectors.num_rows)
        return is_own, places[is_own]

    def take(
        self, rows: Int[np.ndarray, " rows"], out: np.ndarray | None = None
    ) -> Float[np.ndarray, "rows dim"]:
        """Gathers rows as float32 on every process, into `out` if there is one."""
        if self.hosts.count == 1:
            return self.vectors.take(rows, out)
        if out is None:
            out = np.empty((len(rows), self.dim), np.float32)
        is_own, places = self.own(rows)
        taken = self.vectors.take(places).astype(self.vectors.dtype, copy=False)
        for where, values in self.hosts.gather((np.flatnonzero(is_own), taken)):
            out[where] = values
        return out

    def usable_rows(self, ranks: Int[np.ndarray, " rows"]) -> Int[np.ndarray, " rows"]:
        """Gives the rows that stand at these places among the usable ones."""
        if self.num_usable == self.num_rows:
            return ranks
        places = ranks - self._first_rank
        is_own = (places >= 0) & (places < self._num_own_usable)
        rows = np.zeros(len(ranks), np.int64)
        rows[is_own] = np.flatnonzero(self.usable)[places[is_own]] + self.first_row
        return self.hosts.sum(rows)

    def sample(self, generator: np.random.Generator, count: int) -> np.ndarray:
        """Draws `count` usable rows, or all if they are fewer, in rising order."""
        ranks = generator.choice(self.num_usable, min(count, self.num_usable), False)
        return self.usable_rows(np.sort(ranks))

    def spread(self, values: np.ndarray) -> PerRow:
        """Lays out a value for each own row as `map` wants it, padded with zeros."""
        slabs = np.zeros((len(self._starts), self._slab), values.dtype)
        for slab, start, first in zip(slabs, self._starts, self._firsts, strict=True):
            own = values[first : first + self._slab]
            slab[first - start :][: len(own)] = own
        return slabs.reshape(self._num_rounds, self._num_devices, self._slab)

    def collect(self, values: PerRow) -> np.ndarray:
        """Brings a kernel's per-row values to the host, in row order."""
        slabs = (slab for part in values for slab in np.asarray(part))
        shared = self._firsts - self._starts
        owned = [slab[skip:] for slab, skip in zip(slabs, shared, strict=True)]
        return np.concatenate(owned)[: self.vectors.num_rows]

    def map(self, kernel: Kernel, shared: Any, *per_row: PerRow) -> tuple[Any, PerRow]:
        """Runs a kernel on every block: one pass.

        Args:
            kernel: A module-level function, so that it compiles once. Rows past
                the end of the pool reach it with zeros in `per_row`.
            shared: Arrays that every block gets.
            *per_row: Values from `spread` or from an earlier pass.

        Returns:
            The kernel's sums, added over all blocks of all processes into float64
            on the host, and its per-row values, which stay on the devices.
        """
        program = _program(kernel, self._block, self._slab, self.dim, self._in_place)

        def run(index: int) -> Any:
            return program(*self._round(index), shared, [v[index] for v in per_row])

        def run_rounds() -> tuple[Any, PerRow]:
            total, values = None, []
            for sums, own in devices.run_all(run, range(self._num_rounds)):
                sums = jax.tree.map(lambda v: np.sum(np.asarray(v), 0, float), sums)
                total = _added([total, sums]) if values else sums
                values.append(own)
            return total, values

        total, values = self.hosts.together(run_rounds)
        self.num_passes += 1
        return _added(self.hosts.gather(total)), values

    def top(
        self, scores: PerRow, count: int, column: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Finds the best rows by one column of `scores`, lowest index first on ties.

        Each device ranks its own rows, and only those shortlists are merged.

        Returns:
            At most `count` rows with a finite score, best first, and their scores.
        """
        own_count = min(count, self._num_rounds * self._slab)
        ranked = _top(own_count)(list(scores), np.int32(column))
        best, places = map(np.asarray, ranked)
        rounds, within = np.divmod(places.astype(np.int64), self._slab)
        slabs = rounds * self._num_devices + np.arange(self._num_devices)[:, None]
        own = (self.first_row + self._starts[slabs] + within).ravel(), best.ravel()
        rows, best = map(np.concatenate, zip(*self.hosts.gather(own), strict=True))
        order = np.arange(len(rows))
        if len(rows) > own_count:
            order = np.lexsort((rows, -best))[:count]
        order = order[np.isfinite(best[order])]
        return rows[order], best[order]

    def argmax(self, scores: PerRow) -> np.ndarray:
        """Finds the best row in each column of `scores`, the lowest on ties."""
        pairs = devices.run_all(_best(), scores)
        best, places = (np.concatenate(half) for half in zip(*pairs, strict=True))
        slabs = best.argmax(axis=0)
        columns = np.arange(len(slabs))
        rows = self.first_row + self._starts[slabs] + places[slabs, columns]
        leaders = self.hosts.gather((rows, best[slabs, columns]))
        rows, best = map(np.stack, zip(*leaders, strict=True))
        return rows[best.argmax(axis=0), columns]

    def _round(self, index: int) -> _Round:
        if self._in_place:
            return _Round(self.vectors.parts[0], np.zeros(1, np.int32))
        if index in self._kept:
            return self._kept[index]
        starts = self._starts.reshape(self._num_rounds, -1)[index]
        slabs = [self._host_slab(int(start)) for start in starts]
        values, offsets, copied = zip(*slabs, strict=True)
        placed = _Round(devices.shard(values), np.array(offsets, np.int32))
        cost = values[0].nbytes * (sum(copied) if devices.on_cpu() else len(slabs))
        if cost <= self._spare_bytes:
            self._spare_bytes -= cost
            self._kept[index] = placed
        return placed

    def _host_slab(self, start: int) -> tuple[np.ndarray, int, bool]:
        """Gives flat values that hold a slab, where it starts, and if they're new."""
        vectors = self.vectors
        size = self._slab * vectors.dim
        part, row = vectors.owner(start)
        is_ready = isinstance(part, np.ndarray) and part.dtype == vectors.dtype
        if is_ready and (window := devices.aligned_window(part, row * self.dim, size)):
            return *window, False
        slack = devices.ALIGNMENT // vectors.dtype.itemsize
        copy, filled = devices.aligned_empty((size + slack,), vectors.dtype), 0
        with np.errstate(over="ignore"):  # Reported later, with its row.
            for span in vectors.spans(start, start + self._slab):
                copy[filled : filled + span.size].reshape(span.shape)[:] = span
                filled += span.size
        copy[filled:] = 0
        return copy, 0, True


@functools.cache
def _program(
    kernel: Kernel, block: int, slab: int, dim: int, in_place: bool
) -> Callable[..., Any]:
    """Compiles a pass over one slab on each device."""

    def read(values: Array, offset: Array, index: Array) -> Array:
        if in_place:
            return values.take(index * block + jnp.arange(block), axis=0, mode="clip")
        flat = lax.dynamic_slice(values, [offset + index * block * dim], [block * dim])
        return flat.reshape(block, dim)

    def run(values: Array, offset: Array, shared: Any, per_row: list[Array]) -> Any:
        def step(item: tuple[Array, list[Array]]) -> Any:
            index, own = item
            return kernel(read(values, offset, index).astype(jnp.float32), shared, *own)

        blocked = [v.reshape(-1, block, *v.shape[1:]) for v in per_row]
        indices = jnp.arange(slab // block, dtype=jnp.int32)
        with jax.default_matmul_precision("highest"):
            sums, results = lax.map(step, (indices, blocked))
        return (
            jax.tree.map(lambda v: v.sum(axis=0), sums),
            jax.tree.map(lambda v: v.reshape(slab, *v.shape[2:]), results),
        )

    in_axes = (None if in_place else 0, 0, None, 0)
    return jax.pmap(run, in_axes=in_axes, devices=jax.local_devices())


@functools.cache
def _top(count: int) -> Callable[..., Any]:
    def run(scores: list[Array], column: Array) -> tuple[Array, Array]:
        return lax.top_k(jnp.concatenate([part[:, column] for part in scores]), count)

    return jax.pmap(run, in_axes=(0, None), devices=jax.local_devices())


@functools.cache
def _best() -> Callable[..., Any]:
    def run(scores: Float[Array, "slab columns"]) -> tuple[Array, Array]:
        best, places = lax.top_k(scores.T, 1)
        return best[:, 0], places[:, 0]

    return jax.pmap(run, devices=jax.local_devices())


def _added(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: functools.reduce(np.add, leaves), *trees)


def _divide_up(number: int, by: int) -> int:
    return -(-number // by)
