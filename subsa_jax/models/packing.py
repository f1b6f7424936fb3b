"""Packs texts of any lengths into batches of a few fixed shapes.

Several texts share a row, so almost nothing is spent on padding, and one compiled
program serves every text up to the row's length.
"""

import bisect
from collections.abc import Iterator, Sequence
from typing import NamedTuple

SHORTEST_ROW = 64
_LEAST_TOKENS_A_SLOT = 4


class Batch(NamedTuple):
    """Rows of one length, each listing the texts that it holds by their index."""

    length: int
    rows: list[list[int]]


def num_slots(length: int) -> int:
    """Gives the most texts that a row of this length holds."""
    return length // _LEAST_TOKENS_A_SLOT


def pack(
    lengths: Sequence[int], *, tokens_per_device: int, num_devices: int
) -> Iterator[Batch]:
    """Fills each row with the longest texts that still fit.

    A batch's rows are the shortest power of two, from `SHORTEST_ROW` up, that holds
    its longest text. Their number follows from that length alone.
    """
    waiting: dict[int, list[int]] = {}
    for index in reversed(range(len(lengths))):
        waiting.setdefault(lengths[index], []).append(index)
    sizes = sorted(waiting)

    def fill(length: int) -> list[int]:
        row: list[int] = []
        room = length
        while len(row) < num_slots(length) and (at := bisect.bisect(sizes, room)):
            size = sizes[at - 1]
            row.append(waiting[size].pop())
            room -= size
            if not waiting[size]:
                del sizes[at - 1]
        return row

    while sizes:
        length = max(SHORTEST_ROW, 1 << (sizes[-1] - 1).bit_length())
        num_rows = max(tokens_per_device // length, 1) * num_devices
        yield Batch(length, [fill(length) for _ in range(num_rows)])
