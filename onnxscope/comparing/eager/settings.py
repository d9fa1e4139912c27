"""Find the number or the option with which PyTorch's operation gives the file's result."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from onnx import AttributeProto

from onnxscope.comparing.eager.cut import Cut, Scene
from onnxscope.comparing.eager.operations import Operation
from onnxscope.comparing.eager.replay import Kept, Setting
from onnxscope.trace.steps import Value

_MOST_OPERATIONS, _MOST_NUMBERS = 6, 16
_MODES: dict[str, list[str | None]] = {
    "approximate": ["none", "tanh"],
    "mode": ["nearest", "nearest-exact", "bilinear", "bicubic", "constant", "reflect", "replicate"],
    "padding_mode": ["zeros", "border", "reflection"],
    "reduce": ["sum", "mean", "amax", "amin", "prod"],
    "rounding_mode": ["trunc", "floor", None],
}
# The arguments of the functions that are written in C, and so have no signature.
_POOLING = ["input", "kernel_size", "stride", "padding", "ceil_mode", "count_include_pad", "divisor_override"]
_ARGUMENTS = {
    **dict.fromkeys(("avg_pool1d", "avg_pool2d", "avg_pool3d"), _POOLING),
    "scatter_reduce": ["input", "dim", "index", "src", "reduce"],
}
_DEFAULTS: dict[str, dict[Setting, Any]] = {
    "gelu": {"approximate": "none"},
    **{name: {"unbiased": True} for name in ("std", "var")},
    **{f"avg_pool{rank}d": {"count_include_pad": True} for rank in (1, 2, 3)},
}
_LOOKALIKES: dict[tuple[str, ...], tuple[str, Callable[..., Any]]] = {
    ("floordiv", "floor_divide"): (
        "rounds towards zero",
        lambda a, b: torch.div(a, b, rounding_mode="trunc"),
    ),
    ("mod", "remainder"): ("takes the sign of the dividend, as fmod does", torch.fmod),
}


@dataclass(frozen=True)
class Change:
    """With it, PyTorch was seen to give the file's result."""

    operation: Operation
    name: str = ""  # of the argument, if that is known
    old: Any = None
    new: Any = None
    manner: str = ""  # of another function


def change_that_agrees(
    scene: Scene, cut: Cut, operations: list[Operation], values: list[Value]
) -> Change | None:
    numbers = _numbers_in(scene, values)
    for operation in operations[-_MOST_OPERATIONS:]:
        kept = scene.kept.get(operation.index)
        for change, settings, function in _changes(kept, numbers) if kept else ():
            assert kept
            start = operation.by_index(kept.again({}, settings, function))
            if start and scene.gives(cut, start):
                return change
    return None


def _changes(kept: Kept, numbers: list[float]) -> Iterator[tuple[Change, dict[Setting, Any], Any]]:
    operation, names = kept.operation, _argument_names(kept)
    given = {names[key] if isinstance(key, int) and key < len(names) else key: key for key in kept.settings}
    current = {name: kept.settings[key] for name, key in given.items()}
    for name, old in ({**_DEFAULTS.get(operation.name, {}), **current}).items():
        label = name if isinstance(name, str) else ""
        for new in _alternatives(label, old, numbers):
            yield Change(operation, label, *_one_number(old, new)), {given.get(name, name): new}, None
    for operators, (manner, function) in _LOOKALIKES.items():
        if operation.name in operators:
            yield Change(operation, manner=manner), {}, function


def _argument_names(kept: Kept) -> list[str]:
    if inspect.isfunction(kept.function):
        return list(inspect.getfullargspec(kept.function).args)
    return _ARGUMENTS.get(kept.operation.name, [])


def _alternatives(name: str, old: Any, numbers: list[float]) -> list[Any]:
    if isinstance(old, bool):
        return [] if name == "inplace" else [not old]
    if isinstance(old, tuple | slice):
        return _other_indices(old, [int(number) for number in numbers if number % 1 == 0])
    if isinstance(old, str):
        return [mode for mode in _MODES.get(name, ()) if mode != old]
    if isinstance(old, int | float):
        same_type: list[Any] = [int(n) if n % 1 == 0 and isinstance(old, int) else n for n in numbers]
        return [None] * bool(name) + [number for number in same_type if number != old]
    return [True] if old is None and name in ("align_corners", "recompute_scale_factor") else []


def _other_indices(old: Any, numbers: list[int]) -> list[Any]:
    """An index, or a tuple of sizes, with one of its numbers changed."""
    if isinstance(old, tuple):
        others = [(at, new) for at, item in enumerate(old) for new in _other_indices(item, numbers)]
        return [(*old[:at], new, *old[at + 1 :]) for at, new in others]
    if isinstance(old, slice):
        return [slice(*parts) for parts in _other_indices((old.start, old.stop, old.step), numbers)]
    return [number for number in numbers if number != old] if type(old) is int else []


def _one_number(old: Any, new: Any) -> tuple[Any, Any]:
    """What differs between two such indices."""
    if isinstance(old, slice):
        return _one_number((old.start, old.stop, old.step), (new.start, new.stop, new.step))
    if isinstance(old, tuple):
        return next(_one_number(a, b) for a, b in zip(old, new, strict=True) if a != b)
    return old, new


def _numbers_in(scene: Scene, values: list[Value]) -> list[float]:
    """The single numbers that the file's nodes read or hold, and their inverses."""
    found: list[float] = []
    for value in reversed(values):
        operands = [value, *(value.step.inputs if value.step else ())]
        singles = [v for v in operands if v.is_tensor and v.content.count == 1 and v.dtype.kind in "iuf"]
        found += [float(f"{scene.matcher.read(v).item():.7g}") for v in singles if v.is_literal]
        attributes = value.step.spec.proto.attribute if value.step else ()
        found += [float(f"{each.f:.7g}") for each in attributes if each.type == AttributeProto.FLOAT]
    found = [number for number in dict.fromkeys(found) if np.isfinite(number)][:_MOST_NUMBERS]
    return list(dict.fromkeys([*found, *(float(f"{1 / number:.6g}") for number in found if number)]))
