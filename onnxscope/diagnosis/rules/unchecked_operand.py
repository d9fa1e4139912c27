"""An operand is wrong, and the runtime does not check it.

For example, a quantized embedding returns zeros for a token id beyond its table, and a linear model accepts
too few features. The run finishes, but its numbers are not those that the model was built to give.

Older releases of ONNX Runtime check less. Release 1.20 runs a Pad that reflects more than its axis has, and
a RotaryEmbedding at a position outside its table, and takes the numbers from whatever lies in memory.
WebGPU runs a Gather whose index is out of range.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from onnxscope.base.walks import reached
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families.failures import Broken, about, unchecked
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.diagnosis.rules.dropped_dimension import dropped
from onnxscope.trace.steps import Step

_DESCRIBED = (1, 32)  # the release whose refusals the operators' requirements describe
_ONCE_UNCHECKED = ("AffineGrid", "Col2Im", "Pad", "RotaryEmbedding")


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    for broken in unchecked(evidence, explained):
        yield Symptom("unchecked-operand", broken, (broken.step,))
    for step in explained.others(_checked_only_later(evidence)):
        for conflict in evidence.conflicts(step)[:1]:
            text = f"ran only because {evidence.runtime} lacks a check: it {conflict.text}"
            yield Symptom(
                "unchecked-operand", Broken(step, replace(conflict, text=text)), _spoiled(evidence, step)
            )


def _spoiled(evidence: Evidence, step: Step) -> tuple[Step, ...]:
    """The step, and those that make NaN or Inf of its arbitrary result."""

    def makers(later: Step) -> Iterator[Step]:
        return (value.step for value in later.inputs if value.step)

    origins = (found.origin for found in evidence.non_finite if found.origin)
    return step, *(origin for origin in origins if step in reached([origin], makers))


def _checked_only_later(evidence: Evidence) -> list[Step]:
    """The steps that ran on an older release or in a browser, in kernels that lack the usual checks."""
    if evidence.native:
        return list(evidence.native.refused)
    release = re.match(r"ONNX Runtime (\d+)\.(\d+)", evidence.runtime)
    if not release or (int(release[1]), int(release[2])) >= _DESCRIBED:
        return []
    ran = (step for step in evidence.trace.steps if step.outputs and not step.error)
    return [step for step in ran if step.op in _ONCE_UNCHECKED or step.spec.domain == "com.microsoft"]


@rule("other")
def word(self: Rule, evidence: Evidence, broken: Broken) -> Finding:
    return self.finding(
        f"{broken.step.title} {broken.conflict.text}",
        "warning",
        also=tuple(f"the {found.text}" for found in dropped(evidence) if found.step is broken.step),
        **about(evidence, broken),
    )
