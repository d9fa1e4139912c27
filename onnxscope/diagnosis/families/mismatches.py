"""Follow two sizes that disagree back to where they part, and tell which node changed one of them."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from onnxscope.base import words
from onnxscope.base.walks import way_from
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families import frozen
from onnxscope.diagnosis.finding import Finding, Place, route_of
from onnxscope.diagnosis.rule import Explained, Rule, Symptom
from onnxscope.operators.terms import Conflict, Ref, Term
from onnxscope.provenance import meaning, story
from onnxscope.provenance.links import Provenance
from onnxscope.trace.steps import Step, Value

# How likely a node is to be the origin, by what it did to the size. "accounts" is a change by exactly the
# amount or factor that the two sides differ by.
_SUSPICION = {
    "accounts": 10, "swallowed": 9, "clamped": 8, "selected": 7, "rounded": 6, "frozen": 5, "inferred": 4,
    "changed": 2, "strided": 1,
}  # fmt: skip
_RULES = {
    "swallowed": "swallowed-surplus",
    "clamped": "clamped-slice",
    "rounded": "odd-size",
    "frozen": "frozen-size",
}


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

    @property
    def fixed(self) -> Term:
        """The side that is a constant, if only one is."""
        return (self.other if self.side.varies else self.side).term


@dataclass(frozen=True)
class _Suspect:
    ref: Ref
    effect: str
    side: Side
    other: Side

    @property
    def rank(self) -> tuple[int, int]:
        """The likelier effect wins, and among equals the earlier node."""
        return _SUSPICION[self.effect], -self.ref.value.at


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    for step in explained.others(evidence.failures):
        if step.stage == "compile" and evidence.trace.backend.is_onnxruntime:
            continue
        conflict = next((c for c in evidence.conflicts(step) if c.kind == "mismatch"), None)
        if conflict and conflict.right:
            mismatch = _examine(evidence, step, conflict)
            yield Symptom(_RULES.get(mismatch.effect, "size-mismatch"), mismatch, (step,))


def _side(provenance: Provenance, term: Term) -> Side:
    ways = provenance.ways(term.operands, lambda link: link.operands)
    varies = any(provenance.link(ref).kind in ("input", "data", "guess") for ref in ways)
    if not varies:
        for ref in list(ways):
            _add_earlier_reshapes(provenance, ref, ways)
    return Side(term, ways, varies)


def _add_earlier_reshapes(provenance: Provenance, ref: Ref, ways: dict[Ref, Ref | None]) -> None:
    """A Reshape that only repeats a constant size is not the one that froze it, so look behind it."""
    while (step := ref.value.step) and ref.kind == "axis" and step.op == "Reshape":
        earlier = Ref("axis", step.inputs[0], ref.at)
        repeats = earlier.value.shape[: ref.at + 1] == ref.value.shape[: ref.at + 1]
        if not repeats or earlier in ways or provenance.feeds_behind([earlier]):
            return
        for behind, towards in provenance.ways([earlier], lambda link: link.operands).items():
            ways.setdefault(behind, towards or ref)
        ref = story.source(provenance, earlier)


def _suspects(provenance: Provenance, side: Side, other: Side, related: bool) -> Iterator[_Suspect]:
    """The numbers of one side alone that a node changed."""
    for ref in side.ways:
        is_own = ref not in other.ways and ref.value.step and not ref.value.is_literal
        if is_own and (effect := _effect(provenance, ref, side, other, related)):
            yield _Suspect(ref, effect, side, other)


def _examine(evidence: Evidence, step: Step, conflict: Conflict) -> Mismatch:
    provenance = evidence.provenance
    narrowed = frozen.lined_up(evidence, step, conflict) if step.op == "Reshape" else None
    conflict = narrowed or conflict
    assert conflict.right
    left, right = _side(provenance, conflict.left), _side(provenance, conflict.right)
    is_misfit = step.op == "Reshape" and not (narrowed or right.varies)  # no free axis explains the target
    is_frozen = left.varies != right.varies and not is_misfit and frozen.is_frozen(evidence, step, conflict)
    common = [ref for ref in left.ways if ref in right.ways and not ref.value.is_literal]
    parting = max(common, key=lambda ref: (ref.kind == "axis", ref.value.at), default=None)
    related = parting is not None
    suspects = [*_suspects(provenance, left, right, related), *_suspects(provenance, right, left, related)]
    suspects = [suspect for suspect in suspects if not _is_cleared(evidence, step, suspect, is_frozen)]
    best = max(suspects, key=lambda suspect: suspect.rank, default=None)
    # A Reshape to a constant target is itself the frozen node, unless something odder came before it.
    # So is a node that only needs more, such as a TopK.
    demands_constant = (step.op == "Reshape" or conflict.holds is not operator.eq) and not right.varies
    if best and not (demands_constant and _SUSPICION[best.effect] < _SUSPICION["frozen"]):
        effect = provenance.link(best.ref).effect if best.effect == "accounts" else best.effect
        return Mismatch(step, conflict, best.side, best.other, parting, best.ref, effect)
    side, other = sorted((left, right), key=lambda side: not side.varies)
    effect = "frozen" if is_frozen and conflict.holds is operator.eq else ""
    return Mismatch(step, conflict, side, other, parting, None, effect)


def _is_cleared(evidence: Evidence, step: Step, suspect: _Suspect, is_frozen: bool) -> bool:
    """A Reshape that sets or infers a size is not blamed for that alone."""
    side, other = suspect.side, suspect.other
    if suspect.effect == "frozen":
        return not (is_frozen or frozen.fixes_the_batch(evidence, suspect.ref, other.term))
    if suspect.effect != "inferred" or step.op == "Reshape":
        return False
    held = None if other.varies else frozen.holder(evidence, step, other.term)
    return bool((held and held.kind != "weights") or misplaced_axis(side, other))


def misplaced_axis(one: Side, other: Side) -> Ref | None:
    """An axis beside either of the two that has the size of the other."""
    return frozen.other_axis(one.term, other.term) or frozen.other_axis(other.term, one.term)


def _effect(provenance: Provenance, ref: Ref, side: Side, other: Side, related: bool) -> str:
    """What a node did to one side's size, as a key of _SUSPICION; empty if it is not suspect."""
    link = provenance.link(ref)
    if not side.varies and other.varies:
        return _effect_on_constant(provenance, ref)
    if link.before and link.effect in ("changed", "clamped") and (related or not side.varies):
        was, now, have, want = link.before.number, link.number, side.term.number, other.term.number
        if now != was and (now - was == have - want or now * want == was * have):
            return "accounts"
    if link.effect == "inferred" and _hides_batch(provenance, ref):
        return "swallowed"
    if link.effect in ("rounded", "changed", "strided") and not related:
        return ""  # against a weight or a constant, every layer changes the size and none is to blame
    return link.effect


def _effect_on_constant(provenance: Provenance, ref: Ref) -> str:
    """On a side that never varies, the suspect is a node that was told which size to make."""
    link = provenance.link(ref)
    if link.effect == "clamped":
        return "clamped"
    from_number = link.ref and link.ref.kind == "element" and provenance.root(link.ref).kind == "element"
    return "frozen" if ref.kind == "axis" and (link.named or from_number) else ""


def _hides_batch(provenance: Provenance, ref: Ref) -> bool:
    """Whether a Reshape's target begins with a constant where its input has another size."""
    step = ref.value.step
    if not step or step.op != "Reshape" or ref.at == 0 or step.inputs[0].shape[:1] == ref.value.shape[:1]:
        return False
    return provenance.link(provenance.root(Ref("axis", ref.value, 0))).kind == "constant"


def between_feeds(provenance: Provenance, mismatch: Mismatch) -> bool:
    """Whether both sizes come from feeds, copied or added up, so that no node is to blame."""
    links = [provenance.link(ref) for side in (mismatch.side, mismatch.other) for ref in side.ways]
    plain = all(link.kind in ("input", "copied") or link.op == "+" for link in links)
    return plain and mismatch.side.varies and mismatch.other.varies and mismatch.parting is None


def finding(rule: Rule, evidence: Evidence, mismatch: Mismatch, **fields: Any) -> Finding:
    step, ref, provenance = mismatch.step, mismatch.origin, evidence.provenance
    origin = _origin(provenance, mismatch)
    before = provenance.link(ref).before if ref else None
    involved = [*mismatch.side.term.sources, *mismatch.other.term.sources]
    involved = involved if provenance.feeds_behind(involved) else evidence.involved(step)
    return rule.finding(
        f"{step.title} {mismatch.conflict.text}",
        kind=rule.kind if origin else "bad-feed",
        symptom=Place.at(step),
        origin=origin,
        inputs=evidence.inputs([*involved, *(before.operands if before else ())]),
        cause=_cause(provenance, mismatch),
        routes=_routes(mismatch),
        marked=frozenset(r for r in (*mismatch.side.ways, *mismatch.other.ways) if r.kind == "axis"),
        roots=tuple([ref] if ref else involved),
        **fields,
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
    return tuple(dict.fromkeys(lines))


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
    maker = value.step.title + story.in_module(value)
    return f"the {number} comes from {maker}" + (f": {link.equation}" if link.args else "")
