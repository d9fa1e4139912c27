"""Hold a recorded run against its reference, and look for other feeds on which the two agree.

This comes before the first report, so that the user's module is at rest by the time their code goes on.
"""

import threading
from contextlib import suppress
from dataclasses import replace

from onnxscope.base import words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.comparing import outputs
from onnxscope.comparing.kinds import RUNNING, Detail, Reference, ReferenceFailedError
from onnxscope.comparing.measure import Tolerance
from onnxscope.comparing.records import Agreement
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.inputs.resizing import FeedValues
from onnxscope.trials import judge, slips
from onnxscope.trials.budget import OutOfTriesError
from onnxscope.trials.feed_slips import fits
from onnxscope.trials.other_sizes import with_other_sizes
from onnxscope.trials.output_slips import output_slip
from onnxscope.trials.runner import Runner
from onnxscope.trials.slips import Sides


def outputs_against(evidence: Evidence, reference: Reference) -> tuple[Agreement, dict[str, int]]:
    """How the outputs agree, and which of the reference's results each stands for."""
    trace = evidence.trace
    agreement = Agreement(
        reference.who, Tolerance.of(trace, reference.precision), precision=reference.precision
    )
    try:
        theirs = reference.results(trace.feeds.values)
    except ReferenceFailedError as error:
        if judge.has_run(evidence):
            raise
        return replace(agreement, refusal=str(error)), {}
    if not theirs:
        raise OnnxscopeError("The reference returns no tensor, so there is nothing to compare with.")
    positions = outputs.assigned(judge.plain_outputs(evidence), theirs)
    agreement = replace(agreement, expected={name: theirs[at][1] for name, at in positions.items()})
    return judge.with_outputs(agreement, evidence) if judge.has_run(evidence) else agreement, positions


def agreement_of(
    evidence: Evidence, reference: Reference, memory: int, halt: threading.Event, detail: Detail
) -> Agreement:
    """Inner values are looked at if an output differs, or if `detail` asks for values. Raises HaltedError."""
    trace, (agreement, positions) = evidence.trace, outputs_against(evidence, reference)
    if not judge.has_run(evidence):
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
    if agreement.differing and judge.agree(
        judge.stepped_outputs(trace), agreement.expected, agreement.tolerance, trace
    ):
        return replace(agreement, stepping_agrees=True)
    if agreement.differing and detail != "module":
        agreement = replace(agreement, slip=output_slip(judge.plain_outputs(evidence), agreement))
    if agreement.differing or detail == "values":
        with RUNNING:  # the module's weights are read between its runs, and another run would disturb that
            return reference.looked_into(agreement, trace, positions, memory, halt, detail)
    return agreement


def is_worth_searching(evidence: Evidence, agreement: Agreement) -> bool:
    if evidence.plain is None or agreement.slip or agreement.stepping_agrees or agreement.flip:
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
    if agreement.parting or not made:
        return agreement
    return _remarked(
        agreement, f"none of the usual mistakes with inputs explains it, in {words.count(made, 'run')}"
    )


def advice_on_refusal(evidence: Evidence, reference: Reference, runner: Runner) -> str:
    """For a reference that fails on feeds which the model takes. It is empty if nothing was seen to help."""
    sides = Sides(evidence.trace, runner, reference, Tolerance.of(evidence.trace, reference.precision))
    with suppress(OutOfTriesError):
        return slips.for_reference(sides, judge.plain_outputs(evidence))
    return ""


def _remarked(agreement: Agreement, remark: str) -> Agreement:
    return replace(agreement, remarks=(*agreement.remarks, remark))
