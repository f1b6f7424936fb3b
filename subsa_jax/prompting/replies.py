"""What a model wrote, and the label that it names."""

import collections
import functools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

REPLY_SLACK = 8  # Tokens for the quotes, stars or "Label:" that chat models add.


class Reply(NamedTuple):
    """A model's answer to one prompt.

    Attributes:
        text: Everything before the first stop string. It may be empty.
        logprob: The sum over the text's tokens, or None if that is not known.
        is_cut: Whether the token limit or a content filter ended it.
    """

    text: str
    logprob: float | None = None
    is_cut: bool = False


# Each finds an answer inside one layer of wrapping. A bullet must come before
# something other than a digit, since "- 1" and "> 5" do not mean 1 and 5.
_WRAPPINGS = tuple(
    re.compile(pattern, re.DOTALL | re.IGNORECASE)
    for pattern in (
        r"(?P<inner>.*[^.])[.。]",
        r"([*_]*)(?:label|answer)(?:\1\s*:|\s*:\1)(?P<inner>.+)",
        r"```(?:text|plaintext)?\n(?P<inner>.+)```",
        r"""([*_`"'])(?P<inner>.+)\1""",
        r"[“„‘«「](?P<inner>.+)[”“’»」]",
        r"(?:#{1,6}|[-*>]) +(?P<inner>[^\d\s].*)",
    )
)
_MOST_LAYERS = 16


def match_label(reply: str, labels: Sequence[str]) -> str | None:
    """Gives the label that a whole reply names, or None. It never guesses.

    Case, underscores for spaces, outer quotes, markdown, a final full stop, a leading
    "Label:" or "Answer:" and a <think> block are forgiven. Labels that differ only in
    case or punctuation must be spelled exactly.
    """
    exact, loose = _spellings(tuple(labels))
    if reply and reply in labels:
        return reply
    # Some chat templates open the block themselves, so only its end is sure to show.
    for layer in _layers(reply.rpartition("</think>")[2]):
        if label := exact.get(_composed(layer)) or loose.get(_folded(layer)):
            return label
    return None


def _layers(text: str) -> Iterator[str]:
    """Unwraps a layer at a time, because a label may itself look wrapped ("etc.")."""
    for _ in range(_MOST_LAYERS):
        if not (text := text.strip()):
            return
        yield text
        matches = (wrapping.fullmatch(text) for wrapping in _WRAPPINGS)
        text = next((match["inner"] for match in matches if match), "")


@functools.lru_cache(maxsize=8)
def _spellings(labels: tuple[str, ...]) -> tuple[dict[str, str], dict[str, str]]:
    """Maps exact spellings, and loose ones that can mean nothing else, to labels."""
    distinct = set(labels)
    same = collections.Counter(map(_composed, distinct))
    alike = collections.Counter(map(_letters, distinct))
    return (
        {_composed(name): name for name in distinct if same[_composed(name)] == 1},
        {
            _folded(name): name
            for name in distinct
            if _folded(name) and alike[_letters(name)] == 1
        },
    )


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def _folded(text: str) -> str:
    return " ".join(_composed(text).casefold().replace("_", " ").split())


def _letters(text: str) -> str:
    """Keeps letters, digits and the marks that are vowels in Indic scripts."""
    return "".join(c for c in _folded(text) if unicodedata.category(c)[0] in "LNM")
