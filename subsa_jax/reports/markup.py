"""The parts of a self-contained HTML page.

A page is built as a tree, so the serialiser escapes every string that goes into it.
"""

import base64
import hashlib
import re
from collections.abc import Iterable
from importlib import resources
from typing import Any
from xml.etree.ElementTree import Element, tostring

from subsa_jax.data.formats.cells import as_text
from subsa_jax.data.texts import Text, encodable

Child = Element | str | None

_TEXT_CHARACTERS = 280
_NAME_CHARACTERS = 60
_SPACING = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")


def tag(name: str, /, *children: Child, **attributes: Any) -> Element:
    """Makes an element.

    Args:
        name: Its name, and after dots any classes, as in "p.note".
        *children: Elements and texts. None is left out.
        **attributes: An underscore in a name stands for a hyphen. None is left out.
    """
    name, *classes = name.split(".")
    attributes["class"] = " ".join(classes) or None
    element = Element(name)
    for key, value in attributes.items():
        if value is not None:
            written = f"{value:.1f}" if isinstance(value, float) else str(value)
            element.set(key.replace("_", "-"), written)
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + child
        elif child:
            element.text = (element.text or "") + child
    return element


def excerpt(text: Text, limit: int = _TEXT_CHARACTERS) -> str:
    """Puts a text on one line of bounded length. Its parts share that length."""
    if not isinstance(text, str):
        parts = [excerpt(part, max(limit // len(text) - 3, 2)) for part in text]
        return excerpt(" | ".join(parts), limit)
    line = _SPACING.sub(" ", encodable(text.strip()[: 4 * limit]))
    is_whole = len(line) <= limit and len(text.strip()) <= 4 * limit
    return line if is_whole else line[: limit - 1] + "…"


def short_name(value: Any, limit: int = _NAME_CHARACTERS) -> str:
    """Shortens a label or a file's name in the middle, since ends tell them apart."""
    line, half = _SPACING.sub(" ", encodable(as_text(value))), limit // 2
    return line if len(line) <= 2 * half else f"{line[: half - 1]}…{line[-half:]}"


def named(value: Any) -> Element:
    """Shows a user's name for something, whose direction cannot affect our words."""
    return tag("bdi", short_name(value))


def quoted(text: Text) -> Element:
    """Shows a user's text as a paragraph that runs in its own direction."""
    return tag("p.text", excerpt(text), dir="auto")


def counted(count: int, noun: str, plural: str = "") -> str:
    """Writes "1 row" or "1,200 rows"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def percent(share: float) -> str:
    """Writes a share, and never rounds a few to none or most to all."""
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def note(*words: Child) -> Element:
    """Makes a quiet line of explanation."""
    return tag("p.note", *words)


def section(title: str, explanation: str, *children: Child) -> Element:
    """Makes a card with a heading and a line or two on how to read it."""
    return tag("section", tag("h2", title), note(explanation), *children)


def figures(*pairs: tuple[str, str]) -> Element:
    """Makes a row of headline figures, each over its meaning."""
    tiles = (tag("li", tag("strong", value), meaning) for value, meaning in pairs)
    return tag("ul.figures", *tiles)


def table(kind: str, heads: Iterable[Child], rows: Iterable[Element]) -> Element:
    """Makes a table of class `kind`, which scrolls within its card if it must."""
    head = tag("thead", tag("tr", *(tag("th", each, scope="col") for each in heads)))
    whole = tag(f"table.{kind}", head, tag("tbody", *rows))
    return tag("div.scroll", whole, tabindex=0)


def table_row(head: Child, *cells: Child) -> Element:
    """Makes a row that its first cell names."""
    return tag("tr", tag("th", head, scope="row"), *(tag("td", c) for c in cells))


def page(title: str, source: str, *children: Child) -> str:
    """Writes a whole page, to be saved as UTF-8.

    Its policy lets the browser load nothing, and run only our own style and script.
    """
    folder = resources.files("subsa_jax.reports")
    style, script = (
        (folder / name).read_text("utf-8") for name in ("page.css", "page.js")
    )
    policy = (
        f"default-src 'none'; style-src {_hashed(style)}; "
        f"script-src {_hashed(script)}; base-uri 'none'; form-action 'none'"
    )
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{title}: {short_name(source)}"),
        tag("style", style),
    )
    heading = tag("header", tag("h1", title), named(source))
    body = tag("body", tag("main", heading, *children), tag("script", script))
    whole = tag("html", head, body, lang="en")
    return f"<!DOCTYPE html>\n{tostring(whole, 'unicode', method='html')}\n"


def _hashed(code: str) -> str:
    digest = hashlib.sha256(code.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"
