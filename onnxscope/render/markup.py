"""Build HTML and SVG so that text from a model can only ever be text."""

import html
import json
import re
from typing import Any

from onnxscope.base.words import plain


class Markup(str):
    """Text that is already markup. Any other string is escaped wherever it is put."""

    __slots__ = ()


def join(*children: Any) -> Markup:
    """Nested lists are flattened; None and False are left out."""
    parts = [_written(child) for child in children if child is not None and child is not False]
    return Markup("".join(parts))


def _written(child: Any) -> str:
    if isinstance(child, Markup):
        return child
    return join(*child) if isinstance(child, list | tuple) else html.escape(plain(str(child)))


def tag(element: str, /, *children: Any, **attributes: Any) -> Markup:
    """`cls` is the class, `data_x` is data-x, and a dict is written as JSON."""
    written = ""
    for key, value in attributes.items():
        if value is not None and value is not False:
            text = _attribute_text(value)
            written += f' {"class" if key == "cls" else key.replace("_", "-")}="{html.escape(text)}"'
    if element == "input":
        return Markup(f"<input{written}>")
    return Markup(f"<{element}{written}>{join(*children)}</{element}>")


def _attribute_text(value: Any) -> str:
    if isinstance(value, dict):
        return json.dumps(value)
    return "" if value is True else plain(str(value))


def breakable(code: str) -> Markup:
    """A line may break before a dot and after an opening parenthesis, so that it need not inside a name."""
    parts = re.split(r"(?<=[\w)\]])(?=\.[^\W\d])|(?<=\()(?!\))", code)
    return Markup("<wbr/>".join(map(_written, parts)))


def button(
    text: str, do: str, /, cls: str = "", title: str | None = None, attributes: Any = None, **arguments: Any
) -> Markup:
    """A button that sends a command to the kernel. `attributes` is a dict of further ones for `tag`."""
    rest = {**(attributes or {}), "data_do": {"do": do, **arguments}}
    return tag("button", text, type="button", cls=cls or None, title=title, **rest)
