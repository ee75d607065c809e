"""Builds HTML as a tree, so that no text can become markup."""

from collections.abc import Iterable
from typing import TypeAlias
from xml.etree.ElementTree import Element, tostring

Content: TypeAlias = "Element | str | Iterable[Content]"


def tag(name: str, /, *content: Content, **attributes: object) -> Element:
    """Write the attribute `class` as `class_`, and `aria-label` as `aria_label`."""
    spelled = {key.rstrip("_").replace("_", "-"): str(value) for key, value in attributes.items()}
    element = Element(name, spelled)
    _add(element, content)
    return element


def document(root: Element) -> str:
    return f"<!doctype html>\n{tostring(root, encoding='unicode', method='html')}\n"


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
