"""A size is wrong, but no node raises an error.

onnxscope recognizes two such cases. In the first, a Slice reaches the end of its axis and gives only one
row. That row is then broadcast to exactly the number of rows that the Slice was asked for. In the second, a
Reshape with a constant target shape changes the batch size. An output then has a different size than the
input whose dimension name it shares.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from onnxscope.base.walks import way_from
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families.feeds import broadcast_axes
from onnxscope.diagnosis.finding import Finding, Place, route_of
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, first_of_many, rule
from onnxscope.operators.terms import Ref, Term
from onnxscope.provenance import story
from onnxscope.trace.steps import Step
from onnxscope.trace.trace import Trace


@dataclass(frozen=True)
class SilentMismatch:
    kind: Literal["stretched", "batch"]
    step: Step  # where it shows
    axis: Ref  # the axis that is wrong there
    origin: Ref
    meant: int


def _cut_to_one(evidence: Evidence) -> dict[Ref, int]:
    """The axes that a Slice gave as 1 when it was asked for more, with how many that was."""
    found = {}
    for step in evidence.steps_of("Slice"):
        for value in step.outputs:
            for at, size in enumerate(value.shape):
                ref = Ref("axis", value, at)
                if size == 1 < step.inputs[0].shape[at] and (
                    asked := _asked_for(evidence.provenance.link(ref))
                ):
                    found[ref] = asked
    return found


def _asked_for(link: Term) -> int:
    """How many rows a clamped Slice was asked for; 0 unless that is more than one."""
    bounds = [bound.number for _, bound in link.named]
    if link.effect == "clamped" and len(bounds) == 2 and 0 <= bounds[0] < bounds[1] - 1:
        return int(bounds[1] - bounds[0])
    return 0


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    for mismatches in (_stretched(evidence), _other_batches(evidence)):
        yield from first_of_many(
            (Place.at(found.step), Symptom("silent-mismatch", found, (found.step,))) for found in mismatches
        )


def _stretched(evidence: Evidence) -> Iterator[SilentMismatch]:
    """A Slice ran out and gave one row, which broadcasts over the very number that it was asked for."""
    cut = _cut_to_one(evidence)
    for step in evidence.steps_of("Add Sub Mul Div Where") if cut else ():
        for axis, size in broadcast_axes(step):
            if cut.get(root := evidence.provenance.root(axis)) == size:
                yield SilentMismatch("stretched", step, axis, root, size)


def _fed_batches(trace: Trace) -> dict[object, set[int]]:
    """The sizes that each name of a first axis has in the feeds."""
    fed: dict[object, set[int]] = {}
    for declared in trace.model.required:
        shape = getattr(trace.feeds.values.get(declared.name), "shape", ())
        if shape and declared.dims and isinstance(declared.dims[0], str):
            fed.setdefault(declared.dims[0], set()).add(shape[0])
    return fed


def _other_batches(evidence: Evidence) -> Iterator[SilentMismatch]:
    """A Reshape with a frozen target gave an output another batch size than the inputs have."""
    provenance, trace = evidence.provenance, evidence.trace
    fed = _fed_batches(trace)
    for declared, value in zip(trace.model.graph.outputs, trace.results, strict=True):
        sizes = fed.get(declared.dims[0]) if declared.dims else None
        if not (sizes and value and value.step and value.shape) or value.is_empty or value.shape[0] in sizes:
            continue
        axis = Ref("axis", value, 0)
        origin = story.source(provenance, axis)
        step = origin.value.step
        frozen = provenance.link(origin).effect == "swallowed" or not provenance.feeds_behind([origin])
        if step and step.op == "Reshape" and frozen and step.inputs[0].shape[:1] == (min(sizes),):
            yield SilentMismatch("batch", value.step, axis, origin, min(sizes))


def _message_and_advice(mismatch: SilentMismatch) -> tuple[str, str]:
    value, meant = mismatch.axis.value, mismatch.meant
    if mismatch.kind == "stretched":
        return (
            f"{mismatch.step.title} silently repeats one row of {value.name} where {meant} were meant",
            "keep the slice inside its axis, or make what is sliced long enough",
        )
    declared = f"its axis 0 is declared as the inputs' batch, which is {meant}"
    return f"The output “{value.name}” is {value.label}, and {declared}", ""


@rule(
    "shape-mismatch",
    "compute the target from x.shape, so that the batch axis stays as it is",
    "04-frozen-by-tracing.ipynb",
)
def word(self: Rule, evidence: Evidence, mismatch: SilentMismatch) -> Finding:
    provenance, origin, step = evidence.provenance, mismatch.origin, mismatch.origin.value.step
    assert step
    route = way_from(origin, provenance.ways([mismatch.axis], lambda term: term.operands))
    roots = [origin, Ref("axis", step.inputs[0], 0)] if step.op == "Reshape" else [origin]
    message, advice = _message_and_advice(mismatch)
    return self.finding(
        message,
        "warning",
        help=advice,
        symptom=Place.at(mismatch.step),
        origin=Place.at(step, origin.value, (origin.at,)),
        inputs=evidence.inputs(roots),
        cause=(
            f"{step.title}: it made {origin.value.label} of {step.inputs[0].label}",
            *story.explain(provenance, provenance.link(origin))[0],
        ),
        routes=(route_of(route),),
        roots=tuple(roots),
        marked=frozenset(route),
        lesson="06-tables-and-loops.ipynb" if mismatch.kind == "stretched" else self.lesson,
    )
