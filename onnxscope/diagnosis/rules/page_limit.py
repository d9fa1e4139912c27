"""The model is valid, and needs something that a web page does not have.

A page can pass only tensors of the common types, so no sequence, no map and no bfloat16. WebAssembly has
4 GB of memory at most. A GPU adapter without the feature `shader-f16` runs no float16 kernel.

A page also has no folder in which the runtime could find external data. onnxscope passes those files itself,
so that is only a note. It gives the `externalData` option, once the model was seen not to load without it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from onnxscope.base.claims import observed
from onnxscope.comparing import obstacles
from onnxscope.comparing.obstacles import Obstacle
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families import browser
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.runtime.failure import Failure
from onnxscope.trace.steps import Step


@dataclass(frozen=True)
class _Met:
    obstacle: Obstacle
    failure: Failure
    step: Step | None = None


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    if not evidence.trace.backend.web:
        return
    reasons = set()
    for step in explained.others(evidence.native.failing if evidence.native else ()):
        failure = step.failure
        met = failure and step.reason != "no-kernel" and obstacles.of_step(step, failure, evidence.runtime)
        if failure and met:
            reasons.add(step.reason)
            yield Symptom("page-limit", _Met(met, failure, step), (step,))
    failure = evidence.plain_failure
    obstacle = failure and obstacles.of_model(evidence.model, failure, evidence.runtime)
    if failure and obstacle and failure.reason not in reasons and not explained.plain_run:
        yield Symptom("page-limit", _Met(obstacle, failure), explains_plain_run=True)
    if refusal := evidence.without_data:
        yield Symptom("page-limit", _Met(obstacles.external_data(evidence.model, refusal), refusal))


@rule("load-error", is_about_file=True)
def word(self: Rule, evidence: Evidence, met: _Met) -> Finding:
    what, remedy = met.obstacle
    if met.failure is evidence.without_data:
        loads = observed(remedy, evidence.plain, shown="and it then loads")
        return self.finding(what, "note", kind="portability", help=loads)
    step = met.step
    cause = [browser.runs_on_the_cpu(evidence, step)] if step else []
    return self.finding(
        what, help=remedy, place=step and Place.at(step), cause=cause, reason=met.failure.reason
    )
