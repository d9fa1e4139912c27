"""Look for other feeds on which a model agrees with its reference.

This comes before the first report, so that the user's module is at rest by the time their code goes on.
"""

import threading
from contextlib import suppress
from dataclasses import replace

from onnxscope.base import words
from onnxscope.base.limits import how_to_raise
from onnxscope.comparing.kinds import HaltedError, Reference
from onnxscope.comparing.measure import Tolerance
from onnxscope.comparing.records import Agreement
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.inputs.resizing import FeedValues
from onnxscope.trials.against_reference import plain_outputs
from onnxscope.trials.feed_slips import fits
from onnxscope.trials.other_sizes import with_other_sizes
from onnxscope.trials.probes import Probes
from onnxscope.trials.search import OutOfTriesError
from onnxscope.trials.slips import slip_for_reference, slip_in_feeds, slip_in_refused_feeds


def is_worth_probing(evidence: Evidence, agreement: Agreement) -> bool:
    if evidence.plain is None or agreement.slip or agreement.stepping_agrees or agreement.flip:
        return False
    if evidence.plain.failed:
        return evidence.plain.stage != "compile" and not fits(evidence.model, evidence.trace.feeds.given)
    return bool(agreement.differing)


def probed(
    evidence: Evidence,
    agreement: Agreement,
    reference: Reference,
    good: FeedValues | None,
    halt: threading.Event,
) -> Agreement:
    """Raises HaltedError."""
    with Probes(evidence.trace, reference, agreement.tolerance.whole, halt) as probes:
        try:
            return _searched(probes, agreement, good)
        except OutOfTriesError:
            if halt.is_set():
                raise HaltedError from None
    limit = "try_seconds" if probes.budget.stop.is_set() else "tries"
    made = words.count(probes.budget.made, "run")
    remark = f"the search for inputs on which the two agree ended after {made}; {how_to_raise(limit)}"
    return replace(agreement, remarks=(*agreement.remarks, remark))


def _searched(probes: Probes, agreement: Agreement, good: FeedValues | None) -> Agreement:
    """A hint at a size is likelier than any slip, and a slip likelier than a guessed size."""
    if not agreement.differing:
        return replace(agreement, slip=slip_in_refused_feeds(probes))
    has_hint = agreement.parting and any(reason.sizes for reason in agreement.parting.reasons)
    if has_hint and (resized := with_other_sizes(probes, agreement, good)):
        return resized
    if slip := slip_in_feeds(probes, agreement):
        return replace(agreement, slip=slip)
    slips = probes.budget.made
    if not has_hint and (resized := with_other_sizes(probes, agreement, good)):
        return resized
    if agreement.parting or not slips:
        return agreement
    remark = f"none of the usual mistakes with inputs explains it, in {words.count(slips, 'run')}"
    return replace(agreement, remarks=(*agreement.remarks, remark))


def advice_on_refusal(evidence: Evidence, reference: Reference, halt: threading.Event) -> str:
    """For a reference that fails on feeds which the model takes. It is empty if nothing was seen to help."""
    bound = Tolerance.of(evidence.trace, reference.precision).whole
    with Probes(evidence.trace, reference, bound, halt) as probes, suppress(OutOfTriesError):
        return slip_for_reference(probes, plain_outputs(evidence))
    if halt.is_set():
        raise HaltedError
    return ""
