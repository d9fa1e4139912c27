"""Shrink a model to the few nodes on which the runtime's optimizer still goes wrong.

No trace shows where a rewrite begins or ends, so nodes are left out for as long as runs show the fault.
"""

import re
from contextlib import suppress
from dataclasses import replace
from functools import partial

from onnxscope.base.errors import OnnxscopeError
from onnxscope.comparing import fidelity
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.model.build import build
from onnxscope.model.save import copy
from onnxscope.repro.cut import Cut, cut_of
from onnxscope.trace.content import Outcome
from onnxscope.trace.steps import Step
from onnxscope.trace.trace import Trace
from onnxscope.trials.budget import OutOfTriesError
from onnxscope.trials.change import Change
from onnxscope.trials.least import ever_fewer
from onnxscope.trials.runner import Runner


def shrunk(evidence: Evidence, cure: Change) -> Cut | None:
    """`cure` has the settings with which the model is right. None if only the file itself shows the fault."""
    trace, whole = evidence.trace, evidence.plain
    assert whole
    runner = Runner(trace.model, trace.feeds, trace.backend, is_asked_for=True)
    shrinking = Shrinking(trace, whole, runner, cure)
    with runner.working(), suppress(OutOfTriesError):
        shrinking.run(top_steps(trace))
    return shrinking.smallest


def top_steps(trace: Trace) -> list[Step]:
    return [step for step in trace.steps if step.frame.parent is None and not step.spec.is_constant]


class Shrinking:
    """`whole` is the run that goes wrong, on the runner's runtime. Without a `cure`, no setting mends it."""

    def __init__(self, trace: Trace, whole: Outcome, runner: Runner, cure: Change | None) -> None:
        self._trace, self._whole, self._runner, self.cure = trace, whole, runner, cure
        self.smallest: Cut | None = None

    def run(self, steps: list[Step]) -> None:
        for fixes_sizes in (True, False):  # some rewrites need known sizes, and others are folded away then
            shows_fault = partial(self._shows_fault, fixes_sizes)
            if steps and shows_fault(steps):
                list(ever_fewer(steps, shows_fault))
                return

    def _shows_fault(self, fixes_sizes: bool, steps: list[Step]) -> bool:
        trace = self._trace
        try:
            cut = cut_of(trace, steps, fixes_sizes)
            model = build(copy(cut.proto), trace.model.weights, "reproducer", None, trace.backend.limits)
        except OnnxscopeError:  # such as a map among its inputs
            return False
        optimized = self._runner.run(Change(feeds=cut.feeds, model=model), "outcome").outcome
        if not self._is_wrong_alike(cut, optimized):
            return False
        if self.cure:
            cured = self._runner.run(replace(self.cure, feeds=cut.feeds, model=model), "outcome").outcome
            if cured.failed or self._differs(cut, cured):
                return False
        self.smallest = cut
        return True

    def _is_wrong_alike(self, cut: Cut, outcome: Outcome) -> bool:
        whole = self._whole
        if whole.failed or outcome.failed:
            # A cut may fail for a reason of its own, which a cure would tell apart.
            is_same = bool(self.cure) or gist(outcome.message) == gist(whole.message)
            return outcome.stage == whole.stage and is_same and not outcome.is_inconclusive
        return (whole.is_finite or not outcome.is_finite) and self._differs(cut, outcome)

    def _differs(self, cut: Cut, outcome: Outcome) -> bool:
        value_of = {name: value for value, name in cut.names.items()}
        stepped = [value_of[output.name] for output in cut.proto.graph.output]
        bound = fidelity.bound_for(self._trace, outcome)
        return any(fidelity.differences(self._trace, stepped, outcome.outputs, bound))


def gist(message: str) -> str:
    """Without the names that a runtime makes up, and without numbers."""
    return re.sub(r"""'[^']*'|"[^"]*"|\S*\d\S*""", "", message)
