"""Make seeded feeds from the declared shapes, and resize feeds along named dimensions."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from onnxscope.base import tensors, words
from onnxscope.base.errors import InputsError
from onnxscope.base.limits import Limits, how_to_raise
from onnxscope.base.tensors import Array
from onnxscope.inputs.decoder import Decoder, decoder_of
from onnxscope.inputs.decoder_step import numbers_for, sizes_for
from onnxscope.model.graph import Declared, Model

_FIRST_AXIS, _OTHER_AXES = 1, 64
_ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


def dimensions(wanted: list[Declared]) -> dict[str, None]:
    """The names under which a size can be given: a dimension's own, and `input:axis`."""
    free = [
        (d.name, axis, dim)
        for d in wanted
        for axis, dim in enumerate(d.dims or ())
        if not isinstance(dim, int)
    ]
    named = [name for *_, dim in free if dim for name in (dim, *re.findall(r"[A-Za-z_]\w*", dim))]
    return dict.fromkeys([*named, *(f"{name}:{axis}" for name, axis, _ in free)])


def _checked(dims: Mapping[str, int], wanted: list[Declared]) -> dict[str, int]:
    known = dimensions(wanted)
    for name, size in dims.items():
        if name not in known:
            has = f"It has {words.listing(list(known), 8)}." if known else "All its sizes are fixed."
            raise InputsError(f"The model's inputs have no free dimension {name!r}. {has}")
        if not isinstance(size, Integral) or size < 0:
            raise InputsError(f"The dimension {name!r} must be a whole number of 0 or more, not {size!r}.")
    return {name: int(size) for name, size in dims.items()}


def _evaluate(dim: str, size_of: Callable[[str], int]) -> int:
    """The size of `batch`, or of a sum such as `past + 1`."""

    def walk(node: ast.expr) -> int:
        if isinstance(node, ast.BinOp):
            return _ARITHMETIC[type(node.op)](walk(node.left), walk(node.right))
        if isinstance(node, ast.Constant) and isinstance(node.value, int):
            return node.value
        if isinstance(node, ast.Name):
            return size_of(node.id)
        raise ValueError

    try:
        return max(0, walk(ast.parse(dim[:200], mode="eval").body))
    except (SyntaxError, ValueError, KeyError, ZeroDivisionError):
        return size_of(dim)


def _settled(sizes: Mapping[str, int], declared: Declared, axis: int) -> int | None:
    """The size of an axis, if the model fixes it or it has been given."""
    dim = (declared.dims or ())[axis]
    return dim if isinstance(dim, int) else sizes.get(f"{declared.name}:{axis}", sizes.get(dim or ""))


def _with_decoder_sizes(model: Model, decoder: Decoder, given: dict[str, int]) -> dict[str, int]:
    """Settle a decoder's free axes. Other inputs follow through the names of their dimensions."""
    sizes = dict(given)
    for declared, axis, size in sizes_for(model, decoder, partial(_settled, given)):
        if axis >= 0 and _settled(given, declared, axis) is None:
            sizes[f"{declared.name}:{axis}"] = size
            if isinstance(dim := (declared.dims or ())[axis], str):
                sizes.setdefault(dim, size)
    return sizes


def generate(model: Model, dims: Mapping[str, int], seed: int, limits: Limits) -> dict[str, Any]:
    sizes, decoder = _checked(dims, model.required), decoder_of(model)
    if decoder is None:
        return _generate(model.required, sizes, seed, limits)
    feeds = _generate(model.required, _with_decoder_sizes(model, decoder, sizes), seed, limits)
    return feeds | numbers_for(decoder, feeds)


def _generate(wanted: list[Declared], sizes: dict[str, int], seed: int, limits: Limits) -> dict[str, Any]:
    random = np.random.default_rng(seed)

    def size(declared: Declared, axis: int, dim: int | str | None) -> int:
        default = _FIRST_AXIS if axis == 0 else _OTHER_AXES
        if (given := _settled(sizes, declared, axis)) is not None:
            return given
        return _evaluate(str(dim), lambda name: sizes.setdefault(name, default)) if dim else default

    feeds: dict[str, Any] = {}
    room = limits.inputs_file
    for declared in wanted:
        if declared.type.startswith("optional"):
            feeds[declared.name] = None
            continue
        if not declared.type.startswith("tensor") or declared.dims is None or len(declared.dims) > 32:
            raise InputsError(
                f"The input {declared.name!r} has no declared shape to generate from. Pass inputs."
            )
        shape = tuple(size(declared, axis, dim) for axis, dim in enumerate(declared.dims))
        element = tensors.element_of(declared.type)
        room = _take(room, shape, tensors.dtype_of(element).itemsize, declared.name, limits)
        feeds[declared.name] = _values(element, shape, random)
    return feeds


def _take(room: int, shape: tuple[int, ...], itemsize: int, name: str, limits: Limits) -> int:
    needed = math.prod(max(size, 1) for size in shape) * itemsize
    if needed > room:
        raise InputsError(
            f"Making {name!r} in the shape {words.brackets(shape)} would pass the limit of "
            f"{words.size(limits.inputs_file)} for inputs; {how_to_raise('inputs_file')}"
        )
    return room - needed


def _values(element: int, shape: tuple[int, ...], random: np.random.Generator) -> Array:
    dtype = tensors.dtype_of(element)
    if tensors.is_float(element):
        return np.asarray(0.1 + 0.9 * random.random(shape, np.float32)).astype(dtype)
    # Integers are ids, masks, lengths and divisors, and 1 is the one number that suits them all.
    return np.full(shape, "a" if dtype.kind == "O" else 1, dtype)


def resize(
    feeds: dict[str, Any], wanted: list[Declared], dims: Mapping[str, int], limits: Limits
) -> dict[str, Any]:
    """Cut or repeat the user's own feeds along the given dimensions."""
    sizes = _checked(dims, wanted)
    resized = dict(feeds)
    for declared in wanted:
        array = feeds.get(declared.name)
        if not isinstance(array, np.ndarray) or array.ndim != len(declared.dims or ()):
            continue
        for axis, dim in enumerate(declared.dims or ()):
            size = sizes.get(f"{declared.name}:{axis}", sizes.get(dim) if isinstance(dim, str) else None)
            if size is None:
                continue
            if size and not array.shape[axis]:
                raise InputsError(f"The input {declared.name!r} is empty, so there is nothing to repeat.")
            shape = (*array.shape[:axis], size, *array.shape[axis + 1 :])
            _take(limits.inputs_file, shape, array.itemsize, declared.name, limits)
            array = array.take(np.arange(size), axis, mode="wrap")
        resized[declared.name] = array
    return resized
