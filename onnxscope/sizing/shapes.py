"""The shape of each value: as formulas for all accepted sizes, and as numbers at one size."""

from fractions import Fraction
from functools import cached_property

import numpy as np

from onnxscope.base.tensors import Array
from onnxscope.model.graph import Graph
from onnxscope.sizing import expressions as ex
from onnxscope.sizing import formulas
from onnxscope.sizing.analysis import Analysis
from onnxscope.sizing.evaluation import Arrays, Points
from onnxscope.sizing.expressions import Expr, Size, is_known, parts_of
from onnxscope.sizing.ledger import Path
from onnxscope.sizing.rules.rewrites import is_rewrite
from onnxscope.sizing.space import Foreseen, Scan, joined, point_at
from onnxscope.sizing.symbolic import Dims

Formula = int | str | None  # None for what the data, or an operator without a rule, decides

_MOST_CANDIDATES, _FARTHEST = 3, 2**17
_FAR = np.array([2**power + odd for power in range(11, 21) for odd in (0, 1, 3 * 2 ** (power - 3))])
Ratio = tuple[Size, Size]  # of integers

_LARGEST_DENOMINATOR = 10_000


class Shapes:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._space = analysis, analysis.space
        self._written: dict[Size, Formula] = {}

    @cached_property
    def _accepted(self) -> dict[Path, dict[str, Array]]:
        """For each path, the surveyed sizes on it that may be accepted."""
        analysis, found = self._analysis, dict[Path, list[dict[str, Array]]]()
        survey = analysis.survey
        found[analysis.path] = [{name: np.array([size]) for name, size in analysis.base.items()}]
        for points, scan in [*survey.scans, self._far(), *map(self._beyond_the_survey, survey.free)]:
            accepted = scan.each(map(self._may_be_accepted, scan.outcomes))
            for path in dict.fromkeys(outcome.path for outcome in scan.outcomes):
                chosen = accepted & scan.each(outcome.path is path for outcome in scan.outcomes)
                if chosen.any():
                    found.setdefault(path, []).append({name: sizes[chosen] for name, sizes in points.items()})
        return {path: joined(parts, analysis.base) for path, parts in found.items()}

    def _far(self) -> tuple[Points, Scan]:
        """As far as float32 tells a scaled size from its neighbours."""
        points, scan = self._analysis.survey.far
        near = np.all([sizes <= _FARTHEST for sizes in points.values()], axis=0) & (scan.which >= 0)
        return {name: sizes[near] for name, sizes in points.items()}, Scan(scan.outcomes, scan.which[near])

    def _beyond_the_survey(self, name: str) -> tuple[Points, Scan]:
        """An empty axis, the neighbours of the base, and far sizes, where a long window begins to clamp."""
        base = self._analysis.base[name]
        sizes = np.array([base + 1, max(base - 1, 0), 0, *_FAR, *(_FAR + base), *(_FAR // 64 * base)])
        points = self._analysis.links.completed({name: sizes})
        scan = self._space.scan(points, explore=False)
        covered = scan.each(outcome.is_covered for outcome in scan.outcomes)
        if not covered.all() and len({scan.at(at).path for at in np.flatnonzero(covered).tolist()}) < 2:
            self._space.outcome(point_at(points, int(covered.argmin())))  # shows what one walk has fixed
            scan = self._space.scan(points, explore=False)
        return points, scan

    def _may_be_accepted(self, outcome: Foreseen) -> bool:
        """An empty input counts only where it was seen to give a result, as an empty cache does."""
        knowledge = self._analysis.knowledge
        if not outcome.is_covered or outcome.first("huge"):
            return False
        if any(map(is_rewrite, outcome.broken)):
            return knowledge.was_seen_to_finish(outcome)
        if any(check.kind == "zero" and not check.node for check in outcome.broken):
            return not outcome.first("fails", "empty") and knowledge.was_seen_to_finish(outcome)
        return not outcome.failure or knowledge.was_seen_to_finish(outcome)

    @cached_property
    def _usual(self) -> Path:
        """The path that most sizes take. That of a batch of 1, for one, may have formulas of its own."""
        return max(self._accepted, key=lambda path: max(map(len, self._accepted[path].values()), default=1))

    @cached_property
    def _simplify(self) -> formulas.Simplifier:
        dimensions, links = self._analysis.dimensions, self._analysis.links
        declared = [symbol for name, symbol in dimensions.symbols.items() if name in dimensions.declared]
        defined = [link.size for name, link in links.of.items() if name not in dimensions.declared]
        return formulas.Simplifier(self._sample, [*declared, *defined, *dimensions.symbols.values()])

    @cached_property
    def _sample(self) -> dict[str, Array]:
        return joined(self._accepted.values(), self._analysis.base)

    @cached_property
    def _at_sample(self) -> Arrays:
        return Arrays(self._sample)

    def formulas(self, graph: Graph, name: str) -> tuple[Formula, ...] | None:
        """None if the rank is not known, or not the same at all sizes. In a Loop, of the last iteration."""
        dims = _dims(self._usual, graph, name)
        if dims is None:
            return None
        others = [(_dims(path, graph, name), arrays) for path, arrays in self._elsewhere]
        known = [(other, arrays) for other, arrays in others if other is not None]
        if any(len(other) != len(dims) for other, _ in known):
            return None
        return tuple(
            self._common(size, [(other[at], arrays) for other, arrays in known])
            for at, size in enumerate(dims)
        )

    def _common(self, usual: Size, others: list[tuple[Size, Arrays]]) -> Formula:
        """The formula of one path that holds on all of them."""
        for candidate in list(dict.fromkeys([usual, *(size for size, _ in others)]))[:_MOST_CANDIDATES]:
            simple = self._simplify(candidate)
            holds_usually = candidate is usual or _agree(simple, usual, self._at_usual)
            if holds_usually and all(_agree(simple, size, arrays) for size, arrays in others):
                return self._write(simple)
        return None

    @cached_property
    def _at_usual(self) -> Arrays:
        return Arrays(self._accepted[self._usual])

    def _write(self, size: Size) -> Formula:
        if size not in self._written:
            exact = self._in_python(size) if is_known(size) else size
            if isinstance(exact, Expr):
                self._written[size] = formulas.written(exact)
            else:
                self._written[size] = None if exact is None else int(exact)
        return self._written[size]

    def _in_python(self, size: Size) -> Size | None:
        """A form that gives the same sizes without float32, if there is one."""
        if not any(part.is_float for part in parts_of([size])):
            return size
        forms = in_doubles(in_integers(size)), in_doubles(size)
        return next((form for form in forms if _agree(form, size, self._at_sample)), None)

    @cached_property
    def _elsewhere(self) -> list[tuple[Path, Arrays]]:
        return [(path, Arrays(points)) for path, points in self._accepted.items() if path is not self._usual]


def _agree(size: Size, other: Size, arrays: Arrays) -> bool:
    return size == other or (
        is_known(size) and is_known(other) and bool((arrays(size) == arrays(other)).all())
    )


def _dims(path: Path, graph: Graph, name: str) -> Dims | None:
    value = path.values.get((graph, name))
    return value.dims if value else None


def in_doubles(size: Size) -> Size:
    """With no rounding to float32."""
    made: dict[Size, Size] = {}
    for expr in ex.parts_of([size]):
        args = [made.get(arg, arg) for arg in expr.args]
        made[expr] = args[0] if expr.op == "single" else ex.rebuilt(expr, args)
    return made.get(size, size)


def in_integers(size: Size) -> Size:
    """With each scale as the fraction that was probably meant: `7*height // 10` for a scale of 0.7."""
    made: dict[Size, Size] = {}
    ratios: dict[Expr, Ratio | None] = {}
    for expr in ex.parts_of([size]):
        args = [made.get(arg, arg) for arg in expr.args]
        parts = [_ratio(arg, made, ratios) for arg in expr.args]
        if expr.op in ex.DIVISIONS and parts[0]:
            made[expr] = ex.DIVISIONS[expr.op](*parts[0])
        else:
            made[expr] = ex.rebuilt(expr, args)
        if expr.is_float:
            ratios[expr] = _combined(expr.op, [part for part in parts if part]) if all(parts) else None
    return made.get(size, size)


def _ratio(size: Size, made: dict[Size, Size], ratios: dict[Expr, Ratio | None]) -> Ratio | None:
    if isinstance(size, Expr):
        return ratios[size] if size.is_float else (made[size], 1)
    if abs(size) < 1e18:
        return Fraction(size).limit_denominator(_LARGEST_DENOMINATOR).as_integer_ratio()
    return None


def _combined(op: str, parts: list[Ratio]) -> Ratio | None:
    if op in ("single", "product"):
        return ex.product(top for top, _ in parts), ex.product(bottom for _, bottom in parts)
    if op == "/":
        (a, b), (c, d) = parts
        return ex.multiply(a, d), ex.multiply(b, c)
    if op != "sum":
        return None
    top, bottom = parts[0]
    for other, below in parts[1:]:
        top, bottom = ex.add(ex.multiply(top, below), ex.multiply(other, bottom)), ex.multiply(bottom, below)
    return top, bottom
