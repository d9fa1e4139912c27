"""Follow two sizes that disagree back to where they part, and find the node that changed one of them."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.symptoms.symptom import Explained, Symptom
from onnxscope.operators.call import Conflict
from onnxscope.operators.terms import Ref, Term
from onnxscope.provenance import story
from onnxscope.provenance.links import Provenance
from onnxscope.trace.steps import Step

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


def mismatches(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    for step in explained.others(evidence.failures):
        if step.stage == "compile" and evidence.trace.backend.is_onnxruntime:
            continue
        conflict = next((c for c in evidence.conflicts(step) if c.kind == "mismatch"), None)
        if conflict and conflict.right:
            mismatch = _examine(evidence.provenance, step, conflict, conflict.right)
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


def _examine(provenance: Provenance, step: Step, conflict: Conflict, wanted: Term) -> Mismatch:
    left, right = _side(provenance, conflict.left), _side(provenance, wanted)
    common = [ref for ref in left.ways if ref in right.ways and not ref.value.is_literal]
    parting = max(common, key=lambda ref: (ref.kind == "axis", ref.value.at), default=None)
    related = parting is not None
    suspects = [*_suspects(provenance, left, right, related), *_suspects(provenance, right, left, related)]
    best = max(suspects, key=lambda suspect: suspect.rank, default=None)
    # A Reshape to a constant target is itself the frozen node, unless something odder came before it.
    # So is a node that only needs more, such as a TopK.
    demands_constant = (step.op == "Reshape" or conflict.holds is not operator.eq) and not right.varies
    if best and not (demands_constant and _SUSPICION[best.effect] < _SUSPICION["frozen"]):
        effect = provenance.link(best.ref).effect if best.effect == "accounts" else best.effect
        return Mismatch(step, conflict, best.side, best.other, parting, best.ref, effect)
    side, other = sorted((left, right), key=lambda side: not side.varies)
    frozen = side.varies and not other.varies and conflict.holds is operator.eq
    return Mismatch(step, conflict, side, other, parting, None, "frozen" if frozen else "")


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
