"""Parse and serialize a model without reading its weights.

Protobuf would copy every weight into the kernel, which never computes with them. This walks the wire
format instead, and turns each large `raw_data` into a reference to the place where it lies, and back.
"""

import secrets
from collections.abc import Sequence
from mmap import mmap

from onnx import ModelProto, StringStringEntryProto, TensorProto

from onnxscope.model.weights import EMBEDDED, Extent, Piece

_LARGE = 4096
_DEEPEST = 100  # protobuf refuses deeper messages itself
_FIXED_WIDTHS = {1: 8, 5: 4}  # by encoding
_RAW_DATA, _DATA_LOCATION = 9, 14
# message -> field number -> message, along every way from a model to a dense tensor
_WAYS = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
    "tensor": {},
}


class CutOffError(ValueError):
    """A field runs past the end of its message."""


def without_weights(data: bytes | mmap) -> bytes:
    try:
        return _strip(data, 0, len(data), "model", 0)
    except IndexError:
        raise CutOffError from None


def _strip(data: bytes | mmap, start: int, end: int, message: str, depth: int) -> bytes:
    ways = _WAYS[message]
    pieces: list[bytes] = []
    at = copied = start
    reference = b""
    while at < end:
        head = at
        tag, at = _varint(data, at)
        number, encoding = tag >> 3, tag & 7
        if encoding == 0:
            value, at = _varint(data, at)
            if message == "tensor" and number == _DATA_LOCATION and value:
                return data[start:end]
        elif encoding in _FIXED_WIDTHS:
            at += _FIXED_WIDTHS[encoding]
        elif encoding == 2:
            length, body = _varint(data, at)
            at = body + length
            if length < _LARGE or at > end:
                continue
            if number in ways and depth < _DEEPEST:
                inner = _strip(data, body, at, ways[number], depth + 1)
                pieces += data[copied:head], _encoded(tag), _encoded(len(inner)), inner
                copied = at
            elif message == "tensor" and number == _RAW_DATA:
                pieces.append(data[copied:head])
                reference, copied = _reference(body, length), at
        else:
            raise ValueError("not a protobuf field")
    if at > end:
        raise CutOffError
    return b"".join([*pieces, data[copied:end], reference])


def _reference(offset: int, length: int) -> bytes:
    entries = {"location": EMBEDDED, "offset": str(offset), "length": str(length)}
    external = [StringStringEntryProto(key=key, value=value) for key, value in entries.items()]
    return bytes(TensorProto(external_data=external, data_location=TensorProto.EXTERNAL).SerializeToString())


def with_weights(proto: ModelProto, placed: Sequence[tuple[TensorProto, Extent]]) -> list[Piece]:
    """The serialized model in pieces, with each extent as the `raw_data` of its tensor.

    It spoils those tensors, which must belong to `proto`: each gets a token that marks its place.
    """
    mark = secrets.token_bytes(16)
    extents = {}
    for number, (tensor, extent) in enumerate(placed):
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
        tensor.raw_data = mark + number.to_bytes(8, "little")
        extents[tensor.raw_data] = extent
    data = bytes(proto.SerializeToString())
    return _fill(data, mark, extents) if extents else [data]


def _fill(message: bytes, mark: bytes, extents: dict[bytes, Extent]) -> list[Piece]:
    """Replace the tokens, and correct the length of every field around one."""
    if message in extents:
        return [extents[message]]
    pieces: list[Piece] = []
    at = copied = 0
    while at < len(message):
        tag, head = _varint(message, at)
        encoding = tag & 7
        if encoding == 0:
            _, at = _varint(message, head)
        elif encoding == 2:
            length, body = _varint(message, head)
            at = body + length
            if message.find(mark, body, at) >= 0:
                inner = _fill(message[body:at], mark, extents)
                length = sum(len(piece) if isinstance(piece, bytes) else piece.length for piece in inner)
                pieces += [message[copied:head] + _encoded(length), *inner]
                copied = at
        else:
            at = head + _FIXED_WIDTHS.get(encoding, 0)
    return [*pieces, message[copied:]]


def _varint(data: bytes | mmap, at: int) -> tuple[int, int]:
    value = data[at]
    if value < 0x80:
        return value, at + 1
    value = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise ValueError("not a varint")


def _encoded(value: int) -> bytes:
    digits = bytearray()
    while value >= 0x80:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*digits, value])
