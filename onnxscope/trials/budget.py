"""Bound the runs that are made for one report.

Runs and their work are counted, so that a busy machine comes to the same end as an idle one. The clock only
stops what the count has misjudged, such as a Loop that other feeds make endless.
"""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from time import monotonic

import numpy as np
from onnx import TensorProto

from onnxscope.base import jobs, words
from onnxscope.base.limits import Limits, how_to_raise
from onnxscope.inputs.resizing import FeedValues
from onnxscope.model.graph import Model
from onnxscope.trace.steps import Step
from onnxscope.trace.trace import Trace

_ASKED = 30  # a repair that was asked for gets so many times the work of a report's own tries
# A unit of work is about a millisecond. These say how much of each thing fits into one.
_PRODUCTS, _NUMBERS_MOVED, _WEIGHTS_LOADED = 3e7, 5e5, 2e5
_NODES_RUN, _NODES_STEPPED, _NODES_LOADED, NODES_WALKED = 100, 5, 5, 20
# What a browser adds, in units. It compiles its shaders anew for each model and each shape.
_PAGE_LOAD, _PAGE_RUN, _PAGE_STEP = 500, 250, 10


class OutOfTriesError(Exception):
    """No further run may be made. The budget says why."""


class Budget:
    def __init__(self, limits: Limits, is_asked_for: bool) -> None:
        self._clock = "repair_seconds" if is_asked_for else "try_seconds"
        self._limits = {
            "tries": limits.tries,
            "work": limits.work * (_ASKED if is_asked_for else 1),
            self._clock: getattr(limits, self._clock),
        }
        self._spent = dict.fromkeys(self._limits, 0.0)
        self._halt, self._is_bounded = threading.Event(), True
        self.stop = threading.Event()  # halted, or stopped by the clock
        self.ended_by = ""  # the limit that has refused a run

    @property
    def made(self) -> int:
        return int(self._spent["tries"])

    @property
    def is_half_spent(self) -> bool:
        return any(2 * self._spent[limit] > self._limits[limit] for limit in ("tries", "work"))

    @property
    def is_stopped_by_clock(self) -> bool:
        return self.ended_by == self._clock

    @property
    def why_ended(self) -> str:
        """A clause, with the way to raise that limit."""
        limit = self._limits[self.ended_by]
        reached = {
            "tries": f"the limit of {words.count(limit, 'run')} was reached",
            "work": "the limit on their work was reached",
            self._clock: f"the clock stopped them after {words.count(limit, 'second')}",
        }
        return f"{reached[self.ended_by]}; {how_to_raise(self.ended_by)}"

    @contextmanager
    def running(self, halt: threading.Event, interrupt: Callable[[], None], bounded: bool) -> Iterator[None]:
        """What is spent in a block that is halted is given back, since that block is begun again."""
        before, ended = (dict(self._spent), self.ended_by), threading.Event()
        self._halt, self._is_bounded = halt, bounded
        self.stop.clear()
        watch = threading.Thread(
            target=self._watch, args=(ended, interrupt), name="onnxscope-tries", daemon=True
        )
        watch.start()
        try:
            yield
        finally:
            ended.set()
            watch.join()
            if halt.is_set() or not bounded:
                self._spent, self.ended_by = before

    @contextmanager
    def at_most(self, tries: int) -> Iterator[None]:
        """Let a block have only some of the runs. That they run out there does not end the others."""
        whole = self._limits["tries"]
        self._limits["tries"] = min(whole, self.made + tries)
        try:
            yield
        finally:
            self._limits["tries"] = whole
            self.ended_by = "" if self.ended_by == "tries" and self.made < whole else self.ended_by

    def spend(self, work: float, tries: int = 0) -> None:
        """Raises OutOfTriesError, and spends nothing, if that is more than is left."""
        self.check()
        asked = {"tries": tries, "work": work}
        for limit, amount in asked.items() if self._is_bounded else ():
            if self._spent[limit] + amount > self._limits[limit]:
                self.ended_by = limit
                raise OutOfTriesError
        for limit, amount in asked.items():
            self._spent[limit] += amount
        jobs.tell(None, f"run {self.made:,}" if self.made else "")

    def check(self) -> None:
        """Raises OutOfTriesError if the work was halted or stopped."""
        jobs.check()
        if self._halt.is_set() or self.stop.is_set() or self.is_stopped_by_clock:
            raise OutOfTriesError

    def _watch(self, ended: threading.Event, interrupt: Callable[[], None]) -> None:
        """One node can take very long, so a stop also ends the run that is under way."""
        start = monotonic() - self._spent[self._clock]
        while not ended.wait(0.05):
            self._spent[self._clock] = monotonic() - start
            if self._is_bounded and self._spent[self._clock] > self._limits[self._clock]:
                self.ended_by = self._clock
            if self._halt.is_set() or self.is_stopped_by_clock:
                self.stop.set()
                interrupt()


class Costs:
    """The work of a model's runs, estimated from sizes alone."""

    def __init__(self, model: Model, feeds: FeedValues, trace: Trace | None) -> None:
        self._in_browser = bool(trace and trace.backend.web)
        self._model, self._feeds, self._steps = model, feeds, trace.steps if trace else []

    def loading(self) -> float:
        work = len(self._model.nodes) / _NODES_LOADED + self._weights / _WEIGHTS_LOADED
        return work + _PAGE_LOAD * self._in_browser

    def run(self, feeds: FeedValues) -> float:
        """The recorded run may have failed early, so the weights and the feeds give a second estimate."""
        numbers, ids = _counts(feeds)
        growth = (1 + numbers) / (1 + _counts(self._feeds)[0])
        guessed = self._weights * ids / _PRODUCTS + numbers * min(self._nodes, 100) / _NUMBERS_MOVED
        work = 1 + self._nodes / _NODES_RUN + max(guessed, self._recorded * growth)
        return work + _PAGE_RUN * self._in_browser

    def stepping(self, feeds: FeedValues) -> float:
        return (
            self._nodes / _NODES_STEPPED + self._nodes * _PAGE_STEP * self._in_browser + 2 * self.run(feeds)
        )

    @property
    def _nodes(self) -> int:
        return max(len(self._model.nodes), len(self._steps))

    @cached_property
    def _weights(self) -> int:
        held = [node.attribute("value") for node in self._model.nodes if node.is_constant]
        held += self._model.graph.initializers.values()
        return sum(math.prod(tensor.dims) for tensor in held if isinstance(tensor, TensorProto))

    @cached_property
    def _recorded(self) -> float:
        return sum(_work_of(step) for step in self._steps if not step.spec.is_constant)


def _counts(feeds: FeedValues) -> tuple[int, int]:
    """How many numbers the feeds hold, and how many the largest that may hold token ids."""
    arrays = [feed for feed in feeds.values() if isinstance(feed, np.ndarray)]
    ids = [array.size for array in arrays if array.dtype.kind == "i" and array.ndim <= 2]
    return sum(array.size for array in arrays), max(ids, default=1)


def _work_of(step: Step) -> float:
    made, products = sum(math.prod(value.shape) for value in step.outputs), 0
    if made and len(step.inputs) > 1 and step.op.startswith("Conv"):
        products = math.prod(step.inputs[1].shape[1:])
    elif made and step.inputs and step.op.startswith(("MatMul", "Gemm")):
        products = math.prod(step.inputs[0].shape[-1:])
    return made / _NUMBERS_MOVED + made * products / _PRODUCTS
