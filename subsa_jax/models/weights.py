"""Fills a Flax parameter tree from a Hugging Face checkpoint, without torch."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (lets NumPy hold bfloat16 checkpoints)
import numpy as np
from flax import traverse_util
from safetensors import SafetensorError, safe_open

from subsa_jax.models.hub import ModelFiles, damaged
from subsa_jax.runtime.devices import aligned_empty
from subsa_jax.runtime.errors import first_line

# What PyTorch calls each kind of Flax parameter; the first BERTs said gamma and beta.
_LEAVES = {
    "kernel": ("weight",),
    "embedding": ("weight",),
    "scale": ("weight", "gamma"),
    "bias": ("bias", "beta"),
}
_FLOATS = ("F16", "BF16", "F32", "F64")


def load_params(
    files: ModelFiles, shapes: Any, module_names: Callable[[str], Sequence[str]]
) -> Any:
    """Reads a float32 array for each leaf of `shapes`.

    Args:
        files: The checkpoint.
        shapes: The model's parameters, as `jax.eval_shape` gives them.
        module_names: From a module's path, such as `layer_0/attention/query`, to
            the names it may have in the checkpoint.

    Raises:
        InputError: If a weight is missing, misshapen, quantised or not finite.
    """
    params = {}
    with contextlib.ExitStack() as stack:
        owners = {}
        for path in _weight_files(files):
            try:
                tensors = stack.enter_context(safe_open(path, "numpy"))
            except (SafetensorError, OSError) as error:
                raise damaged(path, first_line(error)) from error
            owners.update(dict.fromkeys(tensors.keys(), tensors))
        for key, wanted in traverse_util.flatten_dict(shapes, sep="/").items():
            module, _, leaf = key.rpartition("/")
            names = [
                f"{m}.{end}" for m in module_names(module) for end in _LEAVES[leaf]
            ]
            name = next((name for name in names if name in owners), None)
            if name is None:
                raise files.unfit(f"lacks the weight {names[0]}")
            if (kind := owners[name].get_slice(name).get_dtype()) not in _FLOATS:
                raise files.unsupported(f"its weights are quantised to {kind}")
            stored = owners[name].get_tensor(name)
            value = stored.T if leaf == "kernel" else stored
            if value.shape != wanted.shape:
                raise files.unfit(
                    f"has {name} in the shape {stored.shape}, which its config.json "
                    "contradicts",
                )
            params[key] = aligned_empty(value.shape, np.float32)
            params[key][...] = value
            if not np.isfinite(params[key]).all():
                raise files.unfit(f"has NaN or infinity in {name}")
    return traverse_util.unflatten_dict(params, sep="/")


def _weight_files(files: ModelFiles) -> list[Path]:
    if single := files.find("model.safetensors"):
        return [single]
    index = files.read_json("model.safetensors.index.json", {})
    paths = []
    for name in sorted(set(index.get("weight_map", {}).values())):
        if not (path := files.find(name)):
            raise files.unfit(f"lacks the file {name}")
        paths.append(path)
    if not paths:
        raise files.lacks(
            "model.safetensors",
            "No other format is read: load it with transformers or "
            "sentence-transformers, and save it to a folder with save_pretrained.",
        )
    return paths
