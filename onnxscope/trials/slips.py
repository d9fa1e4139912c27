"""Try the usual slips in preparing feeds, and tell of one that makes the model agree with its reference."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from onnxscope.base.claims import Claim, observed
from onnxscope.base.tensors import Array
from onnxscope.comparing import outputs
from onnxscope.comparing.kinds import Reference
from onnxscope.comparing.measure import Tolerance, is_float
from onnxscope.comparing.records import Agreement, Reason
from onnxscope.inputs.resizing import FeedValues
from onnxscope.trace.trace import Trace
from onnxscope.trials import judge
from onnxscope.trials.change import Change, Observation
from onnxscope.trials.feed_slips import FeedSlip, feed_slips, fits, has_other_shapes
from onnxscope.trials.output_slips import output_slip
from onnxscope.trials.runner import Runner

_TOO_FEW = 16  # whole numbers, such as labels, which any change to the feeds may set right


@dataclass(frozen=True)
class Sides:
    """A model and its reference, to be run on other feeds."""

    trace: Trace
    runner: Runner
    reference: Reference
    tolerance: Tolerance

    def reference_gives(self, ours: Mapping[str, Any], feeds: FeedValues) -> bool:
        """Whether the reference's results on these feeds agree with `ours`, and hold any number."""
        theirs = self.runner.ask(self.reference, feeds) or []
        positions = outputs.assigned(ours, theirs).items()
        expected = {name: theirs[at][1] for name, at in positions if hasattr(ours[name], "shape")}
        return any(array.size for array in expected.values()) and judge.agree(ours, expected, self.tolerance)

    def agree_on(self, feeds: FeedValues, theirs: FeedValues | None = None) -> Observation | None:
        """The model's run, if it agrees. The reference gets the same feeds, or else `theirs`."""
        seen = self.runner.run(Change(feeds=feeds))
        return seen if seen.runs and self.reference_gives(seen.outputs, theirs or feeds) else None


def in_feeds(sides: Sides, agreement: Agreement) -> Reason | None:
    """For a model that runs and differs: change what it gets. Where a module is named, one change at most."""
    expected = {pair.value.name: agreement.expected[pair.value.name] for pair in agreement.outputs}
    for slip in feed_slips(sides.trace.feeds.values, combined=agreement.parting is None):
        seen = sides.runner.run(Change(feeds=slip.feeds)) if fits(sides.trace.model, slip.feeds) else None
        if not (seen and seen.runs):
            continue
        if judge.agree(seen.outputs, expected, sides.tolerance):
            return Reason(
                observed(f"the two agree if the model gets {slip.done}", seen, then=_doubt(expected)),
                _help(slip),
            )
        if (also := output_slip(seen.outputs, agreement)) and isinstance(also.said, Claim):
            both = replace(also.said, text=f"once the model gets {slip.done}, {also.said.text}")
            return Reason(both, f"{_help(slip)}; {also.help}")
    return None


def in_refused_feeds(sides: Sides) -> Reason | None:
    """For a model that fails: only the reference may take the feeds in the shapes that they were given in."""
    given = sides.trace.feeds.given
    for slip in feed_slips(given, combined=False):
        suits = has_other_shapes(slip, given) and fits(sides.trace.model, slip.feeds)
        if suits and (seen := sides.agree_on(slip.feeds, given)):
            return Reason(observed(f"the two agree if the model gets {slip.done}", seen), _help(slip))
    return None


def for_reference(sides: Sides, ours: dict[str, Any]) -> str:
    """For a reference that fails on feeds which the model takes: a sentence on those that it does take."""
    given = sides.trace.feeds.values
    for slip in feed_slips(given, combined=False):
        if has_other_shapes(slip, given) and sides.reference_gives(ours, slip.feeds):
            then = f", so give it {slip.code}."
            return str(observed(f"It agrees with the model if it gets {slip.done}", ours, then=then))
    return ""


def _help(slip: FeedSlip) -> str:
    return f"feed the model {slip.code}"


def _doubt(expected: Mapping[str, Array]) -> str:
    arrays = expected.values()
    if any(map(is_float, arrays)) or sum(array.size for array in arrays) >= _TOO_FEW:
        return ""
    return "; with so few whole numbers to compare, that may be chance"
