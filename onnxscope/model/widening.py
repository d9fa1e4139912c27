"""The edit that makes float16 values float32, and puts a Cast wherever a reader wants the other type."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from onnx import AttributeProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper

from onnxscope.model.edit import Draft
from onnxscope.model.graph import Graph

Body = tuple[int | None, str]  # a graph's address

_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")


class Site(NamedTuple):
    """A value, by the graph that defines it."""

    body: Body
    name: str


class Slot(NamedTuple):
    """A place that reads a value: an operand of a node or, without a node, an output of the graph."""

    body: Body
    node: int | None
    at: int


@dataclass(frozen=True)
class Crossing:
    """A float16 value that is made as float32, or is read as float32, or both."""

    site: Site
    is_made_wide: bool
    wide_reads: tuple[Slot, ...]
    narrow_reads: tuple[Slot, ...]

    @property
    def needs_cast(self) -> bool:
        return bool(self.narrow_reads if self.is_made_wide else self.wide_reads)


@dataclass(frozen=True)
class Widen:
    """A value keeps its name, unless it is an output of the model that stays float16."""

    crossings: tuple[Crossing, ...]
    idle_casts: tuple[int, ...]  # Casts that now go from float32 to float32. Each becomes an Identity

    def apply(self, draft: Draft) -> None:
        rewriter = _Rewriter(draft)
        for crossing in self.crossings:
            rewriter.cross(crossing)
        for node in map(draft.node, self.idle_casts):
            node.stored.op_type = "Identity"
            del node.stored.attribute[:]
            del node.stored.input[1:]
        rewriter.insert_casts()
        draft.rebuilt()


class _Rewriter:
    def __init__(self, draft: Draft) -> None:
        self._draft, self._model = draft, draft.connected()
        self._casts: dict[Graph, list[tuple[str, NodeProto]]] = {}  # each with the value's first name

    def cross(self, crossing: Crossing) -> None:
        graph, name = self._model.graph_at(*crossing.site.body), crossing.site.name
        wide = narrow = name
        if not crossing.is_made_wide:
            wide = self._draft.new_name(f"{name}_float32")
            self._add_cast(graph, name, narrow, wide, TensorProto.FLOAT)
        elif any(slot.body[0] is None and slot.node is None for slot in crossing.narrow_reads):
            wide = self._draft.new_name(f"{name}_float32")
        else:
            narrow = self._draft.new_name(f"{name}_float16")
            self._annotate(crossing)
        if crossing.is_made_wide:
            self._make_wide(graph, name, wide)
            if crossing.narrow_reads:
                self._add_cast(graph, name, wide, narrow, TensorProto.FLOAT16)
        for slot in crossing.wide_reads:
            self._read(slot, wide, True)
        for slot in crossing.narrow_reads:
            self._read(slot, narrow, False)

    def insert_casts(self) -> None:
        """Each goes before the first node that reads its value. Sorting keeps the nodes' identities."""
        for graph, casts in self._casts.items():
            nodes = graph.stored.node
            position = {id(stored): float(at) for at, stored in enumerate(nodes)}
            end, added = len(nodes), []
            for name, cast in casts:
                readers = [position[id(node.stored)] for node in graph.consumers.get(name, ())]
                nodes.append(cast)
                added.append(nodes[-1])  # an id holds only while its object lives
                position[id(added[-1])] = min(readers, default=end) - 0.5
            nodes.sort(key=lambda stored: position[id(stored)])

    def _add_cast(self, graph: Graph, name: str, source: str, target: str, to: int) -> None:
        title = self._draft.new_name(f"{name}_to_float{32 if to == TensorProto.FLOAT else 16}")
        cast = helper.make_node("Cast", [source], [target], title, to=to)
        self._casts.setdefault(graph, []).append((name, cast))

    def _make_wide(self, graph: Graph, name: str, wide: str) -> None:
        if producer := graph.producers.get(name):
            producer.stored.output[producer.outputs.index(name)] = wide
            for attribute in () if producer.bodies else producer.stored.attribute:
                self._widen_attribute(attribute)
        elif isinstance(tensor := graph.initializers.get(name), TensorProto):
            self._widen_tensor(tensor)
        for declared in graph.stored.input:
            if not isinstance(declared, str) and declared.name == name:  # a function's inputs have no types
                _widen_type(declared.type)

    def _widen_attribute(self, attribute: AttributeProto) -> None:
        if attribute.name in _TYPE_ATTRIBUTES and attribute.i == TensorProto.FLOAT16:
            attribute.i = TensorProto.FLOAT
        elif attribute.t.data_type == TensorProto.FLOAT16:
            self._widen_tensor(attribute.t)

    def _widen_tensor(self, tensor: TensorProto) -> None:
        array = self._draft.weights.array(tensor).astype(np.float32)
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))

    def _annotate(self, crossing: Crossing) -> None:
        """A body may repeat the type of a value that it reads from outside."""
        reads = (*crossing.wide_reads, *crossing.narrow_reads)
        for body in {crossing.site.body, *(slot.body for slot in reads)}:
            graph = self._model.graph_at(*body)
            for info in graph.stored.value_info if crossing.site.name in graph.annotations else ():
                if info.name == crossing.site.name:
                    _widen_type(info.type)

    def _read(self, slot: Slot, name: str, is_wide: bool) -> None:
        outputs = self._model.graph_at(*slot.body).stored.output
        if slot.node is not None:
            self._model.node(slot.node).stored.input[slot.at] = name
        elif isinstance(outputs[slot.at], str):
            outputs[slot.at] = name
        else:
            outputs[slot.at].name = name
            if is_wide:
                _widen_type(outputs[slot.at].type)


def _widen_type(declared: TypeProto) -> None:
    kind = declared.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        _widen_type(getattr(declared, kind).elem_type)
    elif declared.tensor_type.elem_type == TensorProto.FLOAT16:
        declared.tensor_type.elem_type = TensorProto.FLOAT
