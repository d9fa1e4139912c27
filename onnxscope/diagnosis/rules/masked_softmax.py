"""A Softmax gets a row in which everything is masked, and gives NaN.

Masking with -inf is harmless while one entry of each row stays finite. With left padding and a causal mask,
or with a sequence that is all padding, a row has none, and its Softmax is 0 / 0.
"""

from collections.abc import Iterator

import numpy as np

from onnxscope import tensors, words
from onnxscope.diagnosis import numerics
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.engine.steps import Step
from onnxscope.engine.trace import Trace
from onnxscope.provenance.terms import Ref


def _rows(trace: Trace, step: Step) -> str:
    masked = np.isneginf(tensors.as_numbers(trace.read(step.inputs[0])))
    axis = step.spec.attribute("axis", -1 if step.spec.opset >= 13 else 1) % masked.ndim
    rows = masked.all(axis if step.spec.opset >= 13 else tuple(range(axis, masked.ndim)))
    first = [str(at) for at in np.argwhere(np.atleast_1d(rows))[0]][: rows.ndim]
    first.insert(axis, ":")
    return (
        f"there is only -inf in {int(rows.sum()):,} of its {rows.size:,} rows, first at "
        f"{words.brackets(first)}"
    )


def _mask(trace: Trace, step: Step) -> list[Ref]:
    """The conditions that put -inf where it is."""
    found, pending = {}, [step.inputs[0]]
    while pending:
        value = pending.pop()
        operands = value.sources or (value.step.inputs if value.step else ())
        spoiled = [operand for operand in operands if not numerics.is_finite(trace, operand)]
        if value not in found:
            choosing = value.step and value.step.op == "Where" and not value.sources
            found[value] = operands[:1] if choosing else () if spoiled else (value,)
            pending += spoiled
    return [Ref("data", value) for values in found.values() for value in values]


@rule(
    "non-finite",
    "mask with a large finite number such as -1e4, or let each position see itself",
    "07-nan-and-inf.ipynb",
)
def find(self: Rule, evidence: Evidence) -> Iterator[Finding]:
    trace = evidence.trace
    for spoiled in evidence.shared(numerics.non_finite_outputs):
        step = spoiled.origin
        if step and numerics.is_masked_softmax(trace, spoiled):
            mask = _mask(trace, step)
            yield self.finding(
                spoiled.message,
                "warning",
                symptom=spoiled.output.step and Place.at(spoiled.output.step, spoiled.output),
                origin=Place.at(step),
                inputs=evidence.inputs(mask) or evidence.inputs(numerics.behind(step)),
                cause=(
                    f"{step.title}: {_rows(trace, step)}",
                    "such a row has nothing to attend to, so its Softmax is 0 / 0",
                ),
                routes=(spoiled.route,),
                roots=tuple(mask),
            )
