"""Further plain runs, for when the plain run goes wrong and stepping does not say why.

A value that is made an output stops fusions across it and leaves those before it alone. So a wrong fusion
shows from its last node on, and halving the suspects finds that node in a few runs.
Each differs from the first run in one thing, so that a difference in outcome can be put down to that thing.
"""

from collections.abc import Callable
from dataclasses import replace

from onnx import TensorProto

from onnxscope.base.walks import reached
from onnxscope.comparing import fidelity, obstacles
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.rules.stale_annotation import stale_values
from onnxscope.model.edit import AddOutputs, ClearAnnotations, Edit
from onnxscope.model.rewiring import SeparateDimensions
from onnxscope.runtime.failure import Failure
from onnxscope.trace.content import Outcome, Rerun
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace
from onnxscope.trials.change import Change

_MOST_RUNS = 20
_LEVELS: tuple[Rerun, ...] = ("none", "basic", "extended")


def first_wrong(trace: Trace, output: Value, is_wrong: Callable[[Step], bool | None]) -> Step | None:
    """`is_wrong` makes one run, and gives None if that settles nothing."""
    made = {
        value.name: step
        for step in trace.steps
        if step.frame.parent is None and not step.spec.is_constant
        for value in step.outputs
    }

    def makers(step: Step) -> list[Step]:
        return [made[name] for name in (*step.spec.inputs, *step.spec.captures) if name in made]

    def before(last: Step) -> set[Step]:
        return set(reached(makers(last), makers))

    culprit = made.get(output.name)
    suspects = before(culprit) if culprit else set()
    for _ in range(_MOST_RUNS):
        if not suspects:
            break
        middle = sorted(suspects, key=lambda step: step.index)[len(suspects) // 2]
        if (wrong := is_wrong(middle)) is None:
            break
        if wrong:
            culprit, suspects = middle, suspects & before(middle)
        else:
            suspects -= {middle, *before(middle)}
    return None if suspects else culprit


class _UnsettledError(Exception):
    """A run came to no conclusion, so the runs after it would prove nothing."""


def with_reruns(evidence: Evidence, run: Callable[[Change], Outcome]) -> Evidence:
    """Make as many runs as it takes to find what matters."""
    if not needs_reruns(evidence):
        return evidence
    assert evidence.outcome
    reruns, first_changed = _Reruns(evidence.trace, run), None
    try:
        if not (reruns.failure_goes_away() if evidence.outcome.failed else reruns.is_right_unannotated()):
            first_changed = reruns.lower_the_level(evidence.outcome)
    except _UnsettledError:
        reruns.outcomes = {name: made for name, made in reruns.outcomes.items() if name == "again"}
    return replace(evidence, reruns=reruns.outcomes, first_changed=first_changed)


def needs_reruns(evidence: Evidence) -> bool:
    """Whether the plain run goes wrong although every step and every feed is in order."""
    trace, plain = evidence.trace, evidence.outcome
    if (
        not (plain and trace.complete and trace.backend.has_onnxruntimes_core)
        or trace.failures
        or plain.is_inconclusive
    ):
        return False
    if trace.backend.web and plain.failure and _is_beyond_a_page(trace, plain.failure):
        return False
    if any(fault.is_misread for fault in trace.feeds.faults):
        return False
    if plain.failed:
        return not trace.unreadable and all(fault.problem == "dimension" for fault in trace.feeds.faults)
    if fidelity.departs(trace, plain):
        return True
    values = (value for step in trace.steps for value in step.outputs)
    return not plain.is_finite and any(value.content.element == TensorProto.FLOAT16 for value in values)


def _is_beyond_a_page(trace: Trace, failure: Failure) -> bool:
    """No setting helps with these, and each further run of one that hangs would take the whole limit."""
    return failure.stage == "limit" or obstacles.of_model(trace.model, failure, "") is not None


class _Reruns:
    def __init__(self, trace: Trace, run: Callable[[Change], Outcome]) -> None:
        self.outcomes: dict[Rerun, Outcome] = {}
        self._trace, self._run = trace, run
        self._same = Change(feeds=trace.feeds.given, model=trace.model)

    def _finishes(self, name: Rerun, change: Change) -> bool:
        if (outcome := self._run(change)).is_inconclusive:
            raise _UnsettledError
        self.outcomes[name] = outcome
        return not outcome.failed

    def failure_goes_away(self) -> bool:
        """Run the same again; then from memory, as any edited model is run; then with fewer claims."""
        same, model = self._same, self._trace.model
        if self._finishes("again", same):
            return True
        if model.path and self._finishes("from-memory", replace(same, model=replace(model, path=None))):
            return True
        disputed = tuple(fault.dimension for fault in self._trace.feeds.faults)
        renaming: list[Edit] = [SeparateDimensions(disputed), ClearAnnotations()]
        if disputed and self._finishes("renamed", replace(same, edits=renaming)):
            return True
        return self._finishes("unannotated", replace(same, edits=[ClearAnnotations()]))

    def is_right_unannotated(self) -> bool:
        """An optimizer that trusts a false annotation is not to blame."""
        trace, cleared = self._trace, replace(self._same, edits=[ClearAnnotations()])
        if not (any(stale_values(trace)) and self._finishes("unannotated", cleared)):
            return False
        return not fidelity.is_wrong(trace, self.outcomes["unannotated"])

    def lower_the_level(self, plain: Outcome) -> Step | None:
        """Gives the first step whose result the optimizations change, if they change one."""
        trace = self._trace
        for level in _LEVELS:
            self._finishes(level, replace(self._same, level=level))
            if fidelity.is_wrong(trace, self.outcomes[level]):
                break
        # A browser also shares buffers and changes layouts, at every level.
        if plain.failed or not (trace.backend.web or fidelity.lowest_bad_level(trace, self.outcomes)):
            return None
        bound = fidelity.bound_for(trace, plain)
        wrong = next(fidelity.differences(trace, trace.results, plain.outputs, bound), None)
        return first_wrong(trace, wrong[0], self._is_changed) if wrong else None

    def _is_changed(self, step: Step) -> bool | None:
        """Whether an optimized run gives this step other results; None if that run settles nothing."""
        names = tuple(value.name for value in step.outputs)
        outcome = self._run(replace(self._same, edits=[AddOutputs(names)]))
        if outcome.failed:
            return None
        old = [declared.name for declared in self._trace.model.graph.outputs]
        got = dict(zip([*old, *(name for name in names if name not in old)], outcome.outputs, strict=True))
        bound = fidelity.bound_for(self._trace, outcome)
        return any(fidelity.differences(self._trace, step.outputs, [got[name] for name in names], bound))
