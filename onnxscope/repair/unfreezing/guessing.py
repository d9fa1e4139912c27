"""Search among the doubted constants for the formulas with which the model agrees with the reference."""

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence

from onnxscope.repair.unfreezing.doubts import Doubt
from onnxscope.repair.unfreezing.flow import Spot, roots_of
from onnxscope.repair.unfreezing.formulas import Formula

Guesses = dict[Spot, Formula]
_MOST_GUESSES = 48
_MOST_TOGETHER = 3


def candidates(doubts: Sequence[Doubt]) -> Iterator[Guesses]:
    """Few changes before many. Layers are alike, so like constants change together before any does alone."""
    keys: list[Callable[[Doubt], Hashable]] = [
        lambda doubt: (doubt.number, doubt.op, doubt.spot and doubt.spot.slot),
        lambda doubt: doubt.number,
        lambda doubt: doubt.spot,
    ]
    groupings = [_groups(doubts, key) for key in keys]
    seen: list[Guesses] = []
    for count, groups in itertools.product(range(1, _MOST_TOGETHER + 1), groupings):
        for chosen in itertools.combinations(groups, count):
            for parts in itertools.product(*chosen):
                guesses = {spot: formula for part in parts for spot, formula in part.items()}
                if len(seen) == _MOST_GUESSES:
                    return
                if guesses not in seen:
                    seen.append(guesses)
                    yield guesses


def _groups(doubts: Sequence[Doubt], key: Callable[[Doubt], Hashable]) -> list[list[Guesses]]:
    """For each group of constants, each way to give one formula to all of them that it fits."""
    groups: dict[Hashable, dict[str, Guesses]] = {}
    for doubt in doubts:
        for formula in doubt.formulas:
            assert doubt.spot
            groups.setdefault(key(doubt), {}).setdefault(str(formula), {})[doubt.spot] = formula
    return [list(ways.values()) for ways in groups.values()]


def rivals(guesses: Guesses, doubts: Sequence[Doubt]) -> Iterator[tuple[Formula, Formula, Guesses]]:
    """The guesses with one formula exchanged for another that fits the same constants."""
    others = {doubt.spot: doubt.formulas for doubt in doubts}
    for chosen in dict.fromkeys(guesses.values()):
        spots = [spot for spot, formula in guesses.items() if formula == chosen]
        for other in others[spots[0]]:
            if other != chosen:
                yield chosen, other, guesses | dict.fromkeys(spots, other)


def only_round_apart(one: Formula, other: Formula) -> bool:
    return one.function == other.function == "half" and roots_of([one.size]) == roots_of([other.size])
