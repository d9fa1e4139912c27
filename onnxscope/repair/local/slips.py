"""The small things that an exporter, a converter or a person gets wrong in one node."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from onnx import NodeProto, helper

from onnxscope.base import words
from onnxscope.base.tensors import Array
from onnxscope.model.edit import Edit, SetAttribute, SetOperand
from onnxscope.model.graph import Node
from onnxscope.model.rewiring import Splice
from onnxscope.repair.additions import Additions
from onnxscope.sizing.replay import Altered, Replay
from onnxscope.sizing.symbolic import Symbolic, of_array
from onnxscope.trace.steps import Step, Value

_ALL_ORDERS_UP_TO = 4  # axes. Beyond that, only two are exchanged or one is moved
_LONGEST_LIST = 8
_MOST_NEW_AXES = 3  # that one missing Unsqueeze or Squeeze stands for
_MISSING = 3  # the size of a slip that leaves out a node
_PRODUCTS = ("MatMul", "Gemm")
_WINDOWS = ("Conv", "ConvTranspose", "MaxPool", "AveragePool")
_FLAGS = ("keepdims", "transA", "transB", "new_axis")
# The operands that list axes, and those that list sizes.
_AXES = {"Slice": 3, "Squeeze": 1, "Unsqueeze": 1, "Pad": 3}
_SIZES = {"Reshape": 1, "Expand": 1, "Tile": 1, "ConstantOfShape": 0, "Resize": 3, "Split": 1}


@dataclass(frozen=True)
class Slip:
    """A way in which a node may be wrong. To undo it, set an attribute or a constant, or put a node in."""

    kind: Literal["axes", "size", "operand"]
    name: str  # of the attribute or the constant, or the operator to put in
    old: Any
    new: Any
    slot: int | None = None  # of the operand
    size: float = 1  # how much it changes; a smaller slip is likelier

    def held_by(self, node: Node, replay: Replay) -> Any:
        if self.slot is None:
            return _attribute(node, self.name)
        if self.slot >= len(node.inputs) or not node.inputs[self.slot]:
            return None
        operand = replay.recorded(node.inputs[self.slot])
        return operand.dims if self.kind == "operand" else _constant(operand)

    def altered(self, node: Node) -> Altered:
        if self.slot is None:
            proto = NodeProto()
            proto.attribute.extend(each for each in node.proto.attribute if each.name != self.name)
            proto.attribute.append(helper.make_attribute(self.name, self.new))
            return Altered(replace(node, proto=proto))
        if self.kind == "operand":
            return Altered(
                node, self.slot, lambda operand: Symbolic(self._turned(operand.dims), operand.element)
            )
        return Altered(node, self.slot, lambda operand: of_array(self._array(operand.dims)))

    def edit(self, node: Node, replay: Replay, additions: Additions) -> Edit:
        if self.slot is None:
            return SetAttribute(node.id, self.name, self.new)
        name = node.inputs[self.slot]
        if self.kind != "operand":
            return SetOperand(node.id, self.slot, self._array(replay.recorded(name).dims))
        label = f"{node.name}_{self.name}"
        if self.name == "Transpose":
            made = additions.node(self.name, [name], label, perm=self.new)
        elif node.opset < 13:
            made = additions.node(self.name, [name], label, axes=self.new)
        else:
            made = additions.node(
                self.name, [name, additions.constant(self.new, name=f"{label}_axes")], label
            )
        return Splice(node.id, additions.take(), ((self.slot, made),))

    def _array(self, dims: Any) -> Array:
        return np.array(self.new, np.int64).reshape(dims if dims == () else -1)

    def _turned(self, dims: Any) -> Any:
        """The operand's axes after the node that is put before it. One of another rank stays as it is."""
        if dims is None or len(dims) != len(self.old):
            return dims
        if self.name == "Transpose":
            return tuple(dims[axis] for axis in self.new)
        if self.name == "Squeeze":
            return tuple(size for axis, size in enumerate(dims) if axis not in self.new)
        sizes = iter(dims)
        return tuple(1 if axis in self.new else next(sizes) for axis in range(len(dims) + len(self.new)))

    def as_it_is(self, node: Node) -> str:
        if self.kind == "operand" and self.slot is not None:
            return f"it gets {node.inputs[self.slot]} as {words.brackets(self.old)}"
        return f"{self.name} is {'not given' if self.old is None else _written(self.old)}"

    def as_it_would_be(self, node: Node) -> str:
        if self.kind == "operand" and self.slot is not None:
            done = "transposed to" if self.name == "Transpose" else "as"
            return f"{node.inputs[self.slot]} {done} {words.brackets(self._turned(self.old))}"
        return f"{self.name} {_written(self.new)}"


@dataclass(frozen=True)
class Exchange(Slip):
    """Two operands in each other's place. `old` and `new` list the slots in their order."""

    def held_by(self, node: Node, replay: Replay) -> Any:
        return list(range(len(node.inputs)))

    def altered(self, node: Node) -> Altered:
        return Altered(replace(node, inputs=tuple(node.inputs[slot] for slot in self.new)))

    def edit(self, node: Node, replay: Replay, additions: Additions) -> Edit:
        return Splice(node.id, (), tuple(enumerate(node.inputs[slot] for slot in self.new)))

    def as_it_is(self, node: Node) -> str:
        return "{} comes before {}".format(*self._exchanged(node))

    def as_it_would_be(self, node: Node) -> str:
        return "{} and {} exchanged".format(*self._exchanged(node))

    def _exchanged(self, node: Node) -> list[str]:
        return [node.inputs[slot] for slot in self.old if self.new[slot] != slot]


@dataclass(frozen=True)
class ExchangedSizes(Exchange):
    """The same in a list of sizes. It is told by the numbers of this run, which say more than the names."""

    parts: tuple[tuple[int, ...], ...] = ()

    def as_it_is(self, node: Node) -> str:
        return f"the sizes are listed as {self._listed(self.old)}"

    def as_it_would_be(self, node: Node) -> str:
        return f"the sizes in the order {self._listed(self.new)}"

    def _listed(self, slots: list[int]) -> str:
        return words.brackets([size for slot in slots for size in self.parts[slot]])


def _written(value: Any) -> str:
    return words.brackets(value) if isinstance(value, list) else str(value)


def _attribute(node: Node, name: str) -> Any:
    """With the default of its schema, if it is left out."""
    declared = node.schema and node.schema.attributes.get(name)
    has_default = declared and declared.default_value.name
    return node.attribute(name, helper.get_attribute_value(declared.default_value) if has_default else None)


def _constant(operand: Symbolic) -> list[int] | None:
    is_list = operand.is_literal and operand.items is not None and not operand.is_float
    return operand.numbers() if is_list and operand.items.size <= _LONGEST_LIST else None  # type: ignore[union-attr,return-value]


def slips_of(step: Step, replay: Replay, sizes: Sequence[int], is_symptom: bool) -> Iterator[Slip]:
    """`sizes` are the numbers that the failure is about."""
    if not step.inputs or step.spec.bodies:
        return
    yield from _in_attributes(step)
    axes_slot = 1 if step.op.startswith("Reduce") else _AXES.get(step.op)
    if axes := _constant_at(step, axes_slot, replay):
        yield from (
            Slip("axes", "axes", axes, other, axes_slot, size) for other, size in _other_axes(step, axes)
        )
    for slot in _size_slots(step):
        if listed := _constant_at(step, slot, replay):
            name = "the target" if step.op in _SIZES else f"the constant {step.spec.inputs[slot]}"
            others = _other_sizes(step, listed, sizes)
            yield from (Slip("size", name, listed, other, slot, size) for other, size in others)
    yield from _exchanges(step, replay)
    highest = max(len(value.shape) for value in step.inputs)
    for slot, operand in enumerate(step.operands):
        if not (operand and operand.is_tensor):
            continue
        if is_symptom:
            yield from _of_operand(operand, slot, highest)
        elif operand.step and operand.step.op == "Reshape" and step.op not in ("Shape", "Transpose"):
            # The Transpose that follows a split into heads may be missing, and show only later.
            yield from (slip for slip in _transpositions(operand.shape, slot) if slip.size == _MISSING)


def window_slips(step: Step) -> Iterator[Slip]:
    """Another stride, no padding, or the padding that keeps the size."""
    node = step.spec
    if node.kind not in _WINDOWS:
        return
    kernel = node.attribute("kernel_shape") or step.inputs[:2][-1].shape[2:]
    ones, none = [1] * len(kernel), [0] * 2 * len(kernel)
    spans = [(k - 1) * gap for k, gap in zip(kernel, node.attribute("dilations") or ones, strict=False)]
    others = [
        ("strides", ones, list(each)) for each in dict.fromkeys([(*ones,), (2,) * len(ones), (*kernel,)])
    ]
    if node.attribute("auto_pad", "NOTSET") == "NOTSET":
        same = [span // 2 for span in spans] + [span - span // 2 for span in spans]
        others += [("pads", none, pads) for pads in ([none, same] if any(spans) else [none])]
    for name, default, new in others:
        if new != ((old := node.attribute(name)) or default):
            yield Slip("size", name, old, new, size=1.25)


def _exchanges(step: Step, replay: Replay) -> Iterator[Slip]:
    slots = list(range(len(step.operands)))
    if step.op in _PRODUCTS and step.inputs[0].shape != step.inputs[1].shape:
        yield Exchange("axes", "operands", slots, [1, 0, *slots[2:]], size=1.5)
    if step.op == "Concat" and all(map(_lists_sizes, step.inputs)) and len(slots) <= _LONGEST_LIST:
        parts = tuple(tuple(replay.recorded(name).numbers() or ()) for name in step.spec.inputs)
        for order, size in _other_orders(slots):
            if size == 1 and tuple(parts[slot] for slot in order) != parts:
                yield ExchangedSizes("axes", "operands", slots, order, parts=parts)  # type: ignore[arg-type]


def _constant_at(step: Step, slot: int | None, replay: Replay) -> list[int] | None:
    has_it = slot is not None and slot < len(step.operands) and step.operands[slot]
    return _constant(replay.recorded(step.spec.inputs[slot])) if has_it and slot is not None else None


def _size_slots(step: Step) -> Sequence[int]:
    """A TorchScript export joins a target from constants and sizes."""
    if step.op == "Concat" and all(map(_lists_sizes, step.inputs)):
        return range(len(step.operands))
    return [_SIZES[step.op]] if step.op in _SIZES else []


def _lists_sizes(value: Value) -> bool:
    return (
        value.is_tensor
        and value.dtype == np.int64
        and len(value.shape) <= 1
        and sum(value.shape) <= _LONGEST_LIST
    )


def _in_attributes(step: Step) -> Iterator[Slip]:
    node, rank = step.spec, len(step.inputs[0].shape)
    known = node.schema.attributes if node.schema else {}
    if node.kind == "Transpose":
        perm = node.attribute("perm")
        for order, size in _other_orders(perm or list(range(rank))[::-1]):
            yield Slip("axes", "perm", perm, order, size=size)
    if "axis" in known and isinstance(axis := _attribute(node, "axis"), int):
        for other in range(rank + (node.op == "Flatten")):
            if other != (axis if axis >= 0 else axis + rank):
                yield Slip("axes", "axis", axis, other - rank * (axis < 0 < rank - other))
    if axes := node.attribute("axes"):
        yield from (Slip("axes", "axes", axes, other, size=size) for other, size in _other_axes(step, axes))
    for flag in (flag for flag in _FLAGS if flag in known):
        yield Slip("axes", flag, _attribute(node, flag), int(not _attribute(node, flag)))


def _other_orders(items: list[int]) -> Iterator[tuple[list[int], float]]:
    """Two exchanged, then one moved, then the rest."""
    found: dict[tuple[int, ...], float] = {tuple(items): 0}
    for one, other in itertools.combinations(range(len(items)), 2):
        order = list(items)
        order[one], order[other] = order[other], order[one]
        found.setdefault(tuple(order), 1)
    for one, other in itertools.permutations(range(len(items)), 2):
        order = list(items)
        order.insert(other, order.pop(one))
        found.setdefault(tuple(order), 1.5)
    for each in itertools.permutations(items) if len(items) <= _ALL_ORDERS_UP_TO else ():
        found.setdefault(each, 2)
    return ((list(order), size) for order, size in found.items() if size)


def _other_axes(step: Step, axes: list[int]) -> Iterator[tuple[list[int], float]]:
    rank = len(step.inputs[0].shape) + len(axes) * (step.op == "Unsqueeze")
    taken = {axis % rank for axis in axes} if rank else set()
    for at, other in itertools.product(range(len(axes)), range(rank)):
        if other not in taken:
            yield [*axes[:at], other - rank * (axes[at] < 0), *axes[at + 1 :]], 1
    if len(axes) > 1 and step.op == "Slice":
        yield from _other_orders(axes)


def _other_sizes(step: Step, listed: list[int], sizes: Sequence[int]) -> Iterator[tuple[list[int], float]]:
    """A size may be one that the failure names, or be off by the same amount or factor as those two."""
    ratios: list[Callable[[int], float]] = [
        how for a, b in itertools.permutations(sizes[:2], 2) if b for how in (_times(a / b), _plus(a - b))
    ]
    for at, old in enumerate(listed):
        others = {float(size): 1.0 for size in (*sizes, 1)} | {how(old): 1 for how in ratios if old > 0}
        if step.op == "Reshape" and (rest := math.prod(listed[:at] + listed[at + 1 :])) > 0:
            others |= {step.inputs[0].content.count / rest: 1, -1: 1.25}
        for new, size in others.items():
            if new != old and new == round(new) and (new > 0 or size > 1):
                yield [*listed[:at], round(new), *listed[at + 1 :]], size
    yield from ((order, size) for order, size in _other_orders(listed) if size == 1)


def _times(factor: float) -> Callable[[int], float]:
    return lambda size: round(size * factor, 6)


def _plus(amount: int) -> Callable[[int], float]:
    return lambda size: size + amount


def _of_operand(operand: Value, slot: int, highest: int) -> Iterator[Slip]:
    """A missing node is less likely than a wrong one. How a feed is laid out is the user's affair.

    `highest` is the highest rank among the node's operands.
    """
    shape, rank = operand.shape, len(operand.shape)
    if operand.role == "input" or _lists_sizes(operand):
        return
    ones = [axis for axis in range(rank) if shape[axis] == 1]
    for count in range(1, _MOST_NEW_AXES + 1):
        size = _MISSING + (count - 1) / 4
        if count == 1 or rank + count <= highest:
            for axes in itertools.combinations(range(rank + count), count):
                yield Slip("operand", "Unsqueeze", shape, list(axes), slot, size)
        for axes in itertools.combinations(ones, count):
            yield Slip("operand", "Squeeze", shape, list(axes), slot, size)
    yield from _transpositions(shape, slot)


def _transpositions(shape: tuple[int, ...], slot: int) -> Iterator[Slip]:
    for order, size in _other_orders(list(range(len(shape)))):
        if tuple(shape[axis] for axis in order) != shape:
            yield Slip("operand", "Transpose", shape, order, slot, _MISSING + size - 1)
