"""Sizes that went wrong without any node objecting."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Place
from onnxscope.diagnosis.symptoms.symptom import Explained, Symptom, first_of_many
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


def broadcast_axes(step: Step) -> Iterator[tuple[Ref, int]]:
    """The operands' axes of 1, each with the size that the result has there."""
    for value in step.inputs if step.outputs else ():
        result = step.outputs[0].shape[-len(value.shape) :]
        for at in reversed(range(len(value.shape))):
            if value.shape[at] == 1:
                yield Ref("axis", value, at), result[at]


def stretched_rows(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    """A Slice ran out and gave one row, which broadcasts over the very number that it was asked for."""
    return _silent(_stretched(evidence))


def _silent(mismatches: Iterator[SilentMismatch]) -> Iterator[Symptom]:
    return first_of_many(
        (Place.at(found.step), Symptom("silent-mismatch", found, (found.step,))) for found in mismatches
    )


def _stretched(evidence: Evidence) -> Iterator[SilentMismatch]:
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


def changed_batches(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    """A Reshape with a frozen target gave an output another batch size than the inputs have."""
    return _silent(_other_batches(evidence))


def _other_batches(evidence: Evidence) -> Iterator[SilentMismatch]:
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
