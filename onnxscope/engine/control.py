"""Interpret If, Loop, Scan and calls of local functions, so that their bodies are steps too.

Whatever is irregular (a condition that is no boolean, scan inputs of unequal length, stacking nothing) is
left to the runtime as a single step, so that its result or its error is the runtime's own.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from onnx import TensorProto

from onnxscope.engine.runner import type_of
from onnxscope.model.graph import FUNCTION, Declared, Graph
from onnxscope.runtime.process import RefusedError
from onnxscope.trace.content import Content
from onnxscope.trace.steps import Frame, Step, Value

if TYPE_CHECKING:
    from onnxscope.engine.interpreter import Interpreter, Scope, Walk

_TRUE = {shape: Content("tensor", TensorProto.BOOL, shape, b"\x01") for shape in ((), (1,))}


def interpret(interpreter: Interpreter, step: Step, scope: Scope) -> Walk[bool]:
    """Fill in the step. Return False, having done nothing, if the runtime must run it whole."""
    node = step.spec
    rule = _call if node.is_call else {"If": _if, "Loop": _loop, "Scan": _scan}.get(node.kind)
    if rule is None:
        return False
    bodies = _Bodies(interpreter, step, scope)
    try:
        return (yield from rule(bodies))
    finally:
        step.inner = tuple(bodies.frames)


class _Bodies:
    """The runs of one step's bodies."""

    def __init__(self, interpreter: Interpreter, step: Step, scope: Scope) -> None:
        self.interpreter, self.step, self.scope = interpreter, step, scope
        self.node, self.store = step.spec, interpreter.store
        self.frames: list[Frame] = []

    def open(self, graph: Graph, iteration: int | None = None) -> Frame:
        outer = self.step.frame
        self.frames.append(Frame(graph, outer, iteration, outer.depth + 1, len(self.interpreter.steps)))
        return self.frames[-1]

    def run(self, frame: Frame, given: list[Value]) -> Walk[list[Value | None]]:
        interpreter = self.interpreter
        outputs = yield from interpreter.walk(frame, interpreter.enter(frame, given, self.scope))
        if frame.start == len(interpreter.steps):  # a body without nodes can be endless too
            interpreter.spend()
            yield
        return outputs

    def scalar(self, value: Value | None, element: int) -> int | None:
        if value and value.content.element == element and math.prod(value.shape) == 1:
            return int.from_bytes(self.store.data(value.content), "little", signed=True)
        return None

    def finish(self, outputs: Sequence[Value | None], stacks: Sequence[Value | None] = ()) -> None:
        names, step = self.node.outputs, self.step
        aliases = [
            Value(name, value.type, value.content, "alias", step.frame, -1, step, slot, (value,))
            if name and value else None
            for slot, (name, value) in enumerate(zip(names, outputs, strict=False))
        ]  # fmt: skip
        step.results = (*aliases, *stacks)

    def stack(self, slot: int, parts: list[Value], axis: int) -> Walk[Value | None]:
        name = self.node.outputs[slot]
        if not name:
            return None
        if odd := next((part for part in parts if part.label != parts[0].label or not part.is_tensor), None):
            self.step.related = (parts[0], odd)
            message = f"Inconsistent shape in the output {name}: first {parts[0].label}, then {odd.label}."
            raise RefusedError("run", message)
        contents = [part.content for part in parts]
        (content,), _ = yield from self.interpreter.patiently(
            lambda: self.store.run(("stack", axis), contents)
        )
        return Value(
            name, type_of(content), content, "stack", self.step.frame, -1, self.step, slot, tuple(parts)
        )

    def take(self, declared: Declared, whole: Value, axis: int, index: int, frame: Frame) -> Walk[Value]:
        (content,), _ = yield from self.interpreter.patiently(
            lambda: self.store.run(("take", axis, index), [whole.content])
        )
        return Value(declared.name, whole.type, content, "slice", frame, frame.start, None, axis, (whole,))


def _passed(declared: Sequence[Declared], values: Sequence[Value | None], frame: Frame) -> list[Value]:
    return [
        Value(
            d.name, type_of(v.content, d.type or v.type), v.content, "alias", frame, frame.start, sources=(v,)
        )
        for d, v in zip(declared, values, strict=False)
        if v
    ]


def loop_counters(body: Graph, iteration: int) -> tuple[Content, Content]:
    """The first two inputs of a Loop's body: the iteration, and a condition that holds."""
    count, going = ((1,) if len(declared.dims or ()) == 1 else () for declared in body.inputs[:2])
    return Content("tensor", TensorProto.INT64, count, iteration.to_bytes(8, "little")), _TRUE[going]


def _call(bodies: _Bodies) -> Walk[bool]:
    frame = bodies.open(bodies.node.bodies[FUNCTION])
    bodies.finish((yield from bodies.run(frame, _passed(frame.graph.inputs, bodies.step.operands, frame))))
    return True


def _if(bodies: _Bodies) -> Walk[bool]:
    operands = bodies.step.operands
    condition = bodies.scalar(operands[0], TensorProto.BOOL) if len(operands) == 1 else None
    branch = bodies.node.bodies.get("then_branch" if condition else "else_branch")
    if condition is None or not branch or branch.inputs or len(branch.outputs) != len(bodies.node.outputs):
        return False
    bodies.finish((yield from bodies.run(bodies.open(branch), [])))
    return True


def _loop(bodies: _Bodies) -> Walk[bool]:
    body, outputs = bodies.node.bodies.get("body"), bodies.node.outputs
    if not body or len(body.inputs) != len(bodies.step.operands) or len(body.inputs) < 2:
        return False
    limit, condition, *carried = bodies.step.operands
    trips = bodies.scalar(limit, TensorProto.INT64) if limit else math.inf
    going = bodies.scalar(condition, TensorProto.BOOL) if condition else 1
    if trips is None or going is None or not len(carried) <= len(outputs) == len(body.outputs) - 1:
        return False
    parts: list[list[Value]] = [[] for _ in outputs[len(carried) :]]
    if parts and not (going and trips > 0):
        return False
    bounds = (limit,) if limit else ()
    while going and len(bodies.frames) < trips:
        frame = bodies.open(body, len(bodies.frames))
        frame.trips = trips
        count, true = loop_counters(body, frame.iteration or 0)
        given = [
            Value(body.inputs[0].name, type_of(count), count, "counter", frame, frame.start, sources=bounds),
            Value(body.inputs[1].name, type_of(true), true, "counter", frame, frame.start),
            *_passed(body.inputs[2:], carried, frame),
        ]
        condition, *results = yield from bodies.run(frame, given)
        if condition is None or not all(results):
            return True
        carried = results[: len(carried)]
        for collected, part in zip(parts, filter(None, results[len(carried) :]), strict=True):
            collected.append(part)
        bodies.step.related = (condition,)
        if (going := bodies.scalar(condition, TensorProto.BOOL)) is None:
            raise RefusedError("run", f"The body's condition must be one boolean, not {condition.label}.")
    stacks = []
    for at, collected in enumerate(parts):
        stacks.append((yield from bodies.stack(len(carried) + at, collected, 0)))
    bodies.finish(carried, stacks)
    return True


def _scan(bodies: _Bodies) -> Walk[bool]:
    node, operands = bodies.node, bodies.step.inputs
    body, scanned = node.bodies.get("body"), node.attribute("num_scan_inputs")
    if node.opset < 9 or not body or not isinstance(scanned, int) or not 0 < scanned <= len(operands):
        return False  # before opset 9, Scan has a batch axis and lengths
    states = len(operands) - scanned
    if len(body.inputs) != len(operands) or not states <= len(node.outputs) == len(body.outputs):
        return False
    parts: list[list[Value]] = [[] for _ in node.outputs[states:]]
    try:
        axes, backwards, out_axes, out_backwards = (
            [int(node.attribute(f"scan_{name}", [0] * length)[at]) for at in range(length)]
            for name, length in (
                ("input_axes", scanned), ("input_directions", scanned),
                ("output_axes", len(parts)), ("output_directions", len(parts)),
            )
        )  # fmt: skip
        (length,) = {whole.shape[axis] for whole, axis in zip(operands[states:], axes, strict=True)}
    except (IndexError, TypeError, ValueError):
        return False
    if not length or not all(value.is_tensor for value in operands):
        return False
    carried: Sequence[Value | None] = operands[:states]
    for iteration in range(length):
        frame = bodies.open(body, iteration)
        given = _passed(body.inputs, carried, frame)
        for declared, whole, axis, back in zip(
            body.inputs[states:], operands[states:], axes, backwards, strict=True
        ):
            index = length - 1 - iteration if back else iteration
            given.append((yield from bodies.take(declared, whole, axis % len(whole.shape), index, frame)))
        results = yield from bodies.run(frame, given)
        if not all(results):
            return True
        carried = results[:states]
        for collected, part in zip(parts, filter(None, results[states:]), strict=True):
            collected.append(part)
    stacks = []
    for at, collected in enumerate(parts):
        stacks.append(
            (yield from bodies.stack(states + at, collected[:: -1 if out_backwards[at] else 1], out_axes[at]))
        )
    bodies.finish(carried, stacks)
    return True
