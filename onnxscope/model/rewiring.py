"""Edits that put new nodes into a graph, or change what it declares."""

from dataclasses import dataclass

from onnx import NodeProto

from onnxscope.model.draft import Draft


@dataclass(frozen=True)
class Splice:
    """Put nodes before one, and give it other operands. The new names must not be in use."""

    node: int
    nodes: tuple[NodeProto, ...]
    operands: tuple[tuple[int, str], ...]  # a slot, and the value that goes there

    def apply(self, draft: Draft) -> None:
        node = draft.node(self.node)
        for new in self.nodes:
            draft.insert_before(node, new)
        for slot, name in self.operands:
            draft.set_input(node, slot, name)


@dataclass(frozen=True)
class DeclareShape:
    """Give an input or an output of the model these axes."""

    name: str
    dims: tuple[int | str | None, ...]

    def apply(self, draft: Draft) -> None:
        for value in (*draft.proto.graph.input, *draft.proto.graph.output):
            declared = value.type.tensor_type.shape.dim
            if value.name == self.name and len(declared) == len(self.dims):
                for dim, size in zip(declared, self.dims, strict=True):
                    dim.ClearField("value")
                    if isinstance(size, int):
                        dim.dim_value = size
                    elif size:
                        dim.dim_param = size


@dataclass(frozen=True)
class DropUnused:
    """Remove these values of the main graph, and what only they need, if nothing reads them any more."""

    names: tuple[str, ...]

    def apply(self, draft: Draft) -> None:
        graph = draft.connected().graph
        readers = {name: set(nodes) for name, nodes in graph.consumers.items()}
        ports = {declared.name for declared in (*graph.inputs, *graph.outputs)}
        dead_nodes, dead_names, pending = set(), set(), list(self.names)
        while pending:
            name = pending.pop()
            node = graph.producers.get(name)
            made = node.outputs if node else (name,)
            if any(readers.get(output) or output in ports for output in made):
                continue
            dead_names.add(name)
            if node and id(node.stored) not in dead_nodes:
                dead_nodes.add(id(node.stored))
                for operand in node.reads:
                    readers[operand].discard(node)
                pending += node.reads
        stored = graph.stored
        for at in reversed([at for at, node in enumerate(stored.node) if id(node) in dead_nodes]):
            del stored.node[at]
        for at in reversed([at for at, tensor in enumerate(stored.initializer) if tensor.name in dead_names]):
            del stored.initializer[at]
        draft.rebuilt()


@dataclass(frozen=True)
class SeparateDimensions:
    """Give each of these dimensions a name of its own in every input, as `sequence` to `ids_sequence`."""

    names: tuple[str, ...]

    def apply(self, draft: Draft) -> None:
        for value in draft.proto.graph.input:
            dims = value.type.tensor_type.shape.dim
            for axis, dim in enumerate(dims):
                if dim.dim_param in self.names:
                    is_repeated = any(later.dim_param == dim.dim_param for later in dims[axis + 1 :])
                    dim.dim_param = f"{value.name}_{dim.dim_param}" + (f"_{axis}" if is_repeated else "")
