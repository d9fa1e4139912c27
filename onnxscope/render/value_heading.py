"""What stands above the numbers or the plot of a value: what it is, when it was made, and where to look."""

from typing import Any

import numpy as np

from onnxscope.base import tensors, words
from onnxscope.base.summary import Summary, summarize
from onnxscope.diagnosis.numerics import oddities
from onnxscope.render import inspector, notices
from onnxscope.render.grid import Window, exactly, item_of
from onnxscope.render.index import Index
from onnxscope.render.markup import Markup, button, join, tag
from onnxscope.trace.steps import Frame, Step, Value

_JUMPS = {
    "nan": "Next NaN",
    "inf": "Next Inf",
    "lowest": "Lowest",
    "highest": "Highest",
    "difference": "Largest difference",
}
_FEW = 8  # numbers, which need no statistics


def facts(index: Index, value: Value, array: Any, window: Window) -> Markup:
    """The name, type and statistics. A sequence has those of all its items, and a line for the shown one."""
    name = tag("h3", tag("span", value.name, cls="os-node-name"))
    if value.content.kind != "sequence" or value.is_empty:
        gist = _statistics(array) or inspector.gist(index, value)
        return tag("div", name, " ", _line(inspector.shape(value), gist), cls="os-facts")
    item, whole = item_of(value, window.item), _range(index.trace.summary(value))
    label = item.label if item.is_tensor else item.content.kind
    own = _statistics(array) or _range(index.trace.summary(item))
    return join(
        name,
        _line(inspector.shape(value), whole and f"all items: {whole}"),
        _line(join(f"item {window.item or 0}: ", tag("code", label)), own),
    )


def _line(what: Markup, gist: str) -> Markup:
    return tag("p", what, " ", inspector.unbroken(gist))


def _range(summary: Summary, *more: str) -> str:
    span = "" if summary.low is None or summary.high is None else words.span(summary.low, summary.high)
    return ", ".join(filter(None, (span, *more, oddities(summary))))


def _statistics(array: Any) -> str:
    if not isinstance(array, np.ndarray) or array.dtype == object or array.size <= _FEW:
        return ""
    numbers = tensors.as_numbers(array)
    summary = summarize(numbers)
    if summary.low is None:
        return _range(summary)
    finite = numbers if summary.finite else numbers[np.isfinite(numbers)]
    with np.errstate(all="ignore"):
        mean, std = finite.mean(), finite.std()
        if not np.isfinite(std):  # The sums have overflowed, as they do with a mask.
            mean, std = finite.mean(dtype=np.float64), finite.std(dtype=np.float64)
    spread = f"mean {words.rounded(float(mean))}, std {words.rounded(float(std))}"
    return ("magnitudes " if array.dtype.kind == "c" else "") + _range(summary, spread)


def whereabouts(value: Value, cursor: Step | None, position: int) -> Markup | None:
    """In which iteration the value was made, and a warning unless it is the one that the cursor has."""
    inside, is_ahead = iterations(value.frame), value.at > position
    other = cursor and _other_run(value.frame, cursor.frame)
    if not (is_ahead or other):
        return notices.hint(f"In {inside}") if inside else None
    said = [
        inside and f"In {inside}.",
        is_ahead and f"Ahead of the cursor: it is made at step {value.at}.",
        other and f"The cursor is in iteration {other.iteration}.",
    ]
    go = button("Go there", "go_to_value", cls="os-link")
    return tag("p", " ".join(part for part in said if part), " ", go, cls="os-elsewhere")


def iterations(frame: Frame) -> str:
    """Such as `/Loop, iteration 2`; empty outside of loops."""
    loops = (enclosing for enclosing in frame.path if enclosing.iteration is not None)
    return " › ".join(f"{words.shorten(node, 32)}, iteration {at}" for node, at in loops)


def _other_run(shown: Frame, cursor: Frame) -> Frame | None:
    """The cursor's iteration of the outermost loop of which another one is shown."""
    pairs = zip(shown.chain, cursor.chain, strict=False)
    others = (here for there, here in pairs if there is not here and there.graph is here.graph)
    return next((frame for frame in others if frame.iteration is not None), None)


def pickers(value: Value, array: Any, window: Window, whole: int, picks: int) -> Markup | None:
    """A box for each axis but the last `whole`. A change of `picks` writes them over what was typed."""
    shape = array.shape if isinstance(array, np.ndarray) else ()
    axes = [(-1, "item", window.item or 0, value.shape[0])] if value.content.kind == "sequence" else []
    if 0 not in shape:
        picked = window.inside(shape)[: len(shape) - whole]
        axes += [(axis, f"axis {axis}", at, shape[axis]) for axis, at in enumerate(picked)]
    boxes = [_picker(*axis) for axis in axes if axis[-1] > 1]
    note = [_refusal(*axis, window.typed[1]) for axis in axes if window.typed and window.typed[0] == axis[0]]
    return join(tag("div", boxes, cls="os-row", data_picks=picks), note) if boxes else None


def _refusal(axis: int, word: str, at: int, size: int, typed: int) -> Markup | None:
    if -size <= typed < size:
        return None
    what = "The items run" if axis < 0 else f"Axis {axis} runs"
    return notices.hint(f"{what} from 0 to {size - 1}, so {at} is shown in place of {typed}.")


def _picker(axis: int, word: str, at: int, size: int) -> Markup:
    command, title = {"do": "index", "axis": axis}, f"0 to {size - 1}; -1 is the last"
    style = f"width: calc({len(str(size - 1))}ch + 38px)"
    field = tag(
        "input", type="number", min=0, max=size - 1, value=at, data_do=command, title=title, style=style
    )
    return tag("label", word, field)


def spot(array: Any, window: Window, targets: list[str], shows_number: bool) -> Markup:
    """The chosen number in full, with the buttons that watch it and that go to others."""
    chosen = None
    if shows_number and isinstance(array, np.ndarray) and array.size:
        at = window.inside(array.shape)
        chosen = tag("code", f"{words.brackets(at)} = {exactly(array[at])}", cls="os-chosen")
    title = f"Keep this {'number' if chosen else 'value'} in sight while you step"
    watch = button("Watch", "watch", "os-link", title, element=bool(chosen))
    jumps = [button(_JUMPS[to], "jump", "os-link", to=to) for to in targets]
    return tag("div", jumps, tag("span", chosen, " ", watch), cls="os-row os-spot")
