"""An index points outside the tensor that it is looked up in.

A token id beyond the vocabulary usually means that the tokenizer does not belong to the model. An index
that the model computes, such as a position, may have outgrown a table of fixed size. A negative index
usually comes from padding, and a larger table does not help with that.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from onnxscope.base import words
from onnxscope.base.claims import Claim, possible
from onnxscope.base.walks import way_from
from onnxscope.diagnosis import numerics
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families.failures import Broken
from onnxscope.diagnosis.families.nan_and_inf import cause_and_advice
from onnxscope.diagnosis.finding import Finding, Place, route_of
from onnxscope.diagnosis.numerics import NonFinite
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.rules.feed_swap import swapped_with
from onnxscope.operators.terms import Ref, Term
from onnxscope.provenance import story
from onnxscope.trace.steps import Step, Value


def padding_mask(evidence: Evidence, index: Ref) -> Value | None:
    """A feed of 0 and 1 behind the index, in which a row begins with 0."""
    provenance = evidence.provenance
    if provenance.root(index).value.role == "input":
        return None
    feeds = dict.fromkeys(ref.value for ref in provenance.feeds_behind([index]) if ref.kind != "axis")
    for feed in feeds:
        if feed.is_tensor and feed.shape and feed.dtype.kind in "iubf":
            mask = provenance.read(feed)
            if np.isin(mask, (0, 1)).all() and mask.any() and not mask[..., 0].all():
                return feed
    return None


def _from_nan(evidence: Evidence, index: Ref) -> NonFinite | None:
    trace = evidence.trace
    for ref in evidence.provenance.ways([index], lambda link: link.operands):
        step = ref.value.step
        cast = ref.kind == "element" and step and numerics.is_undefined_cast(trace, step)
        if step and cast and not np.isfinite(trace.read(step.inputs[0]).item(ref.at)):
            found = numerics.follow(trace, step.inputs[0])
            return replace(found, route=(*found.route, ref.value))
    return None


def _advice(evidence: Evidence, step: Step, index: Term, size: Term) -> str:
    assert index.ref
    provenance, late = evidence.provenance, story.late_iteration(step)
    root = provenance.root(index.ref)
    if root.value.role == "input" and swapped_with(evidence, root.value, size.number):
        return "check the order in which the feeds are passed"
    if index.number < 0:
        return _advice_on_negative(evidence, index, size)
    if root.value.role == "input":
        return _advice_on_feed(step, root.value, size)
    table = size.ref and provenance.root(size.ref)
    if table and table.value.role == "input" and not provenance.is_fixed(table):
        if late:
            return f"{late}: stop it sooner, or make {table.name} large enough for every iteration"
        return f"the input {table.name} must be larger than every index"
    if counter := _counting(evidence, root, table):
        return (
            f"the data decides how many entries {counter.title} finds, and the table has room for "
            f"{size.number}: in the model, take its size from that count"
        )
    if late:
        return f"{late}: stop it sooner, or enlarge the table before export"
    if table and table.value.is_literal:
        return f"{table.value.name} has room for {size.number}: to go beyond that, export with a longer table"
    return ""


def _advice_on_negative(evidence: Evidence, index: Term, size: Term) -> str:
    assert index.ref
    provenance, source = evidence.provenance, evidence.provenance.root(index.ref).value
    if source.role == "input":
        return (
            f"check where the {index.number} in {source.name} comes from; if it marks padding, put a valid "
            "index such as 0 there, and ignore the result at those places"
        )
    if mask := padding_mask(evidence, index.ref):
        return (
            f"padding at the start of a row of {mask.name} makes the index negative: for such rows, the "
            f"model must clamp {source.name} at 0"
        )
    if not provenance.feeds_behind([index.ref]) and (feeds := evidence.inputs(size.sources)):
        least = words.count(-index.number, "entry", "entries")
        return f"the index counts from the end, so {words.listing(feeds)} must give {least} or more"
    return f"if no negative index is meant, clamp {source.name} at 0"


def _advice_on_feed(step: Step, feed: Value, size: Term) -> str:
    if step.inputs[0].is_literal and len(step.inputs[0].shape) == 2 and len(feed.shape) == 2:
        return "if these are token ids, use the tokenizer that belongs to this model"
    return f"the indices that {step.node} gets from {feed.name} must be below {size.number}"


def _swap(evidence: Evidence, feed: Value, size: Term) -> Iterator[Claim]:
    if feed.role == "input" and (other := swapped_with(evidence, feed, size.number)):
        yield possible(f"{feed.name} and {other} each fit the other's table, so they may be swapped")


def _counting(evidence: Evidence, index: Ref, table: Ref | None) -> Step | None:
    """The node that numbers what it finds in the data, if the table's size does not follow that."""
    step = index.value.step
    is_constant = table is not None and not evidence.provenance.feeds_behind([table])
    return step if step and step.op == "Unique" and is_constant else None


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
    lesson="06-tables-and-loops.ipynb",
    complaint="too long",
)
def word(self: Rule, evidence: Evidence, broken: Broken) -> Finding:
    provenance, step = evidence.provenance, broken.step
    index, size = broken.conflict.left, broken.conflict.right
    assert index.ref and size
    if cast := _from_nan(evidence, index.ref):
        return _cast_from_nan(self, evidence, broken, cast)
    root = provenance.root(index.ref)
    lines, mentioned = story.explain(provenance, index.but(named=(("the index", index),)))
    mentioned = [root] if provenance.link(root).kind == "data" else mentioned
    behind = provenance.ways([index.ref], lambda link: link.operands)
    outgrows_a_table = step.inputs[0].is_literal and root.value.role != "input"
    is_taught = story.late_iteration(step) or (outgrows_a_table and provenance.link(root).kind != "data")
    return self.finding(
        f"{step.title} {broken.conflict.text}",
        help=_advice(evidence, step, index, size),
        place=Place.at(step),
        inputs=evidence.inputs([index.ref]) or evidence.inputs(size.sources),
        cause=(
            *lines,
            *story.history(provenance, mentioned, at_least=0),
            *story.history(provenance, size.operands, at_least=2),
            *_swap(evidence, root.value, size),
        ),
        routes=(route_of(way_from(root, behind)),),
        roots=(index.ref,),
        lesson=self.lesson if is_taught and index.number >= 0 else "",
    )
