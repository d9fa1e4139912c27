"""Read one input from ONNX's protobuf files. Their bytes do not say which kind of message they hold."""

from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from onnx import MapProto, OptionalProto, SequenceProto, TensorProto, numpy_helper

from onnxscope.base.errors import InputsError
from onnxscope.model.graph import Declared, text

_KINDS: dict[str, Any] = {"optional": OptionalProto, "seq": SequenceProto, "map": MapProto}
_MISREAD = (DecodeError, ValueError, TypeError, KeyError)


def read_proto(data: bytes, path: Path, wanted: list[Declared]) -> tuple[str, Any]:
    """The name and the value in a file for one of the `wanted` inputs, the likeliest of which is first."""
    kinds = list(dict.fromkeys(map(_kind, wanted))) or [TensorProto]
    parsed = [proto for kind in kinds if (proto := _parsed_exactly(kind, data)) is not None]
    named = [
        proto for proto in parsed if any(d.name == proto.name and _kind(d) is type(proto) for d in wanted)
    ]
    for proto in named or parsed:
        try:
            return proto.name, _unpack(proto, path)
        except _MISREAD:  # an empty sequence also parses as a tensor without data
            continue
    proto = kinds[0].FromString(data)  # a newer onnx may have written fields that this one does not know
    return proto.name, _unpack(proto, path)


def _kind(declared: Declared) -> Any:
    return _KINDS.get(declared.type.partition("(")[0], TensorProto)


def _parsed_exactly(kind: Any, data: bytes) -> Any:
    """The message, if the data has no field that this kind lacks; otherwise None."""
    try:
        proto = kind.FromString(data)
    except DecodeError:
        return None
    size = proto.ByteSize()
    proto.DiscardUnknownFields()
    return proto if proto.ByteSize() == size else None


def _unpack(proto: Any, path: Path) -> Any:
    if isinstance(proto, OptionalProto):
        held = [name for name in ("tensor_value", "sequence_value", "map_value") if proto.HasField(name)]
        return _unpack(getattr(proto, held[0]), path) if held else None
    if isinstance(proto, SequenceProto):
        items = (*proto.tensor_values, *proto.sequence_values, *proto.map_values)
        return [_unpack(item, path) for item in items]
    if isinstance(proto, MapProto):
        keys = [*proto.keys, *map(text, proto.string_keys)]
        return dict(zip(keys, (value.item() for value in _unpack(proto.values, path)), strict=True))
    if proto.data_location == TensorProto.EXTERNAL:
        raise InputsError(f"{path} points at another file for its data. Save the tensor whole.")
    return numpy_helper.to_array(proto)
