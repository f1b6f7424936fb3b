"""Turns what a user typed into a list of files."""

import glob
import os
import re
from pathlib import Path


def is_glob(pattern: str) -> bool:
    """Tells whether a name holds a wildcard."""
    return bool(re.search(r"[*?[]", pattern))


def matching_files(pattern: str) -> list[Path]:
    """Lists the file of that name, or else a glob's files with part-2 before -10."""
    # Unlike their twins in pathlib, these raise on no name, however odd.
    name = os.path.expanduser(pattern)  # noqa: PTH111
    if os.path.isfile(name):  # noqa: PTH113
        return [Path(name)]
    matches = map(Path, glob.glob(name, recursive=True))  # noqa: PTH207
    # Excel keeps a lock file, ~$name.xlsx, beside an open workbook.
    found = {m for m in matches if m.is_file() and not m.name.startswith("~$")}
    return sorted(found, key=natural_order)


def natural_order(path: Path | str) -> tuple[list[int | str], str]:
    """Gives a sort key that reads runs of digits as numbers."""
    pieces = re.split(r"([0-9]+)", str(path))
    return [int(p) if i % 2 else p for i, p in enumerate(pieces)], str(path)
