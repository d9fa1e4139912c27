"""Which input and which output of one file stands for which of the other."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onnxscope.base import tensors, words
from onnxscope.base.errors import InputsError
from onnxscope.comparing.measure import as_table
from onnxscope.comparing.records import Unordered, assigned
from onnxscope.inputs.validate import fits
from onnxscope.model.graph import Declared, Model
from onnxscope.trace.steps import Value
from onnxscope.trace.trace import Trace


def sources_of(feeds: Mapping[str, Any], other: Model) -> dict[str, str]:
    """For each input of the other model, the name of its feed.

    Names count first. The other inputs take the feeds that fit them, in order.
    """
    found = {name: name for name in other.feedable if name in feeds}
    free = [name for name in feeds if name not in found]
    for suits in (_fits_exactly, _fits, lambda *_: True):
        for declared in other.required:
            fitting = (name for name in free if declared.name not in found and suits(feeds[name], declared))
            if (name := next(fitting, None)) is not None:
                found[declared.name] = name
                free.remove(name)
    return found


def feeds_for_other(feeds: Mapping[str, Any], other: Model, who: str) -> dict[str, Any]:
    """The same numbers, under the other model's names and in its types. Raises InputsError."""
    sources = sources_of(feeds, other)
    if missing := [declared.name for declared in other.required if declared.name not in sources]:
        raise InputsError(
            f"The inputs have nothing for {words.listing(missing)}, which {who} needs. "
            "Both files get the same inputs, so hold the file that takes more against the other."
        )
    return {name: _in_type(feeds[source], other.feedable[name]) for name, source in sources.items()}


def _dtype(declared: Declared) -> np.dtype[Any] | None:
    element = tensors.element_of(declared.type) if declared.type.startswith("tensor(") else 0
    return tensors.dtype_of(element) if element else None


def _fits_exactly(feed: Any, declared: Declared) -> bool:
    return _fits(feed, declared) and feed.dtype == _dtype(declared)


def _fits(feed: Any, declared: Declared) -> bool:
    if not (isinstance(feed, np.ndarray) and declared.type.startswith("tensor(")):
        return False
    is_float = tensors.is_float(tensors.element_for(feed.dtype))
    return fits(feed.shape, declared) and is_float == tensors.is_float(tensors.element_of(declared.type))


def _in_type(feed: Any, declared: Declared) -> Any:
    """Floats may be rounded. Any other feed stays as it is unless the type holds all of its numbers."""
    dtype = _dtype(declared)
    if not isinstance(feed, np.ndarray) or dtype is None or {feed.dtype.kind, dtype.kind} & set("OUSc"):
        return feed
    with np.errstate(all="ignore"):
        cast = feed.astype(dtype, copy=False)
    are_floats = all(tensors.is_float(tensors.element_for(each)) for each in (feed.dtype, dtype))
    return cast if are_floats or np.array_equal(cast, feed) else feed


def paired_inputs(ours: Trace, theirs: Trace) -> list[tuple[Value, Value]]:
    fed = [
        {v.name: v for named in t.named.values() for v in named if v.role == "input"} for t in (ours, theirs)
    ]
    sources = sources_of(ours.feeds.values, theirs.model).items()
    return [(fed[0][source], fed[1][name]) for name, source in sources if source in fed[0] and name in fed[1]]


def paired_outputs(ours: Trace, theirs: Trace) -> list[tuple[Value, Value]]:
    first, second = ([value for value in trace.results if value] for trace in (ours, theirs))
    if {v.name for v in first if not v.is_tensor} != {v.name for v in second if not v.is_tensor}:
        first, second = list(map(unzipped, first)), list(map(unzipped, second))
    made = [value for value in second if value.is_tensor]
    own = {value.name: value for value in first}
    arrays = {name: ours.read(value) for name, value in own.items() if value.is_tensor}
    positions = assigned(arrays, named([v.name for v in made], [theirs.read(v) for v in made]))
    found = {own[name]: made[at] for name, at in positions.items()}
    others = {value.name: value for value in second if not value.is_tensor}
    found |= {value: others[name] for name, value in own.items() if name in others and not value.is_tensor}
    return [(value, found[value]) for value in own.values() if value in found]


def unzipped(output: Value) -> Value:
    """The table that a ZipMap has made its maps of, which another file may give as it is."""
    return output.step.inputs[0] if output.step and output.step.op == "ZipMap" else output


def named(names: Sequence[str], results: Sequence[Any]) -> Unordered:
    pairs = zip(names, map(as_table, results), strict=True)
    return Unordered(pair for pair in pairs if isinstance(pair[1], np.ndarray))
