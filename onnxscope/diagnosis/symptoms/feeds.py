"""Feeds that break what the model declares, and the failures that follow from them."""

from collections.abc import Iterator
from dataclasses import dataclass

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.swaps import swapped_mask
from onnxscope.diagnosis.symptoms.silent import broadcast_axes
from onnxscope.diagnosis.symptoms.symptom import Explained, Symptom
from onnxscope.inputs.validate import FeedFault
from onnxscope.operators.terms import Ref
from onnxscope.trace.steps import Step

RULES = {
    "feed-missing": ("missing",),
    "feed-extra": ("extra",),
    "feed-dtype": ("dtype",),
    "feed-layout": ("layout",),
    "feed-shape": ("rank", "shape"),
    "feed-dimension": ("dimension",),
}


@dataclass(frozen=True)
class BadFeeds:
    faults: list[FeedFault]  # all of one kind
    failures: list[Step]  # those that follow from them
    stretching: Step | None = None  # a step that silently broadcasts one feed's 1 over another's size


def bad_feeds(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    if evidence.finishes("renamed"):  # then the feeds have no other kind of fault
        yield Symptom("shared-dimension-name", evidence.trace.feeds.faults, explains_plain_run=True)
        return
    for rule, problems in RULES.items():
        faults = [fault for fault in evidence.trace.feeds.faults if fault.problem in problems]
        if not faults:
            continue
        failures = [
            step
            for step in explained.others(evidence.failures)
            if any(_follows(evidence, step, fault) for fault in faults)
        ]
        stretching = None if evidence.failures else _stretching(evidence, faults[0])
        symptom = Symptom(rule, BadFeeds(faults, failures, stretching), tuple(failures))
        explained = explained.after([symptom])
        yield symptom


def _stretching(evidence: Evidence, fault: FeedFault) -> Step | None:
    """One batch for all may be meant, but one entry for a whole sequence hardly is."""
    sizes = {size for _, size in fault.sizes}
    if 1 not in sizes:
        return None
    for step in evidence.steps_of("Add Sub Mul Div Where And Or"):
        for axis, size in broadcast_axes(step):
            root = evidence.provenance.root(axis)
            is_fed = root.value.role == "input" and root.at > 0
            if size > 1 and size in sizes and is_fed and evidence.dimension_of(root) == fault.dimension:
                return step
    return None


def swapped_masks(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    """A mask takes any numbers, so this shows only as NaN, or not at all."""
    if pair := swapped_mask(evidence):
        spoiled = [found.origin for found in evidence.non_finite]
        yield Symptom("feed-swap", pair, tuple(spoiled))


def _follows(evidence: Evidence, step: Step, fault: FeedFault) -> bool:
    """Whether what a step fails on comes from the faulty feeds."""
    if fault.repair or fault.problem in ("missing", "extra"):
        return False
    if fault.problem in ("dtype", "rank"):
        refs = [Ref("data", value) for value in step.inputs]
    else:
        refs = evidence.involved(step)
    behind = [ref for ref in evidence.provenance.feeds_behind(refs) if ref.value.name in fault.names]
    if fault.problem != "dimension":
        return bool(behind)
    sizes = {ref.value.shape[ref.at] for ref in behind if evidence.dimension_of(ref) == fault.dimension}
    return len(sizes) > 1 or (bool(sizes) and _differ_like_the_feeds(evidence, step, fault))


def _differ_like_the_feeds(evidence: Evidence, step: Step, fault: FeedFault) -> bool:
    """Whether two numbers that must agree are in the ratio of the dimension's sizes.

    A size of 1 leaves no trace in a product, so only one side is seen to follow the dimension.
    """
    conflict = next((c for c in evidence.conflicts(step) if c.kind == "mismatch"), None)
    data = [Ref("data", value) for value in step.inputs]
    reaching = {ref.value.name for ref in evidence.provenance.feeds_behind(data)}
    sizes = {size for name, size in fault.sizes if name in reaching}
    if not (conflict and conflict.right and len(sizes) == 2):
        return False
    low, high = sorted((conflict.left.number, conflict.right.number))
    return bool(low * max(sizes) == high * min(sizes))
