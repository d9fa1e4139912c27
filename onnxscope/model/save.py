"""Make a whole model again from one whose tensors are references: as bytes, or as files."""

import itertools
import os
from collections.abc import Collection
from pathlib import Path
from typing import BinaryIO

from onnx import ModelProto, TensorProto

from onnxscope.errors import OnnxscopeError
from onnxscope.files import check_writable, is_among, real_path, writing, writing_together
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


def save(
    proto: ModelProto, model: Model, path: Path, overwrite: bool, input_files: Collection[Path] = ()
) -> None:
    """Write a model, with `<name>.data` beside it if the original had external data.

    With `overwrite` it may replace the model's own file, but never its data or the `input_files`.
    """
    proto, weights = copy(proto), model.weights
    examined = [*weights.data_files, *input_files]
    check_writable(path, overwrite, examined)
    weights.read_before_replacing(path)
    embed_small(proto, weights)
    references = referenced(proto)
    if all(location(tensor) == EMBEDDED for tensor in references) and _fits(proto, weights, references):
        with writing(path, overwrite, examined) as file:
            file.write(to_bytes(proto, weights))
        return
    data_path = _data_path(path, [*weights.files, *input_files])
    with writing_together([path, data_path], overwrite, examined) as (file, data_file):
        for tensor in references:
            _move_data(tensor, weights, data_file, data_path.name)
        file.write(proto.SerializeToString())


def _data_path(path: Path, examined: Collection[Path]) -> Path:
    """`<name>.data`, or `<name>.2.data` and so on if that is being read or is a link, which onnx refuses."""
    target = real_path(path)
    if target.parent != real_path(path.parent):
        raise OnnxscopeError(
            f"{path} is a link into another folder, and the model's external data cannot lie in both. "
            f"Save to {target}, or choose another name."
        )
    endings = itertools.chain([".data"], (f".{number}.data" for number in itertools.count(2)))
    candidates = (path.with_name(target.name + ending) for ending in endings)
    return next(data for data in candidates if not (_is_link(data) or is_among(data, examined)))


def _is_link(path: Path) -> bool:
    return os.path.islink(path)  # noqa: PTH114 (Path.is_symlink raises on a name that is too long)


def _move_data(tensor: TensorProto, weights: Weights, file: BinaryIO, file_name: str) -> None:
    """Append a referenced tensor's bytes to a data file, and make it refer to them there."""
    file.write(bytes(-file.tell() % _PAGE))
    entries = {"location": file_name, "offset": file.tell(), "length": byte_length(tensor)}
    extent = weights.locate(tensor)
    assert extent, "a referenced tensor lies somewhere"
    file.write(weights.read(extent))
    del tensor.external_data[:]
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
