"""Hold ranges of sizes that a user requires against what the model accepts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxscope.base import words
from onnxscope.base.errors import InputsError, not_found
from onnxscope.sizing.condition import consequence
from onnxscope.sizing.evaluation import Points, count_of, in_words
from onnxscope.sizing.sizes import Sizes
from onnxscope.sizing.space import Foreseen, point_at

Ranges = Sequence[tuple[str, Sequence[int]]]  # a dimension may be named several times
_MOST_POINTS = 2_000_000
_MOST_WALKS = 2000  # for sizes that each take a way of their own


@dataclass(frozen=True)
class Required:
    """`accepted` is None if it cannot be told. The counterexample is then the first such size."""

    count: int
    accepted: bool | None
    counterexample: dict[str, int] | None = None
    reason: str = ""

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self)) | {"warning": ""}  # schema 1 has this key

    def lines(self) -> list[str]:
        if self.counterexample is None:
            told = f"accepted: {words.count(self.count, 'required size')}"
        else:
            verdict = "not accepted" if self.accepted is False else "cannot tell"
            told = f"{verdict}: at {in_words(self.counterexample, self.counterexample)}, {self.reason}"
        return [told]


def require(sizes: Sizes, ranges: Ranges) -> Required:
    """Every combination must be accepted. Linked dimensions follow, and the others stay at the base."""
    analysis = sizes.analysis
    grid = _grid(sizes, ranges)
    points = analysis.links_led_by(grid).completed(grid)
    firsts = _representatives(sizes, points)
    answers = [(point, _is_accepted(sizes, outcome), outcome) for point, outcome in firsts]
    count = count_of(grid)
    for wanted in (False, None):
        for point, answer, outcome in answers:
            if answer is wanted:
                return Required(count, answer, point, _reason(sizes, outcome, answer))
    return Required(count, True)


def _is_accepted(sizes: Sizes, outcome: Foreseen) -> bool | None:
    """A run that gives an empty output or a silently wrong one is of no more use than one that fails."""
    effect = sizes.analysis.knowledge.effect(outcome)
    return False if effect and effect[0] != "fails" else sizes.answer(outcome)


def _grid(sizes: Sizes, ranges: Ranges) -> Points:
    dimensions, named = sizes.analysis.dimensions, dict[str, list[Sequence[int]]]()
    for name, values in ranges:
        own = dimensions.named(name)
        if own is None and not dimensions.axes:
            raise InputsError(f"The model has no free dimension, so nothing can be required of {name!r}.")
        if own is None:
            raise not_found("free dimension", name, dimensions.axes)
        if not values:
            raise InputsError(f"The range of {name!r} is empty. Write its smaller end first.")
        telling = (values[0], values[-1]) if isinstance(values, range) else values
        if not all(isinstance(size, int) and size >= 0 for size in telling):
            raise InputsError(f"The sizes of {name!r} must be whole numbers of 0 or more.")
        if max(telling) >= 2**63:
            raise InputsError(f"The sizes of {name!r} must fit into 64 bits, as those of any tensor do.")
        named.setdefault(own, []).append(values[: _MOST_POINTS + 1])  # len() fails on a vast range
    if math.prod(sum(map(len, parts)) for parts in named.values()) > _MOST_POINTS:
        raise InputsError(
            f"That is more than {_MOST_POINTS:,} sizes. Require fewer at a time, or in larger steps."
        )
    grids = np.meshgrid(*(np.unique(np.concatenate(parts)) for parts in named.values()), indexing="ij")
    return {name: grid.ravel() for name, grid in zip(named, grids, strict=True)}


def _representatives(sizes: Sizes, points: Points) -> list[tuple[dict[str, int], Foreseen]]:
    """The first point with each outcome. Those that the scan does not cover get walks, up to a limit."""
    space = sizes.analysis.space
    scan = space.scan(points)
    is_covered = scan.each(outcome.is_covered for outcome in scan.outcomes)
    firsts = np.unique(scan.which, return_index=True)[1]
    found = {at: scan.at(at) for at in firsts[is_covered[firsts]]}
    for number, at in enumerate(np.flatnonzero(~is_covered)[: _MOST_WALKS + 1]):
        found[at] = space.outcome(point_at(points, at)) if number < _MOST_WALKS else scan.at(at)
        if _is_accepted(sizes, found[at]) is not True:
            break
    return [(point_at(points, at), found[at]) for at in sorted(found)]


def _reason(sizes: Sizes, outcome: Foreseen, answer: bool | None) -> str:
    effect = sizes.analysis.knowledge.effect(outcome)
    if answer is False and effect:
        return consequence(*effect)
    if outcome.gap:
        return f"it is not known whether it gets past {outcome.gap.node}: {outcome.gap.reason}"
    if check := outcome.failure or outcome.first("doubt", "huge", "zero", "claim"):
        what = "would make a very large tensor" if check.kind == "huge" else "may fail or not"
        return f"{check.node or 'the model'} {what}"
    return next(iter(sizes.remarks), "it has not been followed that far")
