"""Feeds that break what the model declares, and the failures that follow from them."""

from collections.abc import Iterator
from dataclasses import dataclass

from onnxscope.base import words
from onnxscope.diagnosis import numerics
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families.failures import Broken, unchecked
from onnxscope.diagnosis.finding import Finding, Place, Severity
from onnxscope.diagnosis.fix import Fix
from onnxscope.diagnosis.rule import Explained, Rule, Symptom
from onnxscope.inputs.validate import FeedFault
from onnxscope.operators.terms import Ref
from onnxscope.trace.steps import Step

_RULES = {
    "feed-missing": ("missing",),
    "feed-extra": ("extra",),
    "feed-dtype": ("dtype",),
    "feed-layout": ("layout",),
    "feed-shape": ("rank", "shape"),
    "feed-dimension": ("dimension",),
}
_LEADS = {"dimension": "The feeds disagree: ", "missing": "The input "}
_MOST_LISTED = 8
_ONE_SIZE = "the model needs these axes to be equal"


@dataclass(frozen=True)
class BadFeeds:
    faults: list[FeedFault]  # all of one kind
    failures: list[Step]  # those that follow from them
    stretching: Step | None = None  # a step that silently broadcasts one feed's 1 over another's size
    unchecked: tuple[Broken, ...] = ()  # steps that need the declared size, and ran without it


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    if evidence.finishes("renamed"):  # then the file's names are at fault, and the feeds are sound
        return
    # A feed for a value that the graph reads and does not declare is right, and the graph is wrong.
    undeclared = {flaw.value for flaw in evidence.model.flaws if flaw.kind == "missing"}
    own = [fault for fault in evidence.trace.feeds.faults if undeclared.isdisjoint(fault.names)]
    for rule, problems in _RULES.items():
        faults = [fault for fault in own if fault.problem in problems]
        if not faults:
            continue
        failures = [
            step
            for step in explained.others(evidence.failures)
            if any(_follows(evidence, step, fault) for fault in faults)
        ]
        stretching = None if evidence.failures else _stretching(evidence, faults[0])
        silent = tuple(_unchecked(evidence, explained, faults))
        bad, steps = BadFeeds(faults, failures, stretching, silent), [broken.step for broken in silent]
        is_misread = any(fault.is_misread for fault in faults)
        symptom = Symptom(rule, bad, (*failures, *steps), explains_plain_run=is_misread)
        explained = explained.after([symptom])
        yield symptom


def _unchecked(evidence: Evidence, explained: Explained, faults: list[FeedFault]) -> Iterator[Broken]:
    names = {
        name for fault in faults if fault.problem == "shape" and not fault.repair for name in fault.names
    }
    for broken in unchecked(evidence, explained) if names else ():
        behind = evidence.provenance.feeds_behind(broken.conflict.left.operands)
        if any(ref.kind == "axis" and ref.value.name in names for ref in behind):
            yield broken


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


def _follows(evidence: Evidence, step: Step, fault: FeedFault) -> bool:
    """Whether what a step fails on comes from the faulty feeds."""
    if fault.repair or fault.problem in ("missing", "extra"):
        return False
    refs = numerics.behind(step) if fault.problem in ("dtype", "rank") else evidence.involved(step)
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
    reaching = {ref.value.name for ref in evidence.provenance.feeds_behind(numerics.behind(step))}
    sizes = {size for name, size in fault.sizes if name in reaching}
    if not (conflict and conflict.right and len(sizes) == 2):
        return False
    low, high = sorted((conflict.left.number, conflict.right.number))
    return bool(low * max(sizes) == high * min(sizes))


def broadcast_axes(step: Step) -> Iterator[tuple[Ref, int]]:
    """The operands' axes of 1, each with the size that the result has there."""
    for value in step.inputs if step.outputs else ():
        result = step.outputs[0].shape[-len(value.shape) :]
        for at in reversed(range(len(value.shape))):
            if value.shape[at] == 1:
                yield Ref("axis", value, at), result[at]


def finding(rule: Rule, evidence: Evidence, bad: BadFeeds) -> Finding:
    first, *rest = bad.faults
    symptoms = [Place.at(step) for step in bad.failures]
    refused = evidence.plain is None or evidence.plain.failed
    harmful = symptoms or (refused and first.problem != "dimension")
    repairable = [fault for fault in bad.faults if fault.repair]
    also = [fault.message for fault in bad.faults[1:_MOST_LISTED]]
    also += [f"{broken.step.title} {broken.conflict.text}" for broken in bad.unchecked]
    if repairable:
        also.append("onnxscope corrected this for its own run, to look for further faults")
    severity: Severity = "error" if harmful else "note"
    if not harmful and any(fault.is_misread for fault in bad.faults):
        severity = "warning"
    if bad.stretching and not harmful:
        severity, symptoms = "warning", [Place.at(bad.stretching)]
        also.append(f"{bad.stretching.title} silently repeats the one entry")
    likewise = f"; likewise {words.listing([fault.names[0] for fault in rest])}" if rest else ""
    return rule.finding(
        _LEADS.get(first.problem, "The feed ") + first.message,
        severity,
        help=(_ONE_SIZE if symptoms and first.dimension else first.advice) + likewise,
        symptom=next(iter(symptoms), None),
        other_symptoms=tuple(symptoms[1:]),
        inputs=tuple(dict.fromkeys(name for fault in bad.faults for name in fault.names)),
        also=tuple(also),
        roots=tuple(evidence.involved(bad.failures[0])) if bad.failures else (),
        fix=_all_repairs(evidence) if repairable else None,
    )


def _all_repairs(evidence: Evidence) -> Fix:
    """The fix takes the feeds as they were recorded, so it must name every repair that they have had."""
    repairs = [fault.repair for fault in evidence.trace.feeds.faults if fault.repair]
    return Fix(words.listing(repairs), repair_feeds=True)
