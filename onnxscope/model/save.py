"""Make a whole model again from one whose tensors are references: as bytes, or as files.

Weights go from file to file in small chunks, so saving needs little memory however large they are.
"""

import itertools
import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import BinaryIO

from onnx import ModelProto, TensorProto

from onnxscope.base import jobs
from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.files import check_writable, is_among, real_path, writing_together
from onnxscope.model.graph import Model
from onnxscope.model.weights import (
    EMBEDDED,
    Extent,
    Piece,
    Weights,
    byte_length,
    has_no_data_files,
    is_external,
    location,
    set_location,
    tensors_in,
)
from onnxscope.model.wire import with_weights

Files = dict[Path, list[Piece]]  # what is to be written, with the file that refers to the others first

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


def _placed(proto: ModelProto, weights: Weights) -> list[tuple[TensorProto, Extent]]:
    return [(tensor, extent) for tensor in referenced(proto) if (extent := weights.locate(tensor))]


def _fits(proto: ModelProto, weights: Weights) -> bool:
    total = sum(extent.length for _, extent in _placed(proto, weights))
    return bool(total + proto.ByteSize() < _PROTOBUF_HOLDS)


def in_pieces(proto: ModelProto, weights: Weights) -> list[Piece]:
    """Serialize with the weights inside, but unread. Past 2 GB, external data stays in the model's folder."""
    proto = copy(proto)
    embed_small(proto, weights)
    placed = _placed(proto, weights)
    if not _fits(proto, weights):
        placed = [(tensor, extent) for tensor, extent in placed if location(tensor) == EMBEDDED]
    return with_weights(proto, placed)


def to_bytes(proto: ModelProto, weights: Weights) -> bytes:
    pieces = in_pieces(proto, weights)
    return b"".join(piece if isinstance(piece, bytes) else weights.read(piece) for piece in pieces)


def write(file: BinaryIO, pieces: Iterable[Piece], weights: Weights) -> None:
    pieces, done = list(pieces), 0
    total = sum(len(piece) if isinstance(piece, bytes) else piece.length for piece in pieces)
    for piece in pieces:
        for chunk in [piece] if isinstance(piece, bytes) else weights.chunks(piece):
            file.write(chunk)
            done += len(chunk)
            jobs.tell(done / max(total, 1), f"{done / 1e6:,.0f} of {total / 1e6:,.0f} MB")


def save(
    proto: ModelProto, model: Model, path: Path, overwrite: bool, input_files: Collection[Path] = ()
) -> list[Path]:
    """Write a model, with `<name>.data` beside it if the original had external data. Returns the files.

    With `overwrite` it may replace the model's own file, but never its data or the `input_files`.
    """
    proto, weights = copy(proto), model.weights
    examined = [*weights.data_files, *input_files]
    check_writable(path, overwrite, examined)
    weights.read_before_replacing(path)
    embed_small(proto, weights)
    lay_out = as_few_files if has_no_data_files(proto) else _as_two_files
    files = lay_out(proto, weights, path, [*weights.files, *input_files])
    write_files(files, weights, overwrite, examined)
    return list(files)


def write_files(files: Files, weights: Weights, overwrite: bool, examined: Collection[Path]) -> None:
    """Write all of them or none."""
    with writing_together(list(files), overwrite, examined) as opened:
        for file, pieces in zip(opened, files.values(), strict=True):
            write(file, pieces, weights)


def as_few_files(proto: ModelProto, weights: Weights, path: Path, examined: Collection[Path]) -> Files:
    """One file if the model fits into one, and otherwise a file of data beside it."""
    if _fits(proto, weights):
        return {path: in_pieces(proto, weights)}
    return _as_two_files(proto, weights, path, examined)


def _as_two_files(proto: ModelProto, weights: Weights, path: Path, examined: Collection[Path]) -> Files:
    proto, data_path = copy(proto), _data_path(path, examined)
    embed_small(proto, weights)
    data: list[Piece] = []
    end = 0
    for tensor, extent in _placed(proto, weights):
        padding = -end % _PAGE
        set_location(tensor, data_path.name, end + padding)
        data += bytes(padding), extent
        end += padding + extent.length
    return {path: [proto.SerializeToString()], data_path: data}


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
