"""Dimensions that follow from others, as a mask's length does from the cache and the new tokens."""

from collections.abc import Container, Iterable
from dataclasses import dataclass

import numpy as np

from onnxscope.base.tensors import Array
from onnxscope.sizing import expressions as ex
from onnxscope.sizing.evaluation import Arrays, Point, Points, Values, count_of
from onnxscope.sizing.expressions import Expr, Size
from onnxscope.sizing.ledger import Check, Path


@dataclass(frozen=True)
class Link:
    size: Size  # in terms of other dimensions
    check: Check


class Links:
    """Those that hold at `base`. The `leading` dimensions never follow.

    `customs` are further sizes to keep equal, which no node requires.
    """

    def __init__(
        self, path: Path, base: Point, leading: Container[str] = (), customs: Iterable[tuple[Size, Size]] = ()
    ) -> None:
        self.base, self._leading = base, leading
        self.of: dict[str, Link] = {}
        at_base = Values(base)
        kept = [Check("silent", ex.equal(a, b), None, "", a, "==", b) for a, b in customs]
        for check in (*kept, *path.checks):
            is_equation = check.relation == "==" and check.kind in ("fails", "silent")
            if is_equation and at_base(check.left) == at_base(check.right) and not self._is_implied(check):
                self._solve(check)

    @property
    def free(self) -> list[str]:
        return [name for name in self.base if name not in self.of]

    def _is_implied(self, check: Check) -> bool:
        names = sorted(self._behind(check.left) | self._behind(check.right))
        sizes = np.random.default_rng(0).integers(2, 500, (len(names), 16))
        arrays = Arrays(self._followed(dict(zip(names, sizes, strict=True)), names))
        return bool((arrays(check.left) == arrays(check.right)).all())

    def _solve(self, check: Check) -> None:
        """A dimension that stands alone on its side is preferred, and of those the last."""
        gap = ex.subtract(check.left, check.right)
        terms = {} if ex.is_float(gap) else ex.linear(gap)[1]
        may_follow = {
            t.name for t in terms if t.name and t.name not in self.of and t.name not in self._leading
        }
        candidates = [term for term, factor in terms.items() if term.name in may_follow and abs(factor) == 1]
        candidates.sort(key=lambda term: (term in (check.left, check.right), term.serial), reverse=True)
        for term in candidates:
            size = ex.subtract(term, ex.multiply(terms[term], gap))
            others = self._behind(size)
            if isinstance(size, Expr) and term.name not in others:
                self.of[term.name] = Link(size, check)
                return

    def _behind(self, size: Size) -> frozenset[str]:
        names = ex.dimensions_in(size)
        return names.union(*(self._behind(self.of[name].size) for name in names if name in self.of))

    def free_in(self, size: Size) -> list[str]:
        behind = self._behind(size)
        return [name for name in self.free if name in behind]

    def completed(self, given: Points, keep: bool = False) -> dict[str, Array]:
        """Other dimensions stay at the base, and linked ones follow. With `keep`, unless they are given."""
        count = count_of(given)
        points = {name: given[name] if name in given else np.full(count, n) for name, n in self.base.items()}
        return self._followed(points, [name for name in self.of if not (keep and name in given)])

    def _followed(self, points: dict[str, Array], names: list[str]) -> dict[str, Array]:
        """One that follows another has more dimensions behind it, so it comes later."""
        arrays, followers = Arrays(points), [name for name in names if name in self.of]
        for name in sorted(followers, key=lambda name: len(self._behind(self.of[name].size))):
            points[name] = arrays(self.of[name].size).clip(0).astype(int)
        return points

    def point(self, given: Point) -> dict[str, int]:
        """One point with these sizes."""
        points = self.completed({name: np.array([size]) for name, size in given.items()}, keep=True)
        return {name: int(sizes[0]) for name, sizes in points.items()}
