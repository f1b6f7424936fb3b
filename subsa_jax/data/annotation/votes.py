"""A row's votes, what they decide, and the cell in which a merged table keeps them."""

import collections
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from subsa_jax.data.formats.cells import as_text
from subsa_jax.data.labelled import label_key
from subsa_jax.runtime.errors import InputError

VERSION = 1
VERDICTS = ("agreed", "majority", "settled", "tie", "skipped")


class Vote(NamedTuple):
    """One answer for one row. `source` and `id` tell it from the row's others.

    Attributes:
        source: The file that it came in, or the tool.
        label: The label as given; empty for a skip.
        id: The tool's name for it, or its number if a file repeats the row.
        by: The annotator, if the tool says.
        time: When it was last changed, if the tool says.
        digest: Of the file's bytes, by which a renamed file is known again.
        final: 0, or which correction of the row this is. The last overrules all.
    """

    source: str
    label: str
    id: str = ""
    by: str = ""
    time: str = ""
    digest: str = ""
    final: int = 0


class Outcome(NamedTuple):
    """What a row's votes decide.

    Attributes:
        key: The winner's `label_key`; empty if there is none.
        verdict: One of `VERDICTS`.
        counts: The votes that decided, by `label_key`, the most first.
    """

    key: str
    verdict: str
    counts: dict[str, int]

    def tally(self, names: Mapping[str, str]) -> str:
        """Spells the counts for people."""
        return ", ".join(f"{n} {names[key]}" for key, n in self.counts.items())


def decide(votes: Iterable[Vote]) -> Outcome:
    """Gives a row to the label with the most votes, if only one has the most."""
    votes = list(votes)
    last = max((vote.final for vote in votes), default=0)
    keys = (label_key(vote.label) for vote in votes if vote.final == last)
    ranked = collections.Counter(sorted(filter(None, keys))).most_common()
    if not ranked:
        return Outcome("", "skipped", {})
    if ranked[1:] and ranked[0][1] == ranked[1][1]:
        return Outcome("", "tie", dict(ranked))
    verdict = "settled" if last else "majority" if ranked[1:] else "agreed"
    return Outcome(ranked[0][0], verdict, dict(ranked))


def one_label(cell: Any, where: str) -> str:
    """Spells the label in a cell or a tool's list, or refuses several."""
    if isinstance(cell, list) and len(cell) < 2:
        return one_label(cell[0], where) if cell else ""
    if isinstance(cell, list | dict):
        raise several_labels(as_text(cell), where)
    return " ".join(as_text(cell).split()) if label_key(cell) else ""


def several_labels(labels: str, where: str, advice: str = "") -> InputError:
    """Makes the error for an answer that names more than one class."""
    return InputError(
        f"{where} has the labels {labels[:60]}. Give each row one.{advice}"
    )


def as_cell(label: str, votes: Sequence[Vote]) -> str:
    """Stores votes with the label that they gave, so that a correction shows."""
    stored = [
        {k: v for k, v in vote._asdict().items() if v or k == "label"} for vote in votes
    ]
    value = {"version": VERSION, "result": label, "votes": stored}
    return json.dumps(value, ensure_ascii=False)


def is_cell(cell: Any) -> bool:
    """Tells what `as_cell` made from a user's own column of votes."""
    return as_text(cell).lstrip().startswith('{"version":')


def from_cell(cell: Any, where: str) -> tuple[str, list[Vote]]:
    """Reads what `as_cell` was given."""
    try:
        value = json.loads(as_text(cell))
        if (version := value["version"]) == VERSION:
            votes = [Vote(**vote) for vote in value["votes"]]
            kinds = tuple(map(type, Vote("", "")))
            if any(tuple(map(type, vote)) != kinds for vote in votes):
                raise TypeError(votes)
            return as_text(value["result"]), votes
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise InputError(
            f"{where}: its cell of votes is damaged. Undo the edit, or empty the cell "
            "to count the row's label as one vote."
        ) from error
    raise InputError(
        f"{where} has votes of version {version}, and this release reads version "
        f"{VERSION}. Upgrade subsa-jax."
    )
