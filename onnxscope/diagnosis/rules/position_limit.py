"""A sequence is longer than the model's table of positions.

A rotary or learned position table has one row for each position, and the export fixes its length. The
tokens of the prompt and the tokens that have been generated so far must fit into it together.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place, route_of
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.decoder import BeyondTable
from onnxscope.diagnosis.wording import decoder
from onnxscope.provenance import story
from onnxscope.provenance.links import way_from


def _source(evidence: Evidence, beyond: BeyondTable) -> str:
    """Where the number in the message comes from."""
    provenance, number = evidence.provenance, beyond.conflict.left
    root = number.ref and provenance.root(number.ref)
    if root and beyond.fed and beyond.fed.is_columns(root):
        return f"the {number.number} is the width of the input {root.value.name}"
    if root and root.value.role == "input":
        return f"the {number.number} is the input {root.name}"
    formula, leaves = story.spell(provenance, number, through_axes=True)
    if leaves and all(leaf.value.role == "input" for leaf in leaves):
        return f"the {number.number} is {formula}{story.where(provenance, leaves)}"
    names = " and ".join(evidence.inputs(beyond.feeds))
    return f"the {number.number} is computed from {names}" if names else ""


def _advice(beyond: BeyondTable, rows: int) -> str:
    fed, table = beyond.fed, beyond.table
    longer = f"feed a longer {table.name}" if table.role == "input" else "export the model with longer tables"
    given = next((ref.value.name for ref in beyond.feeds if fed and fed.is_position(ref)), None)
    if fed and given and fed.lengths.total <= rows:
        return f"{given} must stay below {rows}; after this cache, positions count from {fed.lengths.past}"
    if fed and fed.lengths.total > rows:
        return f"the prompt and the generated tokens together must not exceed {rows}: use fewer, or {longer}"
    return f"positions must stay below {rows}: use a shorter sequence, or {longer}"


@rule(
    "index-out-of-range",
    "keep the sequence within the table, or export the model with a longer one",
    "06-tables-and-loops.ipynb",
)
def word(self: Rule, evidence: Evidence, beyond: BeyondTable) -> Finding:
    step, conflict, fed = beyond.step, beyond.conflict, beyond.fed
    assert conflict.right
    rows, name = conflict.right.number, beyond.table.name
    text = f"needs {conflict.left.number} positions, and its table {name} has {rows}"
    if conflict.kind == "index":
        text = f"got the position {conflict.left.number}, and its table {name} has {rows} (0 to {rows - 1})"
    lengths = decoder.tokens(fed) if fed and fed.lengths.total == beyond.needed else ""
    ways = evidence.provenance.ways(conflict.left.sources, lambda link: link.sources)
    return self.finding(
        f"{step.title} {text}",
        help=_advice(beyond, rows),
        symptom=Place.at(step),
        origin=Place.at(step),
        inputs=evidence.inputs(conflict.left.sources) or evidence.inputs(conflict.right.sources),
        cause=tuple(filter(None, (_source(evidence, beyond), lengths))),
        routes=tuple(route_of(way_from(feed, ways)) for feed in beyond.feeds[:1]),
        roots=tuple(conflict.left.sources),
        lesson="13-decoding-loop.ipynb" if fed else "",  # without a cache, the rule's own lesson fits
    )
