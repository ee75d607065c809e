"""Builds HTML as a tree, so that no text can become markup."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias
from xml.etree.ElementTree import Element

Content: TypeAlias = "Element | str | Iterable[Content]"


def tag(name: str, /, *content: Content, **attributes: object) -> Element:
    """Write the attribute `class` as `class_`, and `aria-label` as `aria_label`."""
    spelled = {key.rstrip("_").replace("_", "-"): str(value) for key, value in attributes.items()}
    element = Element(name, spelled)
    _add(element, content)
    return element


def table(headings: Iterable[str], rows: Iterable[Sequence[Content]], **attributes: str) -> Element:
    """A table that scrolls sideways. The first cell of a row is that row's heading."""
    head = tag("thead", tag("tr", (tag("th", heading) for heading in headings)))
    body = (tag("tr", tag("th", row[0]), (tag("td", cell) for cell in row[1:])) for row in rows)
    return tag("div", tag("table", head, tag("tbody", body), **attributes), class_="scroll")


def _add(parent: Element, content: Content) -> None:
    if isinstance(content, Element):
        parent.append(content)
    elif not isinstance(content, str):
        for item in content:
            _add(parent, item)
    elif len(parent):
        parent[-1].tail = (parent[-1].tail or "") + content
    else:
        parent.text = (parent.text or "") + content
