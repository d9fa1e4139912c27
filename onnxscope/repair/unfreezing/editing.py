"""Turn frozen sizes into edits, which compute a size or build a constant while the model runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from onnxscope.base import tensors, words
from onnxscope.base.tensors import Array
from onnxscope.inputs.resizing import Axis, free_axes
from onnxscope.model.edit import ClearAnnotations, Edit, SortNodes
from onnxscope.model.graph import Declared, Dim, Model
from onnxscope.model.rewiring import DeclareShape, DropUnused, Splice
from onnxscope.repair.additions import Additions
from onnxscope.repair.unfreezing.flow import Flow, Reading, Size, Where, exported, fixed, moves, varies
from onnxscope.repair.unfreezing.operators import main_steps
from onnxscope.trace.steps import Step, Value
from onnxscope.trials.case import DeclinedError

Sizes = Mapping[int, Size]  # by axis


class SizeAdditions(Additions):
    def __init__(self, model: Model) -> None:
        super().__init__(model, "unfrozen")

    def reshaped(self, value: str, shape: Sequence[int]) -> str:
        return self.node("Reshape", [value, self.constant(shape)])

    def cast(self, value: str, dtype: Any) -> str:
        """From int64."""
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return value if element == TensorProto.INT64 else self.node("Cast", [value], to=element)

    def shape(self, sizes: Sequence[Size]) -> str:
        parts = [self.size(size) for size in sizes]
        return parts[0] if len(parts) == 1 else self.node("Concat", parts, axis=0)

    def size(self, size: Size) -> str:
        """An int64 of the shape [1]."""
        readings = [(f.source, f.divisor) for f in size if isinstance(f.source, Reading)]
        parts = [self._divided(self._read(reading), divisor) for reading, divisor in readings]
        rest = exported(tuple(factor for factor in size if not isinstance(factor.source, Reading)))
        product, *others = parts + ([self.constant([rest])] if rest != 1 or not parts else [])
        for other in others:
            product = self.node("Mul", [product, other])
        return product

    def counting(self, size: Size) -> str:
        """0, 1, 2 and so on, up to the size."""
        return self.node("Range", [self.constant(0), self.reshaped(self.size(size), []), self.constant(1)])

    def _read(self, reading: Reading) -> str:
        if reading.where == "axis":
            numbers = self.node("Shape", [reading.value])
        else:
            numbers = self.node("Cast", [self.reshaped(reading.value, [-1])], to=TensorProto.INT64)
        return self.node("Gather", [numbers, self.constant([reading.at])])

    def _divided(self, value: str, divisor: int) -> str:
        return value if divisor == 1 else self.node("Div", [value, self.constant([divisor])])


def grown(builder: SizeAdditions, array: Array, sizes: Sizes, is_grid: bool) -> str | None:
    """The new value's name; None if the numbers follow no pattern that is known to go on.

    A grid holds the indices of a GatherND, whose first coordinate counts along its first axis.
    """
    counts_rows = is_grid and 0 in sizes and len(array) == 1
    changing = {}
    for axis, size in sizes.items():
        if (array == _first(array, axis)).all() and not (counts_rows and axis == 0):
            array = _first(array, axis)
        else:
            changing[axis] = size
    if not changing:
        made: str | None = builder.constant(array, tensors.element_for(array.dtype))
    else:
        made = _band(builder, array, changing) or _progression(builder, array, changing)
    if made is None or len(changing) == len(sizes):
        return made
    return builder.node(
        "Expand", [made, builder.shape([sizes.get(at, fixed(1)) for at in range(array.ndim)])]
    )


def _first(array: Array, axis: int) -> Array:
    return array.take([0], axis)


def _along(axis: int, rank: int) -> list[int]:
    return [-1 if at == axis else 1 for at in range(rank)]


def _positions(builder: SizeAdditions, size: Size, axis: int, rank: int) -> str:
    return builder.reshaped(builder.counting(size), _along(axis, rank))


def _band(builder: SizeAdditions, array: Array, sizes: Sizes) -> str | None:
    """A causal or a sliding mask: one number on some diagonals around the main one, and another outside."""
    if len(sizes) != 2 or np.prod([array.shape[axis] for axis in sizes]) != array.size:
        return None
    square = np.squeeze(array)
    offsets = np.arange(square.shape[1]) - np.arange(square.shape[0])[:, None]
    inside = square[0, 0]
    others, found = np.unique(square[square != inside]), offsets[square == inside]
    low, high = int(found.min()), int(found.max())
    if len(others) != 1 or not np.array_equal(square == inside, (offsets >= low) & (offsets <= high)):
        return None
    is_open_below, is_open_above = low == offsets.min(), high == offsets.max()
    if (is_open_below and high) or (is_open_above and low):
        return None  # the band may have another edge, beyond what the export shows
    rows, columns = (_positions(builder, sizes[axis], axis, array.ndim) for axis in sorted(sizes))
    offset = builder.node("Sub", [columns, rows])
    edges = [] if is_open_below else [builder.node("Greater", [offset, builder.constant(low - 1)])]
    edges += [] if is_open_above else [builder.node("Less", [offset, builder.constant(high + 1)])]
    is_inside = builder.node("And", edges) if edges[1:] else edges[0]
    if array.dtype == bool:
        return is_inside if inside else builder.node("Not", [is_inside])
    return builder.node(
        "Where",
        [is_inside, *(builder.constant(n, tensors.element_for(array.dtype)) for n in (inside, others[0]))],
    )


def _progression(builder: SizeAdditions, array: Array, sizes: Sizes) -> str | None:
    """Positions: whole numbers that grow by the same amount with each step along an axis."""
    if array.dtype.kind not in "iuf" or not (np.abs(array) < 2**31).all() or (array % 1).any():
        return None
    numbers = array.astype(np.int64)
    corner = tuple(slice(0, 1) if axis in sizes else slice(None) for axis in range(array.ndim))
    strides = {axis: _stride(numbers, axis, corner) for axis in sizes}
    rebuilt = numbers[corner]
    for axis, stride in strides.items():
        rebuilt = rebuilt + np.arange(array.shape[axis]).reshape(_along(axis, array.ndim)) * stride
    if not np.array_equal(rebuilt, numbers):
        return None
    made = builder.constant(numbers[corner])
    for axis, stride in strides.items():
        positions = _positions(builder, sizes[axis], axis, array.ndim)
        made = builder.node("Add", [made, builder.node("Mul", [positions, builder.constant(stride)])])
    return builder.cast(made, array.dtype)


def _stride(numbers: Array, axis: int, corner: tuple[slice, ...]) -> Array:
    if numbers.shape[axis] == 1:  # only a grid gets here
        return np.array([1] + [0] * (numbers.shape[-1] - 1))
    return np.diff(numbers, axis=axis)[corner]


@dataclass
class Plan:
    edits: list[Edit] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)
    replaced: set[tuple[int, int]] = field(default_factory=set)  # operands, by node and slot


class Planner:
    def __init__(self, flow: Flow, freed: Mapping[Axis, str]) -> None:
        self._flow, self._freed, self._model = flow, freed, flow.trace.model
        self._builder, self._plan = SizeAdditions(self._model), Plan()
        self._free = free_axes(self._model, flow.trace.feeds.values)
        self._unused: list[str] = []

    def plan(self) -> Plan:
        """Raises DeclinedError where the file does not hold what another size needs."""
        plan, graph = self._plan, self._model.graph
        plan.edits.append(ClearAnnotations())
        for declared in graph.inputs:
            self._free_input(declared)
        for declared in graph.outputs:
            self._declare_output(declared)
        frozen: dict[int, dict[tuple[int, Where], dict[int, Size]]] = {}
        for spot, size in (self._flow.tied | self._flow.patches).items():
            frozen.setdefault(spot.node, {}).setdefault((spot.slot, spot.where), {})[spot.at] = size
        for step in main_steps(self._flow.trace):
            if counted := self._flow.countings.get(step.spec.id):
                self._count(step, counted)
            for (slot, where), sizes in frozen.get(step.spec.id, {}).items():
                if (step.spec.id, slot) not in plan.replaced:
                    (self._grow if where == "axis" else self._compute)(step, slot, sizes)
        plan.edits += [DropUnused(tuple(self._unused)), SortNodes()]
        return plan

    def _free_input(self, declared: Declared) -> None:
        dims = tuple(
            self._freed.get(Axis(declared.name, at), dim) for at, dim in enumerate(declared.dims or ())
        )
        if declared.dims and dims != declared.dims:
            self._plan.edits.append(DeclareShape(declared.name, dims))
            change = f"{words.brackets(declared.dims)} → {words.brackets(dims)}"
            self._plan.changes.append(f"the input {declared.name}: {change}")

    def _declare_output(self, declared: Declared) -> None:
        axes = self._flow.axes.get(declared.name, [])
        if declared.dims and len(axes) == len(declared.dims):
            dims = tuple(self._output_dim(size, dim) for size, dim in zip(axes, declared.dims, strict=True))
            self._plan.edits.append(DeclareShape(declared.name, dims))

    def _output_dim(self, size: Size, declared: Dim) -> Dim:
        if not moves(size):
            return declared
        return next((name for name in self._freed.values() if name == self._text(size)), None)

    def _compute(self, step: Step, slot: int, sizes: dict[int, Size]) -> None:
        operand, builder = _operand(step, slot), self._builder
        old = self._flow.items_of(operand)
        new = [sizes.get(at, size) for at, size in enumerate(old)]
        made = builder.shape(new) if operand.shape else builder.reshaped(builder.size(new[0]), [])
        change = f"{self._list_text(old)} → {self._list_text(new)}"
        self._replace(step, slot, builder.cast(made, operand.dtype), change)

    def _grow(self, step: Step, slot: int, sizes: dict[int, Size]) -> None:
        operand = _operand(step, slot)
        made = grown(self._builder, self._flow.trace.read(operand), sizes, step.op == "GatherND")
        label = f"the constant {operand.name} {words.brackets(operand.shape)}"
        if made is None:
            at, size = next(iter(sizes.items()))
            raise DeclinedError(
                f"{step.spec} needs axis {at} of {label} to follow {self._text(size)}. It is a table or "
                f"a weight with numbers for {operand.shape[at]} places, and the file holds no others"
            )
        new = [self._text(sizes[at]) if at in sizes else size for at, size in enumerate(operand.shape)]
        self._replace(step, slot, made, f"{label} is built as {words.brackets(new)}")

    def _count(self, step: Step, sizes: list[Size]) -> None:
        builder = self._builder
        made = builder.node("Reshape", [builder.counting(sum(sizes, ())), builder.shape(sizes)])
        change = f"its indices count through {self._list_text(sizes)}"
        self._replace(step, 1, builder.cast(made, _operand(step, 1).dtype), change)

    def _replace(self, step: Step, slot: int, made: str, change: str) -> None:
        self._plan.edits.append(Splice(step.spec.id, self._builder.take(), ((slot, made),)))
        self._plan.changes.append(f"{step.spec}: {change}")
        self._plan.replaced.add((step.spec.id, slot))
        self._unused.append(step.spec.inputs[slot])

    def _list_text(self, sizes: list[Size]) -> str:
        return words.brackets([self._text(size) for size in sizes])

    def _text(self, size: Size) -> str:
        if not varies(size):
            return str(exported(size))
        parts = []
        for factor in size:
            if isinstance(factor.source, Reading):
                parts.append(self._reading_text(factor.source) + f"/{factor.divisor}" * (factor.divisor > 1))
            elif factor.exported != 1:
                parts.append(str(factor.exported))
        return "*".join(parts)

    def _reading_text(self, reading: Reading) -> str:
        if reading.where == "item":
            return f"{reading.value}[{reading.at}]"
        axis = Axis(reading.value, reading.at)
        return self._freed.get(axis) or self._free.get(axis) or axis.name


def _operand(step: Step, slot: int) -> Value:
    value = step.operands[slot]
    assert value
    return value
