"""Put findings in order, and merge those that are one fault or that are many and alike."""

from collections.abc import Iterable
from dataclasses import replace

from onnxscope.base import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families.frozen import free_dimensions
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rules import RULES
from onnxscope.model.graph import Node
from onnxscope.operators.terms import Ref

_MOST_ALIKE = 4  # so many like findings are each told in full


def arranged(findings: list[Finding], evidence: Evidence) -> list[Finding]:
    ordered = sorted(findings, key=lambda finding: _order(finding, evidence))
    merged = [_merged(group) for group in _groups(ordered, evidence)]
    return [_with_enclosing(finding) for finding in _one_for_many(_one_for_each_cause(merged, evidence))]


def _has_failed(place: Place | None) -> bool:
    return bool(place and place.step and place.step.failure)


def _order(finding: Finding, evidence: Evidence) -> tuple[int, bool, bool, int]:
    """A broken graph, bad feeds, other faults of the file, failed steps, other symptoms, notes.

    Within each, what the runtime names leads.
    """
    step, failed = finding.symptom and finding.symptom.step, _has_failed(finding.symptom)
    is_about_file = RULES[finding.rule].is_about_file
    stages = (finding.rule == "broken-graph", finding.kind == "bad-feed", is_about_file, failed, True)
    stage = len(stages) if finding.severity == "note" else stages.index(True)
    blamed = bool(failed and evidence.blamed and evidence.blamed.step is step)
    first = (finding.origin and finding.origin.step) or step
    return stage, not blamed, finding.severity != "error", first.index if first and stage > 1 else 0


def _keys(finding: Finding, evidence: Evidence) -> list[object]:
    """Findings of one rule belong together if they have one origin, or like origins and the same inputs."""
    origin, symptom = finding.origin, finding.symptom
    if finding.severity == "note":
        return [(finding.rule, "note")]
    if finding.rule == "broken-graph":  # its finder has joined what belongs together
        return [finding.message]
    keys: list[object] = [(finding.rule, origin.spec if origin else finding.inputs or finding.message)]
    if finding.rule == "frozen-size":  # one dimension is one fault, however many constants stand for it
        return keys + [(finding.rule, name) for name in free_dimensions(evidence, list(finding.marked))]
    if finding.inputs or finding.kind == "load-error":
        keys.append((finding.rule, origin and origin.op, symptom and symptom.op, finding.inputs))
    return keys


def _groups(findings: list[Finding], evidence: Evidence) -> list[list[Finding]]:
    groups: list[list[Finding]] = []
    known: dict[object, list[Finding]] = {}
    for finding in findings:
        keys = _keys(finding, evidence)
        group = next((known[key] for key in keys if key in known), None)
        if group is None:
            groups.append(group := [])
        group.append(finding)
        known |= dict.fromkeys(keys, group)
    return groups


def _others(places: Iterable[Place | None], own: Place | None) -> tuple[Place, ...]:
    """One place for each node but its own."""
    unique: dict[Node, Place] = {}
    for place in filter(None, places):
        if not (own and own.spec is place.spec):
            unique.setdefault(place.spec, place)
    return tuple(unique.values())


def _joined(group: list[Finding]) -> Finding:
    """The first finding, with the places of all."""
    first = group[0]
    return replace(
        first,
        other_symptoms=_others((place for finding in group for place in finding.symptoms), first.symptom),
        other_origins=_others((place for f in group for place in (f.origin, *f.other_origins)), first.origin),
        unfollowed=tuple(place for finding in group for place in finding.unfollowed),
        births=frozenset(ref for finding in group for ref in finding.births),
    )


def _merged(group: list[Finding]) -> Finding:
    whole = _joined(group)
    symptoms = whole.other_symptoms
    return replace(
        whole, also=(*whole.also, *_other_failures(whole, symptoms), *_other_places(whole, symptoms))
    )


def _one_for_each_cause(findings: list[Finding], evidence: Evidence) -> list[Finding]:
    """Failures of different kinds are one fault if the very same numbers in the feeds decide them."""
    kept: dict[object, Finding] = {}
    for position, finding in enumerate(findings):
        numbers = _deciding_numbers(finding, evidence)
        # One length may be too short for one node and too long for another, which is two faults.
        complaint = (
            "value" if any(ref.kind == "element" for ref in numbers) else RULES[finding.rule].complaint
        )
        key = (numbers, complaint) if numbers and complaint else position
        kept[key] = _absorbing(kept[key], finding, numbers) if key in kept else finding
    return list(kept.values())


def _deciding_numbers(finding: Finding, evidence: Evidence) -> frozenset[Ref]:
    """The elements of feeds that a failure depends on, or without any its free axes; nothing if data does."""
    if not _has_failed(finding.symptom):
        return frozenset()
    provenance = evidence.provenance
    behind = [ref for ref in provenance.feeds_behind(finding.roots) if not provenance.is_fixed(ref)]
    if any(ref.kind == "data" for ref in behind):
        return frozenset()
    return frozenset([ref for ref in behind if ref.kind == "element"] or behind)


def _absorbing(first: Finding, later: Finding, numbers: frozenset[Ref]) -> Finding:
    names = words.listing(sorted(ref.name for ref in numbers))
    return replace(
        _joined([first, later]), also=(*first.also, f"because of the same {names}, {later.message}")
    )


def _one_for_many(findings: list[Finding]) -> list[Finding]:
    """Many findings of one rule at the same operators become the first of them, which counts the rest."""
    groups: dict[object, list[Finding]] = {}
    for finding in findings:
        groups.setdefault(_likeness(finding), []).append(finding)
    kept = []
    for finding in findings:
        group = groups[_likeness(finding)]
        if len(group) <= _MOST_ALIKE or not (finding.origin or finding.symptom):
            kept.append(_with_unfollowed(finding))
        elif finding is group[0]:
            kept.append(_standing_for(group))
    return kept


def _likeness(finding: Finding) -> object:
    origin, symptom = finding.origin, finding.symptom
    return finding.rule, finding.severity, origin and origin.op, symptom and symptom.op, _has_failed(symptom)


def _further(finding: Finding) -> list[Place]:
    """Where a symptom shows that was not followed back, leaving out the later iterations of a node."""
    known = {(place.spec, place.value) for place in finding.symptoms}
    places = {(place.spec, place.value): place for place in finding.unfollowed}
    return [place for key, place in places.items() if key not in known]


def _with_unfollowed(finding: Finding) -> Finding:
    further = _further(finding)
    if not further:
        return finding
    noun = "node" if _has_failed(further[0]) else "value"
    names = [place.node if _has_failed(place) else place.value or place.node for place in further]
    counted = f"the same symptom shows at {words.count(len(further), f'further {noun}')}"
    return replace(
        finding,
        other_symptoms=_others((*finding.symptoms, *further), finding.symptom),
        also=(*finding.also, f"{counted}, where it was not followed back: {words.listing(names)}"),
    )


def _standing_for(group: list[Finding]) -> Finding:
    whole = _joined(group)
    further = _further(whole)
    nodes = [place.node for finding in group[1:4] if (place := finding.origin or finding.symptom)]
    counted = f"this is the first of {len(group) + len(further):,} like findings, and the only one shown"
    where = f"the next ones {'begin' if whole.origin else 'show'} at {words.listing(nodes)}"
    line = f"{counted}; {where}"
    return replace(
        whole,
        other_symptoms=_others((*whole.symptoms, *further), whole.symptom),
        also=(line, *whole.also),
        one_of_many=line,
    )


def _other_failures(first: Finding, symptoms: tuple[Place, ...]) -> list[str]:
    failing = [place.node for place in symptoms if _has_failed(place)]
    if first.kind != "bad-feed":
        verb = "fails" if len(failing) == 1 else "fail"
        origins = [place.node for place in first.other_origins if place.node not in failing]
        begins = f", because of {words.listing(origins)}" if origins else ""
        return [f"{words.listing(failing)} {verb} the same way{begins}"] if failing else []
    if not (first.symptom and _has_failed(first.symptom)):
        return []
    if first.symptom.title not in first.message:  # a message about the feeds names no node
        failing.insert(0, first.symptom.node)
    return [f"it makes {words.listing(failing)} fail"] if failing else []


def _other_places(first: Finding, symptoms: tuple[Place, ...]) -> list[str]:
    reached = [place.value or place.node for place in symptoms if not _has_failed(place)]
    if reached and first.severity == "note":
        return [f"the same holds for {words.listing([place.title.partition(' ')[2] for place in symptoms])}"]
    if reached and not _has_failed(first.symptom):
        if origins := [place.node for place in first.other_origins]:
            return [f"the same happens at {words.listing(origins)}, and shows in {words.listing(reached)}"]
        return [f"it reaches {words.listing(reached)} too"]
    return []


def _with_enclosing(finding: Finding) -> Finding:
    """An If, Loop or call fails with the node inside it, and the runtime may name either."""
    places = {place.spec: place for place in finding.symptoms}
    for place in finding.symptoms:
        owner = place.spec.graph.owner if _has_failed(place) else None
        while owner:
            places.setdefault(owner, Place(owner))
            owner = owner.graph.owner
    return replace(finding, other_symptoms=tuple(places.values())[bool(finding.symptom) :])
