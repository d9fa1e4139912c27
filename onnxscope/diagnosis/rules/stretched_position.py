"""A single position is broadcast over all the rows of a learned position table.

A model that adds its whole position table to the input accepts only one length, and fails on the others.
The exception is an input so short that only one position is left. An axis of size 1 is broadcast, so the
model runs, and its result is as long as the table. A batch of 1 is not reported, and neither is an axis
that has size 1 for every input, such as one after a global pooling.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from onnxscope.base import tensors, words
from onnxscope.base.walks import way_from
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place, route_of
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.operators.terms import Ref, Term
from onnxscope.provenance import story
from onnxscope.provenance.links import Provenance
from onnxscope.trace.steps import Step, Value

_LONGEST_PREPARATION = 5  # nodes between a table and its use, such as Gather, Cast and Unsqueeze
_DEEPEST = 40  # computed sizes between a feed and the position


@dataclass(frozen=True)
class StretchedPosition:
    step: Step
    axis: Ref  # of 1
    table: Value  # the weight
    rows: int
    lengths: tuple[Ref, ...]  # the axes of feeds that it grows with


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    """The axis follows an input's length, so any length but 1 and the table's own would have failed here."""
    for step in evidence.steps_of("Add Mul"):
        if not step.outputs or step in explained.steps:
            continue
        for data, other in (step.inputs, step.inputs[::-1]):
            for axis, rows in _stretched_axes(data, other):
                table = _table_behind(other)
                lengths = _lengths(evidence.provenance, axis) if table else ()
                if table and lengths and _rows_differ(evidence, other, axis.at - len(data.shape)):
                    found = StretchedPosition(step, axis, table, rows, lengths)
                    yield Symptom("stretched-position", found, (step,))


def _stretched_axes(data: Value, table: Value) -> list[tuple[Ref, int]]:
    """The axes of 1 that meet several rows, where both have the same features along another axis."""
    pairs = list(zip(data.shape[::-1], table.shape[::-1], strict=False))
    if not any(size == rows > 1 for size, rows in pairs) or not tensors.is_float(table.content.element):
        return []
    last = len(data.shape) - 1
    return [(Ref("axis", data, last - at), rows) for at, (size, rows) in enumerate(pairs) if size == 1 < rows]


def _table_behind(value: Value, depth: int = _LONGEST_PREPARATION) -> Value | None:
    """The largest of the constants from which alone a value is made; None if it is made of more."""
    if value.is_literal:
        return value
    if not depth or not value.step:
        return None
    made_of = value.sources or (value.step.inputs[:1] if value.step.op == "Expand" else value.step.inputs)
    constants = []
    for operand in made_of:
        if (constant := _table_behind(operand, depth - 1)) is None:
            return None
        constants.append(constant)
    return max(constants, key=lambda constant: constant.content.count, default=None)


def _rows_differ(evidence: Evidence, table: Value, axis: int) -> bool:
    numbers = evidence.provenance.read(table)
    return bool((numbers != numbers.take([0], axis)).any())


def _lengths(provenance: Provenance, axis: Ref) -> tuple[Ref, ...]:
    """The free axes of feeds that an axis grows with. A batch is left out: one sample may meet many rows."""

    @cache
    def of_ref(ref: Ref, depth: int) -> frozenset[Ref]:
        root = provenance.root(ref)
        link = provenance.link(root)
        if link.kind == "input":
            is_batch = root.at == 0 and len(root.value.shape) > 1
            is_length = root.kind == "axis" and not is_batch and not provenance.is_fixed(root)
            return frozenset([root] if is_length else [])
        return of_term(link, depth - 1) if depth and link.kind == "computed" else frozenset()

    def of_term(term: Term, depth: int) -> frozenset[Ref]:
        if term.ref:
            return of_ref(term.ref, depth)
        parts = [of_term(arg, depth) for arg in term.args]
        if term.op in ("-", "/"):  # as in n - (n - 1), the last position
            return parts[0] - parts[1]
        if term.op == "min":  # as in min(1, n), the first
            return frozenset.intersection(*parts)
        return frozenset().union(*parts)

    return tuple(sorted(of_ref(axis, _DEEPEST), key=lambda ref: ref.name))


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
        place=Place.at(step),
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
