"""Text for other programs to show or read. Names come from users' files, so nothing in them may act on a reader."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from xml.etree.ElementTree import Element


def printable(text: str) -> str:
    return "".join(c if c.isprintable() or c in "\n\t" else c.encode("unicode_escape").decode() for c in text)


def json_text(value: object) -> str:
    """JSON has no infinity and no NaN, so they are written as strings."""

    def finite(value: object) -> object:
        if isinstance(value, Mapping):
            return {key: finite(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [finite(each) for each in value]
        return str(value) if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(finite(value))


def element(tag: str, /, *children: Element | str, **attributes: object) -> Element:
    """An XML or HTML element, in which every string stays text. Write `class_` for `class`."""
    found = Element(tag, {key.rstrip("_"): printable(str(value)) for key, value in attributes.items()})
    for child in children:
        if not isinstance(child, str):
            found.append(child)
        elif len(found):
            found[-1].tail = (found[-1].tail or "") + printable(child)
        else:
            found.text = (found.text or "") + printable(child)
    return found
