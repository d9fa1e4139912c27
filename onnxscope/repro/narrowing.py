"""Narrow down a model that goes wrong in a browser only as a whole: to a level, and to the fewest nodes."""

from contextlib import suppress
from dataclasses import replace

from onnxscope.base import words
from onnxscope.base.claims import observed
from onnxscope.comparing import fidelity
from onnxscope.comparing.comparison import Comparison, WholeFault
from onnxscope.comparing.measure import Tolerance
from onnxscope.comparing.places import Named
from onnxscope.repro.shrinking import Shrinking, top_steps
from onnxscope.runtime.web_setup import LEVELS
from onnxscope.trace.content import Outcome
from onnxscope.trace.trace import Trace
from onnxscope.trials.budget import OutOfTriesError
from onnxscope.trials.change import Change, Observation
from onnxscope.trials.runner import Runner

# No node is to blame for these.
_OF_THE_FILE = ("opset-too-new", "ir-too-new", "external-constant", "unpassable", "wasm-memory")
_TOO_FEW_TO_DRIFT = 8  # nodes


def narrowed(trace: Trace, comparison: Comparison) -> Comparison:
    """The comparison stays as it is if a node explains the whole run, or if that is right."""
    browser = comparison.browser
    if not (browser and (whole := browser.whole)) or comparison.differences or trace.failures:
        return comparison
    if whole.is_inconclusive or (whole.failure and whole.failure.reason in _OF_THE_FILE):
        return comparison
    if not (message := _fault(trace, whole)):
        return comparison
    search = _Search(trace, whole, Runner(trace.model, trace.feeds, browser.backend, is_asked_for=True))
    search.run()
    if search.may_be_rounding:
        remark = "rounding may explain that: no few nodes were seen to make such a difference"
        return replace(comparison, remarks=[*comparison.remarks, remark])
    cure, cut = search.cure, search.shrinking.smallest
    nodes = tuple(Named(step.op, step.node) for step in cut.steps) if cut else ()
    fault = WholeFault(message, search.level, LEVELS[cure.change.level] if cure else None, nodes)
    return replace(comparison, whole_fault=fault, remarks=[*comparison.remarks, *search.lines(fault)])


def _fault(trace: Trace, outcome: Outcome) -> str:
    return outcome.message or fidelity.difference(trace, outcome)


class _Search:
    def __init__(self, trace: Trace, whole: Outcome, runner: Runner) -> None:
        self._trace, self._whole, self._runner = trace, whole, runner
        self.level = LEVELS["default"]  # the lowest at which it was seen to go wrong
        self.cure: Observation | None = None  # of the level below that
        self.shrinking = Shrinking(trace, whole, runner, None)
        self._lowest: Observation | None = None
        is_narrow = Tolerance.of(trace).precision != "float32" and whole.is_finite
        self._is_doubtful = not whole.failed and (is_narrow or not fidelity.departs(trace, whole))

    def run(self) -> None:
        """Where rounding could grow, the nodes that amplify it are left out."""
        steps = [s for s in top_steps(self._trace) if not (self._is_doubtful and fidelity.amplifies(s))]
        with self._runner.working(), suppress(OutOfTriesError):
            self._lower_the_level()
            self.shrinking.cure = self.cure.change if self.cure else None
            self.shrinking.run(steps)

    def _lower_the_level(self) -> None:
        for level in ("extended", "basic", "none"):
            seen = self._runner.run(Change(feeds=self._trace.feeds.values, level=level), "outcome")
            if not _fault(self._trace, seen.outcome):
                self.cure = seen
                return
            self.level, self._lowest = LEVELS[level], seen

    @property
    def may_be_rounding(self) -> bool:
        cut = self.shrinking.smallest
        return self._is_doubtful and not (cut and cut.nodes <= _TOO_FEW_TO_DRIFT)

    def lines(self, fault: WholeFault) -> list[str]:
        lines, budget = [], self._runner.budget
        if self.cure:
            said = (
                f'it is right with graphOptimizationLevel "{fault.right_level}", and not with "{fault.level}"'
            )
            lines.append(str(observed(said, self.cure)))
        elif self._lowest:
            said = f'it also goes wrong with graphOptimizationLevel "{fault.level}"'
            lines.append(str(observed(said, self._lowest)))
        if cut := self.shrinking.smallest:
            titles = words.listing([step.title for step in cut.steps], 12)
            lead = "some nodes" if budget.ended_by else "the fewest nodes"
            lines.append(str(observed(f"{lead} that show it: {titles}", cut)))
        elif not budget.ended_by:
            lines.append("only the file itself shows it, and not a copy of its nodes")
        return [*lines, f"the search ended early: {budget.why_ended}"] if budget.ended_by else lines
