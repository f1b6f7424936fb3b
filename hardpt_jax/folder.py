"""The files in a model folder. Imports no JAX, so that errors come at once."""

import json
from pathlib import Path
from typing import Any

from subsa_jax.runtime.errors import InputError, first_line

FORMAT, VERSION = "hardpt-model", 1
ABOUT, WEIGHTS, TOKENIZER = "hardpt.json", "weights.safetensors", "tokenizer.json"
AUDIT = "audit.csv"
FILES = ABOUT, WEIGHTS, TOKENIZER, AUDIT
CHECKPOINTS = "checkpoints"


def read_about(folder: Path) -> dict[str, Any]:
    """Reads a model's description, and checks its version."""
    path = folder / ABOUT
    if not path.is_file():
        if (folder / CHECKPOINTS).is_dir():
            raise InputError(
                f"The training in {folder} has not finished. Run the same `hardpt "
                "train` again to resume it."
            )
        raise InputError(
            f"There is no {path}. Give the folder that `hardpt train` wrote."
        )
    try:
        about = json.loads(path.read_bytes())
        kind, version = about["format"], about["version"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"Cannot read {path}: {first_line(error)}. Copy the whole folder again."
        ) from error
    if (kind, version) != (FORMAT, VERSION):
        raise InputError(
            f"{path} is {kind} version {version}, and this release reads {FORMAT} "
            f"version {VERSION}. Upgrade subsa-jax."
        )
    return about


def has_checkpoint(checkpoints: Path) -> bool:
    """Tells whether a step was saved whole; Orbax then names its folder by number."""
    return any(path.name.isdigit() for path in checkpoints.glob("*"))


def check_free(folder: Path) -> None:
    """Refuses a folder that has anything in it but hidden files."""
    if name := next((p.name for p in folder.iterdir() if p.name[0] != "."), None):
        raise InputError(
            f"{folder} already holds other files, such as {name}. Give a new or empty "
            "folder for the model."
        )
