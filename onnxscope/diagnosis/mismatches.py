"""Follow two sizes that disagree back to where they part, and find the node that changed one of them."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from onnxscope import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place, route_of
from onnxscope.diagnosis.rule import Rule
from onnxscope.provenance import story
from onnxscope.provenance.call import Conflict
from onnxscope.provenance.solve import Formula
from onnxscope.provenance.terms import Ref, Term
from onnxscope.provenance.tracer import Tracer, way_from
from onnxscope.trace.steps import Step

# How likely a node is to be the origin, by what it did to the size. "accounts" is a change by exactly the
# amount or factor that the two sides differ by.
_SUSPICION = {
    "accounts": 10, "swallowed": 9, "clamped": 8, "selected": 7, "rounded": 6, "frozen": 5, "inferred": 4,
    "changed": 2, "strided": 1,
}  # fmt: skip


@dataclass(frozen=True)
class Side:
    term: Term
    ways: dict[Ref, Ref | None]
    varies: bool  # whether feeds or data decide it


@dataclass(frozen=True)
class Mismatch:
    step: Step
    conflict: Conflict
    side: Side  # the one that the origin is on
    other: Side
    parting: Ref | None  # the latest number that both sides come from
    origin: Ref | None  # None where no node before the failing one changed anything
    effect: str


def mismatches(evidence: Evidence) -> list[Mismatch]:
    found = []
    for step in evidence.failures:
        conflict = next((c for c in evidence.conflicts(step) if c.kind == "mismatch"), None)
        if (
            conflict
            and conflict.right
            and (step.stage != "compile" or not evidence.trace.backend.is_onnxruntime)
        ):
            found.append(_examine(evidence.tracer, step, conflict, conflict.right))
    return found


def _side(tracer: Tracer, term: Term) -> Side:
    ways = tracer.ways(term.operands, lambda link: link.operands)
    varies = any(tracer.link(ref).kind in ("input", "data", "guess") for ref in ways)
    for ref in [] if varies else list(ways):
        # A Reshape that only repeats a constant size is not the one that froze it.
        while (step := ref.value.step) and ref.kind == "axis" and step.op == "Reshape":
            earlier = Ref("axis", step.inputs[0], ref.at)
            repeats = earlier.value.shape[: ref.at + 1] == ref.value.shape[: ref.at + 1]
            if not repeats or earlier in ways or tracer.feeds_behind([earlier]):
                break
            ways |= {
                r: to or ref
                for r, to in tracer.ways([earlier], lambda link: link.operands).items()
                if r not in ways
            }
            ref = story.source(tracer, earlier)
    return Side(term, ways, varies)


def _examine(tracer: Tracer, step: Step, conflict: Conflict, right: Term) -> Mismatch:
    sides = _side(tracer, conflict.left), _side(tracer, right)
    common = [ref for ref in sides[0].ways if ref in sides[1].ways and not ref.value.is_literal]
    parting = max(common, key=lambda ref: (ref.kind == "axis", ref.value.at), default=None)
    suspects = []
    for side, other in (sides, sides[::-1]):
        for ref in side.ways:
            if ref not in other.ways and ref.value.step and not ref.value.is_literal:
                effect = _effect(tracer, ref, side, other, parting is not None)
                if effect:
                    suspects.append((_SUSPICION[effect], -ref.value.at, ref, effect, side, other))
    if suspects:
        score, _, ref, effect, side, other = max(suspects, key=lambda suspect: suspect[:2])
        # A Reshape to a constant target is itself the frozen node, unless something odder came before it.
        # So is a node that only needs more, such as a TopK.
        demanding = step.op == "Reshape" or conflict.holds is not operator.eq
        if not (demanding and not sides[1].varies and score < _SUSPICION["frozen"]):
            own = tracer.link(ref).effect
            return Mismatch(
                step, conflict, side, other, parting, ref, own if effect == "accounts" else effect
            )
    side, other = sorted(sides, key=lambda side: not side.varies)
    frozen = side.varies and not other.varies and conflict.holds is operator.eq
    return Mismatch(step, conflict, side, other, parting, None, "frozen" if frozen else "")


def _effect(tracer: Tracer, ref: Ref, side: Side, other: Side, related: bool) -> str:
    link = tracer.link(ref)
    if not side.varies and other.varies:
        root = tracer.root(link.ref) if link.ref else None
        told = link.named or (root and root.kind == "element" and link.ref and link.ref.kind == "element")
        return "clamped" if link.effect == "clamped" else "frozen" if told and ref.kind == "axis" else ""
    if link.before and link.effect in ("changed", "clamped") and (related or not side.varies):
        was, now, have, want = link.before.number, link.number, side.term.number, other.term.number
        if now != was and (now - was == have - want or now * want == was * have):
            return "accounts"
    if link.effect == "inferred" and _hides_batch(tracer, ref):
        return "swallowed"
    if link.effect in ("rounded", "changed", "strided") and not related:
        return ""  # against a weight or a constant, every layer changes the size and none is to blame
    return link.effect


def _hides_batch(tracer: Tracer, ref: Ref) -> bool:
    """Whether a Reshape's target begins with a constant where its input has another size."""
    step = ref.value.step
    if not step or step.op != "Reshape" or ref.at == 0 or step.inputs[0].shape[:1] == ref.value.shape[:1]:
        return False
    return tracer.link(tracer.root(Ref("axis", ref.value, 0))).kind == "constant"


def findings(
    rule: Rule,
    evidence: Evidence,
    applies: Callable[[Mismatch], object],
    advice: Callable[[Evidence, Mismatch], str],
) -> Iterator[Finding]:
    for mismatch in evidence.shared(mismatches):
        if mismatch.step not in evidence.explained and applies(mismatch):
            yield _finding(rule, evidence, mismatch, advice(evidence, mismatch))


def formulas(tracer: Tracer, mismatch: Mismatch) -> list[Formula]:
    assert mismatch.conflict.right
    return Formula.all_of(tracer, [mismatch.conflict.left, mismatch.conflict.right])


def what_works(tracer: Tracer, mismatch: Mismatch) -> str:
    """The nearest sizes of the feeds that get past the failing node; empty if none are found."""
    for formula in formulas(tracer, mismatch):
        runs = [formula.stretch(mismatch.conflict.holds, direction) for direction in (-1, 1)]
        if found := " or ".join(filter(None, runs)):
            verb = "are" if formula.leaves[1:] else "is"
            more = ", among others" * formula.has_gaps(mismatch.conflict.holds)
            return f"{formula.name} {verb} {formula.given}, and this node accepts {found}{more}"
    return ""


def between_feeds(tracer: Tracer, mismatch: Mismatch) -> bool:
    """Whether both sizes come from feeds, copied or added up, so that no node is to blame."""
    links = [tracer.link(ref) for side in (mismatch.side, mismatch.other) for ref in side.ways]
    plain = all(link.kind in ("input", "copied") or link.op == "+" for link in links)
    return plain and mismatch.side.varies and mismatch.other.varies and mismatch.parting is None


def _finding(rule: Rule, evidence: Evidence, mismatch: Mismatch, advice: str) -> Finding:
    step, ref, side, other, tracer = (
        mismatch.step,
        mismatch.origin,
        mismatch.side,
        mismatch.other,
        evidence.tracer,
    )
    cause: list[str] = []
    origin = None if between_feeds(tracer, mismatch) else Place.at(step)
    if ref and ref.value.step:
        link = tracer.link(ref)
        origin = Place.at(ref.value.step, ref.value, (ref.at,) if ref.kind == "axis" else ())
        what = f"axis {ref.at} is" if ref.kind == "axis" else "it computed"
        if link.before and link.before.number != link.number:
            what = f"axis {ref.at} went from {link.before.number} to"
        elif link.before:
            what = f"axis {ref.at} of {ref.value.step.inputs[0].name} stays at"
        shown = words.number(link.number) if link.before else link.equation
        cause = [
            f"{origin.title}: {what} {shown}",
            *([link.equation] if link.before and link.args and not link.named else []),
        ]
        cause += _absorbed(tracer, ref) if mismatch.effect == "swallowed" else story.explain(tracer, link)[0]
        if mismatch.effect != "frozen" and link.before:
            cause += story.history(tracer, link.before.operands, at_least=2)
        if not side.term.ref or story.source(tracer, side.term.ref) != story.source(tracer, ref):
            cause.append(_whence(tracer, side.term))
    else:
        cause = [_whence(tracer, side.term), *story.history(tracer, side.term.operands, at_least=2)]
    told = other.term.ref and story.describe(tracer, tracer.root(other.term.ref), "which is") in " ".join(
        cause
    )
    cause.append("" if told else _whence(tracer, other.term))
    before = tracer.link(ref).before if ref else None
    far = mismatch.parting or next((r for r in other.ways if r.value.role == "input"), None)
    start = ref or next((r for r in side.ways if r.value.role == "input"), None)
    routes = [
        route_of(way_from(start, side.ways)) if start else (),
        route_of(way_from(far, other.ways)) if far else (),
    ]
    if ref and mismatch.parting:
        lead = way_from(mismatch.parting, side.ways)
        routes.append(route_of(lead[: lead.index(ref) + 1] if ref in lead else []))
    return rule.finding(
        f"{step.title} {mismatch.conflict.text}",
        kind=rule.kind if origin else "bad-feed",
        help=advice,
        symptom=Place.at(step),
        origin=origin,
        inputs=evidence.inputs([*evidence.involved(step), *(before.operands if before else ())]),
        cause=tuple(filter(None, dict.fromkeys(cause))),
        routes=tuple(routes),
        marked=frozenset(r for r in (*side.ways, *other.ways) if r.kind == "axis"),
        roots=tuple([ref] if ref else evidence.involved(step)),
    )


def _absorbed(tracer: Tracer, ref: Ref) -> list[str]:
    """Which of the feeds' sizes a Reshape's target does not follow, so that its -1 takes them in."""
    assert ref.value.step
    data, *target = ref.value.step.inputs
    followed = tracer.feeds_behind([Ref("element", v, at) for v in target for at in range(v.shape[0])])
    sizes = tracer.feeds_behind([Ref("axis", data, axis) for axis in range(len(data.shape))])
    lost = [story.describe(tracer, r) for r in sizes if r not in followed and not tracer.is_fixed(r)]
    lines = [f"{tracer.link(ref).note} of {data.label}"]
    return lines + ([f"{words.listing(lost)}, and no entry of the target follows that"] if lost else [])


def _whence(tracer: Tracer, term: Term) -> str:
    """One line on where one side's number comes from."""
    number = words.number(term.number)
    if not term.operands:
        return ""
    if term.ref is None:
        text, leaves = story.spell(tracer, term)
        known = story.where(tracer, leaves)
        return (
            f"the {number} is {text}{known}" if leaves else f"the {number} is fixed by constants of the model"
        )
    root = story.source(tracer, term.ref)
    link, value = tracer.link(root), root.value
    if value.role == "input":
        return f"the {number} is the input's {root.name}"
    if value.is_literal or not value.step:
        axis = f"axis {root.at} of " if root.kind == "axis" else ""
        return f"the {number} is {axis}the constant {value.name}" + (f" {value.label}" if axis else "")
    return f"the {number} comes from {value.step.title}" + (f": {link.equation}" if link.args else "")
