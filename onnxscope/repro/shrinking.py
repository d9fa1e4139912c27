"""Shrink a model to the few nodes on which the runtime's optimizer still goes wrong.

No trace shows where a rewrite begins or ends, so nodes are left out for as long as runs show the fault.
"""

from contextlib import suppress
from dataclasses import replace

from onnxscope.base.errors import OnnxscopeError
from onnxscope.comparing import fidelity
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.model.build import build
from onnxscope.model.save import copy
from onnxscope.repro.cut import Cut, cut_of
from onnxscope.trace.content import Outcome
from onnxscope.trace.steps import Step
from onnxscope.trials.budget import OutOfTriesError
from onnxscope.trials.change import Change
from onnxscope.trials.least import ever_fewer
from onnxscope.trials.runner import Runner


def shrunk(evidence: Evidence, cure: Change) -> Cut | None:
    """`cure` has the settings with which the model is right. None if only the file itself shows the fault."""
    trace = evidence.trace
    steps = [step for step in trace.steps if step.frame.parent is None and not step.spec.is_constant]
    runner = Runner(trace.model, trace.feeds, trace.backend, is_asked_for=True)
    with runner.working():
        for fixes_sizes in (True, False):  # some rewrites need known sizes, and others are folded away then
            shrinking = _Shrinking(evidence, cure, runner, fixes_sizes)
            with suppress(OutOfTriesError):
                if shrinking.shows_fault(steps):
                    list(ever_fewer(steps, shrinking.shows_fault))
            if shrinking.smallest:
                return shrinking.smallest
    return None


class _Shrinking:
    def __init__(self, evidence: Evidence, cure: Change, runner: Runner, fixes_sizes: bool) -> None:
        self._evidence, self._cure, self._runner, self._fixes_sizes = evidence, cure, runner, fixes_sizes
        self.smallest: Cut | None = None

    def shows_fault(self, steps: list[Step]) -> bool:
        trace = self._evidence.trace
        try:
            cut = cut_of(trace, steps, self._fixes_sizes)
            model = build(copy(cut.proto), trace.model.weights, "reproducer", None, trace.backend.limits)
        except OnnxscopeError:  # such as a map among its inputs
            return False
        optimized = self._runner.run(Change(feeds=cut.feeds, model=model), "outcome").outcome
        if not self._is_wrong_alike(cut, optimized):
            return False
        cured = self._runner.run(replace(self._cure, feeds=cut.feeds, model=model), "outcome").outcome
        if cured.failed or self._differs(cut, cured):
            return False
        self.smallest = cut
        return True

    def _is_wrong_alike(self, cut: Cut, outcome: Outcome) -> bool:
        whole = self._evidence.plain
        assert whole
        if whole.failed or outcome.failed:
            return outcome.stage == whole.stage and not outcome.is_inconclusive
        return (whole.is_finite or not outcome.is_finite) and self._differs(cut, outcome)

    def _differs(self, cut: Cut, outcome: Outcome) -> bool:
        value_of = {name: value for value, name in cut.names.items()}
        stepped = [value_of[output.name] for output in cut.proto.graph.output]
        return any(fidelity.differences(self._evidence.trace, stepped, outcome.outputs))
