"""What the kernel and the worker say to each other.

Messages hold Python's built-in types alone, because the worker may be another Python with another NumPy.
A tensor is `(element type, shape, data)`, a sequence is a list, an empty optional is None, and a map is
`{"map": ...}`. A value that stays in the worker is named by an integer handle. An operand may also be
`(job, output)`, the result of an earlier job of the same request, or `(element type, shape, path, offset,
length)`, a weight to read and not to keep.
"""

from __future__ import annotations

import io
import pickle
from typing import IO, Any

SO_FAR = "so far"  # in the place of a failure's stage: not the reply yet, but the jobs that are done
WHILE = ("while",)  # in the place of a program: run the jobs after it only if its operand is one True

# Tensors of up to this many elements go to the kernel and stay there: they are shapes, indices and scalars.
SMALL_INTEGERS, SMALL_FLOATS = 256, 64
_INTEGERS = frozenset((2, 3, 4, 5, 6, 7, 9, 12, 13))


def is_small(element: int, size: int) -> bool:
    return size <= (SMALL_INTEGERS if element in _INTEGERS else SMALL_FLOATS)


class _Builtins(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        raise pickle.UnpicklingError(f"{module}.{name} is not part of the protocol")


def send(stream: IO[bytes], message: object) -> None:
    data = pickle.dumps(message, 4)
    stream.write(len(data).to_bytes(8, "little"))
    stream.write(data)
    stream.flush()


def receive(stream: IO[bytes]) -> Any:
    length = int.from_bytes(stream.read(8), "little")
    data = stream.read(length)
    if not length or len(data) < length:
        raise EOFError
    return _Builtins(io.BytesIO(data)).load()
