"""The worker: compile this model, run it on these values, hand over that value. It decides nothing."""

from __future__ import annotations

import importlib
import math
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from onnxscope.runtime import protocol, values
from onnxscope.runtime.adapters import Adapter, Program
from onnxscope.summary import summarize

_MOMENT = 0.1  # seconds after which the kernel gets an answer, so that it can show progress or pause


class RefusalError(Exception):
    """The stage at which a command failed, and why."""


class Server:
    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter
        self.programs: dict[int, Program] = {}
        self.kept: dict[int, Any] = {}
        self.handles = 0
        self.finished: list[tuple[float, list[Any]]] = []  # the jobs of the current request
        self.settings: dict[str, Any] = {}

    def begin(self, settings: dict[str, Any]) -> str:
        self.programs.clear()
        self.kept.clear()
        self.settings = settings
        return self.adapter.begin(settings)

    def compile(
        self, key: int, model: bytes | str, options: dict[str, Any], forget: list[int]
    ) -> list[str] | None:
        for old in forget:
            del self.programs[old]
        self.programs[key] = self.adapter.compile(model, options)
        return self.programs[key].types

    def run(
        self, jobs: list[tuple[Any, list[Any]]], drop: list[int], room: int
    ) -> list[tuple[float, list[Any]]]:
        """Run jobs in order, as many as take a moment and `room` bytes.

        Only a failure of the first is reported.
        """
        for handle in drop:
            del self.kept[handle]
        made: list[list[Any]] = []
        replies = self.finished
        due = time.perf_counter() + _MOMENT
        for key, operands in jobs:
            try:
                given = [self._value(operand, made) for operand in operands]
                if key == protocol.WHILE and given[0].item() is not True:
                    break
                seconds, results = (0.0, []) if key == protocol.WHILE else self._job(key, given)
            except Exception:
                if not replies:
                    raise
                break
            made.append(results)
            replies.append((seconds, [self._describe(result) for result in results]))
            room -= sum([getattr(result, "nbytes", 0) for result in results])
            if room < 0 or time.perf_counter() > due:
                break
        return replies

    def _job(self, key: int | tuple[Any, ...], given: list[Any]) -> tuple[float, list[Any]]:
        started = time.perf_counter()
        results = self.programs[key].run(given) if isinstance(key, int) else [_rearrange(given, *key)]
        seconds = time.perf_counter() - started
        for result in results:
            if getattr(result, "nbytes", 0) > self.settings["tensor"]:
                raise RefusalError(
                    "limit", f"Its result has the shape {list(result.shape)}, above the size limit."
                )
        return seconds, results

    def put(self, element: int, shape: tuple[int, ...], *source: Any) -> int:
        return self._keep((values.tensor if len(source) == 1 else values.from_file)(element, shape, *source))

    def get(self, handle: int) -> Any:
        return values.message(self.kept[handle])[2]

    def _keep(self, value: Any) -> int:
        self.handles += 1
        self.kept[self.handles] = value
        return self.handles

    def _value(self, operand: Any, made: list[list[Any]]) -> Any:
        if isinstance(operand, int):
            return self.kept[operand]
        if isinstance(operand, tuple):
            if len(operand) == 2:
                return made[operand[0]][operand[1]]
            return values.tensor(*operand) if len(operand) == 3 else values.from_file(*operand)
        if isinstance(operand, list):
            return [self._value(item, made) for item in operand]
        return operand and operand["map"]

    def _describe(self, result: Any) -> Any:
        """A small tensor goes whole. A large one stays, as `(element, shape, None, handle, summary)`."""
        if isinstance(result, np.ndarray):
            element = values.ELEMENTS.get(result.dtype, values.STRING)
            if protocol.is_small(element, result.size):
                return values.message(result)
            return element, result.shape, None, self._keep(result), tuple(summarize(result))
        if isinstance(result, values.Raw):
            if protocol.is_small(result.element, math.prod(result.shape)):
                return values.message(result)
            return result.element, result.shape, None, self._keep(result), None
        if isinstance(result, list):
            return [self._describe(item) for item in result]
        return None if result is None else {"map": result}


def _rearrange(given: list[Any], how: str, axis: int, index: int = 0) -> Any:
    """What Loop and Scan do between iterations: take one slice, or stack the results."""
    first = given[0]
    raw = isinstance(first, values.Raw)
    if raw:
        width = first.data.size // max(1, math.prod(first.shape)) or 1
        given = [item.data.view(f"u{width}").reshape(item.shape) for item in given]
    array = np.array(given[0].take(index, axis), given[0].dtype) if how == "take" else np.stack(given, axis)
    return values.Raw(first.element, array.shape, array.reshape(-1).view(np.uint8)) if raw else array


def _watch(parent: int, report: Callable[[], None]) -> None:
    """During a long kernel, only this notices that the parent is gone, or tells it what is done."""
    while os.getppid() == parent:
        time.sleep(0.2)
        with suppress(OSError):
            report()
    os._exit(1)


def _limit(memory: int) -> None:
    with suppress(ImportError, ValueError, OSError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))


def main(runtime: str, parent: int, memory: int) -> None:
    parent = parent if os.name == "posix" else os.getppid()  # on Windows, a launcher may stand between
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a runtime prints must not land among the replies
    server = Server(importlib.import_module(f"onnxscope.runtime.adapters.{runtime}").Runtime())
    sending = threading.Lock()

    def report() -> None:
        with sending:
            if server.finished:
                protocol.send(replies, (protocol.SO_FAR, list(server.finished)))

    threading.Thread(target=_watch, args=(parent, report), daemon=True).start()
    _limit(memory)
    np.seterr(all="ignore")
    while True:
        try:
            command, *arguments = protocol.receive(requests)
        except EOFError:
            os._exit(0)
        try:
            reply = (None, getattr(server, command)(*arguments))
        except RefusalError as refusal:
            reply = refusal.args
        except Exception as error:  # whatever a runtime raises is the outcome of the command
            reply = (command, str(error) or type(error).__name__)
        with sending:
            server.finished = []
            protocol.send(replies, reply)
