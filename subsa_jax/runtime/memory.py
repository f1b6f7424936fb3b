"""How much host memory is left, and the refusal of work that needs more."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import psutil

from subsa_jax.runtime.errors import InputError

_OWN_GROUPS = Path("/proc/self/cgroup")
_MOUNT = Path("/sys/fs/cgroup")
# For cgroups v2 and v1, by controller: the files of the limit and of the use, and
# the prefix of the totals in memory.stat.
_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def available_bytes() -> int:
    """Gives what can still be allocated on the machine and within its cgroups."""
    return max(min([psutil.virtual_memory().available, *_room_in_cgroups()]), 0)


def require(num_bytes: int, *, work: str, remedy: str) -> None:
    """Refuses work that needs more memory than is available.

    Args:
        num_bytes: The estimate.
        work: What needs it, as the subject of a sentence.
        remedy: A sentence that says what to do instead.
    """
    available = available_bytes()
    if num_bytes > available:
        raise InputError(
            f"{work} needs about {describe(num_bytes)} of memory, but "
            f"{describe(available)} is available. {remedy}"
        )


def describe(num_bytes: int) -> str:
    """Writes a size for a message, such as `1.5 GiB`."""
    if num_bytes < 2**30:
        return f"{num_bytes / 2**20:,.0f} MiB"
    return f"{num_bytes / 2**30:,.1f} GiB"


def _room_in_cgroups() -> Iterator[int]:
    """Yields the room under each limit, which psutil ignores: a container's, say."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else []:
        _, controller, path = line.split(":", 2)
        if controller in _FILES:
            group = Path(path.lstrip("/"))
            for each in (group, *group.parents):
                # A group may be hidden from a container, or have the limit "max".
                with contextlib.suppress(OSError, ValueError, KeyError):
                    yield _room(_MOUNT / controller / each, *_FILES[controller])


def _room(group: Path, limit: str, used: str, prefix: str) -> int:
    stats = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
    # The file cache counts as used, but gives way.
    cache = sum(int(stats[f"{prefix}{age}_file"]) for age in ("active", "inactive"))
    return int((group / limit).read_text()) - int((group / used).read_text()) + cache
