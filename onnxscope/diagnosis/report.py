"""Apply the rules, and put their findings together into a report."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from onnxscope import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rules import FILE_RULES, RULES
from onnxscope.model.graph import Node
from onnxscope.provenance.terms import Ref, empty_axes
from onnxscope.trace.trace import Trace

Verdict = Literal["healthy", "suspect", "fails"]
SCHEMA = 1


@dataclass(frozen=True, repr=False)
class Report:
    """The verdict on one run of a model, and the findings behind it. Print it."""

    verdict: Verdict
    findings: list[Finding]
    remarks: list[str]  # on the run as a whole
    evidence: Evidence = field(compare=False)

    @cached_property
    def guilty(self) -> frozenset[Ref]:
        return frozenset(ref for finding in self.findings for ref in finding.births)

    @property
    def headline(self) -> str:
        trace = self.evidence.trace
        steps = words.count(len(trace.steps), "step")
        name = trace.model.name + " (edited)" * bool(trace.changes)
        if self.verdict == "healthy":
            return f"{name} ran to the end in {steps}, and nothing is wrong"
        faults = [finding for finding in self.findings if finding.severity != "note"]
        rest = len(self.findings) - len(faults)
        notes = f" and {words.count(rest, 'note')}" if rest else ""
        return f"{name}: {words.count(len(faults), 'fault')}{notes} in {steps}"

    def to_dict(self) -> dict[str, Any]:
        evidence = self.evidence
        return {
            "schema": SCHEMA,
            "verdict": self.verdict,
            "findings": [finding.to_dict() for finding in self.findings],
            "remarks": list(self.remarks),
            "runtime": evidence.runtime,
            "runtime_message": evidence.refusal or None,
            "inputs_generated": evidence.trace.feeds.generated,
        }

    def __str__(self) -> str:
        closing = [f"{self.verdict}: {self.headline}", *(f"  {remark}" for remark in self.remarks)]
        return "\n\n".join([*map(str, self.findings), "\n".join(map(words.plain, closing))])

    __repr__ = __str__


def diagnose(evidence: Evidence) -> Report:
    findings: list[Finding] = []
    for rule in RULES.values():
        found = list(rule.find(rule, evidence))
        for finding in found:
            if finding.severity != "note":
                evidence.explained.update(place.step for place in finding.symptoms if place.step)
                evidence.plain_explained |= rule.name in FILE_RULES
        findings += found
    findings.sort(key=lambda finding: _order(finding, evidence))
    findings = [_with_enclosing(_grouped(group)) for group in _groups(findings)]
    plain = evidence.plain
    if plain.failed if plain else evidence.failures or evidence.trace.interpreter.unreadable:
        verdict: Verdict = "fails"
    else:
        verdict = "suspect" if any(finding.severity != "note" for finding in findings) else "healthy"
    return Report(verdict, findings, _remarks(evidence, findings), evidence)


def _order(finding: Finding, evidence: Evidence) -> tuple[int, bool, bool, int]:
    """Bad feeds, faults of the file, failed steps, other symptoms, notes. What the runtime names leads."""
    step = finding.symptom and finding.symptom.step
    stages = (finding.kind == "bad-feed", finding.rule in FILE_RULES, bool(step and step.error), True)
    stage = len(stages) if finding.severity == "note" else stages.index(True)
    blamed = bool(step and step.error and evidence.blamed and evidence.blamed.step is step)
    first = (finding.origin and finding.origin.step) or step
    return stage, not blamed, finding.severity != "error", first.index if first and stage else 0


def _groups(findings: list[Finding]) -> list[list[Finding]]:
    """Findings of one rule belong together if they have one origin, or like origins and the same inputs."""
    groups: list[list[Finding]] = []
    known: dict[object, list[Finding]] = {}
    for finding in findings:
        origin, symptom = finding.origin, finding.symptom
        keys: list[object] = [
            (
                finding.rule,
                finding.severity == "note",
                origin.spec if origin else finding.inputs or finding.message,
            )
        ]
        if finding.severity == "note":
            keys.append((finding.rule, "note"))
        elif finding.inputs or finding.kind == "load-error":
            keys.append((finding.rule, origin and origin.op, symptom and symptom.op, finding.inputs))
        group = next((known[key] for key in keys if key in known), None)
        if group is None:
            groups.append(group := [])
        group.append(finding)
        known |= dict.fromkeys(keys, group)
    return groups


def _grouped(group: list[Finding]) -> Finding:
    first = group[0]

    def others(places: list[Place | None], own: Place | None) -> tuple[Place, ...]:
        unique: dict[Node, Place] = {}
        for place in filter(None, places):
            if not (own and own.spec is place.spec):
                unique.setdefault(place.spec, place)
        return tuple(unique.values())

    symptoms = others([place for finding in group for place in finding.symptoms], first.symptom)
    origins = others(
        [place for finding in group for place in (finding.origin, *finding.other_origins)], first.origin
    )
    failing = [place.node for place in symptoms if place.step and place.step.error]
    outputs = [place.value or place.node for place in symptoms if place.node not in failing]
    also = list(first.also)
    if failing and first.kind != "bad-feed":
        also.append(f"{words.listing(failing)} fail{'s' * (len(failing) == 1)} the same way")
    elif first.kind == "bad-feed" and first.symptom and first.symptom.step and first.symptom.step.error:
        nodes = [first.symptom.node] * (first.symptom.node not in first.message) + failing
        also += [f"it makes {words.listing(nodes)} fail"] if nodes else []
    if outputs and first.severity == "note":
        also.append(
            f"the same holds for {words.listing([place.title.partition(' ')[2] for place in symptoms])}"
        )
    elif outputs and not (first.symptom and first.symptom.step and first.symptom.step.error):
        also.append(f"it reaches {words.listing(outputs)} too")
    births = frozenset(ref for finding in group for ref in finding.births)
    return replace(first, other_symptoms=symptoms, other_origins=origins, also=tuple(also), births=births)


def _with_enclosing(finding: Finding) -> Finding:
    """An If, Loop or call fails with the node inside it, and the runtime may name either."""
    places = {place.spec: place for place in finding.symptoms}
    for place in finding.symptoms:
        owner = place.spec.graph.owner if place.step and place.step.error else None
        while owner:
            places.setdefault(owner, Place(owner))
            owner = owner.graph.owner
    return replace(finding, other_symptoms=tuple(places.values())[bool(finding.symptom) :])


def caveats(trace: Trace) -> list[str]:
    """In what way this is not the user's own run."""
    remarks = [f"this is after your edits: {words.listing(trace.changes)}"] if trace.changes else []
    if trace.feeds.generated:
        made = [
            f"{name} {words.brackets(getattr(value, 'shape', ()))}"
            for name, value in trace.feeds.given.items()
        ]
        remarks.append(
            f"the inputs were generated ({words.listing(made)}); pass real ones, or set sizes with "
            "dims= or --dim"
        )
    if trace.backend.runtime == "int32":
        remarks.append(
            "this is a simulation: ONNX Runtime ran the nodes, with int64 values narrowed to int32"
        )
    return remarks


def _remarks(evidence: Evidence, findings: list[Finding]) -> list[str]:
    plain, remarks = evidence.plain, caveats(evidence.trace)
    if evidence.refusal:
        where = f" at {evidence.blamed.node}" if evidence.blamed else ""
        verb = {"compile": "does not load the model", "crash": "dies"}.get(
            plain.stage if plain else "", "fails"
        )
        remarks.append(
            f"a plain run on {evidence.runtime} {verb}{where}: {words.shorten(evidence.refusal, 300)}"
        )
    elif plain and evidence.failures:
        remarks.append(
            f"a plain run on {evidence.runtime} does not fail: its optimizer drops or rewrites the "
            "failing node"
        )
    guilty = {ref for finding in findings for ref in finding.births}
    if harmless := _harmless(evidence, guilty):
        other = "other " if guilty else ""
        remarks.append(
            f"{words.count(harmless, other + 'empty tensor is', other + 'empty tensors are')} harmless"
        )
    return remarks


def _harmless(evidence: Evidence, guilty: set[Ref]) -> int:
    if evidence.failures and not guilty:
        return 0  # the run did not get far enough to tell
    named = evidence.trace.interpreter.named.values()
    empties = [value for values in named for value in values if 0 in value.content.shape and value.is_tensor]
    tainted = set(guilty)
    for value in sorted(empties, key=lambda value: (value.at, value.step is not None)) if guilty else ():
        tainted.update(
            ref for ref in empty_axes(value) if any(p in tainted for p in evidence.zeros.parents(ref))
        )
    return len(
        {value.name for value in empties if value.role != "alias"} - {ref.value.name for ref in tainted}
    )
