"""What else an export may have frozen: a loop over an axis, and numbers that were computed from a size."""

import math
from collections.abc import Collection, Mapping

import numpy as np

from onnxscope.base import words
from onnxscope.repair.unfreezing.factors import exported, moves, roots_of
from onnxscope.repair.unfreezing.flow import Flow, is_list_of_sizes
from onnxscope.repair.unfreezing.walk import main_steps
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace
from onnxscope.trials.workshop import DeclinedError

_COMPUTING = {"Add", "Div", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Mod", "Mul", "Pow", "Sub"}
_INDEXING = {"Gather": (1,), "Slice": (1, 2)}


def refuse_unrolled_loop(flow: Flow) -> None:
    """Each place of a moving axis is picked by a node of its own."""
    picked: dict[tuple[str, int], set[int]] = {}
    for step in main_steps(flow.trace):
        if not (axes := flow.axes.get(step.spec.inputs[0]) if step.spec.inputs else None):
            continue
        axis, places = _places(flow, step)
        length = exported(axes[axis])
        if places and moves(axes[axis]) and length > 1:
            seen = picked.setdefault((step.spec.inputs[0], axis % len(axes)), set())
            seen |= {place % length for place in places}
            if len(seen) == length:
                raise DeclinedError(
                    f"the export has unrolled a loop. Each of the {length} places of axis {axis} of "
                    f"{step.spec.inputs[0]} has nodes of its own, such as {step.spec}"
                )


def _places(flow: Flow, step: Step) -> tuple[int, list[int]]:
    """An axis of the first operand, and the single places that the step picks from it."""
    lists = [flow.numbers(v) for v in step.operands[1:] if v and is_list_of_sizes(v) and v.is_literal]
    first = step.operands[0]
    if step.op == "Gather" and lists and len(lists[0]) == 1:
        return step.spec.attribute("axis", 0), lists[0]
    if step.op == "Slice" and len(lists) > 2 and len(lists[0]) == 1 and lists[1][0] == lists[0][0] + 1:
        return lists[2][0], lists[0]
    if step.op == "Split" and first and first.shape[step.spec.attribute("axis", 0)] == len(step.results):
        return step.spec.attribute("axis", 0), list(range(len(step.results)))
    return 0, []


def suspicious_nodes(
    flow: Flow, sizes: Mapping[str, int], replaced: Collection[tuple[int, int]]
) -> list[str]:
    """Lines on the nodes that work along these dimensions, and that the file leaves open to two readings."""
    lines = []
    for step in main_steps(flow.trace):
        axes = flow.axes.get(step.spec.inputs[0], []) if step.spec.inputs else []
        moving = {at for at, size in enumerate(axes) if roots_of([size]) & sizes.keys()}
        if moving and step.op in _READINGS and (doubt := _READINGS[step.op](step, moving, replaced)):
            lines.append(f"{step.spec} {doubt}")
    return lines


def _adaptive_window(step: Step, moving: set[int], replaced: Collection[tuple[int, int]]) -> str:
    window = list(step.spec.attribute("kernel_shape"))
    if max(moving) < 2 or window != list(step.spec.attribute("strides") or [1] * len(window)):
        return ""
    return f"keeps its window of {words.brackets(window)}, which is wrong if it was an adaptive pooling"


def _fixed_target(step: Step, moving: set[int], replaced: Collection[tuple[int, int]]) -> str:
    if max(moving) < 2 or (step.spec.id, 3) not in replaced:
        return ""
    target = words.brackets(step.outputs[0].shape[2:])
    return f"now follows the input, which is wrong if it should always give {target}"


def _fixed_places(step: Step, moving: set[int], replaced: Collection[tuple[int, int]]) -> str:
    data, indices = step.inputs
    axis = step.spec.attribute("axis", 0) % len(data.shape)
    if (
        axis not in moving
        or (step.spec.id, 1) in replaced
        or not indices.is_literal
        or math.prod(indices.shape) < 2
    ):
        return ""
    return f"keeps its constant indices, which may have been computed for {data.shape[axis]} places"


_READINGS = {"AveragePool": _adaptive_window, "Gather": _fixed_places, "Resize": _fixed_target}


def suspicious_constants(
    flow: Flow, sizes: Mapping[str, int], replaced: Collection[tuple[int, int]]
) -> list[str]:
    """Lines on the single numbers that equal a plain function of an exported size."""
    lines = []
    for step in main_steps(flow.trace):
        if step.op in _INDEXING and _is_a_shape(step.inputs[0]):
            continue  # its index counts axes
        for slot in (0, 1) if step.op in _COMPUTING else _INDEXING.get(step.op, ()):
            value = step.operands[slot] if slot < len(step.operands) else None
            if not value or value.name in flow.computed or (step.spec.id, slot) in replaced:
                continue
            if value.is_tensor and math.prod(value.shape) == 1 and value.dtype.kind in "iuf":
                number = float(np.ravel(flow.trace.read(value))[0])
                if text := _formula_for(number, sizes):
                    lines.append(f"{step.spec} has the constant {number:.6g}, which may be {text}")
    return lines


def computes_with_a_number(trace: Trace) -> bool:
    """Whether any arithmetic has a single constant float, which could have been computed from a size."""
    operands = (value for step in main_steps(trace) if step.op in _COMPUTING for value in step.inputs)
    return any(
        value.is_literal and value.is_tensor and math.prod(value.shape) == 1 and value.dtype.kind == "f"
        for value in operands
    )


def _is_a_shape(value: Value) -> bool:
    return bool(value.step and value.step.op == "Shape")


def _formula_for(number: float, sizes: Mapping[str, int]) -> str:
    for name, size in sizes.items():
        formulas = {
            name: size,
            f"{name} - 1": size - 1,
            f"1/{name}": 1 / size,
            f"sqrt({name})": size**0.5,
            f"1/sqrt({name})": size**-0.5,
        }
        for text, result in formulas.items():
            if result not in (0, 1) and math.isclose(abs(number), result, rel_tol=1e-3):
                return text
    return ""
