"""Hold a recorded run against its reference, and look for other feeds on which the two agree.

This comes before the first report, so that the user's module is at rest by the time their code goes on.
"""

import itertools
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from onnxscope.base import words
from onnxscope.base.claims import observed
from onnxscope.base.errors import OnnxscopeError
from onnxscope.comparing import records
from onnxscope.comparing.kinds import RUNNING, Detail, Question, Reference, ReferenceFailedError, Results
from onnxscope.comparing.measure import Tolerance, narrowest
from onnxscope.comparing.records import Agreement, Reason
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.inputs.resizing import (
    Axis,
    FeedValues,
    axes_of_size,
    free_axes,
    linked_axes,
    size_of,
    with_sizes,
)
from onnxscope.trials import judge, slips
from onnxscope.trials.budget import OutOfTriesError
from onnxscope.trials.change import Observation
from onnxscope.trials.output_slips import output_slip
from onnxscope.trials.runner import Runner
from onnxscope.trials.slips import Sides, fits

Sizes = dict[Axis, int]

_MOST_GUESSES = 12
_FACTORS = (1 / 2, 2, 1 / 4, 1 / 8, 1 / 16)
_FROZEN = (
    "keep that size a tensor while tracing, without int(), float(), len() or math on it, "
    "or export with dynamo=True and dynamic_shapes"
)
_SWEEP = (
    "look for a branch on that size, or a number made from it, that tracing has frozen; "
    "onnxscope.sweep with reference= shows at which sizes they agree"
)


def with_other_sizes(sides: Sides, agreement: Agreement, good: FeedValues | None) -> Agreement | None:
    """With a reason that tells of other feeds on which the two agree; None if none are found."""
    if not sides.reference.takes_other_feeds:
        return None
    parting, search = agreement.parting, _Search(sides)
    reasons = parting.reasons if parting else ()
    found = search.from_hints(reasons) or (search.from_good(good) if good else None)
    if parting and not found and not any(reason.is_complete and not reason.sizes for reason in reasons):
        found = search.from_guesses()
    if found is None:
        return None
    if parting is None:
        return replace(agreement, elsewhere=found)
    if any(reason.help for reason in reasons):
        found = replace(found, help="")
    return replace(agreement, parting=replace(parting, reasons=(*reasons, found)))


class _Search:
    def __init__(self, sides: Sides) -> None:
        self._sides, self._given = sides, sides.trace.feeds.values
        self._free = free_axes(sides.trace.model, self._given)
        self._made: list[Sizes] = []

    def from_hints(self, reasons: tuple[Reason, ...]) -> Reason | None:
        for theirs, ours in (reason.sizes for reason in reasons if reason.sizes):
            for axes in self._groups():
                sizes = dict.fromkeys(axes, ours)
                if size_of(self._given, axes[0]) == theirs and (seen := self._agree_at(sizes)):
                    return Reason(observed(_text(sizes), seen, then=", so tracing froze that size"), _FROZEN)
        return None

    def from_good(self, good: FeedValues) -> Reason | None:
        """The good feeds have other numbers too, so only the given ones at their sizes can blame a size."""
        axes = [axis for axis in free_axes(self._sides.trace.model, good) if axis in self._free]
        sizes = {
            axis: size_of(good, axis) for axis in axes if size_of(good, axis) != size_of(self._given, axis)
        }
        if sizes and (seen := self._agree_at(sizes)):
            return Reason(observed(f"{_text(sizes)}, as in the good inputs", seen), _SWEEP)
        if seen := self._sides.agree_on(good):
            return Reason(observed("the two agree on the good inputs", seen))
        return None

    def from_guesses(self) -> Reason | None:
        for sizes in itertools.islice(self._guesses(), _MOST_GUESSES):
            if seen := self._agree_at(sizes):
                return Reason(observed(_text(sizes), seen), _SWEEP)
        return None

    def _guesses(self) -> Iterator[Sizes]:
        """Most faults vanish along an axis of 1, so only a small axis is cut down to that."""
        for factor, axes in itertools.product(_FACTORS, self._groups()):
            old = size_of(self._given, axes[0])
            if (new := int(old * factor)) >= (2 if old > 3 else 1):
                yield dict.fromkeys(axes, new)

    def _groups(self) -> list[tuple[Axis, ...]]:
        """The axes that may have to change together: those of one name, then all of one size."""
        linked = linked_axes(self._sides.trace.model, self._given)
        equal = (axes_of_size(self._given, linked, size_of(self._given, axis)) for axis in linked)
        return list(dict.fromkeys([*linked.values(), *equal]))

    def _agree_at(self, sizes: Sizes) -> Observation | None:
        if sizes in self._made:
            return None
        self._made.append(sizes)
        feeds = with_sizes(self._given, sizes)
        return self._sides.agree_on(feeds) if feeds else None


def _text(sizes: Sizes) -> str:
    return "the two agree when " + words.listing([f"{axis.name} is {size:,}" for axis, size in sizes.items()])


class _Outputs:
    """A run's outputs. The latest comparison is kept, since a reference mostly answers with those results."""

    def __init__(self, evidence: Evidence, blank: Agreement, are_made: bool) -> None:
        self.ours, self.are_made = evidence.plain_outputs(), are_made
        self._evidence, self._blank = evidence, blank
        self._latest: tuple[Results, Agreement, dict[str, int]] | None = None

    def against(self, results: Results, precision: str) -> tuple[Agreement, dict[str, int]]:
        if self._latest and self._latest[0] is results and self._latest[1].precision == precision:
            return self._latest[1:]
        evidence, tolerance = self._evidence, self._blank.tolerance
        positions = records.assigned(self.ours, results)
        found = replace(
            self._blank,
            expected={name: results[at][1] for name, at in positions.items()},
            tolerance=replace(tolerance, precision=narrowest([tolerance.precision, precision])),
            precision=precision,
        )
        self._latest = (
            results,
            judge.with_outputs(found, evidence) if self.are_made else found,
            positions,
        )
        return self._latest[1:]

    def agree_with(self, results: Results) -> bool:
        found = self.against(results, self._blank.precision)[0]
        return bool(found.outputs) and not found.differing


def outputs_against(
    evidence: Evidence, reference: Reference, halt: threading.Event | None = None
) -> tuple[Agreement, dict[str, int]]:
    """How the outputs agree, and which of the reference's results each stands for."""
    trace, has_run = evidence.trace, judge.has_run(evidence)
    agreement = Agreement(
        reference.who,
        Tolerance.of(trace, reference.precision),
        precision=reference.precision,
        unplaced=reference.unplaced,
        lesson=reference.lesson,
    )
    outputs = _Outputs(evidence, agreement, _has_outputs(evidence, reference))
    question = Question(
        trace, outputs.ours, agreement.tolerance, outputs.agree_with, halt or threading.Event()
    )
    try:
        answer = reference.answer(question)
    except ReferenceFailedError as error:
        if has_run and error.refusal is None:
            raise
        return replace(agreement, refusal=str(error), refused=error.refusal if has_run else None), {}
    if not answer.results:
        raise OnnxscopeError("The reference returns no tensor, so there is nothing to compare with.")
    found, positions = outputs.against(answer.results, answer.precision)
    found = replace(found, unused=answer.unused, remarks=(*found.remarks, *answer.remarks))
    return found, positions


def _has_outputs(evidence: Evidence, reference: Reference) -> bool:
    return judge.has_run(evidence) or reference.is_given_wider_feeds(evidence.trace)


def agreement_of(
    evidence: Evidence, reference: Reference, memory: int, halt: threading.Event, detail: Detail
) -> Agreement:
    """Inner values are looked at if an output differs, or if `detail` asks for values. Raises HaltedError."""
    trace, (agreement, positions) = evidence.trace, outputs_against(evidence, reference, halt)
    if not (agreement.expected and _has_outputs(evidence, reference)):
        return agreement
    if (
        agreement.differing
        and trace.feeds.generated
        and trace.feeds.values
        and not reference.takes_other_feeds
    ):
        remark = (
            "the expected outputs were held against generated inputs: give the inputs that they belong to"
        )
        agreement = _remarked(agreement, remark)
    if agreement.differing and (settled := _beside_the_cpu(evidence, agreement)):
        return settled
    if agreement.differing and judge.agree(
        judge.stepped_outputs(trace), agreement.expected, agreement.tolerance, trace
    ):
        return replace(agreement, stepping_agrees=True)
    if agreement.differing and detail != "module":
        agreement = replace(agreement, slip=output_slip(evidence.plain_outputs(), agreement))
    if agreement.differing or detail == "values" or (detail == "cause" and reference.tells_what_matches):
        with RUNNING:  # the module's weights are read between its runs, and another run would disturb that
            return reference.looked_into(agreement, trace, positions, memory, halt, detail)
    return agreement


def _beside_the_cpu(evidence: Evidence, agreement: Agreement) -> Agreement | None:
    """Where a browser has a part in the difference, a search in its run would blame the file for that."""
    native, who = evidence.native, agreement.who
    if native is None:
        return None
    theirs = native.agreement.expected
    wanted = {each.value.name: agreement.expected[each.value.name] for each in agreement.differing}
    if judge.agree(theirs, wanted, agreement.tolerance, evidence.trace):
        seen = observed(f"on the CPU it agrees with {who}, so the difference is the browser's", native)
        return replace(agreement, cpu_agrees=True, unplaced=Reason(seen))
    if not (native.deviates and wanted.keys() <= theirs.keys()):
        return None
    seen = observed(f"on the CPU it differs from {who} too, so the browser does not explain it all", native)
    return replace(
        agreement, cpu_agrees=False, unplaced=Reason(seen, "check it without runtime= to see where")
    )


def is_worth_searching(evidence: Evidence, agreement: Agreement) -> bool:
    if agreement.cpu_agrees is not None:
        return False
    if evidence.plain is None or agreement.slip or agreement.stepping_agrees or agreement.flip:
        return False
    if agreement.refused or agreement.is_unfair:
        return agreement.refused is not None
    if agreement.departure and not agreement.departure.is_at_a_feed:
        return False
    if evidence.plain.failed:
        return evidence.plain.stage != "compile" and not fits(evidence.model, evidence.trace.feeds.given)
    return bool(agreement.differing)


def without_tries(agreement: Agreement) -> Agreement:
    remark = "the two were compared on no other inputs, since tries are off"
    return _remarked(agreement, remark) if agreement.differing else agreement


def searched(sides: Sides, agreement: Agreement, good: FeedValues | None) -> Agreement:
    try:
        return _searched(sides, agreement, good)
    except OutOfTriesError:
        budget = sides.runner.budget
    if not budget.ended_by:  # it was halted
        return agreement
    ended = f"the search for inputs on which the two agree ended after {words.count(budget.made, 'run')}"
    return _remarked(agreement, f"{ended}: {budget.why_ended}")


def _searched(sides: Sides, agreement: Agreement, good: FeedValues | None) -> Agreement:
    """A hint at a size is likelier than any slip, and a slip likelier than a guessed size."""
    if agreement.refused:
        return replace(agreement, slip=slips.for_reference(sides, judge.stepped_outputs(sides.trace)))
    if not agreement.differing:
        return replace(agreement, slip=slips.in_refused_feeds(sides))
    has_hint = agreement.parting and any(reason.sizes for reason in agreement.parting.reasons)
    if has_hint and (resized := with_other_sizes(sides, agreement, good)):
        return resized
    if slip := slips.in_feeds(sides, agreement):
        return replace(agreement, slip=slip)
    made = sides.runner.budget.made
    if not has_hint and (resized := with_other_sizes(sides, agreement, good)):
        return resized
    if agreement.parting or agreement.departure or not made:
        return agreement
    return _remarked(
        agreement, f"none of the usual mistakes with inputs explains it, in {words.count(made, 'run')}"
    )


def advice_on_refusal(evidence: Evidence, reference: Reference, runner: Runner) -> str:
    """For a reference that fails on feeds which the model takes. It is empty if nothing was seen to help."""
    sides = Sides(evidence.trace, runner, reference, Tolerance.of(evidence.trace, reference.precision))
    with suppress(OutOfTriesError):
        if slip := slips.for_reference(sides, evidence.plain_outputs()):
            return f"{slip.text[0].upper()}{slip.text[1:]}, so {slip.help}."
    return ""


def _remarked(agreement: Agreement, remark: str) -> Agreement:
    return replace(agreement, remarks=(*agreement.remarks, remark))
