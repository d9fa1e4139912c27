"""A condition on the sizes, as the user gets it."""

from dataclasses import dataclass
from typing import Any

from onnxscope.base import words
from onnxscope.base.claims import UNOBSERVED, Claim, observed
from onnxscope.sizing.evaluation import in_words
from onnxscope.sizing.knowledge import Effect
from onnxscope.sizing.ledger import Check
from onnxscope.sizing.statements import Statement

_SEEN = {"fails": "fails", "empty": "is empty", "silent": "runs"}
Confirmed = tuple[Statement, tuple[object, ...]]  # with the runs that confirmed it, if any did


@dataclass(frozen=True, repr=False)
class Condition:
    """What the free dimensions must satisfy, and which node demands it."""

    text: str
    node: str | None
    effect: Effect
    dimensions: tuple[str, ...]
    otherwise: str  # what happens where it does not hold
    good: dict[str, int]  # sizes at which it holds
    bad: dict[str, int]  # and near them, sizes at which it does not
    claim: Claim  # observed if real runs on both sides of it went as it says
    pins: bool  # whether it leaves a dimension only a few sizes

    @property
    def confirmed(self) -> bool:
        return self.claim.ground == "observed"

    @property
    def evidence(self) -> str:
        """The runs that confirmed it, in words."""
        return self.claim.mark or UNOBSERVED

    def to_dict(self) -> dict[str, Any]:
        shown = ("text", "node", "effect", "confirmed", "otherwise", "good", "bad")
        return {name: getattr(self, name) for name in shown} | {"dimensions": list(self.dimensions)}

    def __repr__(self) -> str:
        return words.plain(f"{self.text}, else {self.otherwise} ({self.evidence})")


def conditions_from(statements: list[Confirmed]) -> list[Condition]:
    """Statements that say the same of several dimensions merge."""
    groups: dict[object, list[Confirmed]] = {}
    for statement, runs in statements:
        said = statement.pattern.text if statement.pattern else statement.text
        groups.setdefault((said, statement.effect, statement.check.node), []).append((statement, runs))
    conditions = [_condition(group) for group in groups.values()]
    return sorted(conditions, key=lambda condition: condition.effect != "fails")


def _condition(group: list[Confirmed]) -> Condition:
    first = group[0][0]
    names = tuple(dict.fromkeys(name for statement, _ in group for name in statement.names))
    text = first.text
    if group[1:] and first.pattern:
        text = f"{words.listing(names, len(names))} {first.pattern.plural}"
    claim = Claim(text)
    if all(runs for _, runs in group):
        claim = observed(text, *(run for _, runs in group for run in runs), shown=_shown(first))
    node, otherwise = first.check.node and first.check.node.name, consequence(first.effect, first.check)
    pins = bool(first.pattern and first.pattern.pins)
    return Condition(text, node, first.effect, names, otherwise, first.good, first.bad, claim, pins)


def consequence(effect: Effect, check: Check) -> str:
    """Such as `Concat /up/Concat fails`."""
    if check.node is None:
        return check.text
    if check.kind in ("zero", "claim"):
        return f"{check.text} at {check.node}"
    if effect == "empty":
        return f"{check.text}, from {check.node} on"
    return f"{check.node} silently {check.text}" if effect == "silent" else f"{check.node} fails"


def _shown(statement: Statement) -> str:
    good, bad, seen = statement.good, statement.bad, _SEEN[statement.effect]
    if statement.pattern:
        return f"works at {good[statement.names[0]]}, {seen} at {bad[statement.names[0]]}"
    changed = [name for name in good if good[name] != bad[name]]
    return f"works at {in_words(good, statement.names)}; {seen} at {in_words(bad, changed)}"
