"""Find the sizes nearest to some given ones at which nothing goes wrong, by the formulas alone."""

from collections.abc import Collection, Iterator
from itertools import combinations

import numpy as np

from onnxscope.base.tensors import Array
from onnxscope.sizing.checks import Kind
from onnxscope.sizing.dimensions import Dimensions
from onnxscope.sizing.evaluation import Point, Points
from onnxscope.sizing.expressions import dimensions_in
from onnxscope.sizing.space import Space, count_of, point_at

FAULTS: tuple[Kind, ...] = ("fails", "empty", "silent")
_MOST_MOVES, _MOST_PAIRED = 60, 4
_DENSE, _NEAR = 4096, 24


def nearest(space: Space, start: Point, obstacles: Collection[Kind] = FAULTS) -> dict[str, int] | None:
    """Each move gets the run further, by changing a dimension that the first obstacle depends on."""
    point = dict(start)
    for _ in range(_MOST_MOVES):
        outcome = space.outcome(point)
        obstacle = outcome.first(*obstacles)
        if obstacle is None:
            return point
        names = [name for name in point if name in dimensions_in(obstacle.holds)]
        moved = _best_move(space, point, names, obstacles, outcome.reached(obstacles)) if names else None
        if moved is None and any(check.kind == "branch" for check in outcome.path.checks):
            moved = _best_move(space, point, list(point), obstacles, outcome.reached(obstacles), explore=True)
        if moved is None:
            return None
        point = moved
    return None


def _best_move(
    space: Space,
    point: Point,
    names: list[str],
    obstacles: Collection[Kind],
    reached: int,
    explore: bool = False,
) -> dict[str, int] | None:
    """With `explore`, it also looks on the other sides of branches."""
    moves = list(_moves(point, names))
    points = {name: np.concatenate([_sizes_in(move, name, point) for move in moves]) for name in point}
    order = np.argsort(_distance(space.dimensions, point, points), kind="stable")
    points = {name: sizes[order] for name, sizes in points.items()}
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


def _companions(point: Point, name: str) -> list[list[str]]:
    """Dimensions that an earlier check may tie to this one: each other one, and all of its size."""
    others = [other for other in point if other != name and point[other] > 1]
    alike = [other for other in others if point[other] == point[name]]
    return [[other] for other in others[:_MOST_PAIRED]] + [alike] * (len(alike) > 1)


def _moves(point: Point, names: list[str]) -> Iterator[Points]:
    """One dimension alone, all but the batch as one, some in step, and two at a time near their sizes."""
    for name in names:
        yield {name: _line(point[name])}
    together = [name for name in names if point[name] > 1]
    if len(together) > 1:
        yield dict.fromkeys(together, _line(point[together[0]]))
    for name in names[:_MOST_PAIRED]:
        for others in _companions(point, name):
            line = _line(point[name])
            line = line[line - point[name] + min(point[other] for other in others) > 0]
            yield {name: line} | {other: line - point[name] + point[other] for other in others}
    for pair in combinations(names[:_MOST_PAIRED], 2):
        near = [
            np.unique([*range(1, _NEAR), *range(max(1, point[n] - _NEAR), point[n] + _NEAR)]) for n in pair
        ]
        yield {name: grid.ravel() for name, grid in zip(pair, np.meshgrid(*near), strict=True)}
