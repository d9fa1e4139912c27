"""The run needs more than one of onnxscope's limits allows, or it was cut short.

A size that was computed wrongly can ask for hundreds of gigabytes, and a Loop whose condition stays true
never ends. onnxscope stops such a run, and keeps the steps up to that point. If the model really needs that
much, raise the limit. A Loop that carries the same values as in an earlier iteration, and that nothing else
can end, is stopped at once.
"""

import math
from collections.abc import Iterator

from onnx import TensorProto

from onnxscope.base import tensors, words
from onnxscope.base.limits import how_to_raise
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.operators.terms import Ref, Term
from onnxscope.provenance import story
from onnxscope.trace.steps import Frame, Repetition, Step


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    for step in explained.others(evidence.failures):
        if step.stage == "limit" or _lacks_memory(evidence, step):
            yield Symptom("over-limit", step, (step,))
    if not evidence.trace.complete:
        yield Symptom("over-limit", evidence.trace.latest_frame)


def _lacks_memory(evidence: Evidence, step: Step) -> bool:
    """A size that makes no sense ends in the same errors, so nothing else may be wrong with the operands."""
    if step.reason not in ("no-memory", "size-overflow", "killed") or step.op == "Div":
        return False
    return not evidence.conflicts(step) and not any(value.is_empty for value in step.inputs)


def _why_it_goes_on(evidence: Evidence, frame: Frame) -> tuple[str, ...]:
    """What a Loop's trip count and its latest condition are."""
    if not frame.trips:
        return ()
    trips = "it has no trip count" if math.isinf(frame.trips) else f"its trip count is {frame.trips:,}"
    given = evidence.trace.named.get(frame.graph.outputs[0].name, [])
    if not given or given[-1].is_empty:
        return (trips,)
    root = evidence.provenance.root(Ref("element", given[-1]))
    if root.value.role == "counter" or root.value.is_literal:
        return (f"{trips}, and its body never changes the condition",)
    return (trips, *(entry.head for entry in story.tell(evidence.provenance, [root], most=3)[:3]))


def _bytes_needed(step: Step, dims: list[Term]) -> int:
    element = step.inputs[0].content.element if step.inputs else 0
    if step.op == "ConstantOfShape":
        element = getattr(step.spec.attribute("value"), "data_type", 0)
    return int(math.prod(size.number for size in dims)) * tensors.bits_of(element or TensorProto.FLOAT) // 8


def _too_large(self: Rule, evidence: Evidence, step: Step) -> Finding:
    dims = next(iter(evidence.provenance.predict(step).shapes), [])
    limit = step.reason if step.stage == "limit" else "worker_memory"
    allowed, place = getattr(evidence.trace.backend.limits, limit), Place.at(step)
    if not dims or limit == "seconds":
        message = f"{step.title} went over the limit on {limit.replace('_', ' ')}. {step.error}"
        advice = f"if that is expected, {how_to_raise(limit)}"
        return self.finding(message, help=advice, place=place)
    needed = _bytes_needed(step, dims)
    if needed * 100 < allowed:
        message = f"{step.title} needs only {words.size(needed)}, and the worker has no memory left"
        advice = f"the limit is {words.size(allowed)}; {how_to_raise(limit)}"
        return self.finding(message, help=advice, symptom=place)
    largest = max(dims, key=lambda size: size.number)
    lines, mentioned = story.explain(evidence.provenance, largest)
    refs = [ref for size in dims for ref in size.sources]
    shape = words.brackets(size.number for size in dims)
    return self.finding(
        f"{step.title} asks for {words.size(needed)}, a tensor of the shape {shape}",
        help=f"check that size; the limit is {words.size(allowed)}, and if more is meant, "
        + how_to_raise(limit),
        place=place,
        inputs=evidence.inputs(refs),
        cause=(
            f"{step.title}: axis {dims.index(largest)} would be {largest.equation}",
            *lines,
            *story.history(evidence.provenance, mentioned or largest.operands),
        ),
        roots=tuple(refs),
    )


def _endless(self: Rule, evidence: Evidence, repetition: Repetition) -> Finding:
    frame, plain = repetition.earlier, evidence.plain
    assert frame.graph.owner
    place = Place(frame.graph.owner)
    ending = "never ends" if math.isinf(frame.trips) else "would end only at its trip count"
    same = (
        f"iteration {repetition.iteration:,} would begin with the same carried values as iteration "
        f"{frame.iteration:,}"
    )
    if plain is None:
        also = "the recording and the plain run were stopped"
    else:
        also = f"that is so when each node runs alone; a plain run {'fails' if plain.failed else 'finishes'}"
    return self.finding(
        f"{place.title} repeats itself and {ending}: {same}",
        "warning",
        help="make the condition follow a value that changes, or bound the Loop with a trip count",
        place=place,
        cause=_why_it_goes_on(evidence, frame),
        also=(also,),
    )


def _cut_short(self: Rule, evidence: Evidence, stopped_in: Frame) -> Finding:
    trace = evidence.trace
    loops = [frame for frame in stopped_in.chain if frame.iteration is not None]
    frame = max(loops, key=lambda frame: frame.iteration or 0, default=None)
    place = Place(frame.graph.owner) if frame and frame.graph.owner else None
    where = f", in iteration {frame.iteration:,} of {place.title}" if frame and place else ""
    if not trace.at_step_limit:
        message = f"The recording was interrupted after {words.count(len(trace.steps), 'step')}{where}"
        return self.finding(message, "warning", help="dbg.run() records more", place=place)
    doubt = "check the Loop's condition and trip count; " if frame else ""
    return self.finding(
        f"The recording reached the limit of {words.count(trace.backend.limits.steps, 'step')}{where}",
        "warning",
        help=f"{doubt}if the run is really this long, {how_to_raise('steps')}",
        place=place,
        cause=_why_it_goes_on(evidence, frame) if frame else (),
    )


@rule("other", "check the size or the condition; if it is meant, raise the limit")
def word(self: Rule, evidence: Evidence, stopped: Step | Frame) -> Finding:
    if isinstance(stopped, Step):
        return _too_large(self, evidence, stopped)
    if repetition := evidence.trace.repetition:
        return _endless(self, evidence, repetition)
    return _cut_short(self, evidence, stopped)
