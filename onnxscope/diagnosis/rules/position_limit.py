"""A sequence is longer than the model's table of positions.

A rotary or learned position table has one row for each position, and the export fixes its length. The
tokens of the prompt and the tokens that have been generated so far must fit into it together.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from onnxscope.base.walks import way_from
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families.decoder import Fed, as_fed, feeds_behind, tokens_in_words
from onnxscope.diagnosis.finding import Finding, Place, route_of
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.inputs.decoder import GROUPED
from onnxscope.operators.terms import Conflict, Ref
from onnxscope.provenance import story
from onnxscope.trace.steps import Step, Value

# The operand that has a row for each position.
_TABLES = {
    "Gather": 0,
    "RotaryEmbedding": 1,
    "com.microsoft::RotaryEmbedding": 2,
    "com.microsoft::MRotaryEmbedding": 2,
    GROUPED: 7,
    "com.microsoft::SparseAttention": 9,
}


@dataclass(frozen=True)
class BeyondTable:
    fed: Fed | None
    step: Step
    conflict: Conflict
    table: Value
    feeds: list[Ref]  # what decides the position


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    steps = explained.others(evidence.failures)
    fed = as_fed(evidence) if steps else None
    for step in steps:
        if beyond := _beyond_table(evidence, fed, step):
            yield Symptom("position-limit", beyond, (step,))


def _looks_up_table(evidence: Evidence, step: Step, conflict: Conflict) -> Value | None:
    """The table of positions whose rows a conflict is about."""
    rows = conflict.right and conflict.right.ref
    slot = _TABLES.get(step.spec.kind, len(step.operands))
    if not rows or rows.at != 0 or rows.value not in step.operands[slot : slot + 1]:
        return None
    table = evidence.provenance.root(rows).value
    return table if table.is_literal or step.op != "Gather" else None


def _beyond_table(evidence: Evidence, fed: Fed | None, step: Step) -> BeyondTable | None:
    for conflict in evidence.conflicts(step):
        table = _looks_up_table(evidence, step, conflict)
        if table is None or conflict.right is None or conflict.left.number < conflict.right.number:
            continue
        feeds = feeds_behind(evidence, conflict.left)
        if step.op != "Gather" or (fed and _are_positions(fed, feeds)):
            return BeyondTable(fed, step, conflict, table, feeds)
    return None


def _are_positions(fed: Fed, feeds: list[Ref]) -> bool:
    """Whether indices count tokens, and do not depend on which tokens those are."""
    counting = [fed.is_position(ref) or fed.is_past(ref) or ref.value.name == fed.mask for ref in feeds]
    return any(counting) and all(
        counts or ref.kind == "axis" for counts, ref in zip(counting, feeds, strict=True)
    )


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
    complaint="too long",
)
def word(self: Rule, evidence: Evidence, beyond: BeyondTable) -> Finding:
    step, conflict, fed = beyond.step, beyond.conflict, beyond.fed
    assert conflict.right
    rows, name = conflict.right.number, beyond.table.name
    text = f"needs {conflict.left.number} positions, and its table {name} has {rows}"
    if conflict.kind == "index":
        text = f"got the position {conflict.left.number}, and its table {name} has {rows} (0 to {rows - 1})"
    needed = int(conflict.left.number) + (conflict.kind == "index")
    lengths = tokens_in_words(fed) if fed and fed.lengths.total == needed else ""
    ways = evidence.provenance.ways(conflict.left.sources, lambda link: link.sources)
    return self.finding(
        f"{step.title} {text}",
        help=_advice(beyond, rows),
        place=Place.at(step),
        inputs=evidence.inputs(conflict.left.sources) or evidence.inputs(conflict.right.sources),
        cause=(_source(evidence, beyond), lengths),
        routes=tuple(route_of(way_from(feed, ways)) for feed in beyond.feeds[:1]),
        roots=tuple(conflict.left.sources),
        lesson="13-decoding-loop.ipynb" if fed else self.lesson,
    )
