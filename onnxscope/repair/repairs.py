"""The repairs that have to be worked out with runs, and the findings that each is for."""

from collections.abc import Callable
from dataclasses import dataclass

from onnxscope.diagnosis.finding import Finding, Fix
from onnxscope.repair.unfreezing.proposal import unfreeze
from onnxscope.repair.widening.proposal import widen
from onnxscope.repair.workshop import References, Workshop


@dataclass(frozen=True)
class Repair:
    """`work_out` gives None if the repair does not fit after all, and may raise DeclinedError.

    Its fix is judged afterwards like any other, by examining the edited model.
    """

    aim: str  # it goes on from "Tried to"
    rules: tuple[str, ...]
    work_out: Callable[[Workshop, Finding, References], Fix | None]


UNFREEZING = Repair(
    "free the frozen sizes", ("frozen-size", "feed-shape", "swallowed-surplus", "silent-mismatch"), unfreeze
)
_REPAIRS = [
    UNFREEZING,
    Repair("keep what overflows in float32", ("float16-overflow",), widen),
]


def is_fixable(finding: Finding) -> bool:
    return bool(finding.fix or repair_for(finding))


def repair_for(finding: Finding) -> Repair | None:
    if finding.severity == "note":
        return None
    return next((repair for repair in _REPAIRS if finding.rule in repair.rules), None)
