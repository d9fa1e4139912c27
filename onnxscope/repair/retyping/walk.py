"""Go through a model in running order, work out every type, and settle each conflict where it arises.

It runs nothing, so it reaches the nodes behind a failure and the branches that a run does not take.
"""

import math
from collections import ChainMap
from collections.abc import Collection
from dataclasses import replace

import numpy as np
from onnx import TensorProto

from onnxscope.base import tensors
from onnxscope.model.graph import FUNCTION, Declared, Graph, Model, Node
from onnxscope.repair.retyping import operands
from onnxscope.repair.retyping.operands import (
    FLOATS,
    Operands,
    Typed,
    carried,
    chosen,
    groups,
    label,
    result_types,
)
from onnxscope.repair.retyping.plan import Plan, only_moves

Scope = ChainMap[str, Typed]
Kernel = tuple[str, int]  # an operator and an element type


class Walk:
    def __init__(self, model: Model, missing: Collection[Kernel]) -> None:
        self._model, self._missing = model, missing
        self._main = operands.main_type(model)
        self._outputs = {declared.name: declared.type for declared in model.graph.outputs}
        self.plan = Plan(model)
        self.misdeclared: dict[str, None] = {}  # the names whose declared type is corrected

    def run(self) -> None:
        graph = self._model.graph
        inputs = [Typed(declared.name, declared.type, graph) for declared in graph.inputs]
        scope = self._through(graph, inputs, ChainMap())
        for value in _results(graph, scope):
            if value and _differs(self._outputs[value.name], value):
                old, new = label(tensors.element_of(self._outputs[value.name])), label(value.element)
                self.plan.new_outputs.append(f"the output {value.name} is now {new}, not {old}")
        self._declare(graph, scope, _results(graph, scope))

    def _through(self, graph: Graph, inputs: Operands | list[Typed], outer: Scope) -> Scope:
        scope = outer.new_child()
        for name, tensor in graph.initializers.items():
            scope[name] = self._initializer(name, tensor, graph)
        for name, given in zip((declared.name for declared in graph.inputs), inputs, strict=False):
            if given and name not in graph.initializers:
                scope[name] = replace(given, name=name, graph=graph, producer=None, number=None)
        for node in graph.nodes:
            for value in self._step(node, scope):
                scope[value.name] = value
                self._keep_declared_output(value)
        return scope

    def _initializer(self, name: str, tensor: object, graph: Graph) -> Typed:
        stored = getattr(tensor, "values", tensor)  # a sparse tensor has its numbers there
        assert isinstance(stored, TensorProto)
        value = Typed(name, tensors.tensor_type(stored.data_type), graph, is_constant=True)
        self._measure(value, stored)
        return value

    def _measure(self, value: Typed, tensor: TensorProto) -> None:
        value.is_scalar = math.prod(tensor.dims) == 1
        if value.element in FLOATS[1:]:
            value.hold(self._model.weights.array(tensor))

    def _step(self, node: Node, scope: Scope) -> list[Typed]:
        operands = [scope.get(name) for name in node.inputs]
        if node.is_call:
            results = self._call(node, operands)
        elif node.kind == "If" and len(node.bodies) == 2:
            results = self._branches(node, scope)
        elif node.kind in ("Loop", "Scan") and "body" in node.bodies:
            results = self._iterations(node, operands, scope)
        else:
            return self._operator(node, operands, scope)
        return [
            replace(result, name=name, graph=node.graph, producer=node, is_constant=False, is_scalar=False)
            for name, result in zip(node.outputs, results, strict=False)
            if name and result
        ]

    def _operator(self, node: Node, operands: Operands, scope: Scope) -> list[Typed]:
        for group in groups(node, operands):
            allowed = [element for element in group.allowed if (node.kind, element) not in self._missing]
            wanted = chosen(node, list(group.members.values()), allowed or group.allowed, self._main)
            for slot, operand in group.members.items():
                if operand.element != wanted:
                    operands[slot] = self.plan.convert_operand(node, slot, _way_back(operand, scope), wanted)
        types = zip(node.outputs, result_types(node, operands), strict=True)
        results = [Typed(name, type_, node.graph, node) for name, type_ in types if name]
        for result in results:
            result.inherit(carried(node, operands))
            if node.kind in ("Constant", "ConstantOfShape"):
                self._spell_out(result, node)
            elif (only_moves(node) or node.kind == "Cast") and operands and operands[0]:
                result.is_constant, result.is_scalar = operands[0].is_constant, operands[0].is_scalar
        return results

    def _spell_out(self, value: Typed, node: Node) -> None:
        value.is_constant = value.is_scalar = True
        tensor = node.attribute("value")
        numbers = node.attribute("value_float", node.attribute("value_floats"))
        if isinstance(tensor, TensorProto):
            value.type = tensors.tensor_type(tensor.data_type)
            self._measure(value, tensor)
        elif numbers is not None:
            value.hold(np.asarray(numbers))

    def _keep_declared_output(self, value: Typed) -> None:
        """Callers rely on the declared type. It changes only if it cannot hold the numbers."""
        declared = self._outputs.get(value.name, "") if value.graph is self._model.graph else ""
        if _differs(declared, value) and value.is_float and not value.overflows(tensors.element_of(declared)):
            self.plan.convert_output(value, tensors.element_of(declared))

    def _call(self, node: Node, operands: Operands) -> Operands:
        body = node.bodies[FUNCTION]
        scope = self._through(body, operands, ChainMap())
        self._declare(body, scope, [])
        return _results(body, scope)

    def _branches(self, node: Node, outer: Scope) -> Operands:
        bodies = list(node.bodies.values())
        scopes = [self._through(body, [], outer) for body in bodies]
        results = [_results(body, scope) for body, scope in zip(bodies, scopes, strict=True)]
        joined: Operands = []
        for slot, (one, other) in enumerate(zip(*results, strict=False)):
            if one and other and one.is_float and other.is_float:
                wanted = chosen(node, [one, other], list(FLOATS), self._main)
                for body, given in zip(bodies, results, strict=True):
                    self._give_result(body, given, slot, wanted)
                either = Typed("", tensors.tensor_type(wanted), node.graph)
                either.inherit([one, other])
                joined.append(either)
            else:
                joined.append(one or other)
        for body, scope, given in zip(bodies, scopes, results, strict=True):
            self._declare(body, scope, given)
        return joined

    def _iterations(self, node: Node, operands: Operands, outer: Scope) -> Operands:
        """A state has one type before, in and after the body."""
        body, is_loop = node.bodies["body"], node.op == "Loop"
        skipped = len(operands) - len(body.inputs)  # the first Scan takes lengths too
        inputs: Operands = [Typed(declared.name, declared.type, body) for declared in body.inputs]
        for at in range(2 if is_loop else 0, len(inputs) if skipped >= 0 else 0):
            slot = at + skipped
            inputs[at] = self._entering(node, slot, operands[slot], body.inputs[at].type, outer)
        scope = self._through(body, inputs, outer)
        results = _results(body, scope)
        states = inputs[2:] if is_loop else inputs[: -node.attribute("num_scan_inputs", 1)]
        for slot, state in enumerate(states[: len(results) - is_loop], is_loop):
            if state and state.is_float:
                self._give_result(body, results, slot, state.element)
        self._declare(body, scope, results)
        return results[is_loop:]

    def _entering(
        self, node: Node, slot: int, value: Typed | None, declared: str, scope: Scope
    ) -> Typed | None:
        """What a body gets: the type that it declares, unless that cannot hold the numbers."""
        if value is None:
            return None
        wanted = tensors.element_of(declared)
        if value.is_float and _differs(declared, value) and not value.overflows(wanted):
            value = self.plan.convert_operand(node, slot, _way_back(value, scope), wanted)
        return replace(value, is_constant=False, is_scalar=False)

    def _give_result(self, body: Graph, results: Operands, slot: int, element: int) -> None:
        result = results[slot]
        if result and result.is_float and result.element != element:
            results[slot] = self.plan.convert_result(body, slot, result, element)

    def _declare(self, graph: Graph, scope: Scope, results: Operands) -> None:
        claims = [*graph.inputs, *(Declared.read(info) for info in graph.stored.value_info)]
        pairs = [(declared, scope.get(declared.name)) for declared in claims]
        pairs += zip(graph.outputs, results, strict=False)
        wrong = {value.name: value.element for said, value in pairs if value and _differs(said.type, value)}
        self.plan.declare(graph, wrong)
        self.misdeclared.update(dict.fromkeys(wrong))


def _results(graph: Graph, scope: Scope) -> Operands:
    return [scope.get(declared.name) for declared in graph.outputs]


def _differs(declared: str, value: Typed) -> bool:
    element = tensors.element_of(declared)
    return element in FLOATS and value.element in FLOATS and element != value.element


def _way_back(value: Typed, scope: Scope) -> list[Typed]:
    way = [value]
    while (node := way[-1].producer) and only_moves(node) and (source := scope.get(node.inputs[0])):
        if source.type != value.type:
            break
        way.append(source)
    return way
