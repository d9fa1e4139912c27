"""A value's numbers and the controls around them, as HTML. Only one page ever leaves the kernel."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnxscope.base import tensors, words
from onnxscope.base.tensors import Array
from onnxscope.comparing.records import Pair
from onnxscope.model import reach
from onnxscope.render import inspector, notices, operators
from onnxscope.render.index import Index
from onnxscope.render.inspector import UNFUSED
from onnxscope.render.markup import Markup, button, join, tag
from onnxscope.render.pairs import Pairs
from onnxscope.trace.steps import Step, Value

ROWS, COLUMNS = 12, 6


@dataclass(frozen=True)
class Window:
    """A place in a value: an index for each axis, of which the last two are the page's corner."""

    at: tuple[int, ...] = ()
    item: int = 0  # of a sequence

    def inside(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        at = (*self.at, *[0] * len(shape))
        return tuple(max(0, min(index, size - 1)) for index, size in zip(at, shape, strict=False))

    def moved(self, axis: int, index: int) -> "Window":
        if axis < 0:
            return Window((), index)
        at = [*self.at, *[0] * (axis + 1 - len(self.at))]
        at[axis] = index
        return replace(self, at=tuple(at))


def tensor_in(index: Index, value: Value, window: Window) -> Any:
    """The array to show: the value itself, or the chosen item of a sequence."""
    content = value.content
    if content.kind == "sequence" and content.shape[0]:
        return index.trace.read_content(content.data[max(0, min(window.item, content.shape[0] - 1))])
    return index.provenance.read(value)


def heading(
    index: Index, value: Value, array: Any, window: Window, paged: int, remark: Markup | None = None
) -> Markup:
    """The value's name and statistics, and a picker for each axis but the last `paged`."""
    shape = array.shape if isinstance(array, np.ndarray) else ()
    axes = [(-1, "item", window.item, value.shape[0])] if value.content.kind == "sequence" else []
    if 0 not in shape:
        picked = window.inside(shape)[: len(shape) - paged]
        axes += [(axis, f"axis {axis}", at, shape[axis]) for axis, at in enumerate(picked)]
    pickers = []
    for axis, word, at, size in axes:
        field = tag(
            "input", type="number", min=0, max=size - 1, value=at, data_do={"do": "index", "axis": axis}
        )
        if size > 1:
            pickers.append(tag("label", word, field))
    name = tag("h3", tag("span", value.name, cls="os-node-name"))
    gist = tag("span", _statistics(array) or inspector.gist(index, value), cls="os-gist")
    facts = tag("p", inspector.shape(value), " ", gist)
    return join(name, facts, remark, pickers and tag("div", pickers, cls="os-row"))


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


def _statistics(array: Any) -> str:
    if not isinstance(array, np.ndarray) or array.dtype == object or array.size <= 8:
        return ""
    numbers = tensors.as_numbers(array)
    finite = numbers if np.isfinite(numbers).all() else numbers[np.isfinite(numbers)]
    odd = f", {array.size - finite.size:,} NaN or Inf" if finite.size < array.size else ""
    if not finite.size:
        return odd[2:]
    with np.errstate(all="ignore"):
        spread = f"mean {finite.mean():.4g}, std {finite.std():.4g}"
    return f"{finite.min():.4g} to {finite.max():.4g}, {spread}{odd}"


def grid(value: Value, array: Any, window: Window) -> Markup:
    if isinstance(array, dict):
        rows = [tag("tr", tag("th", key), cell(item)) for key, item in list(array.items())[:200]]
        return tag("table", rows, cls="os-grid")
    if not isinstance(array, np.ndarray) or not array.size:
        return notices.hint("It holds nothing. Click a 0 in its shape to see why.")
    return join(_page(array, window.inside(array.shape)), _editor(value, array))


def _page(array: Array, at: tuple[int, ...]) -> Markup:
    plane = array[at[:-2]] if array.ndim > 1 else array.reshape(-1, 1)
    top, left = at[-2:] if array.ndim > 1 else (*(at or (0,)), 0)
    rows = range(top, min(top + ROWS, plane.shape[0]))
    columns = range(left, min(left + COLUMNS, plane.shape[1]))
    header = array.ndim > 1 and tag("tr", tag("th"), [tag("th", column) for column in columns])
    body = [tag("tr", tag("th", row), [cell(plane.item(row, column)) for column in columns]) for row in rows]
    down = max(array.ndim - 2, 0)
    turns = [
        top > 0 and button("↑ Rows", "index", axis=down, text=max(0, top - ROWS)),
        rows.stop < plane.shape[0] and button("↓ Rows", "index", axis=down, text=rows.stop),
        left > 0 and button("← Columns", "index", axis=down + 1, text=max(0, left - COLUMNS)),
        columns.stop < plane.shape[1] and button("→ Columns", "index", axis=down + 1, text=columns.stop),
    ]
    table = tag("table", header, body, cls="os-grid")
    return join(tag("div", table, cls="os-scroll"), tag("div", turns, cls="os-row"))


def cell(item: Any, digits: int = 4, letters: int = 40) -> Markup:
    if isinstance(item, float):
        odd = None if math.isfinite(item) else "os-nought"
        return tag("td", f"{item:.{digits}g}", title=repr(item), cls=odd)
    return tag("td", words.shorten(str(item), letters))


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


def panel(step: Step | None, value: Value, heading: Markup, content: Markup) -> Markup:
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
