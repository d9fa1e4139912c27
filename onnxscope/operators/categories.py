"""The categories that an encoder knows, and which of its values are none of them."""

import difflib
import math
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from onnxscope.base.tensors import Array
from onnxscope.model.graph import Node, text

ENCODERS = "ai.onnx.ml::OneHotEncoder ai.onnx.ml::LabelEncoder ai.onnx.ml::CategoryMapper"
_KEYS = ("cats_strings", "cats_int64s", "keys_strings", "keys_int64s", "keys_floats", "classes_strings")


def known(node: Node, strings: bool | None = None) -> list[Any]:
    """An encoder's categories. A CategoryMapper has two lists, so `strings` says which kind is asked for."""
    lists = [node.attribute(name) for name in _KEYS]
    if isinstance(tensor := node.attribute("keys_tensor"), TensorProto):
        lists.append(numpy_helper.to_array(tensor).ravel().tolist())
    for given in lists:
        if isinstance(given, list) and given and strings in (None, isinstance(given[0], bytes | str)):
            return [text(key) if isinstance(key, bytes) else key for key in given]
    return []


def known_for(node: Node, values: Array) -> list[Any]:
    return known(node, values.dtype.kind in "OU")


def unknown(node: Node, values: Array) -> Array:
    """A mask of the values that are no category. A OneHotEncoder cuts floats to integers first."""
    keys = known_for(node, values)
    if values.dtype.kind in "OU":
        names = set(keys)
        return np.array([value not in names for value in values.flat], bool).reshape(values.shape)
    if values.dtype.kind != "f":
        return ~np.isin(values, keys)
    if node.op == "OneHotEncoder":
        values = np.trunc(values)
    return np.asarray(~(np.isin(values, keys) | (np.isnan(values) & np.isnan(keys).any())))


def nearest(given: Any, known: list[Any]) -> list[Any]:
    """The category that is most like a value, in a list that is empty if none is much like it."""
    if isinstance(given, str):
        plain = {key.strip().casefold(): key for key in known}
        return [plain[key] for key in difflib.get_close_matches(given.strip().casefold(), plain, n=1)]
    return sorted(known, key=lambda key: abs(key - given))[:1] if math.isfinite(given) else []
