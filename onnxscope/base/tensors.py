"""ONNX types as text, and tensors as bytes or read-only arrays.

A type is written as ONNX's own schemas write it: `tensor(float)`, `seq(tensor(int64))`.
"""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import numpy.typing as npt
from onnx import TensorProto, TypeProto, helper, numpy_helper

Array = npt.NDArray[Any]
Shape = tuple[int, ...]
Data = bytes | list[str]  # ONNX's raw layout, or the strings of a string tensor

_NAMES = {code: name.lower() for name, code in TensorProto.DataType.items() if code}
_CODES = {name: code for code, name in _NAMES.items()}
_TYPES = {code: f"tensor({name})" for code, name in _NAMES.items()}


def tensor_type(element: int) -> str:
    return _TYPES.get(element, "")


@cache
def element_of(type_: str) -> int:
    """The element type of a tensor, or of the tensors inside a sequence or optional; 0 if there is none."""
    found = re.search(r"tensor\((\w+)\)", type_)
    return _CODES.get(found[1], 0) if found else 0


@cache
def dtype_of(element: int) -> np.dtype[Any]:
    return np.dtype(helper.tensor_dtype_to_np_dtype(element))


@cache
def element_for(dtype: np.dtype[Any]) -> int:
    """The ONNX element type that holds this NumPy dtype; 0 if there is none."""
    if dtype.kind in "OUS":
        return int(TensorProto.STRING)
    native = dtype if dtype.isnative else dtype.newbyteorder()
    return next((code for code in _NAMES if dtype_of(code) == native), 0)


def is_float(element: int) -> bool:
    return "float" in _NAMES.get(element, "") or element == TensorProto.DOUBLE


@cache
def bits_of(element: int) -> int:
    narrow = re.fullmatch(r"(?:u?int|float)([246])(?:e\w+)?", _NAMES[element])
    return int(narrow[1]) if narrow else dtype_of(element).itemsize * 8


def type_text(proto: TypeProto) -> str:
    """Write a declared type; the text is empty where the declaration is missing or incomplete."""
    kind = proto.WhichOneof("value")
    if kind in ("tensor_type", "sparse_tensor_type"):
        return tensor_type(getattr(proto, kind).elem_type)
    if kind in ("sequence_type", "optional_type"):
        inner = type_text(getattr(proto, kind).elem_type)
        return inner and f"{'seq' if kind == 'sequence_type' else 'optional'}({inner})"
    if kind == "map_type" and proto.map_type.key_type in _NAMES:
        inner = type_text(proto.map_type.value_type)
        return inner and f"map({_NAMES[proto.map_type.key_type]},{inner})"
    return ""


def type_proto(type_: str, shape: Sequence[int | str | None] | None = None) -> TypeProto:
    kind, _, inner = type_[:-1].partition("(")
    if kind == "seq":
        return helper.make_sequence_type_proto(type_proto(inner))
    if kind == "optional":
        return helper.make_optional_type_proto(type_proto(inner))
    if kind == "map":
        key, _, value = inner.partition(",")
        return helper.make_map_type_proto(_CODES[key], type_proto(value))
    return helper.make_tensor_type_proto(_CODES.get(inner, 0), shape)


@cache
def type_label(type_: str) -> str:
    """A type as people say it: `float32`, `sequence(int64)`."""

    def name(found: re.Match[str]) -> str:
        code = _CODES.get(found[1])
        return dtype_of(code).name if code and code != TensorProto.STRING else found[1]

    return re.sub(r"tensor\((\w+)\)", name, type_).replace("seq(", "sequence(")


def encode(array: Array) -> Data:
    if array.dtype.kind in "OUS":
        return [s.decode(errors="replace") if isinstance(s, bytes) else str(s) for s in array.flat]
    if bits_of(element_for(array.dtype)) < 8:
        return bytes(numpy_helper.from_array(array).raw_data)
    return array.tobytes()


def decode(element: int, shape: Shape, data: Data) -> Array:
    """Make a read-only array."""
    if isinstance(data, list):
        array = np.array(data, dtype=object).reshape(shape)
    elif bits_of(element) < 8:
        array = numpy_helper.to_array(TensorProto(data_type=element, dims=shape, raw_data=data))
    else:
        return np.frombuffer(data, dtype_of(element)).reshape(shape)
    array.flags.writeable = False
    return array


def as_numbers(array: Array) -> Array:
    """Widen to a dtype that NumPy and Plotly can do sums in."""
    if array.dtype.kind == "c":
        return np.abs(array)
    return array if array.dtype.kind in "iuf" and array.dtype.itemsize >= 4 else array.astype(np.float32)


def subtract(ours: Array, theirs: Array) -> Array:
    """As floats. Wide integers are taken in halves, or neighbours past 2**53 would be 0 apart."""
    if all(side.dtype.kind in "iu" and side.dtype.itemsize == 8 for side in (ours, theirs)):
        high = np.subtract(ours >> 32, theirs >> 32, dtype=np.float64)
        low = np.subtract(ours & 0xFFFFFFFF, theirs & 0xFFFFFFFF, dtype=np.float64)
        return np.asarray(high * 2.0**32 + low)
    return np.asarray(np.subtract(ours, theirs, dtype=np.result_type(ours, theirs, "f")))


# The attributes that hold the code of an element type, and the name of each code.
TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "stash_type", "softmax_precision")
TYPE_NAMES = {code: type_label(tensor_type(code)) for code in TensorProto.DataType.values() if code}
