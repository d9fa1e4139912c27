"""The sizes that are examined: a line along each dimension, and samples for what depends on several."""

from functools import cached_property, partial

import numpy as np

from onnxscope.base.tensors import Array
from onnxscope.sizing import expressions as ex
from onnxscope.sizing.evaluation import Points
from onnxscope.sizing.expressions import Expr
from onnxscope.sizing.linking import Links
from onnxscope.sizing.proofs import Prover
from onnxscope.sizing.space import Scan, Space, joined, sorted_by

SCANNED, FARTHEST = 2048, 2**24
_MOST_SCANNED, _SAMPLED, _MOST_LANDMARKS = 2**16, 1000, 32
_MOST_LINES = 16
_PARTS_PER_WORK = 10  # how many expressions one unit of work examines along a line


class Survey:
    """Each line costs as much as the model is large, so only the first dimensions that matter get one."""

    def __init__(self, space: Space, links: Links, work: int) -> None:
        self.space, self.links, self.prover = space, links, Prover()
        self.base = base = dict(links.base)
        self._path = space.outcome(base).path
        self._open = self.prover.open_checks(self._path)
        parts = ex.parts_of(check.holds for check in self._open)
        mattering = {other for part in parts if part.name for other in (part.name, *links.free_in(part))}
        most = max(1, min(_MOST_LINES, _PARTS_PER_WORK * work // (len(parts) + len(base) + 1)))
        chosen = sorted(base, key=lambda name: (name not in mattering, name in links.of))[:most]
        self.free = [name for name in links.free if name in chosen]
        self.left_out = [name for name in links.free if name in mattering and name not in chosen]
        self._landmarks, periods = _landmarks(parts), _periods(parts)
        self.lines = {
            name: links.completed({name: _line(base[name], periods.get(name, 0))}, keep=True)
            for name in base
            if name in chosen
        }
        small = _small_sample(list(base))
        samples = [_sample(base, links.free), {name: small[name] for name in links.free}]
        self.sample = links.completed(joined(samples, links.free) or joined([small], list(base)))
        # The walks may run out, so each scan begins with the sizes nearest to the base.
        nearest_first = [
            sorted_by(line, np.abs(line[name] - base[name])) for name, line in self.lines.items()
        ]
        self.scans = [(points, space.scan(points)) for points in (*nearest_first, self.sample, small)]

    @property
    def is_derived(self) -> bool:
        """Whether the formulas show that nothing goes wrong at any size from 1 on."""
        return self._path.is_whole and not (self._path.gaps or self._open)

    @cached_property
    def far(self) -> tuple[Points, Scan]:
        """Sizes that are too large to run: of each dimension alone, and of all at once."""
        steps = np.round(2 ** np.arange(11, 24.1, 0.25)).astype(int)
        sizes = np.unique([*steps, *(steps + 1), *self._landmarks])
        parts = [self.links.completed({name: sizes}) for name in self.free]
        if len(self.links.free) > 1:
            parts.append(self.links.completed(_far_sample(self.base, self.links.free)))
        points = joined(parts or [self.sample], self.base)
        points = sorted_by(points, self.distance(points)) if self.base else points
        return points, self.space.scan(points)

    def distance(self, points: Points) -> Array:
        distance: Array = sum((np.abs(points[name] - size) for name, size in self.base.items()), np.zeros(1))
        return distance

    def unexplored(self) -> dict[str, tuple[int, int]]:
        """The dimensions whose sizes were followed only over a stretch, each with that stretch."""
        found = {}
        for (name, line), (points, scan) in zip(self.lines.items(), self.scans, strict=False):
            covered = scan.each(outcome.is_covered for outcome in scan.outcomes)[np.argsort(points[name])]
            if not covered.all() and (sizes := line[name][around(covered, self.base[name] - 1)]).size:
                found[name] = int(sizes[0]), int(sizes[-1])
        return found


def around(flags: Array, position: int) -> slice:
    """The stretch of true flags around a position."""
    breaks, position = np.flatnonzero(~flags), max(position, 0)
    start = max(breaks[breaks < position], default=-1) + 1
    return slice(start, min(breaks[breaks > position], default=len(flags)))


def _line(size: int, period: int) -> Array:
    last = max(SCANNED, min(max(2 * size + SCANNED // 2, 4 * period), _MOST_SCANNED), size + 64)
    return np.arange(1, last + 1)


def _periods(parts: list[Expr]) -> dict[str, int]:
    """For each dimension the largest number that it is divided by, if the usual line is too short for it."""
    found: dict[str, int] = {}
    for part in parts:
        divisor = part.args[1] if part.op in ("%", "//") else 0
        if isinstance(divisor, int) and SCANNED < 4 * divisor <= 2 * _MOST_SCANNED:
            found |= {name: max(divisor, found.get(name, 0)) for name in ex.dimensions_in(part)}
    return found


def _landmarks(parts: list[Expr]) -> list[int]:
    """The sizes at and around the large numbers in the formulas, which a sample would step over."""
    numbers = {abs(arg) for part in parts for arg in part.args if isinstance(arg, int)}
    large = sorted(number for number in numbers if SCANNED // 2 < number <= FARTHEST)[:_MOST_LANDMARKS]
    return [times * number + more for number in large for times in (1, 2) for more in (-1, 0, 1)]


def _small_sample(names: list[str]) -> dict[str, Array]:
    """Where dimensions bound each other, these are the likeliest to be accepted."""
    random = np.random.default_rng(1)
    sizes = random.integers(1, random.choice([3, 6, 20], _SAMPLED), (len(names), _SAMPLED))
    return dict(zip(names, sizes, strict=True))


def _sample(base: dict[str, int], names: list[str]) -> dict[str, Array]:
    """Each size is the base's, near it, a multiple of it, small, round, or anything."""
    random, sample = np.random.default_rng(0), {}
    draw = partial(random.integers, size=_SAMPLED)
    for name in names:
        size = base[name]
        kinds = [np.full(_SAMPLED, size), size + draw(-8, 9), size * draw(1, 5), draw(1, 9), 32 * draw(1, 17)]
        chosen = random.choice(6, _SAMPLED, p=[0.35, 0.15, 0.1, 0.15, 0.15, 0.1])
        sample[name] = np.choose(chosen, [*kinds, draw(1, 700)]).clip(1)
    return sample


def _far_sample(base: dict[str, int], names: list[str]) -> dict[str, Array]:
    """Each size is the base's, a multiple of it, or anything up to 16,384, evenly in the logarithm."""
    random, sample = np.random.default_rng(2), {}
    for name in names:
        spread = np.round(2 ** random.uniform(0, 14, _SAMPLED)).astype(int)
        kinds = [np.full(_SAMPLED, base[name]), spread - spread % max(base[name], 1) + base[name], spread]
        sample[name] = np.choose(random.choice(3, _SAMPLED, p=[0.3, 0.35, 0.35]), kinds).clip(1)
    return sample
