"""Read off the formulas what a size must satisfy, such as "at least 37" or "a multiple of 8"."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from onnxscope.base import words
from onnxscope.sizing.expressions import dimensions_in
from onnxscope.sizing.space import FAULTS, Space
from onnxscope.trials.knobs import SizeKnob

_SCANNED, _FARTHEST = 1024, 2**16
_NARROW = 32  # in a shorter stretch than this, the far end matters as much as the near one


@dataclass(frozen=True)
class Need:
    """What every size that works satisfies. Some that satisfy it may still fail."""

    least: int | None
    most: int | None
    factor: int
    is_relative: bool  # whether other sizes of the feeds play a part

    def probes(self, good: int) -> list[int]:
        """The sizes on both sides of each bound, and the next multiple."""
        sizes = [self.least, self.least - self.factor] if self.least else []
        sizes += [self.most, self.most + self.factor] if self.most else []
        return [*sizes, good + self.factor] if self.factor > 1 else sizes

    def fits(self, seen: Mapping[int, bool]) -> bool:
        """Whether it says of each size that was run just what the run did."""
        least, most = self.least or 0, self.most or np.inf
        return all(
            works == (least <= size <= most and size % self.factor == 0) for size, works in seen.items()
        )

    def __str__(self) -> str:
        parts = [f"a multiple of {self.factor}"] if self.factor > 1 else []
        parts += [f"at least {self.least}"] if self.least else []
        parts += [f"at most {self.most}"] if self.most else []
        text = f"needs {words.listing(parts)}"
        if self.least and self.most and self.factor == 1:
            text = f"takes only {self.least}" + f" to {self.most}" * (self.most > self.least)
        return text + " while the other sizes stay" * self.is_relative


def need_of(space: Space, knob: SizeKnob, good: int) -> Need | None:
    """`good` is a size that works. None if no simple condition shuts the given size out."""
    dimensions, offsets = space.dimensions, dict(knob.offsets)
    turned = {name: offsets[axes[0]] for name, axes in dimensions.axes.items() if axes[0] in offsets}
    last = 2 * max(good, knob.given) + _SCANNED
    if not turned or last > _FARTHEST:
        return None
    at_good, at_given = (
        space.outcome(dimensions.given | {name: size + offset for name, offset in turned.items()})
        for size in (good, knob.given)
    )
    sizes = np.arange(max(1, -min(turned.values())), last)
    points = {name: np.full(len(sizes), size) for name, size in dimensions.given.items()}
    scan = space.scan(points | {name: sizes + offset for name, offset in turned.items()}, explore=False)
    # An empty axis counts only where the given feeds have it, and nothing counts that a good run has.
    harmless, guilty = ({check.identity for check in each.broken} for each in (at_good, at_given))
    obstacles = [
        [
            check
            for check in outcome.broken
            if check.kind in FAULTS or (check.kind == "zero" and check.identity in guilty)
            if check.identity not in harmless
        ]
        for outcome in scan.outcomes
    ]
    possible = sizes[~scan.each(map(bool, obstacles))]
    if good not in possible or knob.given in possible:
        return None
    low, high = int(possible[0]), int(possible[-1])
    factor = int(np.gcd.reduce(possible)) if low < high else 1
    is_narrow, is_bounded = high - low < _NARROW, high < last - _SCANNED // 2
    least = low if low == high or (low > factor and (knob.given < low or is_narrow)) else None
    most = high if is_bounded and (knob.given > high or is_narrow) else None
    deciding = {name for checks in obstacles for check in checks[:1] for name in dimensions_in(check.holds)}
    need = Need(least, most, factor, bool(deciding - set(turned)))
    return need if (least or most or factor > 1) and need.fits({knob.given: False, good: True}) else None
