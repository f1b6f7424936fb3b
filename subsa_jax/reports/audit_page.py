"""The page for an audit: suspect rows beside their nearest labelled neighbours."""

import collections
from collections.abc import Sequence
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from jaxtyping import Float, Int

from subsa_jax.data.texts import Text
from subsa_jax.reports import markup
from subsa_jax.reports.markup import counted, named, note, quoted, section, tag

_MAX_SUSPECTS = 300
_NEIGHBOURS = 3
_ROWS_AT_ONCE = 8192
_MEANINGS = {
    "misleading": "misleading: the label looks wrong",
    "hard": "hard: doubtful, but may be right",
    "easy": "easy: the label looks right",
}


def audit_page(
    *,
    texts: Sequence[Text],
    labels: Sequence[Any],
    groups: Sequence[str],
    suspicions: Float[np.ndarray, " rows"],
    suggestions: Sequence[Any],
    numbers: Sequence[int],
    vectors: Float[np.ndarray, "rows dim"],
    source: str,
) -> str:
    """Writes the page. Every argument but `source` has an item for each row.

    Args:
        texts: The rows' texts.
        labels: Their labels, with one spelling for each class.
        groups: "easy", "hard" or "misleading". The last two are suspects.
        suspicions: From 0 to 1; higher is worse.
        suggestions: The suggested labels, spelt as in `labels`.
        numbers: The rows' positions in the user's table, from 0.
        vectors: What nearness is measured on, by cosine.
        source: What to call the table, such as its file's name.
    """
    order = np.argsort(-np.asarray(suspicions), kind="stable")
    suspects = order[np.asarray(groups)[order] != "easy"]
    shown = suspects[:_MAX_SUSPECTS]

    def card(row: int, neighbours: list[int]) -> Element:
        label, suggested = labels[row], suggestions[row]
        verdict: list[markup.Child] = ["Labelled ", _chip(label, "given")]
        if suggested != label:
            verdict += [" Suggested ", _chip(suggested, "suggested")]
        own = tag(
            "div",
            tag(
                "h3",
                f"Row {numbers[row]}",
                tag(f"span.group.{groups[row]}", groups[row]),
                tag("small", f"suspicion {suspicions[row]:.2f}"),
            ),
            quoted(texts[row]),
            tag("p.verdict", *verdict),
        )
        kinds = {suggested: "suggested", label: "given"}
        others = [
            tag(
                "li",
                quoted(texts[other]),
                _chip(labels[other], kinds.get(labels[other], "other")),
                tag("small", f"Row {numbers[other]}"),
                None if groups[other] == "easy" else tag("small", "(also suspect)"),
            )
            for other in neighbours
        ]
        nearest = tag("div", tag("h4", "Most similar rows"), tag("ol", *others))
        return tag("article.suspect", own, nearest)

    cards = map(card, shown.tolist(), nearest_rows(vectors, shown).tolist())
    sizes, num_left = collections.Counter(groups), len(suspects) - len(shown)
    left_out = (
        f"These are the worst {len(shown):,} of {len(suspects):,} suspect rows. The "
        f"output table also has the {counted(num_left, 'row')} left out here."
    )
    return markup.page(
        "Labels to check",
        source,
        markup.figures(
            (f"{len(texts):,}", "labelled rows"),
            *((f"{sizes[group]:,}", meaning) for group, meaning in _MEANINGS.items()),
        ),
        section(
            "Suspect rows, worst first",
            "Each stands beside the rows most like it. If those agree on another "
            "label, this one probably needs changing. Suspicion ranks the rows; it is "
            "not a probability.",
            tag("p.advice", left_out) if num_left else None,
            *(cards if len(shown) else [tag("p", "No label looks wrong.")]),
        ),
        note("Rows are numbered from 0, starting below the header."),
    )


def nearest_rows(
    vectors: Float[np.ndarray, "rows dim"], rows: Int[np.ndarray, " wanted"]
) -> Int[np.ndarray, "wanted neighbours"]:
    """Lists the few other rows with the highest cosine to each, the nearest first."""
    count = min(_NEIGHBOURS, len(vectors) - 1)
    wanted = _units(vectors[rows])
    best, cosines = np.empty((len(rows), 0), int), np.empty((len(rows), 0), np.float32)
    for start in range(0, len(vectors), _ROWS_AT_ONCE):
        block = wanted @ _units(vectors[start : start + _ROWS_AT_ONCE]).T
        block[rows[:, None] == start + np.arange(block.shape[1])] = -np.inf
        top = np.argpartition(block, -min(count, block.shape[1]), axis=1)[:, -count:]
        best = np.hstack([best, start + top])
        cosines = np.hstack([cosines, np.take_along_axis(block, top, axis=1)])
    return np.take_along_axis(best, np.lexsort((best, -cosines))[:, :count], axis=1)


def _units(vectors: np.ndarray) -> np.ndarray:
    rows = np.asarray(vectors, np.float32)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)


def _chip(label: Any, kind: str) -> Element:
    return tag(f"span.chip.{kind}", named(label))
