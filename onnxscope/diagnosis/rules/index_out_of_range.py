"""An index points outside its table.

A token id beyond the vocabulary means that tokenizer and model do not belong together. A computed index, such
as a position, has outgrown a table of fixed size.
"""

from dataclasses import replace

import numpy as np

from onnxscope.diagnosis import numerics
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place, route_of
from onnxscope.diagnosis.numerics import NonFinite
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.failures import Broken
from onnxscope.diagnosis.wording.nan_birth import cause_and_advice
from onnxscope.provenance import story
from onnxscope.provenance.links import Provenance, way_from
from onnxscope.provenance.solve import advise
from onnxscope.provenance.terms import Ref, Term
from onnxscope.trace.steps import Step, Value


def _from_nan(evidence: Evidence, index: Ref) -> NonFinite | None:
    trace = evidence.trace
    for ref in evidence.provenance.ways([index], lambda link: link.operands):
        step = ref.value.step
        cast = ref.kind == "element" and step and numerics.is_undefined_cast(trace, step)
        if step and cast and not np.isfinite(trace.read(step.inputs[0]).item(ref.at)):
            found = numerics.follow(trace, step.inputs[0])
            return replace(found, route=(*found.route, ref.value))
    return None


def _longest(provenance: Provenance, indices: Value, entries: int) -> str:
    """Where indices count up along an axis of a feed, as positions do: how long that axis may be."""
    array = provenance.read(indices)
    for axis in reversed(range(array.ndim)):
        length = provenance.root(Ref("axis", indices, axis))
        if length.value.role == "input" and length.kind == "axis" and array.size:
            highest = np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1).max(axis=1)
            fitting = int((highest >= entries).argmax())
            if fitting > 1 and (np.diff(highest[: fitting + 1]) == 1).all():
                return f"keep {length.name} at {fitting} or below, or enlarge the table before export"
    return ""


def _advice(evidence: Evidence, step: Step, index: Term, size: Term) -> str:
    assert index.ref
    provenance, late = evidence.provenance, story.late_iteration(step)
    root = provenance.root(index.ref)
    if root.value.role == "input":
        advice = f"keep {root.value.name} between 0 and {size.number - 1}"
        if step.inputs[0].is_literal and len(step.inputs[0].shape) == 2:
            advice += "; if these are token ids, use the tokenizer that belongs to this model"
        return advice
    table = size.ref and provenance.root(size.ref)
    if table and table.value.role == "input" and not provenance.is_fixed(table) and index.number > 0:
        if late:
            return f"{late}: stop it sooner, or make {table.name} large enough for every iteration"
        return f"the input {table.name} is {size.number}, and this index needs {index.number + 1} or more"
    return (
        advise(provenance, [index, size], lambda at, length: -length <= at < length)
        or _longest(provenance, index.ref.value, size.number)
        or (late and f"{late}: stop it sooner, or enlarge the table before export")
    )


def _cast_from_nan(self: Rule, evidence: Evidence, broken: Broken, cast: NonFinite) -> Finding:
    cause, advice = cause_and_advice(evidence, cast)
    birth = Ref("data", cast.route[0])
    return self.finding(
        f"{broken.step.title} {broken.conflict.text}, because NaN or Inf was cast to an integer",
        help=advice,
        symptom=Place.at(broken.step),
        origin=cast.origin and Place.at(cast.origin),
        inputs=evidence.inputs([birth]),
        cause=cause,
        routes=(cast.route,),
        roots=(birth,),
        lesson="07-nan-and-inf.ipynb",
    )


@rule(
    "index-out-of-range",
    "keep the indices inside the table, or enlarge it before export",
    "06-tables-and-loops.ipynb",
)
def word(self: Rule, evidence: Evidence, broken: Broken) -> Finding:
    provenance, step, index, size = (
        evidence.provenance,
        broken.step,
        broken.conflict.left,
        broken.conflict.right,
    )
    assert index.ref and size
    if cast := _from_nan(evidence, index.ref):
        return _cast_from_nan(self, evidence, broken, cast)
    root = provenance.root(index.ref)
    lines, mentioned = story.explain(provenance, index.but(named=(("the index", index),)))
    mentioned = [root] if provenance.link(root).kind == "data" else mentioned
    behind = provenance.ways([index.ref], lambda link: link.operands)
    return self.finding(
        f"{step.title} {broken.conflict.text}",
        help=_advice(evidence, step, index, size),
        symptom=Place.at(step),
        origin=Place.at(step),
        inputs=evidence.inputs([index.ref]) or evidence.inputs(size.sources),
        cause=(
            *lines,
            *story.history(provenance, mentioned, at_least=0),
            *story.history(provenance, size.operands, at_least=2),
        ),
        routes=(route_of(way_from(root, behind)),),
        roots=(index.ref,),
    )
