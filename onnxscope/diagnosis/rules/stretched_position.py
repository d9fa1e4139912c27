"""A single position is broadcast over all the rows of a learned position table.

A model that adds its whole position table to the input accepts only one length, and fails on the others.
The exception is an input so short that only one position is left. An axis of size 1 is broadcast, so the
model runs, and its result is as long as the table. A batch of 1 is not reported, and neither is an axis
that has size 1 for every input, such as one after a global pooling.
"""

from onnxscope.base import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place, route_of
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.tables import StretchedPosition
from onnxscope.provenance import story
from onnxscope.provenance.links import way_from


@rule("shape-mismatch", "feed as many positions as the table has rows, or slice the table to the length")
def word(self: Rule, evidence: Evidence, found: StretchedPosition) -> Finding:
    provenance, step, table = evidence.provenance, found.step, found.table.name
    route = way_from(found.lengths[0], provenance.ways([found.axis], lambda term: term.operands))
    lengths = words.listing([ref.name for ref in found.lengths])
    return self.finding(
        f"{step.title} silently repeats a single position over the {found.rows:,} rows of {table}",
        "warning",
        help=f"make {lengths} large enough to give {found.rows:,} positions, or in the model slice "
        f"{table} to the number of positions",
        symptom=Place.at(step),
        origin=Place.at(step),
        inputs=evidence.inputs(list(found.lengths)),
        cause=(
            f"{step.title}: it broadcasts {found.axis.value.label} to {step.outputs[0].label}",
            *("; ".join((e.head, *e.details)) for e in story.tell(provenance, [found.axis])[:1]),
            *(story.describe(provenance, ref) for ref in found.lengths if ref != provenance.root(found.axis)),
        ),
        routes=(route_of(route),),
        roots=(found.axis,),
        marked=frozenset(route),
    )
