"""An output differs from PyTorch's, although every operation agrees when it gets the same operands.

Two runtimes round differently in the last bits. Where two numbers are almost equal, an argmax, a top-k, a
comparison or a rounding can then go the other way. A numerically unstable calculation can also magnify such
a difference. Neither is a fault of the export. You get this finding only if the outputs agree once PyTorch
is given the file's intermediate values. Against another ONNX file, you get it only if each node on the way
agrees, or has the same operator, attributes and weights in both.
Against an estimator, you get it for labels whose best two scores are equal, and for a difference as small as
the rounding of the numbers that the last step adds up.
"""

from onnxscope.base import tensors
from onnxscope.comparing.records import Agreement
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families import reference
from onnxscope.diagnosis.finding import Finding, Place, Severity
from onnxscope.diagnosis.rule import Rule, rule

_UNSTABLE = "compute this part in a wider type, or in a more stable way, if the difference matters"


def _is_small(agreement: Agreement) -> bool:
    return max(pair.error for pair in agreement.differing) < min(0.1, 100 * agreement.tolerance.whole)


@rule("other", "compare the scores and not the choices, or break ties in the model")
def word(self: Rule, evidence: Evidence, agreement: Agreement) -> Finding:
    if departure := agreement.departure:
        is_choice = not tensors.is_float(departure.pair.value.content.element)
        severity: Severity = "note" if is_choice or _is_small(agreement) else "warning"
        return reference.at_departure(self, agreement, departure, severity, "" if is_choice else _UNSTABLE)
    flip = agreement.flip
    assert flip
    what = "a tie or a near tie goes the other way" if flip.is_choice else "rounding grows beyond the usual"
    step = flip.pair.value.step
    return reference.finding(
        self,
        agreement,
        "note" if flip.is_choice or _is_small(agreement) else "warning",
        origin=step and Place.at(step, flip.pair.value),
        cause=(
            f"{flip.title}: in {flip.operation}, {what}",
            f"the file's {flip.pair.value.name} {flip.pair.text}",
            flip.seen,
        ),
        help="" if flip.is_choice else _UNSTABLE,
        module=flip.module,
        written=reference.written(flip.operation, flip.source),
        routes=(reference.way_to_output(agreement, (flip.pair.value,)),),
    )
