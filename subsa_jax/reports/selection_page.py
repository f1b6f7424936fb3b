"""The page for a selection: a map, a coverage curve and what is still uncovered."""

from collections.abc import Mapping
from string import ascii_uppercase
from xml.etree.ElementTree import Element

import numpy as np

from subsa_jax.data.texts import Text
from subsa_jax.reports import charts, markup
from subsa_jax.reports.markup import counted, note, section, tag
from subsa_jax.reports.pool_map import PoolMap

_MAP_HEIGHT = 420
_MARGIN = 24
_FEW_DOTS, _FEW_PICKS = 500, 60  # More than these are drawn smaller.


def selection_page(
    pool_map: PoolMap, texts: Mapping[int, Text], *, source: str, method: str
) -> str:
    """Writes the page.

    Args:
        pool_map: From `survey_pool`.
        texts: The texts of `pool_map.rows`; empty if there are only vectors. A row
            that is missing among others is an earlier pick that the table lacks.
        source: What to call the pool, such as its file's name.
        method: The selector's name.
    """
    coverage, earlier = pool_map.coverage, pool_map.num_earlier
    picked = f"picked by {method}"
    if earlier:
        picked += f", after {earlier:,} earlier"
    charted = tag("div", _map(pool_map, texts), _curve(pool_map, method))
    return markup.page(
        "Rows to label",
        source,
        markup.figures(
            (f"{pool_map.num_rows:,}", "rows to choose from"),
            (f"{pool_map.num_picks:,}", picked),
            (f"{coverage.picks:.3f}", "coverage by the picks"),
            (f"{coverage.random:.3f}", "coverage by as many random rows"),
        ),
        tag("div.columns", charted, _regions(pool_map, texts)),
        note("Rows are numbered from 0, as in the output's row column."),
    )


def _map(pool_map: PoolMap, texts: Mapping[int, Text]) -> Element:
    room = np.array([charts.WIDTH, _MAP_HEIGHT]) - 2 * _MARGIN
    points = (_MARGIN + pool_map.places * room).tolist()
    places = dict(zip(pool_map.rows.tolist(), points, strict=True))
    small = 3.4 if len(places) <= _FEW_DOTS else 2.3
    large = 6.5 if len(pool_map.picks) + len(pool_map.earlier) <= _FEW_PICKS else 4.0

    def mark(kind: str, radius: float, row: int, about: str = "") -> Element:
        x, y = places[row]
        where = f"Row {row}" if row in texts or not texts else "Not in the table"
        return tag(
            f"circle.{kind}",
            cx=x,
            cy=y,
            r=radius,
            data_note=f"{about} · {where}" if about else where,
            data_text=markup.excerpt(texts[row]) if row in texts else None,
        )

    marks, letters = dict[int, Element](), []
    for letter, region in zip(ascii_uppercase, pool_map.regions, strict=False):
        kind, about = f"dot.region-{letter}", f"Region {letter}"
        marks |= {row: mark(kind, small, row, about) for row in region.rows}
        x, y = places[region.typical[0]]
        letters.append(tag(f"text.letter.region-{letter}", letter, x=x, y=y - 7))
    for row in pool_map.earlier:
        marks[row] = mark("earlier", large - 1, row, "Earlier pick")
    for rank, row in reversed(list(enumerate(pool_map.picks, start=1))):
        marks[row] = mark("pick", large, row, f"Pick {rank}")
    plain = [mark("dot", small, row) for row in places if row not in marks]

    keys = [("pick", _shown("Picks", len(pool_map.picks), pool_map.num_picks))]
    if total := pool_map.num_earlier:
        keys.append(("earlier", _shown("Earlier picks", len(pool_map.earlier), total)))
    num_marked = len(pool_map.picks) + len(pool_map.earlier)
    num_others = pool_map.num_rows - pool_map.num_picks - pool_map.num_earlier
    keys.append(("dot", _shown("Other rows", len(places) - num_marked, num_others)))
    if pool_map.regions:
        keys.append(("regions", "Uncovered regions"))
    return section(
        "Map of the pool",
        "Similar rows lie close together; long distances mean little. Point at a dot, "
        f"tap it or use the arrow keys to see its {'text' if texts else 'row number'}.",
        charts.chart("Map of the pool", _MAP_HEIGHT, *plain, *marks.values(), *letters),
        charts.legend(*keys),
    )


def _shown(name: str, count: int, total: int) -> str:
    return name if count == total else f"{name} ({count:,} of {total:,})"


def _curve(pool_map: PoolMap, method: str) -> Element:
    counts, picks, random = pool_map.curve
    both = np.concatenate([picks, random])
    across = charts.round_ticks(pool_map.num_earlier, counts[-1], 1)
    up = charts.round_ticks(both.min(), both.max(), 0.01)
    frame = charts.Frame(
        charts.Axis(across, "{:,.0f}".format), charts.Axis(up, "{:.2f}".format)
    )
    points = [
        tag(
            "circle.point",
            cx=frame.x(count),
            cy=frame.y(own),
            r=2.5,
            data_note=f"With {counted(count, 'pick')}",
            data_text=f"{own:.3f}, beside {other:.3f} for random rows",
        )
        for count, own, other in zip(counts, picks, random, strict=True)
    ]
    coverage = pool_map.coverage
    is_worse = round(coverage.picks, 3) < round(coverage.random, 3)
    advice = "These picks cover the pool worse than chance; try --method=cover."
    return section(
        "Coverage against budget",
        "Coverage is how like its nearest pick the average row is; 1 means identical. "
        "Where the line flattens, more labels add little that is new.",
        frame.draw(
            "Coverage against budget",
            "Picks, earlier rounds included" if pool_map.num_earlier else "Picks",
            frame.line("random", counts, random),
            frame.line("own", counts, picks),
            tag("circle.chance", cx=frame.x(counts[-1]), cy=frame.y(random[-1]), r=2.5),
            *reversed(points),
        ),
        charts.legend(("own", f"Picked by {method}"), ("random", "Picked at random")),
        tag("p.advice", advice)
        if is_worse and method not in ("cover", "random")
        else None,
    )


def _regions(pool_map: PoolMap, texts: Mapping[int, Text]) -> Element:
    is_sampled = pool_map.num_sampled < pool_map.num_rows
    cards = []
    for letter, region in zip(ascii_uppercase, pool_map.regions, strict=False):
        size = region.share * pool_map.num_rows
        rows = f"about {float(f'{size:.2g}'):,.0f}" if is_sampled else f"{size:,.0f}"
        heading = tag(
            "h3",
            tag("span.badge", letter),
            f"{markup.percent(region.share)} of the pool",
            tag("small", f"{rows} rows"),
        )
        typical = [markup.quoted(texts[row]) for row in region.typical if row in texts]
        numbers = note(f"Typical rows: {', '.join(map(str, region.typical))}")
        cards.append(tag(f"article.region-{letter}", heading, *(typical or [numbers])))
    estimated = f" Sizes are estimated from {pool_map.num_sampled:,} rows."
    return section(
        "Largest regions still uncovered",
        "Groups of rows that are more like one another than like any pick. Letters "
        f"and colours match the map.{estimated if is_sampled else ''}",
        *(cards or [tag("p", "No such group was found.")]),
    )
