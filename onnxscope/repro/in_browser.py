"""Find the smallest model whose page shows a finding, by opening each page in the browser."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from onnxscope.base import words
from onnxscope.base.claims import UNOBSERVED
from onnxscope.base.errors import OnnxscopeError
from onnxscope.comparing import fidelity, measure
from onnxscope.comparing.gpu_rounding import allowance_for
from onnxscope.comparing.scales import Scales
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.report import Report
from onnxscope.model.build import build
from onnxscope.model.save import Files, copy
from onnxscope.repro import script
from onnxscope.repro.cut import Cut, cut_of, cut_out, uncut
from onnxscope.repro.page import PACKAGE, PAGE, README, Expected, Page, can_pass
from onnxscope.repro.shrinking import Shrinking, gist, top_steps
from onnxscope.runtime.failure import Failure
from onnxscope.runtime.web_setup import LEVELS
from onnxscope.trace.steps import Step
from onnxscope.trials.budget import OutOfTriesError
from onnxscope.trials.change import Change
from onnxscope.trials.runner import Runner

if TYPE_CHECKING:
    from onnxscope.runtime.web.visit import Shown

_OF_THE_FILE = ("opset-too-new", "ir-too-new")
_WHOLE = "This is the whole model with all its weights, since no cut of it shows the fault."
_SERVE = "README.md says how to open index.html."
_SAID = {
    "differs": "shows other outputs than the CPU's",
    "agrees": "gives the CPU's outputs",
    "runs": "runs the model",
    "compile": "fails to load the model",
    "run": "fails to run the model",
}


@dataclass(frozen=True)
class Made:
    cut: Cut
    content: Files
    shows_fault: bool
    remarks: tuple[str, ...]


def page_for(report: Report, finding: Finding, folder: Path, examined: Collection[Path]) -> Made:
    """If no page shows the fault, it is the first."""
    search, first = _Search(report, finding, folder, examined), None
    for cut, levels in search.cuts():
        for level in levels:
            made = search.attempt(cut, level)
            if made.shows_fault or search.may_not_end:
                return made
            first = first or made
    if first is None:
        raise OnnxscopeError("No cut of the model shows this fault, and a reproducer cannot hold all of it.")
    return first


class _Search:
    def __init__(self, report: Report, finding: Finding, folder: Path, examined: Collection[Path]) -> None:
        self._evidence, self._finding, self._folder, self._examined = (
            report.evidence,
            finding,
            folder,
            examined,
        )
        self._trace = report.evidence.trace
        self._origin, self._symptom = (place and place.step for place in (finding.origin, finding.symptom))
        self._failures = self._failures_to_show()
        self._is_too_new = any(failure.reason in _OF_THE_FILE for failure in self._failures)

    def _failures_to_show(self) -> list[Failure]:
        """None where the fault is in the numbers, even if a later node then fails."""
        if self._finding.kind == "wrong-numbers" or self._finding.severity != "error":
            return []
        own = self._symptom.failure if self._symptom else None
        return [own] if own else list(filter(None, [self._evidence.plain_failure]))

    @property
    def may_not_end(self) -> bool:
        return any(failure.stage == "limit" or failure.is_inconclusive for failure in self._failures)

    def cuts(self) -> Iterator[tuple[Cut, tuple[str, ...]]]:
        """From the smallest on. A page's default level comes first, and then that of a node's own run."""
        trace, origin, symptom = self._trace, self._origin, self._symptom
        both = (LEVELS["default"], LEVELS["none"])
        if alone := self._step_alone():
            yield self._cut_out(alone, alone), both
        if origin and symptom and origin is not symptom:
            yield self._cut_out(origin, symptom), both[:1]
        if fewest := self._shrunk():
            yield fewest, both[:1]
        if whole := uncut(trace):
            yield whole, both[:1]

    def _shrunk(self) -> Cut | None:
        """For a fault that takes several nodes, such as one of a fusion."""
        trace, whole = self._trace, self._evidence.plain
        if (
            whole is None
            or trace.failures
            or self.may_not_end
            or not (whole.failed or fidelity.difference(trace, whole))
        ):
            return None
        runner = Runner(trace.model, trace.feeds, trace.backend, is_asked_for=True)
        shrinking = Shrinking(trace, whole, runner, None)
        with runner.working(), suppress(OutOfTriesError):
            shrinking.run(top_steps(trace))
        return shrinking.smallest

    def _step_alone(self) -> Step | None:
        if self._is_too_new:  # any node will do
            steps = [step for step in self._trace.steps if not (step.spec.is_constant or step.inner)]
            return min(steps, key=lambda step: sum(v.content.nbytes for v in step.inputs), default=None)
        return self._symptom if self._failures else self._origin

    def _cut_out(self, first: Step, last: Step) -> Cut:
        """Its inputs get the sizes that they had in the browser, where a kernel may depend on them."""
        if first is last and first.outputs:
            return cut_of(self._trace, [first], True)
        cut = cut_out(self._trace, self._evidence.provenance, first, last, False)
        for port in cut.proto.graph.input:
            for dim, size in zip(port.type.tensor_type.shape.dim, cut.feeds[port.name].shape, strict=True):
                dim.dim_value = size
        return cut

    def attempt(self, cut: Cut, level: str) -> Made:
        expected, on_cpu = self._on_cpu(cut)
        page = Page(self._trace, cut, self._evidence.runtime, level, expected)
        content = page.contents(self._folder, self._examined)
        shown = None if self.may_not_end else self._visit(content)
        shows_fault = bool(shown and self._is_the_fault(shown))
        status, said = _status(shown, shows_fault), shown.text if shown else ""
        content[self._folder / README] = [page.readme(status, said)]
        if shows_fault:
            remarks = [_WHOLE if cut.proto is self._trace.model.proto else ""]
        else:
            remarks = [status, said and f"It says “{words.shorten(said, 200)}”."]
        return Made(cut, content, shows_fault, tuple(filter(None, [*remarks, on_cpu, _SERVE])))

    def _on_cpu(self, cut: Cut) -> tuple[dict[str, Expected], str]:
        """What the CPU gives for that very model, or else a remark."""
        trace = self._trace
        if self.may_not_end and not self._finding.is_the_browsers:
            return {}, ""
        runner = Runner(trace.model, trace.feeds, trace.backend.native, is_asked_for=True)
        model = build(copy(cut.proto), trace.model.weights, "reproducer", None, trace.backend.limits)
        with runner.working(), suppress(OutOfTriesError):
            seen = runner.run(Change(feeds=cut.feeds, model=model))
            if not seen.runs:
                return (
                    {},
                    "ONNX Runtime on the CPU does not run this model, so there are no expected outputs.",
                )
            if any(node.is_random for node in model.nodes):
                return {}, "The model draws random numbers, so there are no expected outputs."
            passable = {name: array for name, array in seen.outputs.items() if can_pass(array)}
            return {n: Expected(array, self._tolerance(cut, n, array)) for n, array in passable.items()}, ""
        return {}, f"There are no expected outputs, since {runner.budget.why_ended}."

    def _tolerance(self, cut: Cut, name: str, array: np.ndarray) -> float:
        """One distance for the whole tensor, which is at least what rounding explains at any place."""
        if not measure.is_float(array):
            return 0
        trace, size = self._trace, float(measure.Gap.between(array, array).sizes.max(initial=0))
        names = cut.names or {value: value.name for value in trace.results if value}
        values, scales = [value for value, called in names.items() if called == name], Scales(trace)
        if values and len(cut.steps) == 1:
            allowance = allowance_for(trace, scales, cut.steps[0], values[0])
            return float(allowance.atol + np.max(allowance.floor) + allowance.rtol * size)
        tolerance = measure.Tolerance.of(trace).between_runtimes
        return tolerance.whole * max([size, *map(scales.whole, values)])

    def _visit(self, content: Files) -> "Shown":
        from onnxscope.runtime.web.visit import visit  # Tornado is slow to import

        backend = self._trace.backend
        assert backend.web
        with script.on_trial(content, self._trace.model.weights) as folder:
            served = {path.name: folder / path.name for path in content}
            served |= {f"{PACKAGE}/{name}": path for name, path in backend.web.files.items()}
            return visit(backend.web.browser, served, PAGE, backend.limits.seconds)

    def _is_the_fault(self, shown: "Shown") -> bool:
        if not self._failures:
            is_against_cpu = self._finding.is_the_browsers or self._finding.rule == "optimizer-fault"
            return is_against_cpu and shown.seen == "differs"
        if shown.is_refused_without_words and self._is_too_new:  # which other loads have shown
            return True
        return shown.failure is not None and any(_are_alike(shown.failure, each) for each in self._failures)


def _status(shown: "Shown | None", shows_fault: bool) -> str:
    if shown is None:
        return f"The page was {UNOBSERVED}, because it may take all the memory or never end."
    if shown.seen not in _SAID:
        return "The page came to no result."
    return f"The page {_SAID[shown.seen]}" + ("." if shows_fault else ", which is not this fault.")


def _are_alike(one: Failure, other: Failure) -> bool:
    if one.reason or other.reason:
        return one.reason == other.reason
    return gist(one.message) == gist(other.message)
