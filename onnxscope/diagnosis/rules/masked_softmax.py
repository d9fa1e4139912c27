"""A Softmax gets a row in which everything is masked, and gives NaN.

Masking with -inf is harmless as long as one entry of each row stays finite. A row has no finite entry if
its sequence is all padding, or if left padding is combined with a causal mask. The Softmax of such a row is
0 / 0.
"""

import numpy as np

from onnxscope.base import tensors, words
from onnxscope.diagnosis import numerics
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.numerics import NonFinite
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.operators.terms import Ref
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace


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


def _mask(trace: Trace, step: Step) -> list[list[Value]]:
    """The ways to a Softmax from the conditions that put -inf where it is."""
    ways, pending, seen = [], [[step.inputs[0]]], set()
    while pending:
        value = (way := pending.pop())[0]
        operands = value.sources or (value.step.inputs if value.step else ())
        infinite = [operand for operand in operands if not numerics.is_finite(trace, operand)]
        if value.step and value.step.op == "Where" and not value.sources:
            ways.append([operands[0], *way])
        elif not (infinite or value.is_literal):
            ways.append(way)
        pending += [[operand, *way] for operand in infinite if operand not in seen]
        seen.update(infinite)
    return ways


@rule(
    "non-finite",
    "mask with a large finite number such as -1e4, or let each position see itself",
    "07-nan-and-inf.ipynb",
)
def word(self: Rule, evidence: Evidence, found: NonFinite) -> Finding:
    step = found.origin
    assert step
    ways = _mask(evidence.trace, step)
    mask = [Ref("data", way[0]) for way in ways]
    return self.finding(
        found.message,
        "warning",
        symptom=found.output.step and Place.at(found.output.step, found.output),
        origin=Place.at(step),
        inputs=evidence.inputs(mask) or evidence.inputs(numerics.behind(step)),
        cause=(
            f"{step.title}: {_rows(evidence.trace, step)}",
            "such a row has nothing to attend to, so its Softmax is 0 / 0",
        ),
        routes=(found.route, (), tuple(ways[0] if ways else ())),
        roots=tuple(mask[:1]),
    )
