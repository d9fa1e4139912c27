"""Copy and summarize what goes into a session and what comes out, without changing it."""

import copy
import ctypes
import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from onnxscope.base import tensors
from onnxscope.base.summary import Summary, combined, summarize, summarize_numbers
from onnxscope.base.tensors import Array
from onnxscope.watching.records import Port

_SAMPLE = 32
_NAMES: dict[Any, str] = {}  # NumPy works a dtype's name out each time


class UnreadableError(Exception):
    """A value cannot be had. The text says why."""


def plain(value: Any) -> Any:
    """An OrtValue as an array, which may share its memory. Anything else stays as it is."""
    if not hasattr(value, "is_tensor") or isinstance(value, np.ndarray):
        return value
    if not value.has_value():
        return None
    element = tensors.element_of(value.data_type())
    if value.is_tensor() and value.device_name() == "cpu" and "string" not in value.data_type():
        return at_address(value.data_ptr(), tensors.dtype_of(element), value.shape())
    if not value.is_tensor() or tensors.dtype_of(element).kind == "V":
        raise UnreadableError(f"is an OrtValue of the type {value.data_type()}, which gives no numbers back")
    return value.numpy()


def at_address(address: int, dtype: np.dtype[Any], shape: Any) -> Array:
    count = math.prod(shape)
    if tensors.bits_of(tensors.element_for(dtype)) < 8:
        raise UnreadableError("has packed numbers")
    memory: Any = (ctypes.c_char * (count * dtype.itemsize)).from_address(address) if count else b""
    return np.frombuffer(memory, dtype).reshape(shape)


def copied(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return np.array(value, order="C")  # of a subclass, the runtime sees only the plain array
    if hasattr(value, "detach"):  # a session refuses PyTorch's tensors, and deepcopy some of them
        return value.detach().clone()
    return copy.deepcopy(value)


def port_of(name: str, value: Any) -> Port:
    if isinstance(value, np.ndarray):
        if value.dtype not in _NAMES:
            _NAMES[value.dtype] = "string" if value.dtype.kind in "OUS" else value.dtype.name
        return Port(name, _NAMES[value.dtype], value.shape, summarize(value))
    if isinstance(value, dict):
        return Port(name, "map", (), summarize_numbers(value.values()))
    if isinstance(value, list):
        parts = [port_of(name, item).summary for item in value if isinstance(item, np.ndarray | dict | list)]
        return Port(name, "sequence", (len(value),), combined([*parts, summarize_numbers(value)]))
    return Port(name, "", (), Summary())


def size_of(value: Any) -> int:
    """About how many bytes a copy takes."""
    if isinstance(value, list | dict):
        return 64 + sum(map(size_of, value.values() if isinstance(value, dict) else value))
    if getattr(value, "dtype", None) == np.dtype(object):
        return sum(64 + len(str(item)) for item in value.flat)
    if isinstance(value, bytes | bytearray):
        return len(value)
    if hasattr(value, "is_tensor"):  # an OrtValue
        return math.prod(value.shape()) * tensors.bits_of(value.element_type()) // 8
    return 128 + int(getattr(value, "nbytes", 0))


def fingerprint(port: Port, value: Any) -> Hashable:
    """The same for an output and for a feed with its numbers. None where that could be chance."""
    low, high = port.summary.low, port.summary.high
    if not isinstance(value, np.ndarray) or port.dtype == "string" or not value.size:
        return None
    if port.summary.finite and low == high and float(low or 0).is_integer():
        return None
    sample = value.flat[:: max(1, value.size // _SAMPLE)]
    return port.dtype, value.size, port.summary, sample.tobytes()
