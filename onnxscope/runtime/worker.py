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
from dataclasses import asdict
from typing import Any

import numpy as np

from onnxscope.base import system
from onnxscope.base.summary import summarize
from onnxscope.runtime import protocol, values
from onnxscope.runtime.adapters import Adapter, Program
from onnxscope.runtime.adapters.messages import of_any_runtime
from onnxscope.runtime.failure import Failure, RefusedError
from onnxscope.runtime.protocol import Tagged

_MOMENT = 0.1  # seconds after which the kernel gets an answer, so that it can show progress or pause
Task = tuple[Tagged, list[Tagged]]
Finished = tuple[float, list[Tagged]]  # the seconds that a task took, and its results


class Server:
    """Each public method is a command."""

    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter
        self.programs: dict[int, Program] = {}
        self.kept: dict[int, Any] = {}
        self.handles = 0
        self.finished: list[Finished] = []  # the tasks of the current request
        self.settings: dict[str, Any] = {}

    def begin(self, settings: dict[str, Any]) -> str:
        self.programs.clear()
        self.kept.clear()
        self.settings = settings
        return self.adapter.begin(settings)

    def compile(
        self, key: int, model: list[Any] | bytes | str, options: dict[str, Any], forget: list[int]
    ) -> list[str] | None:
        for old in forget:
            del self.programs[old]
        whole = values.joined(model) if isinstance(model, list) else model
        self.programs[key] = self.adapter.compile(whole, options)
        return self.programs[key].types

    def providers(self, key: int) -> tuple[Any, ...]:
        """The fields of a program's ProviderUse, where the runtime has execution providers."""
        return tuple(getattr(self.programs[key], "providers", ()))

    def optimizer_passes(self) -> list[str]:
        return list(getattr(self.adapter, "optimizer_passes", list)())

    def about(self) -> dict[str, Any]:
        """Of a runtime in a browser: its version, its bundle, the browser and the adapter."""
        return dict(getattr(self.adapter, "about", {}))

    def installation_fault(self) -> str:
        return str(getattr(self.adapter, "installation_fault", ""))

    def run(self, tasks: list[Task], drop: list[int], room: int) -> list[Finished]:
        """Run tasks in order, as many as take a moment and `room` bytes.

        Only a failure of the first is reported.
        """
        for handle in drop:
            del self.kept[handle]
        made: list[list[Any]] = []
        due = time.perf_counter() + _MOMENT
        for action, operands in tasks:
            try:
                given = [self._value(operand, made) for operand in operands]
                if action[0] == protocol.WHILE and given[0].item() is not True:
                    break
                seconds, results = self._perform(action, given)
            except Exception:
                if not self.finished:
                    raise
                break
            made.append(results)
            self.finished.append((seconds, [self._describe(result) for result in results]))
            room -= sum([getattr(result, "nbytes", 0) for result in results])
            if room < 0 or time.perf_counter() > due:
                break
        return self.finished

    def put(self, operand: Tagged) -> int:
        return self._keep(self._value(operand, []))

    def get(self, handle: int) -> Any:
        *_, data = values.message(self.kept[handle])
        return data

    def _perform(self, action: Tagged, given: list[Any]) -> tuple[float, list[Any]]:
        if action[0] == protocol.WHILE:
            return 0.0, []
        started = time.perf_counter()
        if action[0] == protocol.PROGRAM:
            results = self.programs[action[1]].run(given)
        else:
            results = [_rearrange(given, *action)]
        seconds = time.perf_counter() - started
        for result in results:
            if getattr(result, "nbytes", 0) > self.settings["tensor"]:
                message = f"Its result has the shape {list(result.shape)}, above the size limit."
                raise RefusedError(Failure("limit", message, "tensor"))
        return seconds, results

    def _keep(self, value: Any) -> int:
        self.handles += 1
        self.kept[self.handles] = value
        return self.handles

    def _value(self, operand: Tagged, made: list[list[Any]]) -> Any:
        tag = operand[0]
        if tag == protocol.EARLIER:
            return made[operand[1]][operand[2]]
        if tag == protocol.TENSOR:
            return values.tensor(*operand[1:])
        if tag == protocol.HANDLE:
            return self.kept[operand[1]]
        if tag == protocol.FILE:
            return values.from_file(*operand[1:])
        if tag == protocol.SEQUENCE:
            return [self._value(item, made) for item in operand[1]]
        return operand[1] if tag == protocol.MAP else None

    def _describe(self, result: Any) -> Tagged:
        """A small tensor goes to the kernel whole. A large one stays here."""
        if isinstance(result, np.ndarray):
            element = values.ELEMENTS.get(result.dtype, values.STRING)
            if protocol.is_small(element, result.size):
                return protocol.TENSOR, *values.message(result)
            return protocol.KEPT, element, result.shape, self._keep(result), tuple(summarize(result))
        if isinstance(result, values.Raw):
            if protocol.is_small(result.element, math.prod(result.shape)):
                return protocol.TENSOR, *values.message(result)
            return protocol.KEPT, result.element, result.shape, self._keep(result), None
        if isinstance(result, list):
            return protocol.SEQUENCE, [self._describe(item) for item in result]
        return (protocol.NOTHING,) if result is None else (protocol.MAP, result)


def _rearrange(given: list[Any], how: str, axis: int, index: int = 0) -> Any:
    """What Loop and Scan do between iterations: take one slice, or stack the results."""
    first = given[0]
    raw = isinstance(first, values.Raw)
    if raw:
        width = first.data.size // max(1, math.prod(first.shape)) or 1
        given = [item.data.view(f"u{width}").reshape(item.shape) for item in given]
    if how == protocol.TAKE:
        array = np.array(given[0].take(index, axis), given[0].dtype)
    else:
        array = np.stack(given, axis)
    return values.Raw(first.element, array.shape, array.reshape(-1).view(np.uint8)) if raw else array


def _answer(server: Server, command: str, *arguments: Any) -> Tagged:
    try:
        return protocol.DONE, getattr(server, command)(*arguments)
    except RefusedError as refusal:
        failure = refusal.failure
    except Exception as error:  # whatever a runtime raises is the outcome of the command
        failure = server.adapter.explain(error, "compile" if command == "compile" else "run")
    return protocol.FAILED, asdict(failure)


def _watch(parent: int, memory: int, report: Callable[[], None]) -> None:
    """During a long kernel, only this notices that the parent is gone, or tells it what is done."""
    parent_lives = system.life_of(parent)
    while parent_lives():
        time.sleep(0.2)
        with suppress(OSError):
            report()
        if system.is_above_cap(memory):
            os._exit(protocol.NO_MEMORY)
    os._exit(1)


def main(runtime: str, parent: int, memory: int, ahead: str = "") -> None:
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a runtime prints must not land among the replies
    replies.write(protocol.HELLO)
    try:
        adapter = importlib.import_module(f"onnxscope.runtime.adapters.{runtime}").Runtime()
    except ImportError as error:
        protocol.receive(requests)
        protocol.send(replies, (protocol.FAILED, asdict(of_any_runtime(error, "compile"))))
        return
    server, sending = Server(adapter), threading.Lock()

    def report() -> None:
        with sending:
            if server.finished:
                protocol.send(replies, (protocol.SO_FAR, list(server.finished)))

    threading.Thread(target=_watch, args=(parent, memory, report), daemon=True).start()
    system.confine(memory)
    np.seterr(all="ignore")
    if ahead:
        adapter.load_ahead(ahead)
    while True:
        try:
            reply = _answer(server, *protocol.receive(requests))
            with sending:
                server.finished = []
                protocol.send(replies, reply)
        except EOFError:
            os._exit(0)
        except MemoryError:  # in the middle of a message, so the conversation cannot go on
            os._exit(protocol.NO_MEMORY)
