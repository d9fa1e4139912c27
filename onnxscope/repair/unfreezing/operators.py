"""Find the frozen sizes: follow every axis through the run at the export's size, by a rule for each operator.

A rule gives the axes of the first result, or None to leave all results to ONNX's inference.
"""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence

import numpy as np

from onnxscope.inputs.resizing import Axis, free_axes
from onnxscope.repair.unfreezing.flow import (
    RESULT,
    Factor,
    Flow,
    Reading,
    Size,
    Spot,
    exported,
    fixed,
    follow_numbers,
    is_list_of_sizes,
    is_one_row,
    moves,
    roots_of,
    spot_of,
    varies,
)
from onnxscope.repair.unfreezing.inference import Regrouping, inferred
from onnxscope.repair.unfreezing.slices import sliced
from onnxscope.repair.unfreezing.tables import is_formula
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace

Rule = Callable[[Flow, Step, Value], list[Size] | None]
RULES: dict[str, Rule] = {}


def rule(operators: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(operators.split(), function))
        return function

    return register


def _list(step: Step, slot: int) -> Value | None:
    """The operand, if it is there and lists integers."""
    value = step.operands[slot] if slot < len(step.operands) else None
    return value if is_list_of_sizes(value) else None


def _broadcast(flow: Flow, shapes: Sequence[Sequence[Size]], shape: Sequence[int]) -> list[Size]:
    axes = []
    for at, number in enumerate(shape, -len(shape)):
        sizes = [sizes[at] for sizes in shapes if len(sizes) >= -at and exported(sizes[at]) == number]
        moving = [size for size in sizes if moves(size)]
        axes.append(flow.equal(moving if number == 1 and moving else sizes or [fixed(number)]))
    return axes


@rule(
    "Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul Or Pow Sub Sum Where Xor"
)
def _elementwise(flow: Flow, step: Step, result: Value) -> list[Size]:
    return _broadcast(flow, _repeated(flow, step), result.shape)


def _repeated(flow: Flow, step: Step, kept: int = 0) -> list[list[Size]]:
    """The axes of all operands. What was computed from constants for batch × heads is repeated to fit."""
    shapes = [list(flow.axes_of(step, slot)) for slot in range(len(step.operands))]
    for slot, axes in enumerate(shapes):
        name = step.spec.inputs[slot]
        for at in range(-len(axes), -kept) if name in flow.axes and name not in flow.computed else ():
            rows = [other[at] for other in shapes if len(other) >= -at and is_one_row(other[at])]
            if rows and exported(axes[at]) == exported(rows[0]) > 1 and _is_per_row(flow, axes[at]):
                axes[at] = flow.repeats[Spot(step.spec.id, slot, "axis", len(axes) + at)] = rows[0]
    return shapes


def _is_per_row(flow: Flow, size: Size) -> bool:
    """Not what counts, or was cut to a length: that may go on through all the rows."""
    for spot in (factor.source for factor in size if isinstance(factor.source, Spot)):
        if spot.where == "item" or spot.slot == RESULT:
            return False
        step = next(step for step in flow.trace.steps if step.spec.id == spot.node)
        table = step.operands[spot.slot]
        assert table
        if is_formula(flow.trace.read(table), spot.at, flow.trace.model):
            return False
    return not varies(size)


@rule("MatMul MatMulInteger")
def _matmul(flow: Flow, step: Step, result: Value) -> list[Size] | None:
    left, right, *_ = _repeated(flow, step, kept=2)
    if min(len(left), len(right)) < 2:
        return None
    flow.equal([left[-1], right[-2]])
    return [*_broadcast(flow, [left[:-2], right[:-2]], result.shape[:-2]), left[-2], right[-1]]


@rule("Gemm")
def _gemm(flow: Flow, step: Step, result: Value) -> list[Size]:
    left = flow.axes_of(step, 0)[:: -1 if step.spec.attribute("transA") else 1]
    right = flow.axes_of(step, 1)[:: -1 if step.spec.attribute("transB") else 1]
    flow.equal([left[1], right[0]])
    added = [flow.axes_of(step, 2)] if len(step.operands) > 2 else []
    return _broadcast(flow, [[left[0], right[1]], *added], result.shape)


@rule("AveragePool Conv ConvInteger ConvTranspose MaxPool QLinearConv")
def _windowed(flow: Flow, step: Step, result: Value) -> list[Size] | None:
    """With a stride of 1, an axis that keeps its size in this run keeps every size."""
    if len(step.results) > 1 or step.spec.attribute("output_shape"):
        return None
    before, axes = flow.axes_of(step, 0), inferred(flow, step)[0]
    for at, stride in enumerate(step.spec.attribute("strides") or [1] * (len(axes) - 2), 2):
        if stride == 1 and exported(before[at]) == result.shape[at]:
            axes[at] = before[at]
        else:
            axes[at] = flow.new_axis(result, at, [before[at]])
    return axes


@rule("GRU LSTM RNN")
def _recurrent(flow: Flow, step: Step, result: Value) -> None:
    at = 0 if step.spec.attribute("layout") else 1
    states = [flow.axes_of(step, slot) for slot in (5, 6) if slot < len(step.operands)]
    flow.equal(axes[at] for axes in [flow.axes_of(step, 0), *states] if axes)


@rule("Concat")
def _concat(flow: Flow, step: Step, result: Value) -> list[Size]:
    along = step.spec.attribute("axis") % len(result.shape)
    parts = [flow.axes_of(step, slot) for slot in range(len(step.operands))]
    return [
        flow.joined(step, result, at, sizes) if at == along else flow.equal(sizes)
        for at, sizes in enumerate(zip(*parts, strict=True))
    ]


@rule("Flatten")
def _flatten(flow: Flow, step: Step, result: Value) -> list[Size]:
    axes, at = flow.axes_of(step, 0), step.spec.attribute("axis", 1)
    return [sum(group, ()) or fixed(1) for group in (axes[:at], axes[at:])]


def _regrouped(
    flow: Flow, axes: Sequence[Size], asked: Sequence[Size], shape: tuple[int, ...]
) -> list[Size] | None:
    kind = tuple(map(exported, axes)), tuple(map(moves, axes)), shape
    return Regrouping(shape, asked, lambda options: flow.choose((kind, *options), options)).of(axes)


@rule("Reshape")
def _reshape(flow: Flow, step: Step, result: Value) -> list[Size] | None:
    if not (target := _list(step, 1)):
        return None
    axes, asked = flow.axes_of(step, 0), flow.items_of(target)
    if not step.spec.attribute("allowzero"):
        asked = [axes[at] if exported(size) == 0 else size for at, size in enumerate(asked)]
    wanted = _regrouped(flow, axes, asked, result.shape) or [
        flow.new_axis(result, at, axes) if exported(size) == -1 else size for at, size in enumerate(asked)
    ]
    return [
        size if exported(asked[at]) == -1 else flow.follow(step, 1, at, asked[at], size)
        for at, size in enumerate(wanted)
    ]


@rule("Expand")
def _expand(flow: Flow, step: Step, result: Value) -> list[Size] | None:
    if not _list(step, 1):
        return None
    return _broadcast(flow, [flow.suspects_in(step, 1), flow.axes_of(step, 0)], result.shape)


@rule("ConstantOfShape")
def _filled(flow: Flow, step: Step, result: Value) -> list[Size] | None:
    return flow.suspects_in(step, 0) if _list(step, 0) else None


@rule("Tile")
def _tile(flow: Flow, step: Step, result: Value) -> list[Size] | None:
    if not _list(step, 1):
        return None
    axes = []
    for size, times in zip(flow.axes_of(step, 0), flow.suspects_in(step, 1), strict=True):
        if exported(size) == 1 and not varies(size):
            axes.append(times)
        else:
            axes.append(size if exported(times) == 1 and not varies(times) else times + size)
    return axes


@rule("Range")
def _range(flow: Flow, step: Step, result: Value) -> list[Size] | None:
    lists = [value for slot in range(3) if (value := _list(step, slot))]
    if len(lists) < 3:
        return None
    start, limit, stride = (flow.items_of(value)[0] for value in lists)
    if (start, stride) == (fixed(0), fixed(1)) and exported(limit) == result.shape[0]:
        return flow.suspects_in(step, 1)
    return [flow.new_axis(result, 0, [start, limit, stride])]


@rule("Slice")
def _slice(flow: Flow, step: Step, result: Value) -> list[Size] | None:
    starts, ends, chosen, strides = (_list(step, slot) for slot in range(1, 5))
    if not (starts and ends):
        return None
    axes = list(flow.axes_of(step, 0))
    for at, axis in enumerate(flow.numbers(chosen) if chosen else range(len(flow.numbers(starts)))):
        is_strided = bool(strides and flow.numbers(strides)[at] != 1)
        axes[axis] = sliced(flow, step, at, axis % len(axes), is_strided)
    return axes


@rule("Split")
def _split(flow: Flow, step: Step, result: Value) -> None:
    """It undoes a Concat, or its parts are each a multiple of what moves in the axis, and stay so."""
    whole = flow.axes_of(step, 0)[step.spec.attribute("axis", 0)]
    moving = tuple(factor for factor in whole if moves((factor,)))
    if not (parts := _list(step, 1)):
        return
    wanted = flow.sums.get(whole, ())
    if list(map(exported, wanted)) != flow.numbers(parts):
        if any(size % exported(moving) for size in flow.numbers(parts)):
            return
        wanted = tuple(fixed(size // exported(moving)) + moving for size in flow.numbers(parts))
    for at, (part, size) in enumerate(zip(flow.items_of(parts), wanted, strict=True)):
        flow.follow(step, 1, at, part, size)


def _after_split(flow: Flow, step: Step) -> None:
    for at, result in enumerate(step.results):
        if result and (size := flow.patches.get(Spot(step.spec.id, 1, "item", at))):
            axes = flow.axes[result.name] = list(flow.axes[result.name])
            axes[step.spec.attribute("axis", 0)] = size


@rule("GatherElements")
def _gather_elements(flow: Flow, step: Step, result: Value) -> list[Size]:
    data, indices = flow.axes_of(step, 0), flow.axes_of(step, 1)
    along = step.spec.attribute("axis", 0) % len(data)
    return [
        flow.equal([size, data[at]]) if at != along and exported(size) == exported(data[at]) else size
        for at, size in enumerate(indices)
    ]


@rule("Resize")
def _resize(flow: Flow, step: Step, result: Value) -> list[Size]:
    axes, target = flow.axes_of(step, 0), _list(step, 3)
    if not target or target.shape != (len(axes),):
        computed = flow.items_of(target) if target else []
        return [
            size if exported(size) == result.shape[at] else flow.new_axis(result, at, [size, *computed])
            for at, size in enumerate(axes)
        ]
    asked, suspects = flow.items_of(target), flow.suspects_in(step, 3)
    kept = [at for at, size in enumerate(axes) if exported(size) == result.shape[at]]
    if any(at > 1 and moves(axes[at]) for at in kept) and flow.choose("a fixed target", [0, 1]):
        kept = [at for at in kept if at < 2]  # the example happened to have the size that all are brought to
    for at, size in enumerate(axes):
        spot = spot_of(suspects[at])
        if spot and at not in kept and (scaled := _scaled(flow, size, result.shape[at], at - len(axes))):
            flow.loose[spot] = scaled
    return [
        flow.follow(step, 3, at, asked[at], size) if at in kept else suspects[at]
        for at, size in enumerate(axes)
    ]


def _scaled(flow: Flow, size: Size, target: int, at: int) -> Size | None:
    """A target may be the size of an input, as for a segmentation, or else a multiple of what is resized."""
    if not (moves(size) and exported(size)):
        return None
    for name in flow.trace.feeds.values:
        axes = flow.axes[name]
        if len(axes) >= -at and moves(axes[at]) and exported(axes[at]) == target:
            return axes[at]
    return size + fixed(target // exported(size)) if target % exported(size) == 0 else None


@rule("Gather")
def _gather(flow: Flow, step: Step, result: Value) -> list[Size] | None:
    """Indices that count through a whole axis are how an export reshapes a mask."""
    axes, indices = flow.axes_of(step, 0), step.operands[1]
    at = step.spec.attribute("axis", 0) % len(axes)
    if not indices or roots_of([axes[at]]) <= roots_of(flow.axes_of(step, 1)) or exported(axes[at]) < 2:
        return None
    if _is_last_place(flow, indices, axes[at]) and flow.choose("an index from the end", [0, 1]):
        flow.patches[Spot(step.spec.id, 1, "item", 0)] = fixed(-1)
    if not np.array_equal(np.ravel(flow.trace.read(indices)), np.arange(exported(axes[at]))):
        return None
    counted = _regrouped(flow, [axes[at]], [fixed(size) for size in indices.shape], indices.shape)
    if counted is None:
        return None
    flow.countings[step.spec.id] = counted
    return [*axes[:at], *counted, *axes[at + 1 :]]


def _is_last_place(flow: Flow, indices: Value, whole: Size) -> bool:
    is_constant = is_list_of_sizes(indices) and indices.name not in flow.computed
    return is_constant and flow.numbers(indices) == [exported(whole) - 1]


@rule("GatherND")
def _gather_by_grid(flow: Flow, step: Step, result: Value) -> list[Size]:
    """A grid for a batch of 1 would broadcast, and give every row the first one's mask."""
    axes, grid, skipped = flow.axes_of(step, 0), step.operands[1], step.spec.attribute("batch_dims", 0)
    assert grid
    is_grid = grid.is_literal and len(grid.shape) > 1 and not skipped
    if is_grid and moves(axes[0]) and exported(axes[0]) == grid.shape[0] == 1:
        flow.tied.setdefault(Spot(step.spec.id, 1, "axis", 0), axes[0])
    return [*flow.axes_of(step, 1)[:-1], *axes[skipped + grid.shape[-1] :]]


def walk(
    trace: Trace,
    freed: Mapping[Axis, str],
    picks: Mapping[Hashable, int],
    count: Callable[[int], None],
    guessed: Collection[Spot] = (),
) -> Flow:
    """A constant that is tied to a size brings that size to other nodes, so passes go on until none is."""
    tied: dict[Spot, Size] = {}
    while True:
        flow, before = Flow(trace, picks, tied, guessed), len(tied)
        _start(flow, freed)
        count(len(trace.steps))
        for step in main_steps(trace):
            _follow(flow, step)
        if len(tied) == before and flow.loose and flow.choose("a target that follows", [0, 1]):
            tied |= flow.loose
        if len(tied) == before:
            return flow


def main_steps(trace: Trace) -> list[Step]:
    return [step for step in trace.steps if step.frame is trace.root and not step.spec.is_constant]


def _start(flow: Flow, freed: Mapping[Axis, str]) -> None:
    feeds = flow.trace.feeds.values
    free = free_axes(flow.trace.model, feeds)
    for name, feed in feeds.items():
        flow.computed[name], flow.axes[name] = frozenset(), []
        for at, size in enumerate(getattr(feed, "shape", ())):
            axis = Axis(name, at)
            reading = Reading(name, "axis", at, frozenset([freed[axis]] if axis in freed else []))
            flow.axes[name].append((Factor(size, reading),) if axis in freed or axis in free else fixed(size))


def _follow(flow: Flow, step: Step) -> None:
    first = next((result for result in step.results if result), None)
    rule = RULES.get(step.spec.kind)
    axes = rule(flow, step, first) if rule and first and first.is_tensor else None
    for result, sizes in zip(step.results, inferred(flow, step) if axes is None else [axes], strict=True):
        if result:
            flow.axes[result.name] = sizes
    if step.spec.kind == "Split":
        _after_split(flow, step)
    follow_numbers(flow, step)
