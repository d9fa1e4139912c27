"""A model with the shapes of one run or their formulas written into it, where Netron reads them."""

from onnx import FunctionProto, GraphProto, ModelProto, TensorProto

from onnxscope.base import tensors
from onnxscope.model.build import build
from onnxscope.model.graph import Graph
from onnxscope.model.save import copy
from onnxscope.model.weights import is_external, tensors_in
from onnxscope.render.index import repeats
from onnxscope.sizing.naming import Naming
from onnxscope.trace.trace import Trace

_KEPT_ELEMENTS = 64


def _copy_of(trace: Trace) -> tuple[ModelProto, dict[Graph, GraphProto | FunctionProto]]:
    """A copy of the model, and where each of its graphs is stored in that copy."""
    model = build(copy(trace.model.proto), trace.model.weights, "", None, trace.backend.limits)
    twins = {
        ours.graph: theirs.graph.stored for ours, theirs in zip(trace.model.nodes, model.nodes, strict=True)
    }
    return model.proto, twins


def with_shapes(trace: Trace) -> ModelProto:
    """A value whose shape differs between iterations or calls gets unknown sizes on those axes."""
    proto, twins = _copy_of(trace)
    seen: dict[int, dict[str, tuple[str, set[tuple[int, ...]]]]] = {}
    for values in list(trace.named.values()):  # the recording may still be adding to it
        for value in values:
            if value.is_tensor and value.role != "weight" and value.frame.graph in twins:
                own = seen.setdefault(id(twins[value.frame.graph]), {})
                _, shapes = own.setdefault(value.name, (value.type, set()))
                shapes.add(value.shape)
    for stored in {id(stored): stored for stored in twins.values()}.values():
        ports = () if isinstance(stored, FunctionProto) else (*stored.input, *stored.output)
        infos = {info.name: info for info in (*stored.value_info, *ports)}
        for name, (type_, shapes) in seen.get(id(stored), {}).items():
            if len({len(shape) for shape in shapes}) == 1:
                dims = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True)]
                info = infos[name] if name in infos else stored.value_info.add(name=name)
                info.type.CopyFrom(tensors.type_proto(type_, dims))
                for dim in info.type.tensor_type.shape.dim:
                    if dim.HasField("dim_value") and not dim.dim_value:
                        dim.dim_param = "0"  # Netron shows the number 0 as "?", and a name as it is
    return proto


def with_formulas(trace: Trace, naming: Naming) -> ModelProto:
    """A runtime trusts these, so loops, functions and values whose rank may change are left as they are."""
    proto, twins = _copy_of(trace)
    infos = {
        graph: {info.name: info for info in (*stored.value_info, *stored.output)}
        for graph, stored in twins.items()
        if isinstance(stored, GraphProto) and not repeats(graph) and not _is_in_function(graph)
    }
    for (graph, name), formulas in naming.known.items():
        if graph in infos and name in graph.producers and naming.keeps_its_rank(graph, name):
            type_ = next(value.type for value in trace.named[name] if value.frame.graph is graph)
            info = infos[graph][name] if name in infos[graph] else twins[graph].value_info.add(name=name)
            info.type.CopyFrom(tensors.type_proto(type_, formulas))
    _name_free_axes(proto, naming)
    return proto


def _is_in_function(graph: Graph) -> bool:
    return bool(graph.owner and (graph.owner.is_call or _is_in_function(graph.owner.graph)))


def _name_free_axes(proto: ModelProto, naming: Naming) -> None:
    """Give the inputs' axes the names that the formulas use."""
    declared = {info.name: info.type.tensor_type.shape.dim for info in proto.graph.input}
    for name, axes in naming.dimensions.axes.items():
        for axis in axes:
            if axis.at < len(declared[axis.feed]):
                declared[axis.feed][axis.at].dim_param = name


def without_weights(proto: ModelProto) -> bytes:
    """Large tensors keep their names, types and shapes, and lose their data."""
    for tensor in tensors_in(proto):
        if is_external(tensor) or tensor.ByteSize() > 8 * _KEPT_ELEMENTS + 256:
            empty = TensorProto(data_type=tensor.data_type, dims=tensor.dims)
            empty.MergeFrom(TensorProto(name=tensor.name) if isinstance(tensor.name, str) else TensorProto())
            tensor.CopyFrom(empty)
    return bytes(proto.SerializeToString())
