"""A model with the shapes of one run written into it, which is where Netron reads them from."""

from onnx import FunctionProto, ModelProto, TensorProto

from onnxscope import tensors
from onnxscope.model.build import build
from onnxscope.model.save import copy
from onnxscope.model.weights import is_external, tensors_in
from onnxscope.trace.trace import Trace

_KEPT_ELEMENTS = 64


def with_shapes(trace: Trace) -> ModelProto:
    """A value whose shape differs between iterations or calls gets unknown sizes on those axes."""
    model = build(copy(trace.model.proto), trace.model.weights, "", None, trace.backend.limits)
    twins = {
        ours.graph: theirs.graph.stored for ours, theirs in zip(trace.model.nodes, model.nodes, strict=True)
    }
    seen: dict[int, dict[str, tuple[str, set[tuple[int, ...]]]]] = {}
    for values in list(trace.named.values()):  # the recording may still be adding to it
        for value in values:
            if value.is_tensor and value.role != "weight" and value.frame.graph in twins:
                shapes = seen.setdefault(id(twins[value.frame.graph]), {}).setdefault(
                    value.name, (value.type, set())
                )[1]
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
    return model.proto


def without_weights(proto: ModelProto) -> bytes:
    """Large tensors keep their names, types and shapes, and lose their data."""
    for tensor in tensors_in(proto):
        if is_external(tensor) or tensor.ByteSize() > 8 * _KEPT_ELEMENTS + 256:
            empty = TensorProto(data_type=tensor.data_type, dims=tensor.dims)
            empty.MergeFrom(TensorProto(name=tensor.name) if isinstance(tensor.name, str) else TensorProto())
            tensor.CopyFrom(empty)
    return bytes(proto.SerializeToString())
