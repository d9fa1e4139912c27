"""Word two sizes that disagree: what changed one of them, and where each comes from."""

from onnxscope.base import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place, route_of
from onnxscope.diagnosis.rule import Rule
from onnxscope.diagnosis.symptoms.mismatches import Mismatch, Side, between_feeds
from onnxscope.operators.terms import Ref, Term
from onnxscope.provenance import meaning, story
from onnxscope.provenance.links import Provenance, way_from
from onnxscope.trace.steps import Value


def finding(rule: Rule, evidence: Evidence, mismatch: Mismatch, advice: str = "") -> Finding:
    step, ref, provenance = mismatch.step, mismatch.origin, evidence.provenance
    origin = _origin(provenance, mismatch)
    before = provenance.link(ref).before if ref else None
    return rule.finding(
        f"{step.title} {mismatch.conflict.text}",
        kind=rule.kind if origin else "bad-feed",
        help=advice,
        symptom=Place.at(step),
        origin=origin,
        inputs=evidence.inputs([*evidence.involved(step), *(before.operands if before else ())]),
        cause=_cause(provenance, mismatch),
        routes=_routes(mismatch),
        marked=frozenset(r for r in (*mismatch.side.ways, *mismatch.other.ways) if r.kind == "axis"),
        roots=tuple([ref] if ref else evidence.involved(step)),
    )


def _origin(provenance: Provenance, mismatch: Mismatch) -> Place | None:
    if (ref := mismatch.origin) and ref.value.step:
        return Place.at(ref.value.step, ref.value, (ref.at,) if ref.kind == "axis" else ())
    return None if between_feeds(provenance, mismatch) else Place.at(mismatch.step)


def _cause(provenance: Provenance, mismatch: Mismatch) -> tuple[str, ...]:
    ours, theirs, ref = mismatch.side.term, mismatch.other.term, mismatch.origin
    if ref:
        lines = _what_the_origin_did(provenance, ref, mismatch.effect)
        if not ours.ref or story.source(provenance, ours.ref) != story.source(provenance, ref):
            lines.append(_whence(provenance, ours))
    else:
        lines = [_whence(provenance, ours), *story.history(provenance, ours.operands, at_least=2)]
    if not (
        theirs.ref
        and ref
        and provenance.root(theirs.ref) in _named_outright(provenance, ref, mismatch.effect)
    ):
        lines.append(_whence(provenance, theirs))
    return tuple(filter(None, dict.fromkeys(lines)))


def _named_outright(provenance: Provenance, origin: Ref, effect: str) -> list[Ref]:
    """The numbers that the origin took as they are, whose source its own lines therefore give."""
    operands = () if effect == "swallowed" else provenance.link(origin).named
    return [provenance.root(operand.ref) for _, operand in operands if operand.ref]


def _what_the_origin_did(provenance: Provenance, ref: Ref, effect: str) -> list[str]:
    link, step = provenance.link(ref), ref.value.step
    assert step
    number = words.number(link.number)
    if link.before is None:
        what = f"axis {ref.at} is {link.equation}" if ref.kind == "axis" else f"it computed {link.equation}"
    elif link.before.number != link.number:
        what = f"axis {ref.at} went from {link.before.number} to {number}"
    else:
        what = f"axis {ref.at} of {step.inputs[0].name} stays at {number}"
    lines = [f"{step.title}: {what}"]
    if link.before and link.args and not link.named:
        lines.append(link.equation)
    lines += _absorbed(provenance, ref) if effect == "swallowed" else story.explain(provenance, link)[0]
    if link.before and effect != "frozen":
        lines += story.history(provenance, link.before.operands, at_least=2)
    return lines


def _routes(mismatch: Mismatch) -> tuple[tuple[Value, ...], ...]:
    """From the origin to the symptom; along the other side; and from where the two part to the origin."""

    def route(start: Ref | None, side: Side) -> tuple[Value, ...]:
        start = start or next((ref for ref in side.ways if ref.value.role == "input"), None)
        return route_of(way_from(start, side.ways)) if start else ()

    origin, parting = mismatch.origin, mismatch.parting
    routes = [route(origin, mismatch.side), route(parting, mismatch.other)]
    if origin and parting:
        lead = way_from(parting, mismatch.side.ways)
        routes.append(route_of(lead[: lead.index(origin) + 1] if origin in lead else []))
    return tuple(routes)


def _absorbed(provenance: Provenance, ref: Ref) -> list[str]:
    """Which of the feeds' sizes a Reshape's target does not follow, so that its -1 takes them in."""
    assert ref.value.step
    data, *target = ref.value.step.inputs
    followed = provenance.feeds_behind([Ref("element", v, at) for v in target for at in range(v.shape[0])])
    sizes = provenance.feeds_behind([Ref("axis", data, axis) for axis in range(len(data.shape))])
    lost = [story.describe(provenance, r) for r in sizes if r not in followed and not provenance.is_fixed(r)]
    lines = [f"{provenance.link(ref).note} of {data.label}"]
    return lines + ([f"{words.listing(lost)}, and no entry of the target follows that"] if lost else [])


def _whence(provenance: Provenance, term: Term) -> str:
    """One line on where one side's number comes from."""
    number = words.number(term.number)
    if not term.operands:
        return ""
    if term.ref is None:
        text, leaves = story.spell(provenance, term)
        known = story.where(provenance, leaves)
        return (
            f"the {number} is {text}{known}" if leaves else f"the {number} is fixed by constants of the model"
        )
    root = story.source(provenance, term.ref)
    link, value = provenance.link(root), root.value
    if value.role == "input":
        return f"the {number} is the input's {root.name}"
    if value.is_literal or not value.step:
        axis = f"axis {root.at} of " if root.kind == "axis" else ""
        return f"the {number} is {axis}the constant {value.name}" + (f" {value.label}" if axis else "")
    if root.kind == "element" and (meant := meaning.of(provenance, root)):
        return f"the {number} is {meant.name}"
    return f"the {number} comes from {value.step.title}" + (f": {link.equation}" if link.args else "")
