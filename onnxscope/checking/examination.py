"""From an empty trace to a report: record, make the plain runs, diagnose, and try the advice."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, Literal, Unpack

from onnxscope.base.errors import OnnxscopeError
from onnxscope.checking.tries import final_report, has_something_to_try, turned_off
from onnxscope.comparing.kinds import Detail, HaltedError, Reference, ReferenceFailedError
from onnxscope.comparing.records import Agreement
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.report import Report, diagnose
from onnxscope.engine.background import Background
from onnxscope.engine.plain import PlainRun, PlainSession, can_be_shared, goes_first
from onnxscope.engine.record import Options, Recorder
from onnxscope.repair.offers import may_mix_its_batch, with_mixed_batch
from onnxscope.runtime.backend import INT32
from onnxscope.trace.content import Outcome
from onnxscope.trials import agreeing
from onnxscope.trials.budget import OutOfTriesError
from onnxscope.trials.case import NO_REFERENCES, Case, References
from onnxscope.trials.reruns import needs_reruns, with_reruns
from onnxscope.trials.runner import Runner
from onnxscope.trials.second_opinion import with_page_needs, with_second_opinion
from onnxscope.trials.slips import Sides
from onnxscope.trials.starting import start

_GRACE = 2.0  # seconds that a plain run may outlast a recording that was cut short
_OTHER_INPUTS = "the expected outputs belong to other inputs, so they were not compared"


class Gathering:
    """It can be halted, and goes on where it was."""

    def __init__(self, recorder: Recorder, runner: Runner) -> None:
        self.recorder, self.trace, self._runner = recorder, recorder.trace, runner
        self._plain = recorder.plain
        self.loaded: PlainSession | None = None  # of a plain run that has raised, for the tries

    def so_far(self) -> Evidence:
        return Evidence(self.trace, self._plain)

    def gather(self, halt: threading.Event) -> Evidence | None:
        """All the runs that a diagnosis needs; None if halted before that."""
        self._record_beside_plain_run(halt)
        if self._plain and self._plain.is_inconclusive and not halt.is_set():
            # It may have been killed from outside, or have lacked the memory that the recording was using.
            self._plain = self._wait_for(self._start_plain_run(), halt) or self._plain
        evidence = Evidence(self.trace, self._plain)
        if not halt.is_set() and needs_reruns(evidence):
            self.unload()
            with self._runner.working(halt, bounded=False), suppress(OutOfTriesError):
                evidence = with_reruns(evidence, lambda change: self._runner.run(change, "outcome").outcome)
        return None if halt.is_set() else evidence

    def _record_beside_plain_run(self, halt: threading.Event) -> None:
        trace = self.trace
        if self._plain or trace.backend.runtime == INT32:  # a simulation has no plain run
            self.recorder.advance(halt)
            return
        plain_run = self._start_first_plain_run()
        try:
            if goes_first(trace.model, trace.backend.limits.worker_memory):
                plain_run.wait(halt)
            if not halt.is_set():
                self.recorder.advance(halt)
            self._plain = self._wait_for(plain_run, halt)
        finally:
            plain_run.cancel()

    def _start_first_plain_run(self) -> PlainRun:
        trace = self.trace
        if lent := self.recorder.lent:
            return self._start_plain_run(lent=lent, keep=lambda seen: not seen.failed or _has_raised(seen))
        if not can_be_shared(trace.model, trace.backend):
            return self._start_plain_run()
        self.loaded = PlainSession(trace.model, trace.backend)
        return self._start_plain_run(lent=self.loaded, keep=_has_raised)

    def _start_plain_run(self, **session: Any) -> PlainRun:
        return PlainRun(self.trace.model, self.trace.feeds.given, self.trace.backend, **session)

    def unload(self) -> None:
        if self.loaded:
            self.loaded.close()
            self.loaded = None

    def _wait_for(self, plain_run: PlainRun, halt: threading.Event) -> Outcome | None:
        return plain_run.wait(halt, _GRACE if self.trace.was_stopped else math.inf)


def _has_raised(outcome: Outcome) -> bool:
    return outcome.stage == "run" and not outcome.is_inconclusive


class Examination:
    """It has no thread of its own, and can pause and go on.

    The first report comes with the diagnosis. If there is advice to try, a final one replaces it, with the
    same findings in the same order. Only a mixed-up batch, and a slip in one node, are first found by them.
    """

    def __init__(
        self,
        recorder: Recorder,
        tries: bool | Literal["for the verdict"] = False,
        references: References = NO_REFERENCES,
        detail: Detail = "cause",
        caution: str = "",
    ) -> None:
        self.recorder, self.trace = recorder, recorder.trace
        self.report: Report | None = None
        self.done = False
        self._detail = detail  # how far to look into a reference
        self.on_report: Callable[[], None] = lambda: None  # called in the thread that runs `advance`
        self._runner = Runner.beside(recorder)
        self._gathering = Gathering(recorder, self._runner)
        self._tries, self._references = tries is True, references.for_feeds(self.trace.feeds.values)
        self._remarks = [] if self._references.reference is references.reference else [_OTHER_INPUTS]
        self._remarks += [f"it was repaired, but {caution}"] if caution else []
        self._caution, self._checks_batch = caution, bool(tries)

    def advance(self, halt: threading.Event) -> bool:
        """Work until the report is final or `halt` is set, and say whether it is final."""
        try:
            return self._advance(halt)
        finally:
            self._gathering.unload()

    def _advance(self, halt: threading.Event) -> bool:
        good = self._references.good
        if self.report is None and (evidence := self._gather(halt)):
            report = diagnose(evidence)
            report = replace(report, remarks=[*self._remarks, *report.remarks], caution=self._caution)
            is_final = not self._has_tries(report)
            if is_final:
                self._gathering.unload()
            self._publish(report if self._tries else turned_off(report), is_final)
        if self.report and not self.done:
            with self._runner.working(halt, loaded=self._gathering.loaded):
                case = Case(self.report, self._runner, good)
                final = final_report(case) if self._tries else with_mixed_batch(case, self.report)
            if not halt.is_set():
                self._publish(final, is_final=True)
        return self.done

    def _has_tries(self, report: Report) -> bool:
        if self._tries:
            return has_something_to_try(report, self._references.good)
        return self._checks_batch and may_mix_its_batch(report, self._references.good)

    def _gather(self, halt: threading.Event) -> Evidence | None:
        evidence, reference = self._gathering.gather(halt), self._references.reference
        if not evidence:
            return None
        try:
            memory = self.recorder.stepper.store.budget
            evidence = with_second_opinion(evidence, memory, halt, self._detail == "values")
            evidence = with_page_needs(evidence, halt)
            if not reference:
                return evidence
            agreement = self._agreement(evidence, reference, halt)
        except HaltedError:
            return None
        return replace(evidence, agreement=agreement)

    def _agreement(self, evidence: Evidence, reference: Reference, halt: threading.Event) -> Agreement:
        memory = self.recorder.stepper.store.budget
        try:
            agreement = agreeing.agreement_of(evidence, reference, memory, halt, self._detail)
        except ReferenceFailedError as error:
            with self._working(halt):
                advice = self._tries and agreeing.advice_on_refusal(evidence, reference, self._runner)
            if advice:
                raise OnnxscopeError(f"{str(error).rstrip('.')}. {advice}") from error.__cause__
            raise
        if not agreeing.is_worth_searching(evidence, agreement):
            return agreement
        if not self._tries:
            return agreeing.without_tries(agreement)
        with self._working(halt):
            sides = Sides(self.trace, self._runner, reference, agreement.tolerance)
            return agreeing.searched(sides, agreement, self._references.good)

    @contextmanager
    def _working(self, halt: threading.Event) -> Iterator[None]:
        with self._runner.working(halt):
            yield
        if halt.is_set():
            raise HaltedError

    def _publish(self, report: Report, is_final: bool) -> None:
        self.report, self.done = report, is_final
        self.on_report()

    def interrupt(self) -> None:
        if self.report is None:  # the tries watch `halt` themselves
            self.recorder.interrupt()

    def status(self) -> tuple[float, str]:
        if self.report:
            return 1.0, "trying the advice"
        return (1.0, "the plain run") if self.trace.ended else self.recorder.progress

    def finished(self) -> Report:
        """Do all the work now. An interrupt pauses it and is raised."""
        Background(self.advance, self.interrupt, self.status).finish()
        assert self.report
        return self.report

    def so_far(self) -> Report:
        """A report on work that was interrupted."""
        return self.report or diagnose(self._gathering.so_far())


def check(
    model: Any, inputs: Any = None, *, reference: Any = None, good: Any = None, **options: Unpack[Options]
) -> Report:
    """Examine a model on these inputs.

    A fault of the model is a finding in the report, never an exception. `reference` is a PyTorch module,
    a callable or expected outputs, to hold the numbers against. `good` gives inputs that work.
    """
    recorder = start(model, inputs, options)
    with recorder.trace:
        references = References.of(recorder.trace, reference, good)
        return Examination(recorder, options.get("tries", True), references).finished()
