"""Further plain runs, for when the plain run goes wrong and stepping does not say why.

Each differs from the first run in one thing, so that a difference in outcome can be put down to that thing.
"""

import threading
from dataclasses import replace

from onnx import TensorProto

from onnxscope.comparing import fidelity
from onnxscope.engine.plain import PlainRun
from onnxscope.model.edit import AddOutputs, ClearAnnotations, Edit, edited
from onnxscope.model.graph import Model
from onnxscope.model.rewiring import SeparateDimensions
from onnxscope.trace.outcome import Outcome, Rerun
from onnxscope.trace.steps import Step
from onnxscope.trace.trace import Trace
from onnxscope.trials.bisection import first_wrong

_LEVELS: tuple[Rerun, ...] = ("none", "basic", "extended")


class _UnsettledError(Exception):
    """A run was halted or came to no conclusion, so the runs after it would prove nothing."""


class Reruns:
    def __init__(self, trace: Trace, plain: Outcome, halt: threading.Event) -> None:
        self.outcomes: dict[Rerun, Outcome] = {}
        self.first_changed: Step | None = None  # the first step whose result the optimizations change
        self._trace, self._plain, self._halt = trace, plain, halt

    def make(self) -> None:
        """Make as many runs as it takes to find what matters."""
        if not _is_unexplained(self._trace, self._plain):
            return
        try:
            if not (self._plain.failed and self._failure_goes_away()):
                self._try_levels()
        except _UnsettledError:
            self.outcomes = {name: made for name, made in self.outcomes.items() if name == "again"}

    def _run(self, model: Model, level: str = "default") -> Outcome:
        trace = self._trace
        outcome = PlainRun(model, trace.feeds.given, trace.backend, level).wait(self._halt)
        if outcome is None or outcome.is_inconclusive:
            raise _UnsettledError
        return outcome

    def _finishes(self, name: Rerun, model: Model) -> bool:
        self.outcomes[name] = self._run(model)
        return not self.outcomes[name].failed

    def _failure_goes_away(self) -> bool:
        """Run the same again; then from memory, as any edited model is run; then with fewer claims."""
        model = self._trace.model
        if self._finishes("again", model):
            return True
        if model.path and self._finishes("from-memory", replace(model, path=None)):
            return True
        limits, disputed = self._trace.backend.limits, [f.dimension for f in self._trace.feeds.faults]
        renaming: list[Edit] = [SeparateDimensions(tuple(disputed)), ClearAnnotations()]
        if disputed and self._finishes("renamed", edited(model, renaming, limits)):
            return True
        return self._finishes("unannotated", edited(model, [ClearAnnotations()], limits))

    def _try_levels(self) -> None:
        trace = self._trace
        for level in _LEVELS:
            self.outcomes[level] = self._run(trace.model, level)
            if fidelity.is_wrong(trace, self.outcomes[level]):
                break
        if not self._plain.failed and fidelity.lowest_bad_level(trace, self.outcomes):
            wrong = next(fidelity.differences(trace, trace.results, self._plain.outputs), None)
            self.first_changed = first_wrong(trace, wrong[0], self._is_changed) if wrong else None

    def _is_changed(self, step: Step) -> bool | None:
        """Whether an optimized run gives this step other results; None if that run settles nothing."""
        trace = self._trace
        names = tuple(value.name for value in step.outputs)
        model = edited(trace.model, [AddOutputs(names)], trace.backend.limits)
        outcome = PlainRun(model, trace.feeds.given, trace.backend).wait(self._halt)
        if not outcome or outcome.failed:
            return None
        got = dict(zip((declared.name for declared in model.graph.outputs), outcome.outputs, strict=True))
        return any(fidelity.differences(trace, step.outputs, [got[name] for name in names]))


def _is_unexplained(trace: Trace, plain: Outcome) -> bool:
    """Whether the plain run goes wrong although every step and every feed is in order."""
    if not (trace.complete and trace.backend.is_onnxruntime) or trace.failures or plain.is_inconclusive:
        return False
    if any(fault.is_misread for fault in trace.feeds.faults):
        return False
    if plain.failed:
        return not trace.unreadable and all(fault.problem == "dimension" for fault in trace.feeds.faults)
    if fidelity.departs(trace, plain):
        return True
    values = (value for step in trace.steps for value in step.outputs)
    return not plain.is_finite and any(value.content.element == TensorProto.FLOAT16 for value in values)
