"""The record of one run: every step, and a way to read every value."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

from onnxscope.base import words
from onnxscope.base.errors import NotFoundError, not_found
from onnxscope.base.summary import Summary
from onnxscope.inputs.feeds import Feeds
from onnxscope.model.graph import Model, Node
from onnxscope.model.weights import UnreadableError
from onnxscope.runtime.backend import Backend
from onnxscope.runtime.providers import ProviderUse
from onnxscope.trace.content import Content
from onnxscope.trace.steps import Frame, Iteration, Repetition, Step, Value

Key = str | tuple[str, Iteration] | Value


class Reader(Protocol):
    """All that a trace needs of whatever keeps its large values."""

    def read(self, content: Content) -> Any:
        """A read-only array, a list for a sequence, a dict for a map, or None."""

    def summary(self, content: Content) -> Summary: ...

    def close(self) -> None:
        """Free what can be had again later."""


@dataclass(eq=False, repr=False)
class Trace:
    """Every step of a run. `trace["name"]` reads a value, and `trace["name", 2]` that of one iteration.

    A recorder fills it. While that goes on, its lists only grow.
    """

    model: Model
    feeds: Feeds
    backend: Backend
    _reader: Reader
    changes: tuple[str, ...] = ()  # what was edited since the model and the feeds were given
    steps: list[Step] = field(default_factory=list)
    named: dict[str, list[Value]] = field(default_factory=dict)  # each name's values, in order
    unreadable: dict[str, UnreadableError] = field(default_factory=dict)  # weights, by name
    runtime: str = ""  # its name and version, once it has run a node
    placed: dict[Node, ProviderUse] = field(default_factory=dict)  # in a browser: what has run each node
    ended: bool = False  # nothing more can be recorded
    at_step_limit: bool = False
    repetition: Repetition | None = None  # of the endless Loop at which the recording was stopped
    root: Frame = field(init=False)  # the run of the main graph
    latest_frame: Frame = field(init=False)  # where the recording is, or where it stopped

    def __post_init__(self) -> None:
        self.root = self.latest_frame = Frame(self.model.graph)

    @property
    def complete(self) -> bool:
        """False if an interrupt, the step limit or an endless Loop cut the recording short."""
        return self.ended and not self.was_stopped

    @property
    def was_stopped(self) -> bool:
        """Whether the recording was ended for good before the model's end."""
        return self.at_step_limit or self.repetition is not None

    @property
    def failures(self) -> list[Step]:
        return [step for step in self.steps if step.failure]

    @property
    def results(self) -> list[Value | None]:
        """The records of the graph's outputs."""
        return [
            next((value for value in self.named.get(declared.name, ()) if value.frame is self.root), None)
            for declared in self.model.graph.outputs
        ]

    @property
    def outputs(self) -> list[Any]:
        """The graph's outputs in order, with None for one that was never made."""
        return [value and self.read(value) for value in self.results]

    def find(self, key: Key, until: int | None = None, frame: Frame | None = None) -> Value:
        """The latest value of that name up to a step. In a function, names mean the function's own values."""
        if isinstance(key, Value):
            if key not in self.named.get(key.name, ()):
                raise NotFoundError(f"That record of {key.name!r} belongs to another run. Ask by name.")
            return key
        name, iteration = key if isinstance(key, tuple) and len(key) == 2 else (key, None)
        values = self._made_until(name, until if iteration is None else None)
        around = {self.root, *(frame.chain if frame else ())}
        latest = None
        for value in reversed(values):
            if value.frame.is_in(iteration):
                if value.frame in around:
                    return value
                latest = latest or value
        if latest is None:
            raise NotFoundError(f"The value {name!r} was not made in iteration {iteration}.")
        return latest

    def _made_until(self, name: object, until: int | None) -> list[Value]:
        """The values of that name up to a step. Raises NotFoundError if there are none."""
        values = self.named.get(name, []) if isinstance(name, str) else []
        if not values:
            may_come = until is not None and not self.ended
            if not (may_come and any(name in node.outputs for node in self.model.nodes)):
                raise self._never_made(name)
        if until is not None:
            values = values[: bisect_right(values, until, key=lambda value: value.at)]
        if not values:
            raise NotFoundError(
                f"The value {name!r} has not been made yet at the cursor. Step on, or use .trace."
            )
        return values

    def _never_made(self, name: object) -> NotFoundError:
        nodes = self.model.nodes
        if maker := next((node for node in nodes if name in node.outputs), None):
            return NotFoundError(f"The value {name!r} was never made: {maker} failed or did not run.")
        if named := next((node for node in nodes if node.name == name and node.outputs), None):
            return NotFoundError(f"{name!r} is a node. Its result is the value {named.outputs[0]!r}.")
        return not_found("value", name, self.named)

    def read(self, value: Value) -> Any:
        return self._reader.read(value.content)

    def read_content(self, content: Content) -> Any:
        """For what has no name, such as one tensor of a sequence."""
        return self._reader.read(content)

    def summary(self, value: Value) -> Summary:
        return self._reader.summary(value.content)

    def __getitem__(self, key: Key) -> Any:
        return self.read(self.find(key))

    def __contains__(self, name: object) -> bool:
        return name in self.named

    def __iter__(self) -> Iterator[str]:
        return iter(list(self.named))

    def close(self) -> None:
        """End the worker. Reading a large value afterwards starts it again."""
        self._reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "" if self.complete else ", cut short"
        steps = words.count(len(self.steps), "step")
        return words.plain(f"<Trace of {self.model.name}: {steps}, {len(self.failures)} failed{state}>")


def producer(value: Value) -> Step | None:
    """None for a feed or a weight. An input of a body was made by whatever was passed to it."""
    while value.step is None and value.sources and value.role != "counter":
        value = value.sources[0]
    return value.step


def consumers(trace: Trace, value: Value) -> list[Step]:
    """The steps that read this very value, also from inside a body, in the order in which they ran."""
    return [step for step in trace.steps[max(value.at, 0) :] if value in step.operands]
