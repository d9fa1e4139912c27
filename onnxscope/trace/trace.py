"""The record of one run: every step, and a way to read every value."""

import threading
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any, Self

from onnxscope import words
from onnxscope.engine.interpreter import Interpreter, StepLimitError
from onnxscope.engine.runner import Runner
from onnxscope.errors import NotFoundError, not_found
from onnxscope.inputs.feeds import Feeds
from onnxscope.model.graph import Model
from onnxscope.summary import Summary
from onnxscope.trace.content import Content
from onnxscope.trace.steps import Frame, Iteration, Step, Value

Key = str | tuple[str, Iteration] | Value


class Trace:
    """Every step of a run. `trace["name"]` reads a value, and `trace["name", 2]` that of one iteration."""

    def __init__(self, model: Model, feeds: Feeds, runner: Runner, earlier: "Trace | None" = None) -> None:
        self.model = model
        self.feeds = feeds
        self.runner = runner
        self.backend = runner.backend
        self.interpreter = Interpreter(model, runner, earlier.steps if earlier else [])
        self.steps: list[Step] = self.interpreter.steps
        self.changes: tuple[str, ...] = ()  # what was edited since the model and the feeds were given
        self.ended = False  # nothing more can be recorded
        self.at_step_limit = False
        self._fed: dict[str, Content] = {
            name: earlier._fed[name]
            if earlier and name in earlier._fed and earlier.feeds.values[name] is value
            else Content.of(value)
            for name, value in feeds.values.items()
        }
        self._walk = self.interpreter.walk(self.interpreter.root, self.interpreter.bind_feeds(self._fed))

    def advance(self, halt: threading.Event) -> None:
        """Record until the run ends or `halt` is set. A later call goes on from there."""
        worker = self.runner.store.worker
        worker.recording = True
        try:
            for _ in self._walk:
                if halt.is_set() and not self.interpreter.has_results:
                    return
        except StepLimitError:
            self.at_step_limit = True
        finally:
            worker.recording = False
        self.ended = True

    @property
    def complete(self) -> bool:
        """False if an interrupt or the step limit cut the recording short."""
        return self.ended and not self.at_step_limit

    @property
    def progress(self) -> tuple[float, str]:
        return self.interpreter.passed / max(1, len(self.model.graph.nodes)), words.count(
            len(self.steps), "step"
        )

    @property
    def failures(self) -> list[Step]:
        return [step for step in self.steps if step.error]

    @property
    def results(self) -> list[Value | None]:
        """The records of the graph's outputs."""
        root, named = self.interpreter.root, self.interpreter.named
        return [
            next((v for v in named.get(d.name, ()) if v.frame is root), None)
            for d in self.model.graph.outputs
        ]

    @property
    def outputs(self) -> list[Any]:
        """The graph's outputs in order, with None for one that was never made."""
        return [value and self.read(value) for value in self.results]

    def find(self, key: Key, until: int | None = None, frame: Frame | None = None) -> Value:
        """The latest value of that name up to a step. In a function, names mean the function's own values."""
        if isinstance(key, Value):
            if key not in self.interpreter.named.get(key.name, ()):
                raise NotFoundError(f"That record of {key.name!r} belongs to another run. Ask by name.")
            return key
        name, iteration = key if isinstance(key, tuple) and len(key) == 2 else (key, None)
        values = self.interpreter.named.get(name, []) if isinstance(name, str) else []
        ahead = (
            not values
            and until is not None
            and not self.ended
            and any(name in node.outputs for node in self.model.nodes)
        )
        if not (values or ahead):
            raise self._never_made(name)
        if until is not None and iteration is None:
            values = values[: bisect_right(values, until, key=lambda value: value.at)]
            if not values:
                raise NotFoundError(
                    f"The value {name!r} has not been made yet at the cursor. Step on, or use .trace."
                )
        around = {self.interpreter.root, *(frame.chain if frame else ())}
        latest = None
        for value in reversed(values):
            if value.frame.is_in(iteration):
                if value.frame in around:
                    return value
                latest = latest or value
        if latest is None:
            raise NotFoundError(f"The value {name!r} was not made in iteration {iteration}.")
        return latest

    def _never_made(self, name: object) -> NotFoundError:
        nodes = self.model.nodes
        if maker := next((node for node in nodes if name in node.outputs), None):
            return NotFoundError(f"The value {name!r} was never made: {maker} failed or did not run.")
        if named := next((node for node in nodes if node.name == name and node.outputs), None):
            return NotFoundError(f"{name!r} is a node. Its result is the value {named.outputs[0]!r}.")
        return not_found("value", name, self.interpreter.named)

    def read(self, value: Value) -> Any:
        return self.runner.store.read(value.content)

    def summary(self, value: Value) -> Summary:
        return self.runner.store.summary(value.content)

    def __getitem__(self, key: Key) -> Any:
        return self.read(self.find(key))

    def __contains__(self, name: object) -> bool:
        return name in self.interpreter.named

    def __iter__(self) -> Iterator[str]:
        return iter(list(self.interpreter.named))

    def close(self) -> None:
        """End the worker. Reading a large value afterwards starts it again."""
        self.runner.store.worker.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "" if self.complete else ", cut short"
        steps = words.count(len(self.steps), "step")
        return words.plain(f"<Trace of {self.model.name}: {steps}, {len(self.failures)} failed{state}>")
