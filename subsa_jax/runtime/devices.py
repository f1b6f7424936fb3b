"""Placing arrays on the local devices, and keeping those devices busy."""

import functools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike

Item = TypeVar("Item")
Result = TypeVar("Result")

# The CPU backend borrows a host buffer that starts on this boundary, in bytes,
# and copies any other.
ALIGNMENT = 64


def on_cpu() -> bool:
    """Tells whether the devices share the host's memory."""
    return jax.default_backend() == "cpu"


def num_cores() -> int:
    """Counts the cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def num_lanes() -> int:
    """Says how many programs to keep in flight.

    A CPU device runs one thread's programs in turn and splits only their large
    operations over cores, so a thread a core is up to twice as fast. On an
    accelerator a second lane hides transfers.
    """
    return min(num_cores(), 32) if on_cpu() else 2


def run_all(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Runs `work` on each item, a few at once, and yields the results in order.

    `work` must hold no collective: lanes reach the devices in no fixed order.
    """
    if not items:
        return
    # Launched from here, the first item compiles once for all the lanes.
    first = work(items[0])
    rest = _lanes().map(lambda item: jax.block_until_ready(work(item)), items[1:])
    yield first
    yield from rest


@functools.cache
def _lanes() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(num_lanes(), thread_name_prefix="subsa")


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Allocates an array that a CPU device can use without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + ALIGNMENT, np.uint8)
    skip = -raw.ctypes.data % ALIGNMENT
    return raw[skip : skip + size].view(dtype).reshape(shape)


def aligned_window(
    array: np.ndarray, begin: int, size: int
) -> tuple[np.ndarray, int] | None:
    """Views `size` of an array's values so that a CPU device won't copy them.

    NumPy's large arrays start 16 bytes off the boundary. So the view is one
    64-byte line longer than asked, and starts where a line does. It may take in
    bytes beside the array, but only from a line, and so a page, that the array
    itself occupies; programs skip them.

    Returns:
        The flat view and where the values start in it, or None if there is none.
    """
    if not (array.flags.c_contiguous and array.flags.aligned):
        return None
    flat, line = array.reshape(-1), ALIGNMENT // array.itemsize
    offset = (flat.ctypes.data // array.itemsize + begin) % line
    if offset == 0 and begin + size == len(flat):
        offset = line  # The line after the values is not the array's.
    if begin + size > len(flat) or begin - offset <= -line:
        return None
    first = as_strided(flat[begin:], (offset + 1,), (-array.itemsize,))[offset:]
    return as_strided(first, (size + line,), (array.itemsize,), writeable=False), offset


def shard(pieces: Sequence[np.ndarray]) -> jax.Array:
    """Stacks one piece on each local device, where `jax.pmap` expects it."""
    return jax.make_array_from_single_device_arrays(
        (len(pieces), *pieces[0].shape),
        _sharding("devices"),
        [
            jax.device_put(piece[None], device)
            for piece, device in zip(pieces, jax.local_devices(), strict=True)
        ],
    )


def replicate(tree: Any) -> Any:
    """Puts a copy of each array on every local device, for `in_axes=0`."""
    return jax.tree.map(lambda leaf: shard([leaf] * jax.local_device_count()), tree)


@functools.cache
def _sharding(axis: str) -> NamedSharding:
    return NamedSharding(Mesh(jax.local_devices(), (axis,)), PartitionSpec(axis))


def free_bytes() -> int:
    """Gives the memory left on the fullest accelerator; 0 if it doesn't say."""
    stats = [device.memory_stats() or {} for device in jax.local_devices()]
    return min(s.get("bytes_limit", 0) - s.get("bytes_in_use", 0) for s in stats)


def describe() -> str:
    """Names the devices in use, such as `4 x TPU v4`."""
    return f"{jax.device_count()} x {jax.local_devices()[0].device_kind}"
