"""What a sentence model's own files say about tokens, pooling and normalising."""

import dataclasses
from pathlib import PurePosixPath
from typing import Any

from tokenizers import Tokenizer, normalizers

from subsa_jax.models.hub import DEFAULT_ENCODER, ModelFiles, damaged
from subsa_jax.runtime.errors import InputError, first_line

# Each mode's switch in older files, in the order that their vectors are joined.
_POOLING_SWITCHES = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}


@dataclasses.dataclass(frozen=True)
class SentenceConfig:
    """How token states become a text's vector.

    Attributes:
        pooling: The modes whose vectors are joined.
        normalise: Whether the result is scaled to unit length.
        prompt: What the model wants before every text.
        kept_dim: How many leading dimensions are kept; None for all.
    """

    pooling: tuple[str, ...] = ("mean",)
    normalise: bool = False
    prompt: str = ""
    kept_dim: int | None = None


def read_sentence_config(files: ModelFiles) -> SentenceConfig:
    """Reads sentence-transformers' files. A plain encoder gets the mean, as there."""
    modules = files.read_json("modules.json", [])
    if not modules:
        return SentenceConfig()
    kinds = [str(module.get("type")).rpartition(".")[2] for module in modules]
    is_usual = kinds[:2] == ["Transformer", "Pooling"] and not modules[0].get("path")
    if not is_usual or kinds[2:] not in ([], ["Normalize"]):
        raise _unsupported(files, f"its modules are {', '.join(kinds)}")

    file = str(PurePosixPath(modules[1].get("path", ""), "config.json"))
    pooling = files.read_json(file, {})
    if not pooling:
        raise InputError(
            f"The model {files.name} lacks {file}, which says how to pool. "
            "Copy or download the whole model."
        )
    switched_on = [mode for mode, key in _POOLING_SWITCHES.items() if pooling.get(key)]
    modes = pooling.get("pooling_mode") or switched_on or "mean"
    modes = (modes,) if isinstance(modes, str) else tuple(modes)
    if not set(modes) <= set(_POOLING_SWITCHES):
        raise _unsupported(files, f"it pools by {', '.join(modes)}")

    general = files.read_json("config_sentence_transformers.json", {})
    prompt = (general.get("prompts") or {}).get(general.get("default_prompt_name"), "")
    if prompt and not pooling.get("include_prompt", True):
        raise _unsupported(files, "it leaves its prompt out of the pooling")
    return SentenceConfig(modes, len(kinds) == 3, prompt, general.get("truncate_dim"))


def load_tokenizer(files: ModelFiles, *, max_tokens: int) -> Tokenizer:
    """Loads a tokenizer that doesn't pad, and cuts at the model's own limit."""
    sentence = files.read_json("sentence_bert_config.json", {})
    general = files.read_json("tokenizer_config.json", {})
    tokenizer = _read_tokenizer(files)
    # The padding and limit inside tokenizer.json are left over from training.
    tokenizer.no_padding()
    limit = sentence.get("max_seq_length") or general.get("model_max_length")
    tokenizer.enable_truncation(
        int(min(limit or max_tokens, max_tokens)),
        direction=general.get("truncation_side", "right"),
    )
    if sentence.get("do_lower_case"):
        steps: list[Any] = [normalizers.Lowercase(), tokenizer.normalizer]
        tokenizer.normalizer = normalizers.Sequence([s for s in steps if s is not None])
    return tokenizer


def _read_tokenizer(files: ModelFiles) -> Tokenizer:
    # Importing transformers takes seconds, and only older models need it.
    if path := files.find("tokenizer.json"):
        try:
            return Tokenizer.from_file(str(path))
        except Exception as error:  # The only class that tokenizers raises.
            raise damaged(path, first_line(error)) from error
    vocabulary = files.find("vocab.txt") or (
        files.find("merges.txt") and files.find("vocab.json")
    )
    if not vocabulary:
        raise InputError(
            f"The model {files.name} has no tokenizer.json. Save its tokenizer "
            "beside it, with save_pretrained."
        )
    from transformers import AutoTokenizer

    loaded: Any = AutoTokenizer.from_pretrained(
        vocabulary.parent, trust_remote_code=False
    )
    return loaded.backend_tokenizer


def _unsupported(files: ModelFiles, why: str) -> InputError:
    return InputError(
        f"The model {files.name} is not supported: {why}. Use another, such as "
        f"{DEFAULT_ENCODER}, or embed the texts yourself."
    )
