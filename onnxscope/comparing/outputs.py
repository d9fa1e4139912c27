"""Find the tensors in whatever a reference returns, and the model's output that each stands for."""

from collections.abc import Iterator, Mapping, Sequence
from numbers import Number
from typing import Any

from onnxscope.base.tensors import Array
from onnxscope.comparing import measure as closeness
from onnxscope.comparing.measure import Scale
from onnxscope.comparing.records import Pair
from onnxscope.trace.steps import Value

_DEEPEST = 6


def leaves(result: Any, key: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """The tensors and numbers in nested results, in the order of an export, each with its key if any."""
    if hasattr(result, "dtype") and (hasattr(result, "ndim") or hasattr(result, "shape")):
        yield key, result
    elif isinstance(result, Number):
        yield from [(key, result)] if depth < 2 else []  # deeper ones are an object's settings
    elif depth < _DEEPEST and not (isinstance(result, str | bytes) or callable(result)):
        for name, item in _items(result):
            yield from leaves(item, "" if depth else name, depth + 1)


def _items(result: Any) -> list[tuple[str, Any]]:
    if isinstance(result, Mapping):
        return [(str(name), item) for name, item in result.items()]
    if isinstance(result, Sequence):
        names = getattr(result, "_fields", [""] * len(result))
        return list(zip(names, result, strict=True))
    return list(getattr(result, "__dict__", {}).items())  # a dataclass, or a decoder's cache


def assigned(ours: Mapping[str, Any], theirs: Sequence[tuple[str, Array]]) -> dict[str, int]:
    """For each output that has one, the position of the reference's tensor.

    Names count first, then the order. Where one side has more tensors, the nearest of the same shape does.
    `ours` has None for an output that was not made.
    """
    found = {key: at for at, (key, _) in enumerate(theirs) if key in ours}
    names = [name for name in ours if name not in found]
    free = [at for at in range(len(theirs)) if at not in found.values()]
    if len(names) == len(free):
        return found | dict(zip(names, free, strict=True))
    for name in names:
        output = ours[name]
        alike = [at for at in free if theirs[at][1].shape == getattr(output, "shape", None)]
        if alike:
            found[name] = min(alike, key=lambda at: closeness.error(output, theirs[at][1]))
            free.remove(found[name])
    if not found and names and free:
        found[names[0]] = free[0]
    return found


def pair(value: Value, ours: Array, theirs: Array, label: str, bound: float, who: str, scale: Scale) -> Pair:
    error = closeness.error(ours, theirs, scale)
    text = closeness.in_words(ours, theirs, bound, who, scale) if error > bound else ""
    return Pair(value, label, error, error <= bound, theirs, text)
