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
        sizes = np.random.default_rng(0).integers(2, 500, (len(self.base), 16))
        arrays = Arrays(self.completed(dict(zip(self.base, sizes, strict=True))))
        return bool((arrays(check.left) == arrays(check.right)).all())

    def _solve(self, check: Check) -> None:
        """A dimension that stands alone on its side is preferred, and of those the last."""
        gap = ex.subtract(check.left, check.right)
        terms = {} if ex.is_float(gap) else ex.linear(gap)[1]
        may_follow = [name for name in self.free if name not in self._leading]
        candidates = [term for term, factor in terms.items() if term.name in may_follow and abs(factor) == 1]
        candidates.sort(key=lambda term: (term in (check.left, check.right), term.serial), reverse=True)
        for term in candidates:
            size = ex.subtract(term, ex.multiply(terms[term], gap))
            others = self._behind(size)
            if isinstance(size, Expr) and term.name not in others:
                self.of[term.name] = Link(size, check)
                return

    def _behind(self, size: Size) -> set[str]:
        names = ex.dimensions_in(size)
        return names.union(*(self._behind(self.of[name].size) for name in names if name in self.of))

    def free_in(self, size: Size) -> list[str]:
        behind = self._behind(size)
        return [name for name in self.free if name in behind]

    def completed(self, given: Points, keep: bool = False) -> dict[str, Array]:
        """Other dimensions stay at the base, and linked ones follow. With `keep`, unless they are given."""
        count = count_of(given)
        points = {name: given.get(name, np.full(count, size)) for name, size in self.base.items()}
        followers = {name: link.size for name, link in self.of.items() if not (keep and name in given)}
        for _ in self.of:  # one may follow another
            arrays = Arrays(points)
            points = points | {name: arrays(size).clip(0).astype(int) for name, size in followers.items()}
        return points

    def point(self, given: Point) -> dict[str, int]:
        """One point with these sizes."""
        points = self.completed({name: np.array([size]) for name, size in given.items()}, keep=True)
        return {name: int(sizes[0]) for name, sizes in points.items()}
