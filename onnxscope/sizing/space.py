"""What happens at any sizes, by the walks through a model, and the nearest at which nothing goes wrong."""

from collections.abc import Callable, Collection, Container, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from onnxscope.base import jobs
from onnxscope.base.limits import Limits
from onnxscope.base.tensors import Array
from onnxscope.sizing.dimensions import Dimensions
from onnxscope.sizing.evaluation import Arrays, Point, Points, Values, count_of
from onnxscope.sizing.expressions import Expr, Size, dimensions_in
from onnxscope.sizing.ledger import STRETCHES, Check, Gap, Kind, Path
from onnxscope.sizing.symbolic import Literals
from onnxscope.sizing.walk import walk

WORK = Limits.work  # the scans of one model may walk as many nodes, after the first few walks
_WALK_COST = 200  # in nodes: what it takes to begin a walk, and to scan one more path
_NODES_PER_WORK, _CHECKS_PER_WORK = 10, 200_000  # walked, and worked out at one point each
_FREE_WALKS, _MOST_KEPT = 3, 400
_ENDING: tuple[Kind, ...] = ("fails", "branch")
FAULTS: tuple[Kind, ...] = ("fails", "empty", "silent")
FAILURES: tuple[Kind, ...] = ("fails",)
_MOST_MOVES, _MOST_PAIRED, _MOST_MOVED, _SHORT_WAY = 60, 4, 12, 4
_DENSE, _NEAR = 4096, 24


@dataclass(frozen=True, eq=False)
class Foreseen:
    """The checks that are not true at some sizes, up to the first that ends the run."""

    path: Path
    broken: tuple[Check, ...]

    @property
    def failure(self) -> Check | None:
        return self.broken[-1] if self.broken and self.broken[-1].kind == "fails" else None

    @property
    def is_covered(self) -> bool:
        """Whether this path tells what happens. If not, `broken` is only what happens first."""
        return self.broken[-1].kind == "fails" if self._has_ended else self.path.is_whole

    @property
    def _has_ended(self) -> bool:
        return bool(self.broken) and self.broken[-1].kind in _ENDING

    @property
    def gap(self) -> Gap | None:
        return next(iter(self.path.gaps), None)

    def first(self, *kinds: Kind) -> Check | None:
        return next((check for check in self.broken if check.kind in kinds), None)

    def reached(self, obstacles: Container[Kind]) -> int:
        """How far the run gets before it meets one of these, as far as this path tells."""
        met = (check.clock for check in self.broken if check.kind in obstacles or check.kind == "branch")
        return next(met, self.path.clock + 1)


@dataclass(frozen=True)
class Scan:
    """The outcomes at many points. Most share theirs with others."""

    outcomes: list[Foreseen]
    which: Array  # for each point, the position of its outcome

    def at(self, position: int) -> Foreseen:
        return self.outcomes[int(self.which[position])]

    def each(self, values: Iterable[object]) -> Array:
        """Spread one value for each outcome over the points."""
        spread: Array = np.array(list(values))[self.which]
        return spread


def point_at(points: Points, position: int) -> dict[str, int]:
    return {name: int(sizes[position]) for name, sizes in points.items()}


def joined(parts: Collection[Points], names: Iterable[str]) -> dict[str, Array]:
    return {name: np.concatenate([part[name] for part in parts]) for name in names}


def sorted_by(points: Points, key: Array) -> dict[str, Array]:
    order = np.argsort(key, kind="stable")
    return {name: sizes[order] for name, sizes in points.items()}


class Space:
    """`before_walk` may raise, to end work that has run out of time."""

    def __init__(
        self, dimensions: Dimensions, before_walk: Callable[[], None] = lambda: None, work: int = WORK
    ) -> None:
        self._before_walk, self._work = before_walk, work
        self.may_stretch: Callable[[Check], bool] = lambda _: False  # further axes of 1 that are meant
        self.dimensions = dimensions
        self.paths: list[Path] = []  # the whole ones first
        self._inputs, self._literals = dimensions.inputs(), Literals(dimensions.model)
        self._walks = self._nodes = self._checks = 0

    @property
    def is_spent(self) -> bool:
        """Whether the walks and the scans have used up the limit on work. A search then ends."""
        return self._nodes / _NODES_PER_WORK + self._checks / _CHECKS_PER_WORK > self._work

    def outcome(self, point: Point) -> Foreseen:
        values = Values(point)
        for path in self.paths:
            if (found := _outcome(path, values)).is_covered:
                return found
        return _outcome(self._walk(point), values)

    def _walk(self, point: Point) -> Path:
        jobs.check()
        self._before_walk()
        path = walk(self.dimensions.model, self._inputs, self._literals, point)
        path.checks = [check for check in path.checks if not self._is_meant(check)]
        self.paths = sorted([*self.paths[:_MOST_KEPT], path], key=lambda path: not path.is_whole)
        self._walks, self._nodes = self._walks + 1, self._nodes + path.nodes + _WALK_COST
        return path

    def _is_meant(self, check: Check) -> bool:
        """An axis that is 1 at every size, as after x[:1], is there to be broadcast."""
        if check.kind != "silent" or check.text != STRETCHES:
            return False
        if self.may_stretch(check) or self.is_meant_to_stretch(check):
            return True
        return any((self._anywhere(side) <= 1).all() for side in (check.left, check.right))

    @cached_property
    def _anywhere(self) -> Arrays:
        names = list(self.dimensions.axes)
        sizes = np.random.default_rng(0).integers(1, 2 ** np.arange(2, 18), (len(names), 16))
        return Arrays(dict(zip(names, sizes, strict=True)))

    def is_meant_to_stretch(self, check: Check) -> bool:
        """Whether it is a broadcast of one row for all: a timestep for a batch, or a mask for all heads."""
        if check.text != STRETCHES:
            return False
        sides = (check.left, check.right)
        axes = [self.dimensions.axes[side.name] for side in sides if isinstance(side, Expr) and side.name]
        ranks = [[self.dimensions.feeds[axis.feed].ndim for axis in each] for each in axes]
        batches = [max(rank) for each, rank in zip(axes, ranks, strict=True) if not any(a.at for a in each)]
        is_of_a_mask = any(
            all(
                "mask" in axis.feed.lower() and axis.at < last - 1
                for axis, last in zip(each, rank, strict=True)
            )
            for each, rank in zip(axes, ranks, strict=True)
        )
        meets_fixed_rows = any(isinstance(side, int) for side in sides) and max(batches, default=0) > 1
        return len(batches) == 2 or meets_fixed_rows or is_of_a_mask

    def scan(self, points: Points, explore: bool = True, ignored: Container[Size] = ()) -> Scan:
        """With `explore`, new walks are made for the first points that need them, within a budget."""
        count = count_of(points)
        arrays, outcomes, which = Arrays(points), list[Foreseen](), np.zeros(count, int)
        progress, covered = np.full(count, -1), np.zeros(count, bool)
        pending = list(self.paths) or [self._walk(point_at(points, 0))]
        while pending:
            jobs.check()
            self._checks += count * (len(pending[0].checks) + len(points))
            scan = _scan(pending.pop(0), arrays, count, ignored)
            covers = scan.each(outcome.is_covered for outcome in scan.outcomes)
            reached = scan.each(outcome.reached(_ENDING) for outcome in scan.outcomes)
            better = ~covered & (covers | (reached > progress))
            which[better], progress[better] = scan.which[better] + len(outcomes), reached[better]
            outcomes += scan.outcomes
            if (covered := covered | covers).all():
                break
            if not pending and explore and (self._walks < _FREE_WALKS or self._nodes < self._work):
                pending = [self._walk(point_at(points, int(covered.argmin())))]
        return Scan(outcomes, which)


def _outcome(path: Path, values: Values) -> Foreseen:
    broken = []
    for check in path.checks:
        if not values(check.holds):
            broken.append(check)
            if check.kind in _ENDING:
                break
    return Foreseen(path, tuple(broken))


def _scan(path: Path, arrays: Arrays, count: int, ignored: Container[Size]) -> Scan:
    going, groups = np.ones(count, bool), np.zeros(count, int)
    broken: list[tuple[Check, ...]] = [()]
    for check in path.checks:
        breaks = going & (arrays(check.holds) == 0) if check.holds not in ignored else None
        if breaks is None or not breaks.any():
            continue
        earlier, inverse = _distinct(groups[breaks])
        groups[breaks] = len(broken) + inverse
        broken += [(*broken[group], check) for group in earlier]
        if check.kind in _ENDING and not (going := going & ~breaks).any():
            break
    used, which = _distinct(groups)
    return Scan([Foreseen(path, broken[group]) for group in used], which)


def _distinct(groups: Array) -> tuple[Array, Array]:
    """As np.unique with its inverse, without the sorting."""
    is_used = np.bincount(groups) > 0
    return np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[groups]


def nearest(
    space: Space, start: Point, obstacles: Collection[Kind] = FAULTS, fixed: Container[str] = ()
) -> dict[str, int] | None:
    """Each move gets the run further, by changing a dimension that the first obstacle depends on."""
    point, movable = dict(start), [name for name in start if name not in fixed]
    for made in range(_MOST_MOVES):
        outcome = space.outcome(point)
        obstacle = outcome.first(*obstacles)
        if obstacle is None:
            return point
        if space.is_spent:
            return None
        if made == _SHORT_WAY:  # Each walk ends at its first failure. One at large sizes may show all layers.
            space.outcome({name: size + _DENSE * (size > start[name]) for name, size in point.items()})
        deciding, reached = dimensions_in(obstacle.holds), outcome.reached(obstacles)
        names = [name for name in movable if name in deciding]
        moved = _best_move(space, point, _moves(point, names, movable), obstacles, reached) if names else None
        if moved is None and movable and any(check.kind == "branch" for check in outcome.path.checks):
            moved = _best_move(
                space, point, _moves(point, movable, movable), obstacles, reached, explore=True
            )
        if moved is None:
            return None
        point = moved
    return None


def _best_move(
    space: Space,
    point: Point,
    ways: Iterable[Points],
    obstacles: Collection[Kind],
    reached: int,
    explore: bool = False,
) -> dict[str, int] | None:
    """With `explore`, it also looks on the other sides of branches."""
    moves = list(ways)
    points = {name: np.concatenate([_sizes_in(move, name, point) for move in moves]) for name in point}
    points = sorted_by(points, _distance(space.dimensions, point, points))
    scan = space.scan(points, explore)
    progress = scan.each(outcome.reached(obstacles) for outcome in scan.outcomes)
    if progress.max() <= reached:
        return None
    return point_at(points, int(progress.argmax()))


def _sizes_in(move: Points, name: str, point: Point) -> Array:
    return move[name] if name in move else np.full(count_of(move), point[name])


def _distance(dimensions: Dimensions, start: Point, points: Points) -> Array:
    """By ratio, with a price for each dimension that changes. A mask is cheap, and unsquaring dear."""
    distance = np.zeros(count_of(points))
    for name, sizes in points.items():
        is_mask = all("mask" in axis.feed.lower() for axis in dimensions.axes[name])
        ratio = np.abs(np.log((sizes + 1) / (start[name] + 1)))
        distance += (0.25 if is_mask else 1) * ratio + 0.05 * (sizes != start[name])
    for one, other in combinations(start, 2):
        first, second = dimensions.axes[one][0], dimensions.axes[other][0]
        if first.feed == second.feed and first.at and second.at and start[one] == start[other]:
            distance += points[one] != points[other]
    return distance


def _line(given: int) -> Array:
    far = np.round(2 ** np.arange(12, 21, 0.25)).astype(int)
    return np.unique([*range(1, _DENSE), *range(max(1, given - _DENSE), given + _DENSE), *far, *(far + 1)])


def _companions(point: Point, name: str, movable: list[str]) -> list[list[str]]:
    """Dimensions that an earlier check may tie to this one: each other one, and all of its size."""
    others = [other for other in movable if other != name and point[other] > 1]
    alike = [other for other in others if point[other] == point[name]]
    return [[other] for other in others[:_MOST_PAIRED]] + [alike] * (len(alike) > 1)


def _moves(point: Point, names: list[str], movable: list[str]) -> Iterator[Points]:
    """One dimension alone, all but the batch as one, some in step, and two at a time near their sizes."""
    for name in names[:_MOST_MOVED]:
        yield {name: _line(point[name])}
    together = [name for name in names if point[name] > 1]
    if len(together) > 1:
        yield dict.fromkeys(together, _line(point[together[0]]))
    for name in names[:_MOST_PAIRED]:
        for others in _companions(point, name, movable):
            line = _line(point[name])
            line = line[line - point[name] + min(point[other] for other in others) > 0]
            yield {name: line} | {other: line - point[name] + point[other] for other in others}
    for pair in combinations(names[:_MOST_PAIRED], 2):
        near = [
            np.unique([*range(1, _NEAR), *range(max(1, point[n] - _NEAR), point[n] + _NEAR)]) for n in pair
        ]
        yield {name: grid.ravel() for name, grid in zip(pair, np.meshgrid(*near), strict=True)}
