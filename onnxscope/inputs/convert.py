"""Turn whatever the user holds into our own read-only copy of one feed."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxscope.base import tensors, words
from onnxscope.base.errors import InputsError
from onnxscope.base.tensors import Array
from onnxscope.model.graph import Declared


def convert(value: Any, declared: Declared) -> Any:
    """A value that means what it says, such as an expected output."""
    return as_meant(as_given(value, declared))


def input_name(column: object) -> str:
    """What a converter calls the input for a table's column."""
    return re.sub(r"^(?=\d)|\W", "_", str(column))


def as_given(value: Any, declared: Declared) -> Any:
    """Give an array, a list of arrays (a sequence), a dict (a map) or None (an empty optional).

    Arrays keep their dtype, right or wrong. Python's numbers and lists have none, and take the declared one.
    """
    type_ = declared.type
    if type_.startswith("optional("):
        if value is None:
            return None
        type_ = type_[len("optional(") : -1]
    if type_.startswith("seq(") and isinstance(value, list | tuple):
        return [as_given(item, Declared(declared.name, type_[len("seq(") : -1])) for item in value]
    if type_.startswith("map(") and isinstance(value, Mapping):
        return _map(value, declared.name, type_)
    if isinstance(value, list | tuple):  # such as a list of PyTorch scalars that need grad
        value = [_typed(item, declared.name) if hasattr(item, "detach") else item for item in value]
    array = _typed(value, declared.name)
    if array is None:
        array = _untyped(value, declared.name, tensors.element_of(type_))
        if array.shape == (0,) and declared.dims and len(declared.dims) > 1:  # JSON cannot write [0,4]
            array = array.reshape(0, *(dim if isinstance(dim, int) else 1 for dim in declared.dims[1:]))
    return _copied(array, declared.name)


def _copied(array: Array, name: str) -> Array:
    """What a runtime would misread stays as it is, since a plain run must get it so."""
    if array.dtype == object and not _are_texts(array):
        raise InputsError(f"The value for {name!r} is an array of Python objects. Give numbers or strings.")
    if not tensors.element_for(array.dtype):
        raise InputsError(f"The value for {name!r} has the dtype {array.dtype}, which ONNX does not have.")
    copy = np.array(array, order="C")
    copy.flags.writeable = False
    return copy if misreading(copy) else as_meant(copy)


def as_meant(feed: Any) -> Any:
    """Numbers in this machine's byte order, and texts as Python's strings."""
    if isinstance(feed, list):
        return list(map(as_meant, feed))
    if not isinstance(feed, np.ndarray):
        return feed
    if feed.dtype.kind in "OUS" and not all(type(item) is str for item in feed.flat):
        meant = np.array(tensors.encode(feed), dtype=object).reshape(feed.shape)
    elif feed.dtype.isnative and feed.dtype.kind not in "US":
        return feed
    else:
        meant = feed.astype(object if feed.dtype.kind in "US" else feed.dtype.newbyteorder())
    meant.flags.writeable = False
    return meant


def as_read(feed: Any) -> Any:
    """What ONNX Runtime makes of a feed. It looks at neither the byte order nor the width of the items."""
    if isinstance(feed, list):
        return list(map(as_read, feed))
    if not isinstance(feed, np.ndarray):
        return feed
    if feed.dtype.kind not in "OUS":
        return feed if feed.dtype.isnative else feed.view(feed.dtype.newbyteorder())
    data, width = feed.tobytes() + b"\0", feed.itemsize
    starts = [at * width for at in range(feed.size)]
    if feed.dtype.kind == "S":
        texts = [data[at : data.index(0, at)].decode(errors="replace") for at in starts]
    elif feed.dtype.kind == "U":
        texts = [data[at : at + width].decode("utf-32-le", "replace").partition("\0")[0] for at in starts]
    else:
        texts = list(map(str, feed.flat))
    return np.array(texts, dtype=object).reshape(feed.shape)


def misreading(array: Array) -> str:
    """Why ONNX Runtime gets other values than the array holds; empty if it gets the same."""
    if not array.dtype.isnative:
        return "is big-endian" if array.size else ""
    if array.dtype.kind not in "OUS" or np.array_equal(as_read(array), as_meant(array)):
        return ""
    return "holds a text with a zero in it" if array.dtype.kind == "U" else "holds bytes in place of texts"


def _are_texts(array: Array) -> bool:
    """A table's missing text is None or NaN, of which ONNX Runtime takes the `str`."""
    return all(
        isinstance(item, str | bytes | None) or (isinstance(item, float) and item != item)
        for item in array.flat
    )


def _map(value: Mapping[Any, Any], name: str, type_: str) -> dict[Any, Any]:
    key = str if type_.startswith("map(string") else int
    item = float if tensors.is_float(tensors.element_of(type_)) else str if "tensor(string)" in type_ else int
    try:
        return {key(k): item(v) for k, v in value.items()}
    except (TypeError, ValueError, OverflowError) as error:
        raise InputsError(f"The value for {name!r} is not a {tensors.type_label(type_)}: {error}.") from None


def _typed(value: Any, name: str) -> Array | None:
    """The array behind anything that has a dtype of its own."""
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    try:
        if hasattr(value, "detach") and hasattr(value, "cpu"):  # a PyTorch tensor
            value = value.detach().cpu()
            if str(value.dtype) == "torch.bfloat16":
                return np.asarray(value.float().numpy()).astype(tensors.dtype_of(TensorProto.BFLOAT16))
        if hasattr(value, "has_value") and not value.has_value():  # its numpy() would kill the process
            raise ValueError("it is an OrtValue that holds nothing")
        if hasattr(value, "numpy"):
            return np.asarray(value.numpy())
        has_array = hasattr(value, "__array__") or hasattr(value, "__array_interface__")
        return np.asarray(value) if has_array else None
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputsError(f"The value for {name!r} cannot be read as an array: {error}") from None


def _untyped(value: Any, name: str, element: int) -> Array:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError, RecursionError):
        message = f"The value for {name!r} is not a regular array: its rows differ in length."
        raise InputsError(message) from None
    wanted = tensors.dtype_of(element) if element else array.dtype
    if array.dtype == object and element == TensorProto.STRING and array.ndim and _are_texts(array):
        return array
    if array.dtype == object:
        odd = next((item for item in array.flat if not isinstance(item, float | str)), None)
        odd = next((i for i in array.flat if not isinstance(i, int | float) or abs(i) >= 2**63), odd)
        shown = words.shorten(repr(odd), 40)
        raise InputsError(f"The value for {name!r} holds {shown}, which no tensor can hold.")
    if array.size and (array.dtype.kind in "US") != (wanted.kind in "OUS"):
        held = "text" if array.dtype.kind in "US" else "numbers"
        texts = (item for item in np.asarray(value, dtype=object).flat if isinstance(item, str))
        first = next(texts, array.flat[0].item())
        raise InputsError(
            f"{name!r} is {tensors.type_label(tensors.tensor_type(element))}, "
            f"but was given {held}, such as {words.shorten(repr(first), 40)}."
        )
    if wanted.kind in "OUS":
        return array.astype(object)
    with np.errstate(all="ignore"):
        cast = array.real.astype(wanted) if wanted.kind != "c" else array.astype(wanted)
    if tensors.is_float(element) or wanted.kind in "fc":
        lost = np.isfinite(array) & ~np.isfinite(tensors.as_numbers(cast))
    else:
        lost = np.asarray(cast != array)
    if lost.any():
        raise InputsError(f"{name!r} is {wanted.name}, which cannot hold {array[lost].flat[0]}.")
    # One float in the list has made floats of all, and they have fewer digits than an int64.
    return np.array(value, wanted) if (array.dtype.kind, wanted.kind) == ("f", "i") else cast
