"""The shape or type that the file declares for an intermediate value is no longer true.

Exporters write such declarations into the graph's `value_info`. After an edit, such as a new input size,
they are out of date. ONNX Runtime trusts them, so it refuses to load the model, reuses a buffer of the
wrong size or computes with the declared size, although the computation itself is correct. This is reported
only if the run is right once the declarations are removed.
"""

from collections.abc import Iterator

from onnxscope.base import words
from onnxscope.comparing import fidelity
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.fix import Fix
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.model.edit import ClearAnnotations
from onnxscope.model.graph import Declared
from onnxscope.runtime.failure import Failure
from onnxscope.trace.steps import Value
from onnxscope.trace.trace import Trace


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    if not evidence.finishes("unannotated") or explained.plain_run:
        return
    if evidence.plain_failure or not fidelity.is_wrong(evidence.trace, evidence.reruns["unannotated"]):
        yield Symptom("stale-annotation", evidence.plain_failure, explains_plain_run=True)


def stale_values(trace: Trace) -> Iterator[tuple[Value, Declared, tuple[int, ...]]]:
    """Values that contradict their annotation, with the axes that do."""
    named: dict[str, int] = {}
    for value in (values[0] for values in trace.named.values()):
        declared = value.frame.graph.annotations.get(value.name) or trace.model.feedable.get(value.name)
        if not declared or not value.is_tensor:
            continue
        dims = value.shape if declared.dims is None else declared.dims
        pairs = enumerate(zip(dims, value.shape, strict=False))
        axes = tuple(
            axis
            for axis, (dim, size) in pairs
            if (named.setdefault(dim, size) if isinstance(dim, str) else dim) not in (size, None)
        )
        if value.step and (axes or len(dims) != len(value.shape) or declared.type not in ("", value.type)):
            yield value, declared, axes


@rule("load-error", "remove the annotations: del model.graph.value_info[:]", is_about_file=True)
def word(self: Rule, evidence: Evidence, failure: Failure | None) -> Finding:
    stale = list(stale_values(evidence.trace))
    fix = Fix("clear the shape annotations", (ClearAnnotations(),), promise="form")
    if failure and not stale:
        message = f"The file's annotations stop the run: {failure.message}"
        return self.finding(message, symptom=evidence.blamed, fix=fix)
    value, declared, axes = stale[0]
    assert value.step
    also = [f"so do {words.listing([v.name for v, *_ in stale[1:]])}"] if stale[1:] else []
    if evidence.plain and not failure:
        also.append(f"a plain run trusts the file: {fidelity.difference(evidence.trace, evidence.plain)}")
    return self.finding(
        f"The file says that {value.name} is {declared}, and it is {value.label}",
        symptom=evidence.blamed,
        origin=Place.at(value.step, value, axes),
        cause=f"{value.step.title}: its result is the first that contradicts the file",
        also=tuple(also),
        routes=((value,),),
        fix=fix,
    )
