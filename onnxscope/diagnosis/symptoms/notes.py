"""What does no harm in this run, and may on another runtime or to a reader of the file."""

from collections.abc import Iterator
from dataclasses import dataclass

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Place
from onnxscope.diagnosis.symptoms.symptom import Explained, Symptom, first_of_many
from onnxscope.inputs.validate import fits
from onnxscope.model.graph import Node
from onnxscope.operators.reductions import REDUCTIONS
from onnxscope.trace.narrowing import INT32_MIN, narrow
from onnxscope.trace.steps import Step, Value

_DEFINED_ON_NOTHING = ("ReduceSum", "ReduceProd", "ReduceL1", "ReduceL2", "ReduceSumSquare")


@dataclass(frozen=True)
class FragileBound:
    """A Slice's starts or ends that do not survive a conversion to int32."""

    step: Step
    slot: int
    wide: Value
    narrowed: Value


def empty_reductions(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    steps = filter(_is_undefined_reduction, evidence.steps_of(REDUCTIONS))
    return first_of_many((Place.at(step), Symptom("empty-reduction", step)) for step in steps)


def _is_undefined_reduction(step: Step) -> bool:
    reduces_nothing = step.outputs and step.inputs[0].is_empty and not step.outputs[0].is_empty
    return bool(reduces_nothing) and step.op not in _DEFINED_ON_NOTHING


def int32_bounds(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    first_runs: dict[Node, Step] = {}
    for step in evidence.steps_of("Slice"):
        if not step.error:
            first_runs.setdefault(step.spec, step)
    if bounds := [bound for step in first_runs.values() for bound in _fragile(evidence, step)]:
        yield Symptom("int32-slice-bound", bounds)


def _fragile(evidence: Evidence, step: Step) -> Iterator[FragileBound]:
    read = evidence.provenance.read
    operands = [v.sources[0] if v and v.role == "narrowed" else v for v in step.operands]
    for slot, wide in enumerate(operands[1:3], 1):
        if wide and wide.content.element and not wide.is_empty and read(wide).min() < INT32_MIN:
            yield FragileBound(step, slot, wide, narrow(step.spec, operands, read)[slot] or wide)


def grouped_transposed_convolutions(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    for step in evidence.steps_of("ConvTranspose"):
        if step.outputs and step.spec.attribute("group", 1) > 1:
            yield Symptom("grouped-convtranspose", step)


def unsorted_nodes(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    early_reads = (node.graph.early_read for node in evidence.model.nodes)
    if early_read := next(filter(None, early_reads), None):
        yield Symptom("unsorted-nodes", early_read)


def misdeclared_outputs(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    """Any other fault would account for an odd shape, so these are told only of a run that has none."""
    trace = evidence.trace
    if explained.steps or evidence.refusal or trace.feeds.faults:
        return
    yield from first_of_many(
        (Place.at(value.step, value), Symptom("output-shape", (value, declared)))
        for declared, value in zip(trace.model.graph.outputs, trace.results, strict=True)
        if value and value.step and value.is_tensor and declared.dims and not fits(value.shape, declared)
    )
