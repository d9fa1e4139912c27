"""The repairs that have to be worked out with runs, and the findings that each is for."""

from collections.abc import Callable
from dataclasses import dataclass

from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.fix import Fix
from onnxscope.repair.guarding import guard_operands, why_no_guard_fits
from onnxscope.repair.masking import zero_masked_rows
from onnxscope.repair.retyping.proposal import mend_types
from onnxscope.repair.unfreezing.proposal import unfreeze
from onnxscope.repair.widening.proposal import widen
from onnxscope.runtime.failure import Reason
from onnxscope.trials.case import Case


@dataclass(frozen=True)
class Repair:
    """`work_out` gives None if the repair does not fit after all, and may raise DeclinedError.

    Its fix is judged afterwards like any other, by examining the edited model.
    """

    aim: str  # it goes on from "Cannot"
    rules: tuple[str, ...]
    work_out: Callable[[Case, Finding], Fix | None]
    reasons: tuple[Reason, ...] = ()  # it is also for a whole model that is refused for one of these
    why_unfit: Callable[[Finding], str] = lambda _: "nothing was found to change"  # if `work_out` gives None

    def fits(self, finding: Finding) -> bool:
        return finding.rule in self.rules or finding.reason in self.reasons


UNFREEZING = Repair(
    "free the frozen sizes", ("frozen-size", "feed-shape", "swallowed-surplus", "silent-mismatch"), unfreeze
)
_REPAIRS = [
    UNFREEZING,
    Repair("keep what overflows in float32", ("float16-overflow",), widen),
    Repair("mend the types", ("type-conflict", "no-kernel"), mend_types, ("mixed-types", "wrong-type")),
    Repair("guard against the NaN or Inf", ("non-finite",), guard_operands, why_unfit=why_no_guard_fits),
    Repair("guard the fully masked rows", ("masked-softmax",), zero_masked_rows),
]


def is_fixable(finding: Finding) -> bool:
    return bool(finding.fix or repair_for(finding))


def repair_for(finding: Finding) -> Repair | None:
    if finding.severity == "note":
        return None
    return next((repair for repair in _REPAIRS if repair.fits(finding)), None)
