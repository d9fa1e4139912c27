"""From an empty trace to a report: gather the evidence, diagnose, and try the advice."""

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Unpack

from onnxscope.base.errors import OnnxscopeError
from onnxscope.checking.tries import Tries, has_something_to_try, untried
from onnxscope.comparing.choosing import reference_of
from onnxscope.comparing.kinds import Detail, HaltedError, Reference, ReferenceFailedError
from onnxscope.comparing.records import Agreement
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.report import Report, diagnose
from onnxscope.engine.background import Background
from onnxscope.engine.record import Options, prepare
from onnxscope.engine.recorder import Recorder
from onnxscope.trials.against_reference import agreement_of
from onnxscope.trials.gathering import Gathering
from onnxscope.trials.probing import advice_on_refusal, is_worth_probing, probed
from onnxscope.trials.workshop import NO_REFERENCES, References


class Examination:
    """It has no thread of its own, and can pause and go on.

    The first report comes with the diagnosis. If there is advice to try, a final one replaces it, with the
    same findings in the same order. Only a mixed-up batch is first found by the tries.
    """

    def __init__(
        self,
        recorder: Recorder,
        tries: bool = False,
        references: References = NO_REFERENCES,
        detail: Detail = "cause",
    ) -> None:
        self.recorder, self.trace = recorder, recorder.trace
        self.report: Report | None = None
        self.done = False
        self._detail = detail  # how far to look into a reference
        self.on_report: Callable[[], None] = lambda: None  # called in the thread that runs `advance`
        self._gathering = Gathering(recorder)
        self._tries, self._references = tries, references

    def advance(self, halt: threading.Event) -> bool:
        """Work until the report is final or `halt` is set, and say whether it is final."""
        if self.report is None and (evidence := self._gather(halt)):
            report = diagnose(evidence)
            is_final = not (self._tries and has_something_to_try(report, self._references))
            self._publish(report if self._tries else untried(report), is_final)
        if (
            self.report
            and not self.done
            and (tried := Tries(self.recorder, self.report, self._references, halt).tried_report())
        ):
            self._publish(tried, is_final=True)
        return self.done

    def _gather(self, halt: threading.Event) -> Evidence | None:
        evidence, reference = self._gathering.gather(halt), self._references.reference
        if not (evidence and reference):
            return evidence
        try:
            return replace(evidence, agreement=self._agreement(evidence, reference, halt))
        except HaltedError:
            return None

    def _agreement(self, evidence: Evidence, reference: Reference, halt: threading.Event) -> Agreement:
        memory = self.recorder.stepper.store.budget
        try:
            agreement = agreement_of(evidence, reference, memory, halt, self._detail)
        except ReferenceFailedError as error:
            if self._tries and (advice := advice_on_refusal(evidence, reference, halt)):
                raise OnnxscopeError(f"{str(error).rstrip('.')}. {advice}") from error.__cause__
            raise
        if not is_worth_probing(evidence, agreement):
            return agreement
        if self._tries:
            return probed(evidence, agreement, reference, self._references.good, halt)
        if agreement.differing:
            remark = "the two were compared on no other inputs, since tries are off"
            return replace(agreement, remarks=(*agreement.remarks, remark))
        return agreement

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


def check(model: Any, inputs: Any = None, *, reference: Any = None, **options: Unpack[Options]) -> Report:
    """Examine a model on these inputs.

    A fault of the model is a finding in the report, never an exception. `reference` is a PyTorch module,
    a callable or expected outputs, to hold the numbers against.
    """
    recorder = prepare(model, inputs, options)
    with recorder.trace:
        trace = recorder.trace
        references = References(reference=reference_of(reference, trace.model, trace.backend.limits))
        return Examination(recorder, options.get("tries", True), references).finished()
