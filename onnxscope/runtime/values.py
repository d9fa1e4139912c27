"""Values inside the worker, and their form in messages."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

STRING = 8
# ONNX's element types that NumPy has, by their codes
DTYPES = {
    code: np.dtype(name)
    for code, name in enumerate("- f4 u1 i1 u2 i2 i4 i8 O ? f2 f8 u4 u8 c8 c16".split())  # noqa: SIM905
    if code
}
ELEMENTS = {dtype: code for code, dtype in DTYPES.items()}


class Raw(NamedTuple):
    """A tensor of a type that NumPy lacks (bfloat16, float8, int4), in ONNX's packed layout."""

    element: int
    shape: tuple[int, ...]
    data: np.ndarray[Any, Any]


def tensor(element: int, shape: tuple[int, ...], data: Any) -> Any:
    if element == STRING:
        return np.array(data, dtype=object).reshape(shape)
    if element in DTYPES:
        return np.frombuffer(data, DTYPES[element]).reshape(shape)
    return Raw(element, shape, np.frombuffer(data, np.uint8))


def from_file(element: int, shape: tuple[int, ...], path: str, offset: int, length: int) -> Any:
    return tensor(element, shape, _read(path, offset, length))


def _read(path: str, offset: int, length: int) -> np.ndarray[Any, Any]:
    # Read, not mapped: weights inside a model are not aligned, and exporting over a mapped file is SIGBUS.
    data = np.empty(length, np.uint8)
    view = memoryview(data.data)
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        file.seek(offset)
        while len(view):
            got = file.readinto(view)
            if not got:
                raise OSError(f"{path} is cut off")
            view = view[got:]
    return data


def joined(pieces: list[Any]) -> bytes:
    """A serialized model from its pieces, which are bytes or a file's path, an offset and a length."""
    return b"".join(piece if isinstance(piece, bytes) else _read(*piece).data for piece in pieces)


def message(value: Any) -> tuple[int, tuple[int, ...], Any]:
    if isinstance(value, Raw):
        return value.element, value.shape, value.data.tobytes()
    if value.dtype.kind in "OUS":
        return STRING, value.shape, [str(item) for item in value.flat]
    return ELEMENTS[value.dtype], value.shape, value.tobytes()
