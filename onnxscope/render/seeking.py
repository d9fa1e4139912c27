"""Find the places of a value that are worth a look: its NaN and Inf, its extremes, its largest difference."""

from dataclasses import replace
from typing import Any

import numpy as np

from onnxscope.base import tensors
from onnxscope.base.summary import Summary, combined, summarize
from onnxscope.base.tensors import Array
from onnxscope.comparing import measure as closeness
from onnxscope.render.grid import Window, item_of, place_of, tensor_in
from onnxscope.render.index import Index
from onnxscope.trace.steps import Value

Both = tuple[Array, Array] | None  # the value's tensor and the reference's
_TESTS = {"nan": np.isnan, "inf": np.isinf}


def targets(index: Index, value: Value, both: Both) -> list[str]:
    """What there is to jump to."""
    if value.content.count < 2 or value.content.kind == "map":
        return []
    own, theirs = index.trace.summary(value), _counterpart(both)
    either = own if theirs is None else combined([own, summarize(theirs)])
    found = [odd for odd in _TESTS if _count(either, odd)]
    return found + ["lowest", "highest"] * (own.low != own.high) + ["difference"] * (theirs is not None)


def opening(index: Index, value: Value, window: Window, both: Both) -> Window:
    """Until a place is chosen, it is the first NaN, or else the largest difference, or else the first Inf."""
    if window.at or not value.content.count:
        return window
    if window.item is not None and value.content.kind == "sequence":
        return replace(opening(index, item_of(value, window.item), Window(), None), item=window.item)
    summary = index.trace.summary(value)
    if _counterpart(both) is not None and not summary.nan:
        return jump(index, value, None, "difference", both)
    odd = next((odd for odd in _TESTS if _count(summary, odd)), None)
    return jump(index, value, None, odd, both and (both[0], both[0])) if odd else window


def jump(index: Index, value: Value, start: Window | None, to: str, both: Both) -> Window:
    """NaN and Inf are sought after `start`, and then from the beginning again."""
    if value.content.kind == "sequence":
        return _in_sequence(index, value, start, to)
    array = both[0] if both else tensor_in(index, value, Window())
    found = _find(array, _counterpart(both), start, to)
    if found is None and start:
        found = _find(array, _counterpart(both), None, to)
    return (start or Window()) if found is None else Window(found, is_found=True)


def _in_sequence(index: Index, value: Value, start: Window | None, to: str) -> Window:
    whole, length, here = index.trace.summary(value), value.shape[0], (start and start.item) or 0
    order = [(here, start), *(((here + ahead) % length, None) for ahead in range(1, length + 1))]
    for at, after in order:
        item = item_of(value, at)
        if not _holds(index.trace.summary(item), whole, to):
            continue
        if not item.is_tensor:
            if after is None or to not in _TESTS:
                return Window(item=at)
        elif (found := _find(index.trace.read(item), None, after, to)) is not None:
            return Window(found, at, is_found=True)
    return start or Window()


def _holds(part: Summary, whole: Summary, to: str) -> bool:
    if to in _TESTS:
        return bool(_count(part, to))
    return part.low == whole.low if to == "lowest" else part.high == whole.high


def _find(array: Any, theirs: Array | None, after: Window | None, to: str) -> tuple[int, ...] | None:
    if not isinstance(array, np.ndarray) or not array.size:
        return None
    if to == "difference":
        return None if theirs is None else place_of(closeness.farthest(array, theirs), array.shape)
    if array.dtype == object:
        return None
    numbers = tensors.as_numbers(array).reshape(-1)
    if to in _TESTS:
        hits = _TESTS[to](numbers)
        if theirs is not None and theirs.dtype != object:
            hits |= _TESTS[to](tensors.as_numbers(theirs).reshape(-1))
        hits[: after.position(array.shape) + 1 if after else 0] = False
    else:
        summary = summarize(numbers)
        hits = numbers == (summary.low if to == "lowest" else summary.high)
    return place_of(int(hits.argmax()), array.shape) if hits.any() else None


def _count(summary: Summary, odd: str) -> int:
    return summary.nan if odd == "nan" else summary.posinf + summary.neginf


def _counterpart(both: Both) -> Array | None:
    """The reference's tensor, if each of its elements stands for one of the value's."""
    return both[1] if both and both[0].shape == both[1].shape else None
