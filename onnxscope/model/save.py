"""Make a whole model again from one whose tensors are references: as bytes, or as files."""

import itertools
from pathlib import Path

from onnx import ModelProto, TensorProto

from onnxscope.files import refuse_existing, writing
from onnxscope.model.graph import Model
from onnxscope.model.weights import EMBEDDED, Weights, byte_length, is_external, location, tensors_in

_PROTOBUF_HOLDS = 2**31 - 2**26
_PAGE, _SMALL = 4096, 1024


def copy(proto: ModelProto) -> ModelProto:
    made = ModelProto()
    made.CopyFrom(proto)
    return made


def referenced(proto: ModelProto) -> list[TensorProto]:
    return [tensor for tensor in tensors_in(proto) if is_external(tensor)]


def embed_small(proto: ModelProto, weights: Weights) -> None:
    """ONNX Runtime reads shapes, axes and bounds only from the model's own file."""
    for tensor in referenced(proto):
        if weights.locate(tensor) and byte_length(tensor) < _SMALL:
            weights.embed(tensor)


def _fits(proto: ModelProto, weights: Weights, references: list[TensorProto]) -> bool:
    total = sum(extent.length for extent in map(weights.locate, references) if extent)
    return bool(total + proto.ByteSize() < _PROTOBUF_HOLDS)


def to_bytes(proto: ModelProto, weights: Weights) -> bytes:
    """Serialize with the weights inside. Past 2 GB, external data stays in the model's folder."""
    proto = copy(proto)
    embed_small(proto, weights)
    references = referenced(proto)
    everything = _fits(proto, weights, references)
    for tensor in references:
        if everything or location(tensor) == EMBEDDED:
            weights.embed(tensor)
    return bytes(proto.SerializeToString())


def save(proto: ModelProto, model: Model, path: Path, overwrite: bool) -> None:
    """Write a model, with `<name>.data` beside it if the original had external data."""
    refuse_existing(path, overwrite)
    proto, weights = copy(proto), model.weights
    weights.outlast(path)
    embed_small(proto, weights)
    references = referenced(proto)
    if all(location(tensor) == EMBEDDED for tensor in references) and _fits(proto, weights, references):
        with writing(path, overwrite) as file:
            file.write(to_bytes(proto, weights))
        return
    # The data that is being read must stay whole, so the new data takes another name if that is the usual
    # one.
    for tensor in references:
        weights.locate(tensor)
    names = (
        path.with_name(f"{path.name}{f'.{number}' * (number > 1)}.data") for number in itertools.count(1)
    )
    data = next(name for name in names if not weights.has_read(name.resolve()))
    with writing(path, overwrite) as file:
        with writing(data, overwrite) as out:
            for tensor in references:
                extent = weights.locate(tensor)
                out.write(bytes(-out.tell() % _PAGE))
                entries = {"location": data.name, "offset": out.tell(), "length": byte_length(tensor)}
                out.write(weights.read(extent) if extent else b"")
                del tensor.external_data[:]
                for key, value in entries.items():
                    tensor.external_data.add(key=key, value=str(value))
        file.write(proto.SerializeToString())
