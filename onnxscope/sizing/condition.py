"""A condition on the sizes, as the user gets it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from onnxscope.base import words
from onnxscope.sizing.checks import Check
from onnxscope.sizing.evaluation import Point
from onnxscope.sizing.knowledge import Effect
from onnxscope.sizing.statements import Statement

_SEEN = {"fails": "fails", "empty": "is empty", "silent": "runs"}


@dataclass(frozen=True, repr=False)
class Condition:
    """What the free dimensions must satisfy, and which node demands it."""

    text: str
    node: str | None
    effect: Effect
    confirmed: bool  # whether real runs on both sides of it went as it says
    dimensions: tuple[str, ...]
    otherwise: str  # what happens where it does not hold
    good: dict[str, int]  # sizes at which it holds
    bad: dict[str, int]  # and near them, sizes at which it does not
    evidence: str  # the runs that confirmed it, in words
    pins: bool  # whether it leaves a dimension only a few sizes

    def to_dict(self) -> dict[str, Any]:
        shown = ("text", "node", "effect", "confirmed", "otherwise", "good", "bad")
        return {name: getattr(self, name) for name in shown} | {"dimensions": list(self.dimensions)}

    def __repr__(self) -> str:
        return words.plain(f"{self.text}, else {self.otherwise} ({self.evidence})")


def conditions_from(statements: list[tuple[Statement, bool]]) -> list[Condition]:
    """From statements and whether each was confirmed. Those that say the same of several dimensions merge."""
    groups: dict[object, list[tuple[Statement, bool]]] = {}
    for statement, confirmed in statements:
        said = statement.pattern.text if statement.pattern else statement.text
        groups.setdefault((said, statement.effect, statement.check.node), []).append((statement, confirmed))
    conditions = [_condition(group) for group in groups.values()]
    return sorted(conditions, key=lambda condition: condition.effect != "fails")


def _condition(group: list[tuple[Statement, bool]]) -> Condition:
    first, confirmed = group[0][0], all(confirmed for _, confirmed in group)
    names = tuple(dict.fromkeys(name for statement, _ in group for name in statement.names))
    text = (
        f"{words.listing(names, len(names))} {first.pattern.plural}"
        if group[1:] and first.pattern
        else first.text
    )
    node, evidence = first.check.node, _evidence(first) if confirmed else "not tried"
    otherwise = consequence(first.effect, first.check)
    pins = bool(first.pattern and first.pattern.pins)
    return Condition(
        text,
        node and node.name,
        first.effect,
        confirmed,
        names,
        otherwise,
        first.good,
        first.bad,
        evidence,
        pins,
    )


def consequence(effect: Effect, check: Check) -> str:
    """Such as `Concat /up/Concat fails`."""
    if check.node is None:
        return check.text
    if check.kind in ("zero", "claim"):
        return f"{check.text} at {check.node}"
    if effect == "empty":
        return f"{check.text}, from {check.node} on"
    return f"{check.node} silently {check.text}" if effect == "silent" else f"{check.node} fails"


def _evidence(statement: Statement) -> str:
    good, bad, seen = statement.good, statement.bad, _SEEN[statement.effect]
    if statement.pattern:
        return f"tried: works at {good[statement.names[0]]}, {seen} at {bad[statement.names[0]]}"
    changed = [name for name in good if good[name] != bad[name]]
    return f"tried: works at {in_words(good, statement.names)}; {seen} at {in_words(bad, changed)}"


def in_words(point: Point, names: Iterable[str]) -> str:
    return ", ".join(f"{name} = {point[name]}" for name in names)
