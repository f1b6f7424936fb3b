"""Finds a model's files, in a folder or on the Hugging Face Hub."""

import dataclasses
import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any

from subsa_jax.runtime.errors import InputError, first_line

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@[\w./-]+)?", re.ASCII)


@dataclasses.dataclass(frozen=True)
class ModelFiles:
    """A model's files. Those on the Hub are fetched when first asked for.

    Attributes:
        name: The folder, or the name on the Hub.
        revision: The commit on the Hub; None for a folder.
    """

    name: str
    revision: str | None = None

    def find(self, file: str) -> Path | None:
        """Gives the path of a file, or None if the model has none by that name."""
        if self.revision is None:
            path = Path(self.name, file)
            return path if path.is_file() else None
        return _cached(self.name, file, self.revision, or_fetch=True)

    def fingerprint(self) -> str:
        """Gives the Hub's commit, or a digest of a folder's sizes and change times."""
        if self.revision:
            return self.revision
        folder = Path(self.name).resolve()
        paths = sorted([*folder.glob("*"), *folder.glob("*/config.json")])
        states = [
            (str(path), path.stat().st_size, path.stat().st_mtime_ns)
            for path in paths
            if path.suffix in (".json", ".txt", ".safetensors") and path.is_file()
        ]
        return hashlib.blake2b(repr(states).encode(), digest_size=10).hexdigest()

    def read_json(self, file: str, default: Any = None) -> Any:
        """Parses a file, which must hold the same kind of value as `default`."""
        path = self.find(file)
        if path is None:
            return default
        try:
            value = json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise damaged(path, first_line(error)) from error
        if default is not None and not isinstance(value, type(default)):
            raise damaged(path, "it holds another kind of JSON")
        return value


def locate(model: str | os.PathLike[str]) -> ModelFiles:
    """Resolves a folder, or a Hub name with an optional `@revision`.

    A cached model is used as it is, with no network call. As in
    sentence-transformers, that organisation's own names need no prefix.
    """
    given = os.fspath(model)
    folder = os.path.expanduser(given)  # noqa: PTH111 (Path's raises on "~x")
    if os.path.isdir(folder):  # noqa: PTH112 (Path's raises on a long name)
        return ModelFiles(folder)
    if _HUB_NAME.fullmatch(given) and len(given) < 200:
        name, _, revision = given.partition("@")
        names = [name] if "/" in name else [f"sentence-transformers/{name}", name]
        for or_fetch in (False, True):
            for name in names:
                config = _cached(name, "config.json", revision or "main", or_fetch)
                if config:
                    return ModelFiles(name, config.parent.name)
    raise InputError(
        f"The model {given!r} is not a folder, and could not be had from the Hugging "
        "Face Hub. Check the name and the connection (and HF_TOKEN, if it is "
        f"private), or use {DEFAULT_ENCODER}."
    )


def damaged(path: Path, fault: str) -> InputError:
    """Words the error for a model's file that cannot be read."""
    return InputError(f"Cannot read {path}: {fault}. Download or save the model again.")


def _cached(name: str, file: str, revision: str, or_fetch: bool) -> Path | None:
    import huggingface_hub as hub

    try:
        known = hub.try_to_load_from_cache(name, file, revision=revision)
        if known is not None or not or_fetch:
            return Path(known) if isinstance(known, str) else None
        return Path(hub.hf_hub_download(name, file, revision=revision))
    except hub.errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:  # The client raises HTTP, file and value errors.
        if file == "config.json" or hub.constants.HF_HUB_OFFLINE:
            return None
        raise InputError(
            f"Could not download {file} of {name}: {first_line(error)}. Try again, "
            "or set HF_HUB_OFFLINE=1 to use only the files already cached."
        ) from error
