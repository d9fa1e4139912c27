"""From an empty trace to a report: gather the evidence, diagnose, and try the advice."""

import threading
from collections.abc import Callable
from typing import Any, Unpack

from onnxscope.diagnosis.report import Report, diagnose
from onnxscope.engine.background import Background
from onnxscope.engine.record import Options, prepare
from onnxscope.engine.recorder import Recorder
from onnxscope.examination.gathering import Gathering
from onnxscope.examination.tries import Tries, has_something_to_try, untried
from onnxscope.repair.workshop import NO_REFERENCES, References


class Examination:
    """It has no thread of its own, and can pause and go on.

    The first report comes with the diagnosis. If there is advice to try, a final one replaces it, with the
    same findings in the same order. Only a mixed-up batch is first found by the tries.
    """

    def __init__(
        self, recorder: Recorder, tries: bool = False, references: References = NO_REFERENCES
    ) -> None:
        self.recorder, self.trace = recorder, recorder.trace
        self.report: Report | None = None
        self.done = False
        self.on_report: Callable[[], None] = lambda: None  # called in the thread that runs `advance`
        self._gathering = Gathering(recorder)
        self._tries, self._references = tries, references

    def advance(self, halt: threading.Event) -> bool:
        """Work until the report is final or `halt` is set, and say whether it is final."""
        if self.report is None and (evidence := self._gathering.gather(halt)):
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


def check(model: Any, inputs: Any = None, **options: Unpack[Options]) -> Report:
    """Examine a model on these inputs.

    A fault of the model is a finding in the report, never an exception.
    """
    recorder = prepare(model, inputs, options)
    with recorder.trace:
        return Examination(recorder, options.get("tries", True)).finished()
