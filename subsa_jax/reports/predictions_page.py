"""The page for predictions: their scores, their confusions and their spread."""

import math
from collections.abc import Sequence
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from jaxtyping import Float, Int

from subsa_jax.reports import charts, confusion, markup
from subsa_jax.reports.confusion import ClassScores, Pairs
from subsa_jax.reports.markup import (
    counted,
    named,
    note,
    percent,
    section,
    table,
    table_row,
    tag,
)
from subsa_jax.tasks.metrics import accuracy_of

_MAX_LISTED = 1000
_MAX_IN_MATRIX = 20
_HEAD_CHARACTERS = 24
_MAX_MISTAKES = 10
_SHADES = 5
_BINS = 20
_NO_ANSWER = "No answer"


def predictions_page(
    *,
    classes: Sequence[Any],
    pairs: Pairs,
    scored: str,
    predictions: Int[np.ndarray, " rows"],
    confidences: Float[np.ndarray, " rows"] | None,
    source: str,
) -> str:
    """Writes the page.

    Args:
        classes: The classes' names. Elsewhere a class is its place among these.
        pairs: Counts by true and predicted class; empty if no row has a label. A
            truth that is no class is given as a string, and no prediction as -1.
        scored: A sentence on which rows `pairs` counts, or on why there are none.
        predictions: Every row's class, or -1 for none.
        confidences: Every row's, from 0 to 1, or NaN for none; or None for all.
        source: What to call the table, such as its file's name.
    """
    is_answered = predictions >= 0
    sizes = np.bincount(predictions[is_answered], minlength=len(classes))
    sure = np.empty(0) if confidences is None else confidences[is_answered]
    sure = sure[np.isfinite(sure)]
    of_all = "" if is_answered.all() else f", of {len(predictions):,}"
    tiles = [(f"{sizes.sum():,}", f"rows predicted{of_all}")]
    parts: list[markup.Child] = []
    if any(pairs.values()):
        score, scores = accuracy_of(pairs), confusion.class_scores(pairs, len(classes))
        interval = f"95% interval {percent(score.low)} to {percent(score.high)}"
        rows = counted(score.num_rows, "labelled row")
        tiles += [
            (percent(score.value), f"right, of {rows} ({interval})"),
            (percent(score.majority), "right by always guessing the commonest label"),
        ]
        listed = _scores(classes, scores), _mistakes(classes, pairs)
        parts += [tag("div.columns", *listed), _matrix(classes, pairs, scores)]
    else:
        tiles.append((f"{np.count_nonzero(sizes):,}", "classes predicted"))
    if len(sure):
        tiles.append((percent(float(np.median(sure))), "median confidence"))
    spread = _confidence(sure) if len(sure) else None
    return markup.page(
        "Predictions",
        source,
        markup.figures(*tiles),
        tag("p.lead", markup.excerpt(scored, 600)) if scored else None,
        *parts,
        tag("div.columns.even", _shares(classes, sizes), spread),
    )


def _scores(classes: Sequence[Any], scores: ClassScores) -> Element:
    def row(place: int) -> Element:
        shares = [values[place] for values in scores[:3]]
        cells = ["–" if np.isnan(share) else percent(share) for share in shares]
        bar = charts.bar(np.nan_to_num(scores.f1[place]))
        return table_row(
            named(classes[place]), *cells, bar, f"{scores.support[place]:,}"
        )

    order = np.argsort(scores.f1, kind="stable")
    heads = "Class", "Precision", "Recall", "F1", "", "Rows"
    return section(
        "Scores by class, weakest first",
        "Precision: how often a prediction of this class is right. Recall: how many "
        "of the class's rows were found. F1 balances the two. Only labelled rows "
        "count.",
        table("list", heads, map(row, order[:_MAX_LISTED])),
        _left_out(len(classes)),
    )


def _mistakes(classes: Sequence[Any], pairs: Pairs) -> Element:
    rows = [
        table_row(
            tag("span", named(truth), tag("small", "not a class"))
            if isinstance(truth, str)
            else named(classes[truth]),
            named(classes[guess]) if guess >= 0 else tag("em", _NO_ANSWER),
            f"{count:,}",
        )
        for (truth, guess), count in confusion.commonest_mistakes(pairs, _MAX_MISTAKES)
    ]
    heads = "Labelled", "Predicted", "Rows"
    return section(
        "Commonest mistakes",
        "Classes that are often mixed up may need more labels, or a clearer line "
        "between them.",
        table("list.pairs", heads, rows) if rows else tag("p", "There are none."),
    )


def _matrix(classes: Sequence[Any], pairs: Pairs, scores: ClassScores) -> Element:
    seen = np.count_nonzero(np.isfinite(scores.f1))
    kept = confusion.most_confused(pairs, _MAX_IN_MATRIX)
    matrix, names = confusion.folded_matrix(pairs, kept), [classes[c] for c in kept]
    truths, guesses = (
        [markup.short_name(name) for name in (*names, "Other classes", last)]
        for last in ("Not a class", _NO_ANSWER)
    )
    is_kept = np.arange(len(matrix)) < len(kept)
    rows = np.flatnonzero(is_kept | matrix.any(axis=1)).tolist()
    columns = np.flatnonzero(is_kept | matrix.any(axis=0)).tolist()

    def head(words: list[str], place: int) -> Element:
        short = markup.short_name(words[place], _HEAD_CHARACTERS)
        return tag("bdi" if is_kept[place] else "em", short, title=words[place])

    def cell(row: int, column: int) -> Element:
        if not (count := matrix[row, column]):
            return tag("td")
        share = count / matrix[row].sum()
        kind = "right" if row == column else "wrong"
        if row == column and not is_kept[row]:
            kind = "mixed" if row == len(kept) else "wrong"
        # The root keeps a few mistakes visible beside many right answers.
        shade = math.ceil(_SHADES * math.sqrt(share))
        title = f"{percent(share)} of the rows with this label"
        return tag(f"td.{kind}.shade-{shade}", f"{count:,}", title=title)

    def line(row: int) -> Element:
        cells = (cell(row, column) for column in columns)
        return tag("tr", tag("th", head(truths, row), scope="row"), *cells)

    corner = tag("small", "Labelled ↓ Predicted →")
    heads = [corner, *(head(guesses, column) for column in columns)]
    folded = (
        f"These are the {len(kept)} classes most often mixed up, of {seen:,}. The "
        "grey cell holds both right and wrong rows of the others."
    )
    return section(
        "Confusion matrix",
        "Each line shows what the rows with one label were predicted to be. Blue is "
        "right and orange is wrong; a stronger colour is a larger share of the line.",
        table("matrix", heads, map(line, rows)),
        note(folded) if seen > len(kept) else None,
    )


def _shares(classes: Sequence[Any], sizes: np.ndarray) -> Element:
    rows = [
        table_row(
            named(classes[place]),
            f"{sizes[place]:,}",
            percent(sizes[place] / max(sizes.sum(), 1)),
            charts.bar(sizes[place] / max(sizes.max(), 1)),
        )
        for place in np.argsort(-sizes, kind="stable")[:_MAX_LISTED]
    ]
    return section(
        "Rows in each class",
        "What all the rows were predicted to be, whether or not they have a label.",
        table("list", ("Class", "Rows", "Share", ""), rows),
        _left_out(len(classes)),
    )


def _confidence(confidences: np.ndarray) -> Element:
    sizes, edges = np.histogram(confidences.clip(0, 1), _BINS, (0, 1))
    shares, write = sizes / sizes.sum(), "{:.0%}".format
    frame = charts.Frame(
        charts.Axis(np.linspace(0, 1, 5), write),
        charts.Axis(charts.round_ticks(0, shares.max(), 0.01), write),
    )
    bars = [
        tag(
            "rect.column",
            x=frame.x(low) + 1,
            y=frame.y(share),
            width=frame.x(high) - frame.x(low) - 2,
            height=max(frame.y(0) - frame.y(share), 1.0),
            data_note=f"Confidence of {low:.0%} to {high:.0%}",
            data_text=f"{counted(size, 'row')}, or {percent(share)}",
        )
        for low, high, size, share in zip(edges, edges[1:], sizes, shares, strict=False)
        if size
    ]
    return section(
        "How sure the model is",
        "The share of rows at each confidence. Check the least sure first. A "
        "confidence of 90% need not mean that 90% are right.",
        frame.draw("Spread of confidence", "Confidence", *reversed(bars)),
    )


def _left_out(num_classes: int) -> Element | None:
    if num_classes <= _MAX_LISTED:
        return None
    return note(f"Left out: {counted(num_classes - _MAX_LISTED, 'class', 'classes')}.")
