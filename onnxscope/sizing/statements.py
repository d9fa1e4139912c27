"""Turn the outcomes around a working size into conditions, each with sizes on both of its sides."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, islice

import numpy as np

from onnxscope.base.tensors import Array
from onnxscope.sizing import formulas, patterns
from onnxscope.sizing.evaluation import Arrays, Points, count_of, in_words
from onnxscope.sizing.expressions import Size
from onnxscope.sizing.knowledge import Effect, Knowledge
from onnxscope.sizing.ledger import Check, Path
from onnxscope.sizing.linking import Links
from onnxscope.sizing.patterns import Pattern
from onnxscope.sizing.space import Scan, Space, joined, point_at, sorted_by

_SCANNED, _MOST_SCANNED, _FARTHEST = 2048, 2**16, 2**24
_SAMPLED, _MOST_PATHS, _MOST_PAIRS, _GRID = 1000, 8, 6, 40
_FACTORS = np.array([1 / 4, 1 / 3, 1 / 2, 2 / 3, 1, 3 / 2, 2, 3, 4])


@dataclass(frozen=True)
class Statement:
    """A condition that no run has confirmed yet. It holds at `good`, and does not at `bad`."""

    names: tuple[str, ...]  # the dimensions that it is about
    text: str
    effect: Effect
    check: Check
    good: dict[str, int]
    bad: dict[str, int]
    pattern: Pattern | None = None  # if it is about one dimension, so that like ones can be merged


class Survey:
    """Scans along each dimension, and a random sample for what depends on several."""

    def __init__(self, space: Space, links: Links, knowledge: Knowledge) -> None:
        self._space, self._links, self._knowledge = space, links, knowledge
        self._base = base = dict(links.base)
        self.lines = {name: links.completed({name: _line(base[name])}, keep=True) for name in base}
        small = _small_sample(list(base))
        samples = [_sample(base, links.free), {name: small[name] for name in links.free}]
        self.sample = links.completed(joined(samples, links.free) or joined([small], list(base)))
        # The walks may run out, so each scan begins with the sizes nearest to the base.
        nearest_first = [
            sorted_by(line, np.abs(line[name] - base[name])) for name, line in self.lines.items()
        ]
        self.scans = [(points, space.scan(points)) for points in (*nearest_first, self.sample, small)]

    def statements(self) -> list[Statement]:
        coupled: dict[Size, tuple[Path, Check]] = {}
        for path in self._space.paths[:_MOST_PATHS]:
            sides = set[tuple[Size, Size]]()  # a broadcast makes two checks of one equation
            for check in path.checks:
                is_twin = check.kind == "silent" and (check.left, check.right) in sides
                if check.holds not in coupled and (is_twin or self._couples(path, check)):
                    coupled[check.holds] = path, check
                    sides.add((check.left, check.right))
        single = [statement for name in self._links.free for statement in self._about(name, set(coupled))]
        return [*self._linked(), *single, *self._coupled(list(coupled.values()), single)]

    def _exception(self, breaks: Callable[[Points], Array]) -> dict[str, int] | None:
        """Sizes at which nothing goes wrong, although a statement does not hold."""
        for points, scan in self.scans:
            is_plain = scan.each(
                o.is_covered and not o.first("fails", "doubt", "zero", "claim") for o in scan.outcomes
            )
            if (found := is_plain & (self._effects(scan) == "") & breaks(points)).any():
                return point_at(points, int(found.argmax()))
        return None

    def unexplored(self) -> dict[str, tuple[int, int]]:
        """The dimensions whose sizes were followed only over a stretch, each with that stretch."""
        found = {}
        for (name, line), (points, scan) in zip(self.lines.items(), self.scans, strict=False):
            covered = scan.each(outcome.is_covered for outcome in scan.outcomes)[np.argsort(points[name])]
            if not covered.all() and (sizes := line[name][_around(covered, self._base[name] - 1)]).size:
                found[name] = int(sizes[0]), int(sizes[-1])
        return found

    # Conditions on one dimension

    def _about(self, name: str, ignored: set[Size]) -> Iterator[Statement]:
        scan = self._space.scan(self.lines[name], explore=False, ignored=ignored)
        window = _around(scan.each(outcome.is_covered for outcome in scan.outcomes), self._base[name] - 1)
        sizes, effects = self.lines[name][name][window], self._own_effects(name, scan, ignored)[window]
        right = effects == ""
        found = patterns.patterns(sizes, right)
        goes_on = right.any() and sizes[-1] >= _SCANNED and right[-_SCANNED // 4 :].any()
        if goes_on and patterns.period_of(sizes, right):
            found += self._far_bound(name, sizes, right, ignored)
        stated = [made for pattern in found if (made := self._stated(name, pattern, ignored))]
        yield from stated
        for effect in sorted({"empty", "silent"} - {statement.effect for statement in stated}):
            if right.any() and (odd := sizes[effects == effect]).size:
                text = f"not {patterns.in_words(odd.tolist())}"
                pattern = Pattern(f"is {text}", f"are {text}", odd, sizes[right])
                yield from filter(None, [self._stated(name, pattern, ignored)])

    def _effects(self, scan: Scan) -> Array:
        """For each point an effect, "" where nothing goes wrong, or "?" where a node may fail."""
        return scan.each(
            (self._knowledge.effect(outcome) or ("?" if outcome.failure else "",))[0]
            for outcome in scan.outcomes
        )

    def _own_effects(self, name: str, scan: Scan, ignored: set[Size]) -> Array:
        """Behind an ignored check that fails, an axis may be empty for no reason of its own."""
        real = self._space.scan(self.lines[name], explore=False)
        is_ignored = real.each(bool(o.failure and o.failure.holds in ignored) for o in real.outcomes)
        has_zero = scan.each(bool(outcome.first("zero", "empty")) for outcome in scan.outcomes)
        has_zero_before = real.each(bool(outcome.first("zero")) for outcome in real.outcomes)
        return np.where(is_ignored & has_zero & ~has_zero_before, "", self._effects(scan))

    def _scan_along(self, name: str, sizes: Array, ignored: set[Size]) -> tuple[Points, Scan]:
        points = self._links.completed({name: sizes})
        return points, self._space.scan(points, explore=False, ignored=ignored)

    def _far_bound(self, name: str, sizes: Array, right: Array, ignored: set[Size]) -> list[Pattern]:
        """A limit beyond the sizes that were all looked at, such as the length of a large rotary table."""
        period, good = patterns.period_of(sizes, right) or 1, int(sizes[right][-1])
        probes = good + period * 2 ** np.arange(0, (_FARTHEST // period).bit_length())
        while (wrong := self._effects(self._scan_along(name, probes, ignored)[1]) != "").any():
            first = int(wrong.argmax())
            good, bad = int(probes[first - 1]) if first else good, int(probes[first])
            if bad - good <= period:
                near = np.arange(good, bad + 1)
                is_right = self._effects(self._scan_along(name, near, ignored)[1]) == ""
                return [patterns.at_most(int(near[is_right][-1]), np.array([bad]), near[is_right])]
            probes = good + period * np.unique(np.linspace(1, (bad - good) // period, 64).astype(int))
        return []

    def _stated(self, name: str, pattern: Pattern, ignored: set[Size]) -> Statement | None:
        """It names what happens at a size next to the boundary, and a failure rather than anything less."""
        points, scan = self._scan_along(name, pattern.excluded, ignored)
        effects = self._effects(scan)
        is_open = np.isin(effects, ("", "?"))
        if is_open.all():
            return None
        included = pattern.included
        after = np.searchsorted(included, pattern.excluded).clip(1, max(1, included.size - 1))
        neighbours = included[np.stack([after - 1, after.clip(max=included.size - 1)])]
        gaps = np.abs(neighbours - pattern.excluded)
        distance = np.abs(pattern.excluded - self._base[name])
        best = int(np.lexsort((distance, gaps.min(axis=0), effects != "fails", is_open))[0])
        effect = self._knowledge.effect(scan.at(best))
        assert effect
        good = self._links.point({name: int(neighbours[gaps[:, best].argmin(), best])})
        bad = point_at(points, best)
        if (self._knowledge.effect(self._space.outcome(bad)) or ("",))[0] != effect[0]:
            return None  # a condition on several dimensions comes first there
        good = self._base if self._knowledge.effect(self._space.outcome(good)) else good
        if self._exception(lambda sizes: np.isin(sizes[name], pattern.excluded)):
            others = in_words(self._base, [other for other in self._links.free if other != name])
            text = f"{pattern.text.partition(', although')[0]} when {others}"
            pattern = replace(pattern, text=text, plural=text, pins=False, is_relative=True)
        return Statement((name,), f"{name} {pattern.text}", *effect, good, bad, pattern)

    # Conditions on several

    def _linked(self) -> Iterator[Statement]:
        path = self._space.outcome(self._base).path
        for name, link in self._links.of.items():
            line = self.lines[name]
            if found := self._nearest_wrong(line, self._space.scan(line, explore=False), None):
                text = f"{name} = {formulas.written(self._simplified(path, link.check, link.size))}"
                if exception := self._exception(partial(_differs, name, link.size)):
                    text += f" (with exceptions, such as {in_words(exception, exception)})"
                names = (name, *self._links.free_in(link.size))
                yield Statement(names, text, *found[0], self._base, found[1])

    def _couples(self, path: Path, check: Check) -> bool:
        """Whether a check is seen to be more than one condition for each dimension."""
        names = self._links.free_in(check.holds)
        if check.kind not in ("fails", "silent") or len(names) < 2:
            return False
        if self._is_joint(path, check, names, self.sample):
            return True
        pairs = islice(combinations(names, 2), _MOST_PAIRS)
        return any(self._is_joint(path, check, names, self._grid(check, pair)) for pair in pairs)

    def _grid(self, check: Check, names: tuple[str, ...]) -> Points:
        """The first sizes at which a side of the check changes, and fractions and multiples of the base's.

        Pairs with the same product are among them, which a random sample would miss.
        """
        lines = []
        for name in names:
            sizes = self.lines[name][name][:_SCANNED]
            arrays = Arrays(self._links.completed({name: sizes}))
            left, right = (np.diff(arrays(side), prepend=-1) != 0 for side in (check.left, check.right))
            scaled = (_FACTORS * self._base[name]).astype(int).clip(1)
            lines.append(np.union1d(sizes[left | right][:_GRID], scaled))
        grids = np.meshgrid(*lines)
        return self._links.completed({name: grid.ravel() for name, grid in zip(names, grids, strict=True)})

    def _is_joint(self, path: Path, check: Check, names: list[str], points: Points) -> bool:
        """Whether the check at these sizes differs from the check with one of them changed at a time."""
        reached, holds = _truth(path, check, points, ("fails", "zero"))
        separately = np.ones_like(holds)
        for name in names:
            alone = self._links.completed({name: points[name]})
            also_reached, also_holds = _truth(path, check, alone, ("fails", "zero"))
            reached, separately = reached & also_reached, separately & also_holds
        return bool((reached & (holds != separately)).any())

    def _coupled(self, checks: list[tuple[Path, Check]], single: list[Statement]) -> Iterator[Statement]:
        """Those that shut out some size which meets all the conditions before them."""
        if not checks:
            return
        parts = [self.sample, *(self.lines[name] for name in self._links.free)]
        points = joined(parts, self._base)
        allowed = np.ones(count_of(points), bool)
        for statement in single:
            allowed &= self._meets(statement, points[statement.names[0]])
        if not allowed.any():
            return
        points = {name: sizes[allowed] for name, sizes in points.items()}
        scan, told = self._space.scan(points, explore=False), set[str]()
        for path, check in checks:
            found = self._nearest_wrong(points, scan, check)
            if found and (text := self._relation(path, check)) not in told:
                told.add(text)
                names = tuple(self._links.free_in(check.holds))
                text += self._example(names, check) or self._branch(check, found[1])
                yield Statement(names, text, *found[0], self._base, found[1])

    def _branch(self, check: Check, bad: dict[str, int]) -> str:
        """A check that the base does not come to is no rule for all sizes."""
        if any(own.holds == check.holds for own in self._space.outcome(self._base).path.checks):
            return ""
        changed = [name for name, size in bad.items() if size != self._base[name]]
        return f", on the branch that is taken at {in_words(bad, changed)}"

    def _meets(self, statement: Statement, sizes: Array) -> Array:
        assert statement.pattern
        if statement.pattern.is_relative or statement.effect == "silent":
            return np.ones(len(sizes), bool)
        return np.isin(sizes, statement.pattern.included)

    def _example(self, names: tuple[str, ...], check: Check) -> str:
        """An equation that rounds is easier to read with the stretch of sizes that it leaves."""
        *others, name = names
        line = self._links.completed({name: self.lines[name][name]})
        sizes = line[name][self._effects(self._space.scan(line, explore=False)) == ""]
        is_stretch = sizes.size > 1 and sizes[-1] - sizes[0] == sizes.size - 1 and sizes[-1] < line[name][-1]
        if check.relation != "==" or not is_stretch:
            return ""
        return f" (at {in_words(self._base, others)}, {name} is {patterns.in_words(sizes.tolist())})"

    def _nearest_wrong(
        self, points: Points, scan: Scan, check: Check | None
    ) -> tuple[tuple[Effect, Check], dict[str, int]] | None:
        """The nearest sizes at which this check, or with None any, goes wrong. Failures come first."""
        effects = [self._knowledge.effect(outcome) for outcome in scan.outcomes]
        ranks = [
            (1 + (effect[0] != "fails")) if effect and _is_about(effect[1], outcome.failure, check) else 0
            for effect, outcome in zip(effects, scan.outcomes, strict=True)
        ]
        rank = scan.each(ranks)
        if not rank.any():
            return None
        distance = np.sum([np.abs(points[name] - size) for name, size in self._base.items()], axis=0)
        best = int(np.lexsort((distance, rank, rank == 0))[0])
        effect = effects[scan.which[best]]
        assert effect
        return effect, point_at(points, best)

    def _simplified(self, path: Path, check: Check, size: Size) -> Size:
        """For the sizes that get as far as the check, and are not broadcast on the way."""
        reached = _truth(path, check, self.sample, ("fails", "branch", "silent"))[0]
        sample = {name: np.append(sizes[reached], path.point[name]) for name, sizes in self.sample.items()}
        symbols = self._space.dimensions.symbols
        return formulas.Simplifier(sample, [symbols[name] for name in self._links.free])(size)

    def _relation(self, path: Path, check: Check) -> str:
        left, right = (self._simplified(path, check, side) for side in (check.left, check.right))
        if check.relation:
            return formulas.relation(left, check.relation, right)
        return formulas.written(self._simplified(path, check, check.holds)) or "a long formula holds"


def _differs(name: str, size: Size, points: Points) -> Array:
    differs: Array = points[name] != Arrays(points)(size)
    return differs


def _is_about(blamed: Check, failure: Check | None, check: Check | None) -> bool:
    return check is None or check.identity in (blamed.identity, failure and failure.identity)


def _truth(path: Path, check: Check, points: Points, ending: tuple[str, ...]) -> tuple[Array, Array]:
    """Where a run gets as far as a check, and where the check holds."""
    arrays, reached = Arrays(points), np.ones(count_of(points), bool)
    for earlier in path.checks:
        if earlier.clock < check.clock and earlier.kind in ending:
            reached &= arrays(earlier.holds) != 0
    return reached, arrays(check.holds) != 0


def _line(size: int) -> Array:
    return np.arange(1, max(_SCANNED, min(2 * size + _SCANNED // 2, _MOST_SCANNED), size + 64) + 1)


def _around(flags: Array, position: int) -> slice:
    """The stretch of true flags around a position."""
    breaks, position = np.flatnonzero(~flags), max(position, 0)
    start = max(breaks[breaks < position], default=-1) + 1
    return slice(start, min(breaks[breaks > position], default=len(flags)))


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
