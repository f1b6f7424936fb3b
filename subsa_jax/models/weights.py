"""Fills a Flax parameter tree from a Hugging Face checkpoint, without torch."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from flax import traverse_util

from subsa_jax.models.checkpoints import FLOATS, list_arrays
from subsa_jax.models.hub import ModelFiles
from subsa_jax.runtime.devices import aligned_empty
from subsa_jax.runtime.errors import InputError

# What PyTorch calls each kind of Flax parameter; the first BERTs said gamma and beta.
_LEAVES = {
    "kernel": ("weight",),
    "embedding": ("weight",),
    "scale": ("weight", "gamma"),
    "bias": ("bias", "beta"),
}


def load_params(
    files: ModelFiles,
    shapes: Any,
    module_names: Callable[[str], Sequence[str]],
    *,
    view: Callable[[str, np.ndarray], np.ndarray] | None = None,
    place: Callable[[str, np.ndarray], Any] | None = None,
) -> Any:
    """Reads an array for each leaf of `shapes`, holding only one of them twice.

    Args:
        files: The checkpoint.
        shapes: The model's parameters, as `jax.eval_shape` gives them.
        module_names: From a module's path, such as `layer_0/attention/query`, to
            the names it may have in the checkpoint.
        view: From a parameter's path and its stored array to that parameter in
            PyTorch's usual layout, for a family that departs from it.
        place: From a parameter's path and its array to what is kept in its stead.

    Raises:
        InputError: If a weight is missing, misshapen, quantised or not finite.
    """
    arrays = list_arrays(files)

    def find(path: str) -> str:
        module, _, leaf = path.rpartition("/")
        names = [f"{m}.{end}" for m in module_names(module) for end in _LEAVES[leaf]]
        name = next((name for name in names if name in arrays), None)
        if name is None:
            raise files.unfit(f"lacks the weight {names[0]}")
        if arrays[name].kind not in FLOATS:
            raise InputError(
                f"The model {files.name} is not supported: its weights are quantised "
                f"to {arrays[name].kind}. Use the model that it was made from."
            )
        return name

    def read(path: str, name: str) -> Any:
        stored = arrays[name].read()
        value = view(path, stored) if view else stored
        value = value.T if path.endswith("/kernel") else value
        if value.shape != wanted[path].shape:
            raise files.unfit(
                f"has {name} in the shape {stored.shape}, which its config.json "
                "contradicts",
            )
        array = aligned_empty(value.shape, wanted[path].dtype)
        array[...] = value
        del stored, value
        if not np.isfinite(array).all():
            raise files.unfit(f"has NaN or infinity in {name}")
        return place(path, array) if place else array

    wanted = traverse_util.flatten_dict(shapes, sep="/")
    found = {path: find(path) for path in wanted}
    # The largest go first, so that their second copies don't add to the peak.
    order = sorted(wanted, key=lambda path: -wanted[path].size)
    params = {path: read(path, found[path]) for path in order}
    return traverse_util.unflatten_dict(params, sep="/")
