"""An index points outside its table.

A token id beyond the vocabulary means that tokenizer and model do not belong together. A computed index, such
as a position, has outgrown a table of fixed size.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from onnxscope.diagnosis import numerics
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place, route_of
from onnxscope.diagnosis.nan_birth import told
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.provenance import story
from onnxscope.provenance.solve import advise
from onnxscope.provenance.terms import Ref
from onnxscope.provenance.tracer import Tracer, way_from
from onnxscope.trace.steps import Value


def _from_nan(evidence: Evidence, index: Ref) -> numerics.Spoiled | None:
    trace = evidence.trace
    for ref in evidence.tracer.ways([index], lambda link: link.operands):
        step = ref.value.step
        cast = ref.kind == "element" and step and numerics.is_undefined_cast(trace, step)
        if step and cast and not np.isfinite(trace.read(step.inputs[0]).item(ref.at)):
            spoiled = numerics.follow(trace, step.inputs[0])
            return replace(spoiled, route=(*spoiled.route, ref.value))
    return None


def _longest(tracer: Tracer, indices: Value, entries: int) -> str:
    """Where indices count up along an axis of a feed, as positions do: how long that axis may be."""
    array = tracer.read(indices)
    for axis in reversed(range(array.ndim)):
        length = tracer.root(Ref("axis", indices, axis))
        if length.value.role == "input" and length.kind == "axis" and array.size:
            highest = np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1).max(axis=1)
            fitting = int((highest >= entries).argmax())
            if fitting > 1 and (np.diff(highest[: fitting + 1]) == 1).all():
                return f"keep {length.name} at {fitting} or below, or enlarge the table before export"
    return ""


@rule(
    "index-out-of-range",
    "keep the indices inside the table, or enlarge it before export",
    "06-tables-and-loops.ipynb",
)
def find(self: Rule, evidence: Evidence) -> Iterator[Finding]:
    tracer = evidence.tracer
    for step in evidence.open_failures:
        for conflict in [c for c in evidence.conflicts(step) if c.kind == "index"][:1]:
            index, size = conflict.left, conflict.right
            assert index.ref and size
            if spoiled := _from_nan(evidence, index.ref):
                cause, advice = told(evidence, spoiled)
                yield self.finding(
                    f"{step.title} {conflict.text}, because NaN or Inf was cast to an integer",
                    help=advice,
                    symptom=Place.at(step),
                    origin=spoiled.origin and Place.at(spoiled.origin),
                    inputs=evidence.inputs([Ref("data", spoiled.route[0])]),
                    cause=cause,
                    routes=(spoiled.route,),
                    roots=(Ref("data", spoiled.route[0]),),
                    lesson="07-nan-and-inf.ipynb",
                )
                continue
            root = tracer.root(index.ref)
            lines, mentioned = story.explain(tracer, index.but(named=(("the index", index),)))
            mentioned = [root] if tracer.link(root).kind == "data" else mentioned
            behind = tracer.ways([index.ref], lambda link: link.operands)
            advice = advise(tracer, [index, size], lambda at, length: -length <= at < length)
            advice = advice or _longest(tracer, index.ref.value, size.number)
            late = story.late_iteration(step)
            if late and not advice:
                advice = f"{late}: stop it sooner, or enlarge the table before export"
            table = size.ref and tracer.root(size.ref)
            if table and table.value.role == "input" and not tracer.is_fixed(table) and index.number > 0:
                advice = (
                    f"the input {table.name} is {size.number}, and this index needs {index.number + 1} or "
                    "more"
                )
                if late:
                    advice = f"{late}: stop it sooner, or make {table.name} large enough for every iteration"
            if root.value.role == "input":
                advice = f"keep {root.value.name} between 0 and {size.number - 1}"
                if step.inputs[0].is_literal and len(step.inputs[0].shape) == 2:
                    advice += "; if these are token ids, use the tokenizer that belongs to this model"
            yield self.finding(
                f"{step.title} {conflict.text}",
                help=advice,
                symptom=Place.at(step),
                origin=Place.at(step),
                inputs=evidence.inputs([index.ref]) or evidence.inputs(size.sources),
                cause=(
                    *lines,
                    *story.history(tracer, mentioned, at_least=0),
                    *story.history(tracer, size.operands, at_least=2),
                ),
                routes=(route_of(way_from(root, behind)),),
                roots=(index.ref,),
            )
