"""Wrap one node in a model of its own, and share that model among all nodes that are alike."""

import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress

from onnx import AttributeProto, ModelProto, NodeProto, TensorProto, helper, shape_inference

from onnxscope.base import tensors
from onnxscope.engine.tasks import Program
from onnxscope.model.graph import Model, Node
from onnxscope.model.save import in_pieces
from onnxscope.model.weights import Piece
from onnxscope.runtime.backend import Backend
from onnxscope.trace.steps import Value

_IR_VERSION = 8  # old enough for old runtimes; newer ones do not hold types or operators against it
_HOLDS_TENSORS = {AttributeProto.TENSOR, AttributeProto.TENSORS, AttributeProto.GRAPH, AttributeProto.GRAPHS}


class Programs:
    def __init__(self, backend: Backend) -> None:
        self._static = backend.compiles
        self._picks_opsets = backend.adapter == "onnxruntime"  # for domains that a model does not import
        self._signatures: dict[Node, object] = {}
        self._made: dict[object, Program] = {}

    def signature(self, node: Node) -> object:
        """Equal for nodes that compute the same function of their operands."""
        signature = self._signatures.get(node)
        if signature is None:
            attributes = b"".join([attribute.SerializeToString() for attribute in node.proto.attribute])
            ports = tuple([bool(name) for name in (*node.inputs, *node.outputs)])
            own = _place(node) if node.is_random else None
            signature = (node.domain, node.op, node.opset, attributes, len(node.inputs), ports, own)
            self._signatures[node] = signature
        return signature

    def baked(self, node: Node, operands: Sequence[Value]) -> list[bool]:
        """Which operands are compiled in. Compilers need shapes, axes and the like as constants."""
        first = 0 if node.op in ("ConstantOfShape", "Range") else 1
        return [
            self._static and first <= at < len(operands) - len(node.captures) and not value.content.large
            and isinstance(value.content.data, bytes)
            for at, value in enumerate(operands)
        ]  # fmt: skip

    def for_types(self, model: Model, node: Node, types: list[str]) -> Program:
        """The program that serves operands of any shape."""
        key = (self.signature(node), *types)
        return self._made.get(key) or self._make(key, model, node, self._wrap(model, node, types))

    def program(self, model: Model, node: Node, operands: Sequence[Value], detailed: bool = False) -> Program:
        """`detailed` declares shapes and the oldest opset, for nodes that do not compile without."""
        types = [value.type for value in operands]
        if not (detailed or self._static):
            return self.for_types(model, node, types)
        baked = self.baked(node, operands)
        fixed = [v.content.identity if b else v.shape for v, b in zip(operands, baked, strict=True)]
        key = (self.signature(node), *types, detailed, *fixed)
        return self._made.get(key) or self._make(
            key, model, node, self._wrap(model, node, types, operands, detailed)
        )

    def _make(self, key: object, model: Model, node: Node, proto: ModelProto) -> Program:
        holds_tensors = any(attribute.type in _HOLDS_TENSORS for attribute in node.proto.attribute)
        data: list[Piece] = in_pieces(proto, model.weights) if holds_tensors else [proto.SerializeToString()]
        self._made[key] = Program(
            data, _has_random(node), {"inputs": [given.name for given in proto.graph.input]}
        )
        return self._made[key]

    def _wrap(
        self, model: Model, node: Node, types: list[str], shaped: Sequence[Value] = (), oldest: bool = False
    ) -> ModelProto:
        proto = ModelProto(ir_version=_IR_VERSION)
        graph = proto.graph
        graph.name = "step"
        lone = graph.node.add(
            op_type=node.op, domain=node.domain, name="step", attribute=node.proto.attribute
        )
        lone.input.extend(name and f"step_in_{at}" for at, name in enumerate(node.inputs))
        lone.output.extend(name and f"step_out_{at}" for at, name in enumerate(node.outputs))
        if node.is_random and node.attribute("seed") is None:
            _seed(lone, node)
        names = [*filter(None, lone.input), *node.captures]
        baked = self.baked(node, shaped)
        for at, name in enumerate(names):
            if shaped and baked[at]:
                content = shaped[at].content
                graph.initializer.append(
                    TensorProto(
                        name=name, data_type=content.element, dims=content.shape, raw_data=content.data
                    )
                )
            else:
                graph.input.add(
                    name=name, type=tensors.type_proto(types[at], shaped[at].shape if shaped else None)
                )
        for name in filter(None, lone.output):
            graph.output.add(name=name)
        opsets = self._opsets(model, node, oldest)
        proto.opset_import.extend(helper.make_opsetid(domain, version) for domain, version in opsets.items())
        if node.bodies:
            proto.functions.extend(model.proto.functions)
        if self._static:
            with suppress(shape_inference.InferenceError):
                return shape_inference.infer_shapes(proto, data_prop=True)
        return proto

    def _opsets(self, model: Model, node: Node, oldest: bool) -> dict[str, int]:
        """What the model of one node imports."""
        opsets = {("" if o.domain == "ai.onnx" else o.domain): o.version for o in model.proto.opset_import}
        if not node.bodies:
            opsets = {"": min(opsets.get("", 17), 17)}
        for inner in _with_nested(node):
            if inner.imported or not self._picks_opsets:
                opsets[inner.domain] = inner.opset
            else:
                opsets.pop(inner.domain, None)
        if oldest and node.imported and (schema := node.schema):
            opsets[node.domain] = schema.since_version
        return opsets or {"ai.onnx.ml": 1}  # a model must import something

    def without_functions(self, model: Model, call: Node, operands: Sequence[Value]) -> Program:
        """A call by itself, which compiles only if the runtime has an operator of that name."""
        proto = self._wrap(model, call, [value.type for value in operands])
        proto.ClearField("functions")
        return Program(in_pieces(proto, model.weights))


def _with_nested(node: Node) -> Iterator[Node]:
    """A node and those in its graph attributes. A function that it calls has imports of its own."""
    yield node
    for body in () if node.is_call else node.bodies.values():
        for inner in body.nodes:
            yield from _with_nested(inner)


def with_own_names(message: str, node: Node) -> str:
    """Put the node's names back into what a runtime says about its program."""
    names = {
        f"step_{side}_{at}": name
        for side, ports in (("in", node.inputs), ("out", node.outputs))
        for at, name in enumerate(ports)
    }
    return re.sub(
        r"""step_(?:in|out)_\d+|(?<=["'(])step(?=["')])""",
        lambda found: names.get(found[0], node.name),
        message,
    )


def _place(node: Node) -> str:
    owner = node.graph.owner
    return f"{_place(owner)} {node.name}" if owner else node.name


def _has_random(node: Node) -> bool:
    return node.is_random or any(_has_random(inner) for body in node.bodies.values() for inner in body.nodes)


def _seed(lone: NodeProto, node: Node) -> None:
    """Alone in their sessions, all unseeded nodes would draw the same noise. Give each its own, for good."""
    seed = zlib.crc32(_place(node).encode()) % 2**24
    lone.attribute.append(helper.make_attribute("seed", seed if node.op == "Dropout" else float(seed)))
