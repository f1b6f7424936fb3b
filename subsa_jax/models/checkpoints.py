"""Lists the arrays in a checkpoint's files, to be read one at a time.

Safetensors and Flax's msgpack are both presented with PyTorch's names and layout.
"""

import functools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import ml_dtypes  # noqa: F401 (lets NumPy hold bfloat16)
import msgpack
import numpy as np
from safetensors import SafetensorError, safe_open

from subsa_jax.models.hub import ModelFiles, damaged
from subsa_jax.runtime.errors import first_line

_KINDS = {"float16": "F16", "bfloat16": "BF16", "float32": "F32", "float64": "F64"}
FLOATS = tuple(_KINDS.values())
# By a msgpack value's first byte.
_MAPS = (*range(0x80, 0x90), 0xDE, 0xDF)
_EXTENSION_SIZES = {0xD4: 1, 0xD5: 2, 0xD6: 4, 0xD7: 8, 0xD8: 16}
_EXTENSION_SIZE_WIDTHS = {0xC7: 1, 0xC8: 2, 0xC9: 4}
_CHUNKED = "__msgpack_chunked_array__"  # Flax cuts up arrays of over 1 GiB.


class Stored(NamedTuple):
    """An array on disk: safetensors' name for its type, and a way to read it."""

    kind: str
    read: Callable[[], np.ndarray]


def list_arrays(files: ModelFiles) -> dict[str, Stored]:
    """Finds a model's weights, in one file or in shards, and reads their headers."""
    for name, lister in (
        ("model.safetensors", _list_safetensors),
        ("flax_model.msgpack", _list_msgpack),
    ):
        if paths := _shards(files, name):
            return dict(item for path in paths for item in lister(path))
    raise files.lacks(
        "model.safetensors",
        "No other format but flax_model.msgpack is read: load it with transformers or "
        "sentence-transformers, and save it to a folder with save_pretrained.",
    )


def _shards(files: ModelFiles, name: str) -> list[Path]:
    if single := files.find(name):
        return [single]
    shards = files.read_json(f"{name}.index.json", {}).get("weight_map", {})
    if not (isinstance(shards, dict) and all(type(s) is str for s in shards.values())):
        raise files.unfit(f"has no valid weight_map in its {name}.index.json")
    paths = []
    for shard in sorted(set(shards.values())):
        if not (path := files.find(shard)):
            raise files.unfit(f"lacks the file {shard}")
        paths.append(path)
    return paths


def _list_safetensors(path: Path) -> list[tuple[str, Stored]]:
    def read(name: str) -> np.ndarray:
        # Left open, the mapped file would stay in memory beside the weights.
        with safe_open(path, "numpy") as tensors:
            return tensors.get_tensor(name)

    try:
        with safe_open(path, "numpy") as tensors:
            names = tensors.keys()
            kinds = {name: tensors.get_slice(name).get_dtype() for name in names}
    except (SafetensorError, OSError) as error:
        raise damaged(path, first_line(error)) from error
    return [(n, Stored(kind, functools.partial(read, n))) for n, kind in kinds.items()]


class _Extent(NamedTuple):
    """Where an array's values lie in a msgpack file."""

    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]


def _list_msgpack(path: Path) -> list[tuple[str, Stored]]:
    # Flax's own reader takes the whole file as bytes, and then copies every array.
    try:
        with path.open("rb") as file:
            tree = _outline(file)
            if file.tell() != path.stat().st_size:
                raise ValueError("its length is wrong")
        return list(_flatten(path, tree, ()))
    except OSError as error:
        raise damaged(path, first_line(error)) from error
    except Exception as error:  # Other bytes can fail at any step of the parse.
        raise damaged(path, "it is no whole Flax checkpoint") from error


def _outline(file: BinaryIO) -> Any:
    """Parses one value, stepping over the contents of arrays."""
    start, (mark,) = file.tell(), file.read(1)
    if mark in _EXTENSION_SIZES or mark in _EXTENSION_SIZE_WIDTHS:
        size = _EXTENSION_SIZES.get(mark) or int.from_bytes(
            file.read(_EXTENSION_SIZE_WIDTHS[mark])
        )
        file.read(1)  # Its code. Flax writes arrays and scalars alike.
        end = file.tell() + size
        head = msgpack.Unpacker(file, read_size=256)
        head.read_array_header()
        shape, dtype = tuple(head.unpack()), np.dtype(head.unpack())
        file.seek(end)
        return _Extent(end - math.prod(shape) * dtype.itemsize, dtype, shape)
    file.seek(start)
    head = msgpack.Unpacker(file, read_size=256)
    value = head.read_map_header() if mark in _MAPS else head.unpack()
    file.seek(start + head.tell())
    if mark in _MAPS:
        return {_outline(file): _outline(file) for _ in range(value)}
    return value


def _flatten(
    path: Path, tree: Any, keys: tuple[str, ...]
) -> Iterator[tuple[str, Stored]]:
    if isinstance(tree, _Extent):
        extents, shape = [tree], tree.shape
    elif _CHUNKED in tree:
        extents, shape = _in_order(tree["chunks"]), tuple(_in_order(tree["shape"]))
    else:
        for key, branch in tree.items():
            yield from _flatten(path, branch, (*keys, key))
        return
    dtype, sizes = extents[0].dtype, [math.prod(each.shape) for each in extents]
    if sum(sizes) != math.prod(shape) or min(each.offset for each in extents) < 0:
        raise ValueError("an array's parts don't add up")

    def read() -> np.ndarray:
        array = np.empty(sum(sizes), dtype)
        parts = np.split(array, np.cumsum(sizes)[:-1])
        with path.open("rb") as file:
            for extent, part in zip(extents, parts, strict=True):
                file.seek(extent.offset)
                file.readinto(part.view(np.uint8).data)
        return array.reshape(shape).T if keys[-1] == "kernel" else array.reshape(shape)

    leaf = "weight" if keys[-1] in ("kernel", "embedding", "scale") else keys[-1]
    yield ".".join((*keys[:-1], leaf)), Stored(_KINDS.get(dtype.name, dtype.name), read)


def _in_order(numbered: dict[str, Any]) -> list[Any]:
    return [numbered[str(index)] for index in range(len(numbered))]
