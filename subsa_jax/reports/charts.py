"""Small SVG charts for the HTML pages."""

import math
from collections.abc import Callable
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from subsa_jax.reports.markup import tag

WIDTH = 640
_HEIGHT = 230
_LEFT, _RIGHT, _TOP, _BOTTOM = 68, 612, 14, 176


class Axis(NamedTuple):
    """A scale.

    Attributes:
        ticks: Rising values, of which the first and last are its ends.
        write: Gives a tick's label.
    """

    ticks: np.ndarray
    write: Callable[[float], str]


class Frame(NamedTuple):
    """A pair of axes."""

    across: Axis
    up: Axis

    def x(self, value: float) -> float:
        """Places a value from left to right."""
        return float(np.interp(value, self.across.ticks[[0, -1]], (_LEFT, _RIGHT)))

    def y(self, value: float) -> float:
        """Places a value from bottom to top."""
        return float(np.interp(value, self.up.ticks[[0, -1]], (_BOTTOM, _TOP)))

    def line(self, kind: str, xs: np.ndarray, ys: np.ndarray) -> Element:
        """Joins points by a line of class `kind`."""
        pairs = zip(map(self.x, xs), map(self.y, ys), strict=True)
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in pairs)
        return tag(f"polyline.{kind}", points=points)

    def draw(self, title: str, x_label: str, *marks: Element) -> Element:
        """Draws the axes, and marks over them."""
        parts = [tag("text", x_label, x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 6)]
        for tick in self.across.ticks:
            label = self.across.write(tick)
            parts.append(tag("text", label, x=self.x(tick), y=_BOTTOM + 22))
        for tick in self.up.ticks:
            y = self.y(tick)
            parts.append(tag("line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y))
            parts.append(tag("text.end", self.up.write(tick), x=_LEFT - 8, y=y + 4))
        return chart(title, _HEIGHT, tag("g.axes", *parts), *marks)


def round_ticks(low: float, high: float, least_step: float) -> np.ndarray:
    """Gives up to seven round values that take in `low` and `high`."""
    rough = max((high - low) / 5, least_step)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(size * power for size in (1, 2, 5, 10) if size * power >= rough)
    # Float32's rounding must not add a tick past a cosine of 1.
    first, last = math.floor(low / step + 1e-3), math.ceil(high / step - 1e-3)
    return step * np.arange(min(first, last - 1), last + 1)


def chart(title: str, height: int, *marks: Element) -> Element:
    """Makes a picture in which `page.js` explains any mark that has a `data-note`.

    Arrow keys visit such marks from the last, which is drawn on top, to the first.
    """
    picture = tag(
        "svg",
        *marks,
        viewBox=f"0 0 {WIDTH} {height}",
        tabindex=0,
        role="img",
        aria_label=f"{title}. The arrow keys step through its marks.",
    )
    return tag("figure", picture, tag("div.tip", role="status"))


def legend(*pairs: tuple[str, str]) -> Element:
    """Names each class of mark."""
    keys = (tag("li", tag(f"span.key.{kind}"), meaning) for kind, meaning in pairs)
    return tag("ul.legend", *keys)


def bar(share: float) -> Element:
    """Draws a share from 0 to 1, beside a figure that says the same."""
    filled = tag("rect", width=f"{share:.1%}", height="100%")
    return tag("svg.bar", filled, aria_hidden="true")
