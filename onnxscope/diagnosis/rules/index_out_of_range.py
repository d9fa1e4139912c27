"""An index points outside its table.

A token id beyond the vocabulary means that tokenizer and model do not belong together. A computed index, such
as a position, has outgrown a table of fixed size.
"""

from collections.abc import Iterator

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place, route_of
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.provenance import story
from onnxscope.provenance.solve import advise
from onnxscope.provenance.tracer import way_from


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
            root = tracer.root(index.ref)
            lines, mentioned = story.explain(tracer, index.but(named=(("the index", index),)))
            mentioned = [root] if tracer.link(root).kind == "data" else mentioned
            behind = tracer.ways([index.ref], lambda link: link.operands)
            advice = advise(tracer, [index, size], lambda at, length: -length <= at < length)
            if not advice and (late := story.late_iteration(step)):
                advice = f"{late}: stop it sooner, or enlarge the table before export"
            table = size.ref and tracer.root(size.ref)
            if table and table.value.role == "input" and not tracer.is_fixed(table) and index.number > 0:
                advice = (
                    f"the input {table.name} is {size.number}, and this index needs {index.number + 1} or "
                    "more"
                )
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
