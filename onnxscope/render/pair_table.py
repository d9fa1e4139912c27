"""One page of the reference's numbers, the file's and their difference, as HTML."""

import math
from typing import Any

import numpy as np

from onnxscope.base import words
from onnxscope.base.tensors import Array
from onnxscope.comparing import measure as closeness
from onnxscope.render.grid import ROWS, Window
from onnxscope.render.markup import Markup, button, join, tag


def opening_window(ours: Array, theirs: Array) -> Window:
    """The place of the largest difference."""
    if ours.shape != theirs.shape or not ours.size:
        return Window()
    return Window(_place(closeness.farthest(ours, theirs), ours.shape))


def table(name: str, ours: Array, theirs: Array, window: Window) -> Markup:
    """The page from the window's place on. `name` heads the reference's column."""
    if ours.shape != theirs.shape:
        return _of_other_shapes(name, ours, theirs, window)
    if not ours.size:
        return tag("p", "Both hold nothing.", cls="os-dim")
    at = _position(window, ours.shape)
    head = tag("tr", [tag("th", title) for title in ("at", name, "file", "difference")])
    rows = [
        tag(
            "tr",
            _index(position, ours.shape),
            _cell(theirs.item(position)),
            _cell(ours.item(position)),
            _cell(_difference(ours.item(position), theirs.item(position)), digits=3),
            cls="os-here" if position == at and ours.size > 1 else None,
        )
        for position in _page(at, ours.size)
    ]
    jump = ours.size > ROWS and button("Largest difference", "place", at=())
    return join([tag("div", _table(head, rows), cls="os-scroll"), _turns(at, ours.shape, jump)])


def _of_other_shapes(name: str, ours: Array, theirs: Array, window: Window) -> Markup:
    """No element stands for another, so each tensor has a table of its own."""
    tables = []
    for title, array in ((name, theirs), ("file", ours)):
        page = _page(_position(window, array.shape), array.size)
        rows = [tag("tr", _index(at, array.shape), _cell(array.item(at))) for at in page]
        tables.append(_table(tag("tr", tag("th", f"{title} {words.brackets(array.shape)}", colspan=2)), rows))
    turns = _turns(_position(window, ours.shape), ours.shape)
    return join([tag("div", tables, cls="os-scroll os-beside"), turns])


def _table(head: Markup, rows: list[Markup]) -> Markup:
    return tag("table", head, rows, cls="os-grid os-both")


def _page(at: int, size: int) -> range:
    start = max(0, min(at, size - ROWS))
    return range(start, min(start + ROWS, size))


def _turns(at: int, shape: tuple[int, ...], *more: object) -> Markup:
    size = math.prod(shape)
    page = _page(at, size)
    return tag(
        "div",
        page.start > 0 and button("↑ Rows", "place", at=_place(max(0, page.start - ROWS), shape)),
        page.stop < size and button("↓ Rows", "place", at=_place(page.stop, shape)),
        more,
        cls="os-row",
    )


def _position(window: Window, shape: tuple[int, ...]) -> int:
    return int(np.ravel_multi_index(window.inside(shape), shape)) if shape and 0 not in shape else 0


def _place(position: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(position, shape)))


def _index(position: int, shape: tuple[int, ...]) -> Markup:
    return tag("th", words.brackets(_place(position, shape)))


def _difference(ours: Any, theirs: Any) -> Any:
    """The file's number less the reference's. Equal infinities, and two NaN, are 0 apart."""
    if not all(isinstance(item, int | float | complex) for item in (ours, theirs)):
        return "same" if ours == theirs else "differs"
    both_nan = all(isinstance(item, float) and math.isnan(item) for item in (ours, theirs))
    return 0 if ours == theirs or both_nan else ours - theirs


def _cell(item: Any, digits: int = 6) -> Markup:
    if isinstance(item, float):
        odd = None if math.isfinite(item) else "os-nought"
        return tag("td", f"{item:.{digits}g}", title=repr(item), cls=odd)
    return tag("td", words.shorten(str(item), 24))
