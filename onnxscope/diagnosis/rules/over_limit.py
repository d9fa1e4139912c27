"""The run asks for more than a limit allows, or was cut short.

A size that was computed wrongly can ask for hundreds of gigabytes, and a Loop whose condition stays true
never ends. The trace up to that point is kept. If the demand is real, raise the limit.
"""

import math
import re
from collections.abc import Iterator

from onnxscope import tensors, words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.limits import how_to_raise
from onnxscope.provenance import story
from onnxscope.provenance.terms import Ref
from onnxscope.trace.steps import Frame, Step

_NO_MEMORY = re.compile(
    r"bad_alloc|[Ff]ailed to allocate|Unable to allocate|MemoryError|[Ii]nteger overflow|size "
    r"overflow|SIGKILL"
)


def _too_large(self: Rule, evidence: Evidence, step: Step) -> Finding:
    dims = next(iter(evidence.tracer.predict(step).shapes), [])
    limits = evidence.trace.backend.limits
    limit = (
        "seconds"
        if "seconds" in (step.error or "")
        else "tensor"
        if step.stage == "limit"
        else "worker_memory"
    )
    if not dims or limit == "seconds":
        message = f"{step.title} went over the limit on {limit.replace('_', ' ')}. {step.error}"
        return self.finding(
            message,
            help=f"if that is expected, {how_to_raise(limit)}",
            symptom=Place.at(step),
            origin=Place.at(step),
        )
    filler = step.spec.attribute("value") if step.op == "ConstantOfShape" else None
    element = (
        getattr(filler, "data_type", 1)
        if step.op == "ConstantOfShape" or not step.inputs
        else step.inputs[0].content.element
    )
    needed = math.prod(size.number for size in dims) * tensors.bits_of(element or 1) // 8
    if needed * 100 < getattr(limits, limit):
        message = f"{step.title} needs only {words.size(needed)}, and the worker has no memory left"
        return self.finding(
            message,
            help=f"the limit is {words.size(limits.worker_memory)}; {how_to_raise(limit)}",
            symptom=Place.at(step),
        )
    largest = max(dims, key=lambda size: size.number)
    lines, mentioned = story.explain(evidence.tracer, largest)
    refs = [ref for size in dims for ref in size.sources]
    return self.finding(
        f"{step.title} asks for {words.size(needed)}, a tensor of the shape "
        f"{words.brackets(size.number for size in dims)}",
        help=(
            f"check that size; the limit is {words.size(getattr(limits, limit))}, and if more is meant, "
            f"{how_to_raise(limit)}"
        ),
        symptom=Place.at(step),
        origin=Place.at(step),
        inputs=evidence.inputs(refs),
        cause=(
            f"{step.title}: axis {dims.index(largest)} would be {largest.equation}",
            *lines,
            *story.history(evidence.tracer, mentioned or largest.operands),
        ),
        roots=tuple(refs),
    )


def _why_it_goes_on(evidence: Evidence, frame: Frame) -> tuple[str, ...]:
    """What a Loop's trip count and its latest condition are."""
    if not frame.trips:
        return ()
    trips = "it has no trip count" if math.isinf(frame.trips) else f"its trip count is {frame.trips:,}"
    given = evidence.trace.interpreter.named.get(frame.graph.outputs[0].name, [])
    if not given or given[-1].is_empty:
        return (trips,)
    root = evidence.tracer.root(Ref("element", given[-1]))
    if root.value.role == "counter" or root.value.is_literal:
        return (f"{trips}, and its body never changes the condition",)
    return (trips, *(entry.head for entry in story.tell(evidence.tracer, [root], most=3)[:3]))


@rule("other", "check the size or the condition; if it is meant, raise the limit")
def find(self: Rule, evidence: Evidence) -> Iterator[Finding]:
    for step in evidence.open_failures:
        if step.stage == "limit" or (
            _NO_MEMORY.search(step.error or "")
            and not evidence.conflicts(step)
            and all(not v.is_empty for v in step.inputs)
            and step.op != "Div"
        ):
            yield _too_large(self, evidence, step)
    trace = evidence.trace
    if not trace.complete:
        loops = [frame for frame in trace.interpreter.frame.chain if frame.iteration is not None]
        frame = max(loops, key=lambda frame: frame.iteration or 0, default=None)
        place = Place(frame.graph.owner) if frame and frame.graph.owner else None
        where = f", in iteration {frame.iteration:,} of {place.title}" if frame and place else ""
        how = "reached the limit of" if trace.at_step_limit else "was interrupted after"
        steps = trace.backend.limits.steps if trace.at_step_limit else len(trace.steps)
        doubt = "check the Loop's condition and trip count; " if frame else ""
        advice = f"{doubt}if the run is really this long, {how_to_raise('steps')}"
        yield self.finding(
            f"The recording {how} {words.count(steps, 'step')}{where}",
            "warning",
            help=advice if trace.at_step_limit else "dbg.run() records more",
            symptom=place,
            origin=place,
            cause=_why_it_goes_on(evidence, frame) if frame and trace.at_step_limit else (),
        )
