"""The runs that the tries of one report make: on other feeds, and of edited models."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from onnxscope.base.limits import Limits
from onnxscope.base.tensors import Shape
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.report import Report, diagnose
from onnxscope.engine.plain_session import PlainSession
from onnxscope.engine.recorder import Recorder
from onnxscope.inputs.feeds import Feeds
from onnxscope.inputs.resizing import FeedValues
from onnxscope.model.edit import Edit, edited
from onnxscope.model.graph import Model
from onnxscope.runtime import pool
from onnxscope.trials.budget import Budget
from onnxscope.trials.gathering import Gathering
from onnxscope.trials.search import Found, OutOfTriesError, Search, is_worth_searching

_MOST_SESSIONS = 2  # each holds the model's weights


class Runs:
    """Use it with `with`. It is the search's `Runs` and the repairs' `Workshop`."""

    def __init__(self, recorder: Recorder, report: Report, limits: Limits, halt: threading.Event) -> None:
        self.report = report
        self._recorder, self._trace = recorder, recorder.trace
        self.budget = Budget(limits, halt, self._interrupt)
        # The key holds the identities of some edits, and the value keeps those edits alive.
        self._sessions: dict[object, tuple[Sequence[Edit], PlainSession]] = {}
        self._stepping = self._searched = False
        self._found: Found | None = None
        self._exits = ExitStack()

    def __enter__(self) -> Self:
        self._exits.enter_context(pool.reusing())
        self._exits.callback(self._close_sessions, 0)
        self._exits.enter_context(self.budget)
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def output_shapes(self, feeds: FeedValues) -> list[Shape] | None:
        with self.budget.one_run():
            failure, shapes = self._session().shapes(feeds)
        return None if failure else shapes

    def outputs(self, edits: Sequence[Edit], feeds: FeedValues, optimized: bool = True) -> list[Any] | None:
        with self.budget.one_run():
            return self._session(edits, "default" if optimized else "none").values(feeds)

    def examine(self, feeds: FeedValues) -> Report:
        model = self._trace.model
        recorder = self._recorder.fork(model, Feeds.of(feeds, model))
        with self._stepping_run():
            outcome = self._session().run(feeds)
            recorder.advance(self.budget.stop)
        return diagnose(Evidence(recorder.trace, outcome))

    def examined(self, edits: Sequence[Edit], feeds: FeedValues | None = None) -> Report:
        model, given = self._edited(edits), self._trace.feeds
        recorder = self._recorder.fork(model, Feeds.of(feeds or given.given, model, given.generated))
        with self._stepping_run():
            evidence = Gathering(recorder).gather(self.budget.stop)
        if evidence is None or evidence.lost:
            raise OutOfTriesError
        return diagnose(evidence)

    def working_inputs(self) -> FeedValues | None:
        found = self.search()
        return found.candidate.feeds if found else None

    def search(self) -> Found | None:
        """The search for feeds that work is made once."""
        if not self._searched and is_worth_searching(self.report):
            self._searched, self._found = True, Search(self.report, self).run()
        return self._found

    def checkpoint(self) -> None:
        if self.budget.stop.is_set():
            raise OutOfTriesError

    def _edited(self, edits: Sequence[Edit]) -> Model:
        return edited(self._trace.model, edits, self._trace.backend.limits) if edits else self._trace.model

    def _session(self, edits: Sequence[Edit] = (), level: str = "default") -> PlainSession:
        key = level, *map(id, edits)
        if key not in self._sessions:
            self._close_sessions(_MOST_SESSIONS - 1)
            self._sessions[key] = edits, PlainSession(self._edited(edits), self._trace.backend, level)
        return self._sessions[key][1]

    def _close_sessions(self, keep: int) -> None:
        while len(self._sessions) > keep:
            self._sessions.pop(next(iter(self._sessions)))[1].close()

    def _interrupt(self) -> None:
        for _, session in list(self._sessions.values()):
            session.interrupt()
        if self._stepping:
            self._recorder.interrupt()

    @contextmanager
    def _stepping_run(self) -> Iterator[None]:
        """Only now may the recorder's worker be interrupted, which the widget reads values from too."""
        with self.budget.one_run():
            self._stepping = True
            try:
                yield
            finally:
                self._stepping = False
