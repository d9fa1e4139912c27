"""What else an export may have frozen: a loop over an axis, and numbers that were computed from a size."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from onnxscope.base import tensors, words
from onnxscope.base.tensors import Array
from onnxscope.repair.unfreezing import formulas
from onnxscope.repair.unfreezing.flow import Flow, Size, Spot, exported, is_list_of_sizes, moves, roots_of
from onnxscope.repair.unfreezing.formulas import Formula
from onnxscope.repair.unfreezing.operators import main_steps
from onnxscope.trace.steps import Step, Value
from onnxscope.trials.case import DeclinedError

_COMPUTING = {"Add", "Div", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Mod", "Mul", "Pow", "Sub"}
_CHOOSING = {"Clip", "Equal", "Max", "Min", "Where"}
_GELU = {("Add", 1), ("Mul", 0.5), ("Div", 2), ("Div", 1.41), ("Mul", 0.71)}
_GELU_REACH = 3  # nodes, from its Erf or Tanh
_MOST_READ = 2**16  # numbers of a constant
INDEXING = {"Gather": (1,), "Slice": (1, 2)}


@dataclass(frozen=True)
class Doubt:
    """One about a constant has the formulas that the constant may stand for."""

    text: str
    spot: Spot | None = None
    number: float = 0
    formulas: tuple[Formula, ...] = ()
    op: str = ""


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


def doubts(flow: Flow, sizes: Mapping[str, Size], replaced: Collection[tuple[int, int]]) -> list[Doubt]:
    """What the file leaves open: nodes with two readings, and constants that may follow a size."""
    found: list[Doubt] = []
    for step in main_steps(flow.trace):
        axes = flow.axes.get(step.spec.inputs[0], []) if step.spec.inputs else []
        moving = {at for at, size in enumerate(axes) if roots_of([size]) & sizes.keys()}
        said = [Doubt(_READINGS[step.op](step, moving, replaced))] if moving and step.op in _READINGS else []
        said += [Doubt(_only_row(flow, step))] if step.op == "Add" else []
        said += _places_along(flow, step, moving, sizes, replaced) if step.op in INDEXING else []
        said += _numbers(flow, step, sizes) if step.op in _COMPUTING | _CHOOSING else []
        found += (replace(each, text=f"{step.spec} {each.text}", op=step.op) for each in said if each.text)
    return found + list(map(Doubt, _in_bodies(flow, sizes)))


def has_twin_axis(flow: Flow) -> bool:
    """Whether an output has two axes of 1 side by side, and does not say which follows a size."""
    for declared in flow.trace.model.graph.outputs:
        axes, dims = flow.axes.get(declared.name, []), declared.dims or ()
        is_told = any(isinstance(dim, str) and moves(size) for dim, size in zip(dims, axes, strict=False))
        for one, other in itertools.pairwise(axes) if not is_told else ():
            if exported(one) == exported(other) == 1 and moves(one) != moves(other):
                return True
    return False


def _in_bodies(flow: Flow, sizes: Mapping[str, Size]) -> list[str]:
    owners = dict.fromkeys(node.graph.owner for node in flow.trace.model.nodes if node.graph.owner)
    names = words.listing(list(sizes))
    return [
        f"{owner} has a body, which was not searched for constants that follow {names}" for owner in owners
    ]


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


def _only_row(flow: Flow, step: Step) -> str:
    """Cut to a length of 1, a table of positions looks like a bias, but it keeps the axes of the table."""
    axes = flow.axes.get(step.spec.outputs[0], [])
    if len(axes) < 3 or not any(moves(size) and exported(size) == 1 for size in axes[:-1]):
        return ""
    rows = (_constant(flow, step, slot) for slot in (0, 1))
    if any(row is not None and row.ndim == len(axes) and row.size == row.shape[-1] > 1 for row in rows):
        return "adds a constant with one row, which may be the first of a table of positions"
    return ""


def _constant(flow: Flow, step: Step, slot: int) -> Array | None:
    value = step.operands[slot] if slot < len(step.operands) else None
    if not (value and value.is_tensor) or value.name in flow.computed or value.is_empty:
        return None
    is_number = value.dtype.kind in "iu" or tensors.is_float(value.content.element)
    return (
        tensors.as_numbers(flow.trace.read(value))
        if is_number and value.content.count <= _MOST_READ
        else None
    )


def _places_along(
    flow: Flow, step: Step, moving: set[int], sizes: Mapping[str, Size], replaced: Collection[tuple[int, int]]
) -> Iterator[Doubt]:
    """Constant indices and bounds. With one row, its first, its last and all of them look alike."""
    data = step.inputs[0]
    if data.step and data.step.op == "Shape":
        return  # they count axes
    along = [step.spec.attribute("axis", 0)] if step.op == "Gather" else _constant(flow, step, 3)
    for slot in INDEXING[step.op]:
        if (numbers := _constant(flow, step, slot)) is None or (step.op == "Gather" and numbers.size > 1):
            continue
        for at, number in enumerate(numbers.ravel().tolist()):
            axis = int(at if along is None else along[at]) % len(data.shape)
            is_single = axis in moving and data.shape[axis] == 1
            spot = Spot(step.spec.id, slot, "item" if is_list_of_sizes(step.inputs[slot]) else "number", at)
            own = [flow.axes[data.name][axis]] if axis in moving else []
            found = _formulas(number, sizes, own)
            whole = tuple(formula for formula in found if formula.is_whole)
            if is_single and _takes_first(flow, step, slot, at):
                text = "takes the only place of an axis, which may be the first, the last or all"
                yield Doubt(text, spot, number, whole)
            elif (step.spec.id, slot) not in replaced and found and (_is_a_size(sizes) or axis in moving):
                is_plain = number <= (0 if axis in moving else 1)
                text = "" if is_plain else f"has the constant {number}, which may be {found[0]}"
                yield Doubt(text, spot, number, whole)


def _takes_first(flow: Flow, step: Step, slot: int, at: int) -> bool:
    if step.op == "Gather":
        return _constant_at(flow, step, 1, at) == 0
    return _constant_at(flow, step, 2, at) == 1 and (slot == 2 or _constant_at(flow, step, 1, at) == 0)


def _constant_at(flow: Flow, step: Step, slot: int, at: int) -> int | None:
    numbers = _constant(flow, step, slot)
    return None if numbers is None else int(numbers.flat[at])


def _is_a_size(sizes: Mapping[str, Size]) -> bool:
    """Any small index is some formula of a size of 1."""
    return max(map(exported, sizes.values())) > 1


def _numbers(flow: Flow, step: Step, sizes: Mapping[str, Size]) -> Iterator[Doubt]:
    """Constant operands that hold one number, where that is a plain function of an exported size."""
    result = next(iter(step.outputs), None)
    if result is None or (is_list_of_sizes(result) and not any(map(moves, flow.axes.get(result.name, [])))):
        return  # a wrong size shows in the runs
    for slot, operand in enumerate(step.operands):
        numbers = _constant(flow, step, slot)
        if numbers is None or not (numbers == numbers.flat[0]).all():
            continue
        if numbers.size > 1 and numbers.ndim < len(result.shape):
            continue  # a weight that was never trained
        number = float(numbers.flat[0])
        is_mere_bound = step.op in _CHOOSING and abs(number) <= 1
        if not (is_mere_bound or _is_idiom(flow, step, slot, number)):
            own = [size for value in _counted(step) for size in flow.axes.get(value.name, []) if moves(size)]
            found = _formulas(number, sizes, own, _multiples(flow, step))
            text = f"has the constant {number:.6g}, which may be {found[0]}" if found else ""
            if operand and operand.dtype.kind in "iu":
                found = [formula for formula in found if formula.is_whole]
            yield Doubt(text, Spot(step.spec.id, slot, "number", 0), number, tuple(found))


def _is_idiom(flow: Flow, step: Step, slot: int, number: float) -> bool:
    """A number that its neighbours explain: a square or a cube, the parts of a GELU, and 1 - mask."""
    if step.op == "Pow":
        return slot == 1 and number in (0.5, -0.5, 2, 3)
    if (step.op, slot, number) == ("Sub", 0, 1):
        summary = flow.trace.summary(step.inputs[1])
        return 0 <= (summary.low or 0) <= (summary.high or 0) <= 1
    near = {step.spec}
    for _ in range(_GELU_REACH if (step.op, round(number, 2)) in _GELU else 0):
        graph, nodes = step.spec.graph, [node for node in near if not node.is_constant]
        near |= {graph.producers[name] for node in nodes for name in node.inputs if name in graph.producers}
        near |= {
            reader for node in nodes for name in node.outputs for reader in graph.consumers.get(name, ())
        }
    return any(node.op in ("Erf", "Tanh") for node in near)


def _counted(step: Step) -> list[Value]:
    """What is divided or multiplied, and what that was made of."""
    values = step.inputs if step.op in ("Div", "Mul") else ()
    return [source for value in values for source in (value, *(value.step.inputs[:1] if value.step else ()))]


def _multiples(flow: Flow, step: Step) -> set[int]:
    """A count may span fixed axes too."""
    found = {1, 2}
    for source in _counted(step):
        products = {1}
        for length in (exported(size) for size in flow.axes.get(source.name, []) if not moves(size)):
            products |= {product * length for product in products}
        found |= products
    return found


def _formulas(
    number: float, sizes: Mapping[str, Size], own: list[Size], multiples: Collection[int] = (2,)
) -> list[Formula]:
    """Those of the freed dimensions and their products, or else of the sizes that the node itself sees."""
    bases = dict(sizes)
    for one, other in itertools.combinations(sizes, 2):
        bases[f"{one} × {other}"] = sizes[one] + sizes[other]
    derived = {f"f({','.join(sorted(roots_of([size])))})": size for size in own}
    return formulas.giving(number, bases, multiples) or formulas.giving(number, derived, multiples)
