"""What the kernel and the worker say to each other.

Messages hold Python's built-in types alone, because the worker may be another Python with another NumPy.
Every part of a message is a tuple that begins with its tag.

- A request is `(command, *arguments)`, where the command is a method of the worker's `Server`.
- A reply is `(DONE, answer)`, `(FAILED, the fields of a Failure)`, or `(SO_FAR, the tasks that are done)`.
- An action is `(PROGRAM, key)`, `(TAKE, axis, index)`, `(STACK, axis)` or `(WHILE,)`.
- A value is `(TENSOR, element, shape, data)`, `(SEQUENCE, values)`, `(MAP, dict)` or `(NOTHING,)`.
- An operand is a value, `(HANDLE, handle)`, `(EARLIER, task, output)` for a result of the same request, or
  `(FILE, element, shape, path, offset, length)` for a weight to read.
- A result is a value, or `(KEPT, element, shape, handle, summary)` for a tensor that stays in the worker.

A task is an action with its operands. The tasks after a `WHILE` run only if its operand is one True.
"""

from __future__ import annotations

import pickle
from typing import IO, Any

Tagged = tuple[Any, ...]

DONE, FAILED, SO_FAR = "done", "failed", "so far"
PROGRAM, TAKE, STACK, WHILE = "program", "take", "stack", "while"
TENSOR, SEQUENCE, MAP, NOTHING = "tensor", "sequence", "map", "nothing"
HANDLE, EARLIER, FILE, KEPT = "handle", "earlier", "file", "kept"
HELLO = b"onnxscope worker\n"  # before it, Python's start may have printed anything
NO_MEMORY = 12  # the exit status of a worker that has no room for a message

# Tensors of up to this many elements go to the kernel and stay there: they are shapes, indices and scalars.
SMALL_INTEGERS, SMALL_FLOATS = 256, 64
_INTEGERS = frozenset((2, 3, 4, 5, 6, 7, 9, 12, 13))


def is_small(element: int, size: int) -> bool:
    return size <= (SMALL_INTEGERS if element in _INTEGERS else SMALL_FLOATS)


class _Builtins(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        raise pickle.UnpicklingError(f"{module}.{name} is not part of the protocol")


def send(stream: IO[bytes], message: object) -> None:
    """Pickle writes a tensor's bytes straight to the stream, and reads them from there, with no copy."""
    pickle.dump(message, stream, 4)
    stream.flush()


def await_hello(stream: IO[bytes]) -> None:
    while not (line := stream.readline()).endswith(HELLO):
        if not line:
            raise EOFError


def receive(stream: IO[bytes]) -> Any:
    try:
        return _Builtins(stream).load()
    except pickle.UnpicklingError as error:
        if "truncated" in str(error):  # the other side has ended in mid-message
            raise EOFError from None
        raise
