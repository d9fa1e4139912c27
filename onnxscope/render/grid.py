"""A value's numbers and the controls around them, as HTML. Only one page ever leaves the kernel."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnxscope.base import words
from onnxscope.base.tensors import Array
from onnxscope.comparing.records import Pair
from onnxscope.model import reach
from onnxscope.render import notices, operators
from onnxscope.render.index import Index
from onnxscope.render.inspector import UNFUSED
from onnxscope.render.markup import Markup, button, join, tag
from onnxscope.render.pairs import Pairs
from onnxscope.trace.content import type_of
from onnxscope.trace.steps import Step, Value

ROWS = 12
_PADDING = 2  # of a cell, in letters
_MOST_COLUMNS, _LONG = 32, 13
_ROUND = (2, 3, 4, 5, 6, 8, 10, 16, 20, 32)  # lengths for the rows of a vector


@dataclass(frozen=True)
class Room:
    """How much of a table fits into the tab. Until the page has said so, it is the narrowest."""

    letters: int = 40
    rows: int = ROWS

    @staticmethod
    def within_reason(letters: int, rows: int) -> "Room":
        return Room(max(10, min(letters, 400)), max(ROWS, min(rows, 60)))


@dataclass(frozen=True)
class Window:
    """A place in a value. Without `at` or `item`, that is still to be chosen."""

    at: tuple[int, ...] = ()  # an index for each axis
    item: int | None = None  # of a sequence
    corner: tuple[int, ...] = ()  # the page's first row and column, if it is not to begin at `at`
    is_found: bool = False  # whether a search led here
    typed: tuple[int, int] | None = None  # the axis whose box was filled in last, and the number

    def inside(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        at = (*self.at, *[0] * len(shape))
        return tuple(max(0, min(index, size - 1)) for index, size in zip(at, shape, strict=False))

    def position(self, shape: tuple[int, ...]) -> int:
        """In the flattened tensor."""
        return int(np.ravel_multi_index(self.inside(shape), shape)) if shape and 0 not in shape else 0

    def moved(self, axis: int, index: int) -> "Window":
        if axis < 0:
            return Window((), index)
        at = [*self.at, *[0] * (axis + 1 - len(self.at))]
        at[axis] = index
        return Window(tuple(at), self.item)


def place_of(position: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(position, shape)))


def item_of(value: Value, item: int | None) -> Value:
    """One item of a sequence, as a value of its own. Any other value stays."""
    if value.content.kind != "sequence" or value.is_empty:
        return value
    content = value.content.data[min(item or 0, value.shape[0] - 1)]
    return replace(
        value, content=content, type=type_of(content) if content.kind == "tensor" else content.kind
    )


def tensor_in(index: Index, value: Value, window: Window) -> Any:
    """The array to show: the value itself, or the chosen item of a sequence."""
    item = item_of(value, window.item)
    return index.provenance.read(value) if item is value else index.trace.read(item)


def exactly(element: Any) -> str:
    """With all the digits that its type needs."""
    return repr(words.shorten(element, 40)) if isinstance(element, str) else str(element)


def neighbours(step: Step | None, chosen: Value) -> Markup | None:
    """Buttons for the other operands and results of a step."""
    if step is None:
        return None
    operands = zip(operators.operand_roles(step.spec), step.operands, strict=False)
    results = zip(operators.result_roles(step.spec), step.results, strict=False)
    choices = [
        button(
            f"{sign}{role}", "values", cls="os-on" * (value is chosen), title=repr(value), value=value.name
        )
        for sign, ports in (("", operands), ("→ ", results))
        for role, value in list(ports)[:8]
        if value
    ]
    return tag("div", choices, cls="os-row") if len(choices) > 1 else None


def grid(value: Value, array: Any, window: Window, room: Room) -> Markup:
    if isinstance(array, dict):
        rows = [tag("tr", tag("th", key), cell(item)) for key, item in list(array.items())[:200]]
        return tag("table", rows, cls="os-grid")
    if not isinstance(array, np.ndarray) or not array.size:
        return notices.hint("It holds nothing. Click a 0 in its shape to see why.")
    long = [axis for axis, size in enumerate(array.shape) if size > 1]
    if not long:
        page = tag("table", tag("tr", cell(array.item())), cls="os-grid")
    else:
        is_matrix = long[-2:] == [array.ndim - 2, array.ndim - 1]
        page = _Page(array, window, room, long[-2:] if is_matrix else long[-1:]).html()
    return join(page, _editor(value, array))


class _Page:
    """The numbers from the chosen one on, in as many whole columns as fit.

    `axes` are the two of a matrix, or the one of a vector, which runs on from row to row.
    """

    def __init__(self, array: Array, window: Window, room: Room, axes: list[int]) -> None:
        self.array, self.axes, self.at = array, axes, window.inside(array.shape)
        self.sizes = [array.shape[axis] for axis in axes]
        self.wanted = window.corner if len(window.corner) == len(axes) else [self.at[axis] for axis in axes]
        self.is_vector, self.height = len(axes) == 1, room.rows
        most = min(self.sizes[-1], _MOST_COLUMNS)
        widths = [n for n in range(most, 1, -1) if not self.is_vector or n in _ROUND or n == self.sizes[0]]
        self._texts: dict[tuple[int, ...], str] = {}
        self.width = next((width for width in widths if self._fits(width, room.letters)), 1)

    def _ranges(self, width: int) -> tuple[range, range]:
        """The rows and the columns. The last page is moved back until it is full."""
        if self.is_vector:
            rows = _full(self.wanted[0] // width, self.height, -(-self.sizes[0] // width))
            return range(rows.start * width, rows.stop * width, width), range(width)
        return _full(self.wanted[0], self.height, self.sizes[0]), _full(self.wanted[1], width, self.sizes[1])

    def _place(self, row: int, column: int) -> tuple[int, ...] | None:
        indices = [row + column] if self.is_vector else [row, column]
        chosen = dict(zip(self.axes, indices, strict=True))
        place = tuple(chosen.get(axis, at) for axis, at in enumerate(self.at))
        return place if indices[0] < self.sizes[0] else None

    def _text(self, place: tuple[int, ...]) -> str:
        if place not in self._texts:
            self._texts[place] = _written(self.array.item(place))
        return self._texts[place]

    def _title(self, column: int) -> str:
        return f"+{column}" if self.is_vector else str(column)

    def _fits(self, width: int, letters: int) -> bool:
        rows, columns = self._ranges(width)
        letters -= len(str(rows[-1])) + _PADDING
        for column in columns:
            texts = [self._text(place) for row in rows if (place := self._place(row, column))]
            letters -= max(map(len, [self._title(column), *texts])) + _PADDING
            if letters < 0:
                return False
        return True

    def html(self) -> Markup:
        rows, columns = self._ranges(self.width)
        corner = [rows.start] if self.is_vector else [rows.start, columns.start]
        header = tag("tr", tag("th"), [tag("th", self._title(column)) for column in columns])
        body = [
            tag(
                "tr", tag("th", row), [self._cell(at, corner) for c in columns if (at := self._place(row, c))]
            )
            for row in rows
        ]
        turns = self._turns(0, rows, "↑ Rows", "↓ Rows")
        turns += [] if self.is_vector else self._turns(1, columns, "← Columns", "→ Columns")
        table = tag("table", header, body, cls="os-grid os-numbers")
        return join(tag("div", table, cls="os-scroll"), tag("div", turns, cls="os-row"))

    def _cell(self, place: tuple[int, ...], corner: list[int]) -> Markup:
        choice = button(self._text(place), "place", attributes={"tabindex": -1}, at=place, corner=corner)
        return cell(self.array.item(place), content=choice, is_here=place == self.at)

    def _turns(self, which: int, shown: range, back: str, on: str) -> list[Markup | bool]:
        axis, before = self.axes[which], max(0, 2 * shown.start - shown.stop)
        return [
            shown.start > 0 and button(back, "index", axis=axis, text=before),
            shown.stop < self.sizes[which] and button(on, "index", axis=axis, text=shown.stop),
        ]


def _full(start: int, length: int, size: int) -> range:
    start = max(0, min(start, size - length))
    return range(start, min(start + length, size))


def _written(item: Any, digits: int = 4, letters: int = 40) -> str:
    return words.rounded(item, digits) if isinstance(item, float) else words.shorten(str(item), letters)


def cell(
    item: Any, digits: int = 4, letters: int = 40, content: Markup | None = None, is_here: bool = False
) -> Markup:
    """A long text may be broken over lines, where it would otherwise be cut off."""
    text, is_float = _written(item, digits, letters), isinstance(item, float)
    classes = {
        "os-nought": is_float and not math.isfinite(item),
        "os-here": is_here,
        "os-long": len(text) > _LONG,
    }
    cls = " ".join(name for name, holds in classes.items() if holds)
    return tag("td", content or text, title=repr(item) if is_float else None, cls=cls or None)


def _editor(value: Value, array: Array) -> Markup | None:
    is_few_numbers = value.is_tensor and array.size <= 16 and array.dtype.kind in "iufb"
    if not is_few_numbers or value.role not in ("input", "weight", "result"):
        return None
    written = str(array.tolist()).replace("True", "true").replace("False", "false")
    command = {"do": "set_value", "name": value.name}
    field = tag("input", value=written, data_do=command, title=operators.HOW_TO_EDIT, cls="os-wide")
    remark = reach.beforehand(value.frame.graph, value.name)
    row = tag("div", tag("label", "Change to", field), cls="os-row")
    return join(row, remark and tag("p", remark, cls="os-dim"))


def panel(step: Step | None, value: Value, heading: list[str | None], content: Markup) -> Markup:
    """The Values tab, or what stands above the plot of a value."""
    return join(neighbours(step, value), heading, content)


def plot_kinds(kinds: list[str], kind: str) -> Markup:
    return _choices("plot", kinds, kind) if kinds else notices.hint("There is nothing to plot.")


def timeline(measures: list[str], measure: str, hint: str = "") -> Markup:
    hint = UNFUSED if measure == "time" else hint
    return join(_choices("measure", measures, measure), bool(hint) and notices.hint(hint))


def _choices(command: str, options: Iterable[str], chosen: str) -> Markup:
    buttons = [
        button(option.title(), command, cls="os-on" * (option == chosen), name=option) for option in options
    ]
    return tag("div", buttons, cls="os-row os-choices")


def remark(pairs: Pairs | None, value: Value, shows_both: bool) -> Markup | None:
    """How a value agrees, and the switch between both tensors and the file's alone."""
    if pairs is None:
        return None
    pair = pairs.by_value.get(value)
    if pair is None:
        return pairs.unpaired()
    if pair.theirs is None:
        advice = f"The tensor of {pairs.who} was not kept. Raise memory= to see it here."
        return join(pairs.line(pair), notices.hint(advice))
    if not value.is_tensor:
        return join(
            pairs.line(pair), notices.hint("Its maps were compared as one table. Below is the file's.")
        )
    text = f"Show the {pairs.own}'s alone" if shows_both else "Show both"
    switch = button(text, "both", cls="os-link", on=not shows_both)
    return join(pairs.line(pair, " ", switch), shows_both and _caveat(pairs, pair))


def _caveat(pairs: Pairs, pair: Pair) -> Markup | None:
    if pair.theirs is not None and pair.theirs.shape != pair.value.shape:
        shapes = f"{words.brackets(pair.value.shape)}, and in {pairs.who} {words.brackets(pair.theirs.shape)}"
        return notices.hint(f"Its shape is {shapes}, so there is no difference to show.")
    if pairs.is_output(pair) and pairs.agreement.stepping_agrees and not pair.agrees:
        return notices.hint(f"The {pairs.own}'s numbers below were made node by node, and those do agree.")
    return None
