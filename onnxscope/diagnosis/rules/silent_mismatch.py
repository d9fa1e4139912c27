"""A size went wrong, and no node objects.

Two cases are told apart from what is meant. A Slice that runs out is cut to one row, which then broadcasts
over the very number of rows that it was asked for. Or a Reshape with a frozen target changes the batch size,
so an output has another size than the input whose dimension name it shares.
"""

from collections.abc import Iterator

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place, route_of
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.provenance import story
from onnxscope.provenance.terms import Ref
from onnxscope.provenance.tracer import way_from
from onnxscope.trace.steps import Step


def _finding(
    self: Rule, evidence: Evidence, message: str, advice: str, symptom: Step, end: Ref, origin: Ref
) -> Finding:
    tracer, step = evidence.tracer, origin.value.step
    assert step
    link, route = tracer.link(origin), way_from(origin, tracer.ways([end], lambda term: term.operands))
    roots = [origin, *(Ref("axis", step.inputs[0], 0),) * (step.op == "Reshape")]
    return self.finding(
        message,
        "warning",
        help=advice,
        symptom=Place.at(symptom),
        origin=Place.at(step, origin.value, (origin.at,)),
        inputs=evidence.inputs(roots),
        cause=(
            f"{step.title}: it made {origin.value.label} of {step.inputs[0].label}",
            *story.explain(tracer, link)[0],
        ),
        routes=(route_of(route),),
        roots=tuple(roots),
        marked=frozenset(route),
    )


def _cut_to_one(evidence: Evidence) -> dict[Ref, int]:
    """The axes that a Slice gave as 1 when it was asked for more, with how many that was."""
    found = {}
    for step in evidence.steps_of("Slice"):
        for value in step.outputs:
            for ref in (
                Ref("axis", value, at)
                for at, size in enumerate(value.shape)
                if size == 1 < step.inputs[0].shape[at]
            ):
                link = evidence.tracer.link(ref)
                bounds = [bound.number for _, bound in link.named]
                if link.effect == "clamped" and len(bounds) == 2 and 0 <= bounds[0] < bounds[1] - 1:
                    found[ref] = bounds[1] - bounds[0]
    return found


def _broadcast(self: Rule, evidence: Evidence) -> Iterator[Finding]:
    cut = _cut_to_one(evidence)
    for step in evidence.steps_of("Add Sub Mul Div Where") if cut else ():
        for value in step.inputs if step.outputs else ():
            for back in range(1, len(value.shape) + 1):
                ref, size = Ref("axis", value, len(value.shape) - back), step.outputs[0].shape[-back]
                if value.shape[-back] == 1 and cut.get(root := evidence.tracer.root(ref)) == size:
                    message = f"{step.title} silently repeats one row of {value.name} where {size} were meant"
                    advice = "keep the slice inside its axis, or make what is sliced long enough"
                    yield _finding(self, evidence, message, advice, step, ref, root)


def _batch(self: Rule, evidence: Evidence) -> Iterator[Finding]:
    tracer, trace = evidence.tracer, evidence.trace
    fed: dict[object, set[int]] = {}
    for declared in trace.model.required:
        shape = getattr(trace.feeds.values.get(declared.name), "shape", ())
        if shape and declared.dims and isinstance(declared.dims[0], str):
            fed.setdefault(declared.dims[0], set()).add(shape[0])
    for declared, value in zip(trace.model.graph.outputs, trace.results, strict=True):
        sizes = fed.get(declared.dims[0]) if declared.dims else None
        if not (sizes and value and value.step and value.shape) or value.is_empty or value.shape[0] in sizes:
            continue
        end = Ref("axis", value, 0)
        origin = story.source(tracer, end)
        step, link = origin.value.step, tracer.link(origin)
        frozen = link.effect == "swallowed" or not tracer.feeds_behind([origin])
        if step and step.op == "Reshape" and frozen and step.inputs[0].shape[:1] == (min(sizes),):
            message = (
                f"The output “{value.name}” is {value.label}, and its axis 0 is declared as the inputs' "
                f"batch, which is {min(sizes)}"
            )
            yield _finding(self, evidence, message, "", value.step, end, origin)


@rule(
    "shape-mismatch",
    "compute the target from x.shape, so that the batch axis stays as it is",
    "04-frozen-by-tracing.ipynb",
)
def find(self: Rule, evidence: Evidence) -> Iterator[Finding]:
    yield from _broadcast(self, evidence)
    yield from _batch(self, evidence)
