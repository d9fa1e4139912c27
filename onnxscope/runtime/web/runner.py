"""The kernel's side of one runner in the page: requests, replies, and the tensors in them."""

import json
import math
import queue
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from onnxscope.runtime import values
from onnxscope.runtime.web.tab import Tab
from onnxscope.runtime.web_setup import TYPES

_ELEMENTS = {name: code for code, name in TYPES.items()}
_ALIGNMENT = 8
# An operand is mostly a recent result, so both sides keep the latest blobs of these sizes. So says runner.js.
_KEPT_SIZES, _MOST_KEPT = range(2**13, 2**22), 16
Reply = dict[str, Any]


class GoneError(Exception):
    """The runner has ended in the middle of a request."""


class Runner:
    """`go_on` is called while it waits, and raises to end that."""

    def __init__(self, tab: Tab, go_on: Callable[[], None]) -> None:
        self._tab, self._go_on = tab, go_on
        self._line, self._is_ready = tab.start_runner(go_on), False
        self._recent: deque[bytes] = deque(maxlen=_MOST_KEPT)

    def ask(self, request: Reply, blobs: Sequence[Any] = ()) -> tuple[Reply, list[memoryview]]:
        if not self._is_ready:
            self._is_ready = bool(self._receive())
        places = [self._place(blob) for blob in blobs]
        sent = [blob if place is None else b"" for blob, place in zip(blobs, places, strict=True)]
        self._line.send(_packed(request | {"recent": places}, sent))
        reply, results = _unpacked(self._receive())
        self._recent.extend(bytes(blob) for blob in (*sent, *results) if len(blob) in _KEPT_SIZES)
        return reply, results

    def _place(self, blob: Any) -> int | None:
        """Of the same bytes among the recent ones."""
        if len(blob) in _KEPT_SIZES:
            with suppress(ValueError):
                return self._recent.index(bytes(blob))
        return None

    def _receive(self) -> bytes:
        while True:
            self._go_on()
            with suppress(queue.Empty):
                message = self._line.received.get(timeout=0.05)
                if not isinstance(message, bytes):
                    raise GoneError
                return message
            if self._line.socket is None and self._tab.site.page is None:
                raise GoneError

    def close(self) -> None:
        self._tab.end_runner(self._line)


def _packed(header: Reply, blobs: Sequence[Any]) -> bytes:
    """The header's length, the header, and the blobs, each of them aligned for a typed array."""
    text = json.dumps(header | {"sizes": [len(blob) for blob in blobs]}).encode()
    parts = [len(text).to_bytes(_ALIGNMENT, "little")]
    for part in (text, *blobs):
        parts += [part, bytes(-len(part) % _ALIGNMENT)]
    return b"".join(parts)


def _unpacked(message: bytes) -> tuple[Reply, list[memoryview]]:
    end = _ALIGNMENT + int.from_bytes(message[:4], "little")
    header, blobs = json.loads(message[_ALIGNMENT:end]), []
    for size in header["sizes"]:
        start = end + -end % _ALIGNMENT
        blobs.append(memoryview(message)[start : (end := start + size)])
    return header, blobs


def is_passable(value: Any) -> bool:
    if isinstance(value, values.Raw):
        return value.element in TYPES
    return isinstance(value, np.ndarray) and values.ELEMENTS.get(value.dtype, values.STRING) in TYPES


def described(value: Any) -> tuple[Reply, Any]:
    """A tensor for a header, and its blob."""
    if isinstance(value, values.Raw):
        return {"type": TYPES[value.element], "dims": value.shape}, value.data.data
    if value.dtype.kind in "OUS":
        return {"type": "string", "dims": value.shape, "strings": values.message(value)[2]}, b""
    data = np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
    return {"type": TYPES[values.ELEMENTS[value.dtype]], "dims": value.shape}, data


def tensor(description: Reply, blob: memoryview) -> Any:
    element, shape = _ELEMENTS[description["type"]], tuple(description["dims"])
    if element in values.DTYPES and element != values.STRING:
        blob = blob[: math.prod(shape) * values.DTYPES[element].itemsize]
    return values.tensor(element, shape, description.get("strings", blob))
