"""Finds a model's files, in a folder or on the Hugging Face Hub."""

import contextlib
import dataclasses
import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any

from subsa_jax.runtime.errors import InputError, first_line
from subsa_jax.runtime.progress import note

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@[\w./-]+)?", re.ASCII)
# A model loads without these, but gives other vectors.
_SETTINGS_FILES = ("modules.json", "sentence_bert_config.json")
_MODEL_SUFFIXES = (".json", ".txt", ".safetensors", ".msgpack")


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
        return _hub_file(self.name, file, self.revision)

    def fingerprint(self) -> str:
        """Gives the Hub's commit, or a digest of a folder's sizes and change times."""
        if self.revision:
            return self.revision
        folder = Path(self.name).resolve()
        paths = sorted([*folder.glob("*"), *folder.glob("*/config.json")])
        states = [
            (str(path), path.stat().st_size, path.stat().st_mtime_ns)
            for path in paths
            if path.suffix in _MODEL_SUFFIXES and path.is_file()
        ]
        return hashlib.blake2b(repr(states).encode(), digest_size=10).hexdigest()

    def identity(self) -> dict[str, str]:
        """Gives its name and revision, for a run's record."""
        return {"name": self.name, "revision": self.fingerprint()}

    def read_json(self, file: str, default: Any) -> Any:
        """Parses a file, which must hold the same kind of value as `default`."""
        path = self.find(file)
        if path is None:
            return default
        try:
            value = json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise damaged(path, first_line(error)) from error
        if not isinstance(value, type(default)):
            raise damaged(path, "it holds another kind of JSON")
        return value

    def lacks(self, file: str, remedy: str) -> InputError:
        """Words the error for a needed file that `find` did not find."""
        if self.revision and _is_offline():
            return InputError(
                f"The cache has no {file} of {self.name}. Unset HF_HUB_OFFLINE to "
                "download it."
            )
        return InputError(f"The model {self.name} has no {file}. {remedy}")

    def unfit(self, fault: str) -> InputError:
        """Words the error for files that are incomplete or contradict each other."""
        return InputError(f"The model {self.name} {fault}. Download or save it again.")

    def unsupported(self, why: str) -> InputError:
        """Words the error for a sound model of a kind that is not implemented."""
        return InputError(
            f"The model {self.name} is not supported: {why}. Use another, such as "
            f"{DEFAULT_ENCODER}, or embed the texts yourself."
        )


def locate(
    model: str | os.PathLike[str], *, example: str = DEFAULT_ENCODER
) -> ModelFiles:
    """Resolves a folder, or a Hub name with an optional `@revision`.

    A cached model is used as it is, with no network call. As in
    sentence-transformers, that organisation's own names need no prefix. Errors suggest
    `example`.
    """
    if not isinstance(model, str | os.PathLike):
        raise InputError(
            f"model must be a name or a folder, such as {example}, not "
            f"{type(model).__name__}."
        )
    given = os.fspath(model)
    path = os.path.expanduser(given)  # noqa: PTH111 (Path's raises on "~x")
    if os.path.isdir(path):  # noqa: PTH112 (Path's raises on a long name)
        return ModelFiles(path)
    if os.path.isfile(path):  # noqa: PTH113
        raise InputError(f"The model {given!r} is a file. Give the folder it is in.")
    if not (isinstance(model, str) and _HUB_NAME.fullmatch(given) and len(given) < 200):
        raise InputError(
            f"The model folder {given!r} does not exist. Check the path, or give a "
            f"name on the Hugging Face Hub, such as {example}."
        )
    return _locate_on_hub(given)


def damaged(path: Path, fault: str) -> InputError:
    """Words the error for a model's file that cannot be read."""
    return InputError(f"Cannot read {path}: {fault}. Download or save the model again.")


def _locate_on_hub(given: str) -> ModelFiles:
    import huggingface_hub as hub

    name, _, revision = given.partition("@")
    revision = revision or "main"
    names = [name] if "/" in name else [f"sentence-transformers/{name}", name]
    for name in names:
        with contextlib.suppress(ValueError):  # An invalid name; reported below.
            known = hub.try_to_load_from_cache(name, "config.json", revision=revision)
            if isinstance(known, str):
                return ModelFiles(name, Path(known).parent.name)
    for name in names:
        try:
            config = hub.hf_hub_download(name, "config.json", revision=revision)
            return ModelFiles(name, Path(config).parent.name)
        except Exception as error:  # The client raises HTTP, file and value errors.
            failure = error
    if _is_offline():
        fault = "is not in the cache. Check the name, or unset HF_HUB_OFFLINE"
    elif _status(failure) in (401, 403, 404):
        fault = "is not on the Hugging Face Hub. Check the name (or set HF_TOKEN)"
    else:
        fault = (
            f"could not be downloaded ({_reason(failure)}). Check the name and the "
            "connection"
        )
    raise InputError(f"The model {given!r} is not a folder, and {fault}.") from failure


def _hub_file(name: str, file: str, commit: str) -> Path | None:
    import huggingface_hub as hub

    known = hub.try_to_load_from_cache(name, file, revision=commit)
    if known is not None:
        return Path(known) if isinstance(known, str) else None
    # The client remembers that a file is absent when the Hub itself says so, but not
    # when a mirror does, and would ask again on every load.
    absence = Path(hub.constants.HF_ASSETS_CACHE, "subsa-jax", "absent", commit, file)
    if absence.exists():
        return None
    if _is_offline():
        if file in _SETTINGS_FILES:
            note(f"Offline, with no {file} of {name} cached: assuming it has none.")
        return None
    try:
        return Path(hub.hf_hub_download(name, file, revision=commit))
    except Exception as error:  # As above.
        if _status(error) != 404:
            raise InputError(
                f"Could not download {file} of {name} ({_reason(error)}). Try again, "
                "or set HF_HUB_OFFLINE=1 to use only the files already cached."
            ) from error
    with contextlib.suppress(OSError):  # The cache may be read-only.
        absence.parent.mkdir(parents=True, exist_ok=True)
        absence.touch()
    return None


def _reason(error: Exception) -> str:
    status = _status(error)
    return f"HTTP {status}" if status else first_line(error.__cause__ or error)


def _status(error: BaseException | None) -> int | None:
    """Gives the HTTP status behind an error, if a server answered."""
    if error is None:
        return None
    response = getattr(error, "response", None)
    return _status(error.__cause__) if response is None else response.status_code


def _is_offline() -> bool:
    from huggingface_hub import constants

    return bool(constants.HF_HUB_OFFLINE)
