"""Run changes of one model or its feeds. The runner owns the sessions, and the budget of one report."""

import copy
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from onnxscope.base.tensors import Array
from onnxscope.comparing.kinds import HaltedError, Reference, ReferenceFailedError
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.report import diagnose
from onnxscope.engine.plain import PlainSession
from onnxscope.engine.record import Recorder
from onnxscope.inputs.feeds import Feeds
from onnxscope.inputs.resizing import FeedValues
from onnxscope.model.edit import edited
from onnxscope.model.graph import Model
from onnxscope.runtime import pool
from onnxscope.runtime.backend import INT32, Backend
from onnxscope.runtime.process import StoppedError
from onnxscope.trace.content import Outcome
from onnxscope.trace.trace import Trace
from onnxscope.trials.budget import NODES_WALKED, Budget, Costs, OutOfTriesError
from onnxscope.trials.change import Change, Look, Observation
from onnxscope.trials.reruns import with_reruns
from onnxscope.trials.second_opinion import with_second_opinion

_MOST_SESSIONS = 2  # each holds the model's weights


class Runner:
    """It runs only inside `working`. Each run raises OutOfTriesError once the budget allows no more."""

    def __init__(
        self,
        model: Model,
        feeds: Feeds,
        backend: Backend,
        recorder: Recorder | None = None,  # without it, a change gets plain runs only
        is_asked_for: bool = False,
    ) -> None:
        self.budget = Budget(backend.limits, is_asked_for)
        self._model, self._feeds, self._backend, self._recorder = model, feeds, backend, recorder
        self._costs = Costs(model, feeds.values, recorder.trace if recorder else None)
        # The key holds the identities of a change's parts, and the value keeps those alive.
        self._sessions: dict[object, tuple[Change, PlainSession]] = {}
        self._loaded: list[PlainSession] = []  # one at most, which `going_on` shares too
        self._stepping = threading.Event()

    @staticmethod
    def beside(recorder: Recorder, is_asked_for: bool = False) -> "Runner":
        trace = recorder.trace
        return Runner(trace.model, trace.feeds, trace.backend, recorder, is_asked_for)

    def going_on(self, seen: Observation) -> "Runner":
        """For changes on top of one that was stepped through. It shares this one's budget and sessions."""
        assert seen.stepped
        runner, recorder = copy.copy(self), seen.stepped[0]
        runner._model, runner._feeds, runner._recorder = recorder.trace.model, recorder.trace.feeds, recorder
        runner._costs = Costs(runner._model, runner._feeds.values, recorder.trace)
        return runner

    @contextmanager
    def working(
        self, halt: threading.Event | None = None, bounded: bool = True, loaded: PlainSession | None = None
    ) -> Iterator[None]:
        """Only the few runs that a verdict needs are not `bounded`. A `loaded` session saves making one."""
        self._loaded += [loaded] if loaded else []
        with pool.reusing():
            try:
                with self.budget.running(halt or threading.Event(), self._interrupt, bounded):
                    yield
            finally:
                self._close_sessions(0)
                while self._loaded:
                    self._loaded.pop().close()

    def run(self, change: Change, look: Look = "outputs", tries: int = 1) -> Observation:
        """With `tries=0` it is a part of the try before it, and only its work counts."""
        change = replace(change, model=change.model or self._model)
        feeds = self._feeds.given if change.feeds is None else change.feeds
        work = self._costs.stepping(feeds) if look == "report" else self._costs.run(feeds)
        self.budget.spend(work + (0 if _key(change) in self._sessions else self._costs.loading()), tries)
        try:
            seen = self._observed(change, feeds, look)
        except (StoppedError, HaltedError):
            raise OutOfTriesError from None
        self.budget.check()
        return seen

    def step(self, model: Model, feeds: FeedValues) -> Trace:
        """Step through a few nodes of another model, with no plain run. Only its work counts."""
        self.budget.spend(len(model.nodes) / NODES_WALKED, 0)
        return self._recorded(model, feeds, "").trace

    def ask(self, reference: Reference, feeds: FeedValues) -> list[tuple[str, Array]] | None:
        """What a reference gives on these feeds; None if it fails."""
        self.budget.spend(2 * self._costs.run(feeds), 1)
        try:
            return reference.results(feeds)
        except ReferenceFailedError:
            return None

    def optimizer_passes(self) -> list[str]:
        """Those that the runtime names, as the user's session is set up."""
        self.budget.check()
        try:
            return self._session(Change(model=self._model)).optimizer_passes()
        except StoppedError:
            raise OutOfTriesError from None

    def walked(self, nodes: int) -> None:
        """Count the work of formulas, which run nothing."""
        self.budget.spend(nodes / NODES_WALKED)

    def _observed(self, change: Change, feeds: FeedValues, look: Look) -> Observation:
        session = self._session(change)
        if look == "report":
            return self._stepped(change, session, feeds)
        if look == "outcome":
            return Observation(change, session.run(feeds))
        outcome, values = session.results(feeds) if look == "outputs" else session.results(feeds, None)
        names = (declared.name for declared in session.model.graph.outputs)
        return Observation(change, outcome, dict(zip(names, values, strict=False)))

    def _recorded(self, model: Model, feeds: FeedValues, text: str) -> Recorder:
        assert self._recorder
        recorder = self._recorder.fork(model, Feeds.of(feeds, model, self._feeds.generated), text)
        self._stepping.set()  # only now may that worker be interrupted, which the widget reads from too
        try:
            recorder.advance(self.budget.stop)
        finally:
            self._stepping.clear()
        self.budget.check()
        return recorder

    def _stepped(self, change: Change, session: PlainSession, feeds: FeedValues) -> Observation:
        recorder = self._recorded(session.model, feeds, change.text)
        trace = recorder.trace
        plain = (
            None if trace.was_stopped or self._backend.runtime == INT32 else session.run(trace.feeds.given)
        )
        if plain and plain.is_inconclusive:  # it may have been killed from outside
            plain = session.run(trace.feeds.given)
        evidence = with_reruns(Evidence(trace, plain), lambda rerun: self.run(rerun, "outcome", 0).outcome)
        report = diagnose(with_second_opinion(evidence, recorder.stepper.store.budget, self.budget.stop))
        return Observation(change, plain or Outcome(), stepped=(recorder, report))

    def _session(self, change: Change) -> PlainSession:
        key = _key(change)
        if key not in self._sessions:
            self._close_sessions(_MOST_SESSIONS - 1)
            model = change.model or self._model
            model = edited(model, change.edits, self._backend.limits) if change.edits else model
            self._sessions[key] = replace(change, feeds=None), self._opened(model, change)
        self._sessions[key] = self._sessions.pop(key)  # the one that was used longest ago is closed first
        return self._sessions[key][1]

    def _opened(self, model: Model, change: Change) -> PlainSession:
        if loaded := self._loaded and self._loaded.pop():
            if loaded.model is model and change.level == "default" and not change.disabled:
                return loaded
            loaded.close()  # its process serves the new one
        return PlainSession(model, self._backend, change.level, change.disabled)

    def _close_sessions(self, keep: int) -> None:
        while len(self._sessions) > keep:
            self._sessions.pop(next(iter(self._sessions)))[1].close()

    def _interrupt(self) -> None:
        for _, session in list(self._sessions.values()):
            session.worker.interrupt()
        if self._recorder and self._stepping.is_set():
            self._recorder.interrupt()


def _key(change: Change) -> object:
    return change.level, change.disabled, id(change.model), *map(id, change.edits)
