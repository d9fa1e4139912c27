"""Confirm by runs that one small edit mends a model, and that the inputs are not simply wrong for it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from onnxscope.base import words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.fix import Fix
from onnxscope.diagnosis.report import Report
from onnxscope.diagnosis.rules import wrong_axes, wrong_size
from onnxscope.diagnosis.rules.wrong_axes import Mended
from onnxscope.inputs.resizing import (
    Axis,
    FeedValues,
    axes_of_size,
    differing_axes,
    linked_axes,
    size_of,
    with_sizes,
)
from onnxscope.model.edit import ClearAnnotations, Edit
from onnxscope.repair.additions import Additions
from onnxscope.repair.local.suspects import Screening, Suspect
from onnxscope.sizing.replay import is_as_declared
from onnxscope.trace.steps import Step
from onnxscope.trials import judge
from onnxscope.trials.case import Case
from onnxscope.trials.change import Change, Observation
from onnxscope.trials.search import Found, first_fault

_MOST_RUN, _MOST_TOLD = 6, 3  # suspects
_NEAR_IN_DOUBT = 1.6  # a suspect that is so much less likely than a confirmed one is not run
_OTHER_SIZES = 2
_QUICK_SEARCH = 48  # runs, for inputs on which the original works
_GROWTHS = ((1, 1), (2, 0), (1, 2), (3, 0))  # a factor and a surplus


@dataclass(frozen=True)
class _Confirmed:
    suspect: Suspect
    seen: Observation
    other_sizes: int  # at which it runs, and the original does not


class LocalEdit:
    """The search for one finding. The formulas are asked once, and runs are made only by `mended`."""

    def __init__(self, case: Case, finding: Finding) -> None:
        self._case, self._finding, self._given = case, finding, case.trace.feeds.values
        symptom = _symptom(case.report, finding)
        self._screening = symptom and Screening(case.report.evidence, symptom, case.runner)
        suspects = self._screening.suspects() if self._screening else []
        if finding.rule == "clamped-slice":  # more padding elsewhere would only make up for what was cut off
            suspects = [suspect for suspect in suspects if suspect.slip.name not in ("pads", "strides")]
        self._suspects = suspects[:_MOST_RUN]
        # An optimizer may fuse the failing node away, and then its runs say nothing about an edit.
        plain = case.report.evidence.plain
        self._level = "none" if plain and not plain.failed else "default"

    @property
    def is_about_a_size(self) -> bool:
        """Then it may be a frozen size, which has a repair of its own."""
        return any(suspect.slip.kind == "size" for suspect in self._suspects[:1])

    def mended(self) -> Finding | None:
        """A finding in the place of the first, whose origin is the node that one edit mends."""
        case, finding = self._case, self._finding
        confirmed = list(self._confirmed()) if self._suspects and self._may_be_the_file() else []
        if not confirmed:
            return None
        best, *others = [
            each for each in confirmed if judge.gives_expected(case.report, each.seen)
        ] or confirmed
        fix = _as_fix(best)
        fix = judge.judged(fix, finding, case.report, judge.observe(case, fix))
        if fix.outcome != "cures":
            return None
        step, slip = best.suspect.step, best.suspect.slip
        told = slip.as_it_is(step.spec), slip.as_it_would_be(step.spec)
        alternatives = [(_instruction(other.suspect), other.seen) for other in others]
        mended = Mended(finding, step, *told, best.other_sizes, fix, alternatives)
        rule = (wrong_size if slip.kind == "size" else wrong_axes).word
        return judge.offered(rule.word(rule, case.report.evidence, mended), fix)

    @cached_property
    def _working(self) -> Found | None:
        return self._case.working_soon(_QUICK_SEARCH)

    def _may_be_the_file(self) -> bool:
        """A model that runs on other numbers, or at sizes far apart, is no broken file."""
        if self._working is None:
            return True
        feeds = self._working.candidate.feeds
        axes = differing_axes(self._given, feeds)
        far = (
            with_sizes(feeds, {axis: max(int(size_of(feeds, axis) * times), 2) for axis in axes})
            for times in (0.5, 2)
        )
        return bool(axes) and not any(
            self._runs((), other) for other in far if other and differing_axes(other, feeds)
        )

    def _runs(self, edits: tuple[Edit, ...], feeds: FeedValues | None = None) -> Observation | None:
        change = Change(edits, feeds, self._level)
        seen = self._case.runner.run(change, "outputs" if self._case.expected else "shapes")
        return seen if seen.runs and not any(0 in shape for shape in seen.shapes) else None

    def _confirmed(self) -> Iterator[_Confirmed]:
        assert self._screening
        told: list[Suspect] = []
        for suspect in self._suspects:
            if len(told) == _MOST_TOLD or (told and suspect.doubt > told[0].doubt + _NEAR_IN_DOUBT):
                return
            additions = Additions(self._case.trace.model)
            edits = [suspect.slip.edit(node, self._screening.replay, additions) for node in suspect.nodes]
            try:
                found = self._run(suspect, (*edits, ClearAnnotations()))
            except OnnxscopeError:  # the edit cannot be made
                continue
            if found and not self._may_only_compensate(found):
                told.append(suspect)
                yield found

    def _run(self, suspect: Suspect, edits: tuple[Edit, ...]) -> _Confirmed | None:
        """The edit must keep what worked, and add sizes that did not."""
        if (seen := self._runs(edits)) is None:
            return None
        axes = list(linked_axes(self._case.trace.model, self._given))
        if working := self._working:
            again = self._runs(edits, working.candidate.feeds)
            # The original may have run there by chance, as when an axis of 1 was stretched.
            is_chance = suspect.is_corroborated or self._belies_the_file(working)
            if not (again and (again.shapes == working.observation.shapes or is_chance)):
                return None
            axes = differing_axes(self._given, working.candidate.feeds)
        others = _other_sizes(self._case, axes)
        gained = (feeds for feeds in others if self._runs(edits, feeds) and not self._runs((), feeds))
        count = len(list(islice(gained, _OTHER_SIZES)))
        return _Confirmed(suspect, seen, count) if count == _OTHER_SIZES or not axes else None

    def _belies_the_file(self, found: Found) -> bool:
        graph = self._case.trace.model.graph
        pairs = zip(graph.outputs, found.observation.shapes, strict=False)
        return not all(is_as_declared(output, shape, graph, found.candidate.feeds) for output, shape in pairs)

    def _may_only_compensate(self, confirmed: _Confirmed) -> bool:
        """At one size, another constant can make up for almost anything that a node was seen to do."""
        suspect, origin, symptom = confirmed.suspect, self._finding.origin, self._finding.symptom
        has_other_origin = origin and symptom and origin.step not in (suspect.step, symptom.step)
        is_weak = suspect.slip.kind == "size" and not (confirmed.other_sizes or suspect.is_corroborated)
        return bool(has_other_origin and is_weak)


def may_have_a_slip(report: Report) -> bool:
    fault = first_fault(report)
    return bool(fault and _symptom(report, fault))


def _symptom(report: Report, finding: Finding) -> Step | None:
    """The failed step, if it is in the main graph and the feeds are as the model declares them."""
    step, trace = finding.symptom and finding.symptom.step, report.evidence.trace
    suits = step and step.failure and step.frame is trace.root
    return step if suits and trace.complete and not trace.feeds.faults else None


def _other_sizes(case: Case, axes: list[Axis]) -> Iterator[FeedValues]:
    """One of each kind of axis first, the batch last, and a square stays one."""
    given, linked = case.trace.feeds.values, linked_axes(case.trace.model, case.trace.feeds.values)
    inner = [axis for axis in linked if axis.at]
    groups = [
        axes_of_size(given, inner, size_of(given, axis)) if axis.at else linked[axis]
        for axis in axes
        if axis in linked
    ]
    groups = sorted(dict.fromkeys(groups), key=lambda group: not group[0].at)[:3]
    made: list[dict[Axis, int]] = []
    for times, plus in _GROWTHS:
        for group in groups:
            sizes = dict.fromkeys(group, times * size_of(given, group[0]) + plus)
            if sizes in made:
                continue
            made.append(sizes)
            if feeds := with_sizes(given, sizes):
                yield feeds


def _instruction(suspect: Suspect) -> str:
    node, more = suspect.step.spec, len(suspect.twins)
    return (
        f"give {node} {suspect.slip.as_it_would_be(node)}"
        + f", and {words.count(more, 'like node')} too" * bool(more)
    )


def _as_fix(confirmed: _Confirmed) -> Fix:
    suspect, slip = confirmed.suspect, confirmed.suspect.slip
    changes = [f"{node}: {slip.as_it_would_be(node)}, where {slip.as_it_is(node)}" for node in suspect.nodes]
    return Fix(_instruction(suspect), tuple(confirmed.seen.change.edits), changes=tuple(changes))
