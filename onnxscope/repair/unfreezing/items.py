"""Follow sizes through the small integer tensors that a model computes its shapes with."""

import numpy as np

from onnxscope.model import passing
from onnxscope.repair.unfreezing.factors import Factor, Reading, Size, exported, fixed, roots_of, varies
from onnxscope.repair.unfreezing.flow import Flow, is_list_of_sizes
from onnxscope.trace.steps import Step, Value

_PASSING = passing.RESHAPING - {"Flatten"} | {"Cast"}
_ARITHMETIC = {"Abs", "Add", "Div", "Max", "Min", "Mod", "Mul", "Neg", "Sub"}


def follow_numbers(flow: Flow, step: Step) -> None:
    """Note whether the step's results are constant, and the items of one that lists sizes."""
    results = [result for result in step.results if result]
    if step.spec.kind in ("Shape", "Size"):
        axes = flow.axes.get(step.spec.inputs[0], [])
        sources = [roots_of(axes)] * any(map(varies, axes))
    else:
        sources = [flow.computed[name] for name in step.spec.reads if name in flow.computed]
    if not sources:
        return
    flow.computed |= {result.name: frozenset().union(*sources) for result in results}
    if len(results) == 1 and is_list_of_sizes(results[0]):
        items = _items(flow, step, results[0])
        if items is not None and list(map(exported, items)) == flow.numbers(results[0]):
            flow.items[results[0].name] = items
            if not any(map(varies, items)):
                del flow.computed[results[0].name]


def _items(flow: Flow, step: Step, result: Value) -> list[Size] | None:
    node = step.spec
    operands = [operand for operand in step.operands if operand]
    if node.kind == "Shape":
        axes = flow.axes_of(step, 0)[node.attribute("start", 0) : node.attribute("end")]
        return [size if varies(size) else fixed(exported(size)) for size in axes]
    if node.kind == "Where" and all(map(is_list_of_sizes, operands[1:])):
        holds = np.broadcast_to(flow.trace.read(operands[0]), result.shape).ravel()
        yes, no = (flow.items_of(operand) for operand in operands[1:])
        return [yes[at % len(yes)] if taken else no[at % len(no)] for at, taken in enumerate(holds)]
    if not (operands and all(map(is_list_of_sizes, operands))):
        return None
    lists = [flow.items_of(operand) for operand in operands]
    if node.kind in _PASSING:
        return lists[0]
    if node.kind == "Concat":
        return [size for sizes in lists for size in sizes]
    if node.kind in _ARITHMETIC:
        return _computed(flow, step, result, lists)
    return _picked(flow, step, lists)


def _picked(flow: Flow, step: Step, lists: list[list[Size]]) -> list[Size] | None:
    if any(varies(size) for sizes in lists[1:] for size in sizes):
        return None
    numbers = [[exported(size) for size in sizes] for sizes in lists[1:]]
    if step.spec.kind == "Gather":
        return [lists[0][at] for at in numbers[0]]
    if step.spec.kind == "Slice" and len(numbers) >= 2:
        return lists[0][numbers[0][0] : numbers[1][0]]
    return None


def _computed(flow: Flow, step: Step, result: Value, lists: list[list[Size]]) -> list[Size]:
    items = []
    for at, number in enumerate(flow.numbers(result)):
        parts = [sizes[at % len(sizes)] for sizes in lists]
        if not any(map(varies, parts)):
            items.append(fixed(number))
        elif step.spec.kind == "Mul" and all(exported(part) > 0 for part in parts):
            items.append(parts[0] + parts[1])
        else:
            items.append((Factor(number, Reading(result.name, "item", at, roots_of(parts))),))
    return items
