"""What a healthy verdict rests on. Only what was seen in this very run is listed."""

from onnxscope.base import words
from onnxscope.diagnosis import numerics
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.providers import the_plain_run


def what_was_checked(evidence: Evidence) -> list[str]:
    """A line on what held, and one on what was not looked at."""
    held = [*_on_the_run(evidence), *_on_the_outputs(evidence)]
    left_out = ["other inputs"]
    if not evidence.plain:
        left_out.append("a plain run of the whole model")
    if not evidence.trace.complete:
        left_out.append("the steps that were not recorded")
    if not (evidence.agreement and evidence.agreement.outputs):
        left_out.append("whether the numbers are right")
    checked = [f"checked: {words.listing(held, len(held))}"] if held else []
    return [*checked, f"not checked: {words.listing(left_out)}"]


def _on_the_run(evidence: Evidence) -> list[str]:
    trace, held = evidence.trace, []
    if trace.feeds.given and not (trace.feeds.faults or trace.feeds.generated):
        held.append("the inputs fit the model")
    if trace.steps and not evidence.failures:
        held.append("no step fails")
    if evidence.plain and not evidence.plain.failed:
        held.append(f"{the_plain_run(evidence)} finishes")
    return held


def _on_the_outputs(evidence: Evidence) -> list[str]:
    trace = evidence.trace
    outputs = [value for value in trace.results if value]
    if not outputs or len(outputs) < len(trace.results):
        return []
    absent = [] if any(value.is_empty for value in outputs) else ["is empty"]
    floats = [value for value in outputs if numerics.holds_floats(value)]
    plain_agrees = evidence.plain is None or evidence.plain_is_finite
    if floats and plain_agrees and all(numerics.is_finite(trace, value) for value in floats):
        absent.append("has NaN or Inf")
    return [f"no output {' or '.join(absent)}"] if absent else []
