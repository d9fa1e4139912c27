"""Try the usual slips in preparing feeds, and tell of one that makes the model agree with its reference."""

from collections.abc import Mapping
from typing import Any

from onnxscope.base.tensors import Array
from onnxscope.comparing.measure import is_float
from onnxscope.comparing.outputs import all_agree
from onnxscope.comparing.records import Agreement, Reason
from onnxscope.trials.feed_slips import FeedSlip, feed_slips, fits, has_other_shapes
from onnxscope.trials.output_slips import output_slip
from onnxscope.trials.probes import Probes

_TOO_FEW = 16  # whole numbers, such as labels, which any change to the feeds may set right


def slip_in_feeds(probes: Probes, agreement: Agreement) -> Reason | None:
    """For a model that runs and differs: change what it gets. Where a module is named, one change at most."""
    given, bound = probes.trace.feeds.values, agreement.tolerance.whole
    expected = {pair.value.name: agreement.expected[pair.value.name] for pair in agreement.outputs}
    for slip in feed_slips(given, combined=agreement.parting is None):
        ours = probes.ours(slip.feeds) if fits(probes.trace.model, slip.feeds) else None
        if ours is None:
            continue
        if all_agree(ours, expected, bound):
            return Reason(
                f"the two agree if the model gets {slip.done} (tried){_doubt(expected)}", _help(slip)
            )
        if also := output_slip(ours, expected, bound, agreement.who):
            return Reason(f"once the model gets {slip.done}, {also.text}", f"{_help(slip)}; {also.help}")
    return None


def slip_in_refused_feeds(probes: Probes) -> Reason | None:
    """For a model that fails: only the reference may take the feeds in the shapes that they were given in."""
    given = probes.trace.feeds.given
    for slip in feed_slips(given, combined=False):
        if has_other_shapes(slip, given) and fits(probes.trace.model, slip.feeds):
            ours = probes.ours(slip.feeds)
            if ours is not None and probes.reference_gives(ours, given):
                return Reason(f"the two agree if the model gets {slip.done} (tried)", _help(slip))
    return None


def slip_for_reference(probes: Probes, ours: dict[str, Any]) -> str:
    """For a reference that fails on feeds which the model takes: a sentence on those that it does take."""
    given = probes.trace.feeds.values
    for slip in feed_slips(given, combined=False):
        if has_other_shapes(slip, given) and probes.reference_gives(ours, slip.feeds):
            return f"It agrees with the model if it gets {slip.done} (tried), so give it {slip.code}."
    return ""


def _help(slip: FeedSlip) -> str:
    return f"feed the model {slip.code}"


def _doubt(expected: Mapping[str, Array]) -> str:
    arrays = expected.values()
    if any(map(is_float, arrays)) or sum(array.size for array in arrays) >= _TOO_FEW:
        return ""
    return "; with so few whole numbers to compare, that may be chance"
