"""Turn the outcomes around a working size into conditions, each with sizes on both of its sides."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, islice

import numpy as np

from onnxscope.base import words
from onnxscope.base.tensors import Array
from onnxscope.sizing import formulas, patterns
from onnxscope.sizing.evaluation import Arrays, Points, count_of, in_words
from onnxscope.sizing.expressions import Expr, Size
from onnxscope.sizing.knowledge import Effect, Knowledge
from onnxscope.sizing.ledger import Check, Path, relate
from onnxscope.sizing.patterns import Pattern
from onnxscope.sizing.space import FAULTS, Foreseen, Scan, joined, point_at
from onnxscope.sizing.survey import FARTHEST, SCANNED, Survey, around

_MOST_PATHS, _MOST_PAIRS, _GRID, _MOST_GRIDS, _MOST_JOINT = 8, 6, 40, 32, 8
_MOST_MISSING, _MOST_APART, _LONGEST = 4, 4, 200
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
    allows: Callable[[Points], Array]  # where its words do not rule the sizes out
    pattern: Pattern | None = None  # if it is about one dimension, so that like ones can be merged


class Stating:
    """At the surveyed sizes, whatever meets all statements does not go wrong, except as at `unstated`."""

    def __init__(self, survey: Survey, knowledge: Knowledge) -> None:
        self._survey, self._knowledge = survey, knowledge
        self._space, self._links, self._base = survey.space, survey.links, survey.base
        self.lines, self.scans = survey.lines, [*survey.scans, survey.far]
        self.sample = joined([survey.sample, survey.far[0]], self._base)
        self._truths: dict[tuple[Path, str], _Truths] = {}
        self._grids_left = _MOST_GRIDS
        self.unstated: dict[str, int] | None = None
        self.lasting = self._lasting()

    def _lasting(self) -> tuple[Effect, Check] | None:
        """The empty or silently wrong result at the base, if every surveyed size goes wrong too."""
        effect = self._knowledge.effect(self._space.outcome(self._base))
        outcomes = (outcome for _, scan in self.scans for outcome in scan.outcomes if outcome.is_covered)
        is_lasting = effect and effect[0] != "fails" and all(o.first(*FAULTS) for o in outcomes)
        return effect if is_lasting else None

    def _effect(self, outcome: Foreseen) -> tuple[Effect, Check] | None:
        """A fault that no size was found to avoid is no condition on the sizes."""
        effect = self._knowledge.effect(outcome)
        return None if effect and self.lasting and effect[0] == self.lasting[0] else effect

    def statements(self) -> list[Statement]:
        coupled: dict[Size, tuple[Path, Check]] = {}
        for path in self._space.paths[:_MOST_PATHS]:
            sides = set[tuple[Size, Size]]()  # a broadcast makes two checks of one equation
            for check in self._survey.prover.open_checks(path):
                is_twin = check.kind == "silent" and (check.left, check.right) in sides
                if check.holds not in coupled and (is_twin or self._couples(path, check)):
                    coupled[check.holds] = path, check
                    sides.add((check.left, check.right))
        single = [statement for name in self._survey.free for statement in self._about(name, set(coupled))]
        stated = [*self._linked(), *single, *self._coupled(list(coupled.values()), single)]
        return [*stated, *self._missing(stated)] if self._base else stated

    def _exception(self, breaks: Callable[[Points], Array]) -> dict[str, int] | None:
        """Sizes at which nothing goes wrong, although a statement does not hold."""
        for points, scan in self.scans:
            is_plain = scan.each(
                o.is_covered and not o.first("fails", "doubt", "zero", "claim") for o in scan.outcomes
            )
            if (found := is_plain & (self._effects(scan) == "") & breaks(points)).any():
                return point_at(points, int(found.argmax()))
        return None

    def _missing(self, stated: list[Statement]) -> Iterator[Statement]:
        """A formula for each check that is broken at sizes which all the statements allow."""
        points = joined([points for points, _ in self.scans], self._base)
        wrong = np.concatenate([~np.isin(self._effects(scan), ("", "?")) for _, scan in self.scans])
        points = {name: sizes[wrong] for name, sizes in points.items()}
        for statement in stated:
            points = _allowed_by(statement, points)
        for further in range(_MOST_MISSING + 1):
            if not count_of(points):
                return
            bad = point_at(points, int(self._survey.distance(points).argmin()))
            outcome = self._space.outcome(bad)
            effect = self._effect(outcome)
            assert effect
            statement = self._as_formula(outcome.path, outcome.failure or effect[1], effect, bad)
            rest = _allowed_by(statement, points)
            is_poor = len(statement.text) > _LONGEST or formulas.TOO_LONG in statement.text
            if further == _MOST_MISSING or is_poor or count_of(rest) == count_of(points):
                self.unstated = bad
                return
            points = rest
            yield statement

    # Conditions on one dimension

    def _about(self, name: str, ignored: set[Size]) -> Iterator[Statement]:
        scan = self._space.scan(self.lines[name], explore=False, ignored=ignored)
        window = around(scan.each(outcome.is_covered for outcome in scan.outcomes), self._base[name] - 1)
        sizes, effects = self.lines[name][name][window], self._own_effects(name, scan, ignored)[window]
        right = effects == ""
        found = patterns.patterns(sizes, right)
        goes_on = right.any() and sizes[-1] >= SCANNED and right[-SCANNED // 4 :].any()
        if goes_on and patterns.period_of(sizes, right):
            found += self._far_bound(name, sizes, right, ignored)
        stated = [made for pattern in found if (made := self._stated(name, pattern, ignored))]
        yield from stated
        for effect in sorted({"empty", "silent"} - {statement.effect for statement in stated}):
            if right.any() and (odd := sizes[effects == effect]).size:
                text = f"not {patterns.in_words(odd.tolist())}"
                pattern = Pattern(f"is {text}", f"are {text}", odd, sizes[right], patterns.all_but(odd))
                yield from filter(None, [self._stated(name, pattern, ignored)])

    def _effects(self, scan: Scan) -> Array:
        """For each point an effect, "" where nothing goes wrong, or "?" where a node may fail."""
        return scan.each(
            (self._effect(outcome) or ("?" if outcome.failure else "",))[0] for outcome in scan.outcomes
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
        probes = good + period * 2 ** np.arange(0, (FARTHEST // period).bit_length())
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
        effect = self._effect(scan.at(best))
        assert effect
        good = self._links.point({name: int(neighbours[gaps[:, best].argmin(), best])})
        bad = point_at(points, best)
        real = self._effect(self._space.outcome(bad))
        if real is None or real[0] != effect[0]:
            return None  # a condition on several dimensions comes first there
        good = self._base if self._effect(self._space.outcome(good)) else good
        allowed, last = pattern.allows, self.lines[name][name][-1]
        exception = self._exception(
            lambda at: np.isin(at[name], pattern.excluded) | ((at[name] > last) & ~allowed(at[name]))
        )
        others = [other for other in self._links.free if other != name] if exception else []
        if exception:
            is_elsewhere = any(exception[other] != self._base[other] for other in others)
            note = f" when {in_words(self._base, others)}" if is_elsewhere else _with_exception(exception)
            text = pattern.text.partition(", although")[0] + note
            pattern = replace(pattern, text=text, plural=text, pins=False, is_relative=True)
            others = others if is_elsewhere else []

        def allows(at: Points) -> Array:
            said: Array = np.any([allowed(at[name]), *(at[n] != self._base[n] for n in others)], axis=0)
            return said

        return Statement((name,), f"{name} {pattern.text}", *real, good, bad, allows, pattern)

    # Conditions on several

    def _linked(self) -> Iterator[Statement]:
        """Many dimensions that one node ties to the same size make one statement."""
        groups: dict[object, list[str]] = {}
        for name, link in self._links.of.items():
            groups.setdefault((link.size, link.check.node), []).append(name)
        for names in groups.values():
            for some in [names] if len(names) > _MOST_APART else [[name] for name in names]:
                yield from self._following(some)

    def _following(self, names: list[str]) -> Iterator[Statement]:
        name, path = names[0], self._space.outcome(self._base).path
        link, near = self._links.of[name], np.arange(1, 4) + self._base[name]
        line = self.lines.get(name) or self._links.completed({name: near}, keep=True)
        if self._space.is_meant_to_stretch(link.check):
            return  # sizes that differ may well work; _missing has the words for that
        if found := self._nearest_wrong(line, self._space.scan(line, explore=False), None):
            size = formulas.written(self._simplified(path, link.check, link.size))
            text = f"{words.listing(names, len(names))} = {size}"
            allows = partial(_are_all, names, link.size)
            if exception := self._exception(lambda points: ~allows(points)):
                text += _with_exception(exception)
            about = (*names, *self._links.free_in(link.size))
            yield Statement(about, text, *found[0], self._base, found[1], allows)

    def _couples(self, path: Path, check: Check) -> bool:
        """Whether a check is seen to be more than one condition for each dimension."""
        names = self._links.free_in(check.holds) if check.kind in ("fails", "silent") else []
        if not 2 <= len(names) <= _MOST_JOINT:
            return len(names) > _MOST_JOINT
        for name in ("", *names):
            if (path, name) not in self._truths:
                self._truths[path, name] = self._truths_at(path, self.sample, name)
        if _is_joint(check, [self._truths[path, name] for name in ("", *names)]):
            return True
        for pair in islice(combinations(names, 2), min(_MOST_PAIRS, self._grids_left)):
            self._grids_left -= 1
            grid = self._grid(check, pair)
            if _is_joint(check, [self._truths_at(path, grid, name) for name in ("", *names)]):
                return True
        return False

    def _truths_at(self, path: Path, points: Points, alone: str) -> "_Truths":
        """With `alone`, the other dimensions stay at the base."""
        sizes = self._links.completed({alone: points[alone]}) if alone else points
        return _Truths(path, sizes, ("fails", "zero"))

    def _grid(self, check: Check, names: tuple[str, ...]) -> Points:
        """The first sizes at which a side of the check changes, and fractions and multiples of the base's.

        Pairs with the same product are among them, which a random sample would miss.
        """
        lines = []
        for name in names:
            sizes = np.arange(1, SCANNED + 1)
            arrays = Arrays(self._links.completed({name: sizes}))
            left, right = (np.diff(arrays(side), prepend=-1) != 0 for side in (check.left, check.right))
            scaled = (_FACTORS * self._base[name]).astype(int).clip(1)
            lines.append(np.union1d(sizes[left | right][:_GRID], scaled))
        grids = np.meshgrid(*lines)
        return self._links.completed({name: grid.ravel() for name, grid in zip(names, grids, strict=True)})

    def _coupled(self, checks: list[tuple[Path, Check]], single: list[Statement]) -> Iterator[Statement]:
        """Those that shut out some size which meets all the conditions before them."""
        if not checks:
            return
        points = joined([self.sample, *(self.lines[name] for name in self._survey.free)], self._base)
        for statement in single:
            if statement.pattern and not statement.pattern.is_relative and statement.effect != "silent":
                points = _allowed_by(statement, points)
        if not count_of(points):
            return
        scan, told = self._space.scan(points, explore=False), set[str]()
        for path, check in checks:
            found = self._nearest_wrong(points, scan, check)
            if found and (text := self._relation(path, check)[0]) not in told:
                told.add(text)
                yield self._as_formula(path, check, *found)

    def _as_formula(
        self,
        path: Path,
        check: Check,
        effect: tuple[Effect, Check],
        bad: dict[str, int],
        simplify: bool = True,
    ) -> Statement:
        text, truth = self._relation(path, check, simplify)
        names = tuple(self._links.free_in(check.holds)) or tuple(self._links.free)
        branch = self._branch(check, bad)

        def allows(points: Points) -> Array:
            holds: Array = Arrays(points)(truth) != 0
            return holds | ~_Truths(path, points, ("branch",)).of(check)[0] if branch else holds

        exception = self._exception(lambda points: ~allows(points))
        if exception and simplify:  # perhaps only the simpler form has it
            whole = self._as_formula(path, check, effect, bad, simplify=False)
            if len(whole.text) <= _LONGEST and not self._exception(lambda points: ~whole.allows(points)):
                return whole
        text += branch or (_with_exception(exception) if exception else self._example(names, check))
        return Statement(names, text, *effect, self._base, bad, allows)

    def _branch(self, check: Check, bad: dict[str, int]) -> str:
        """A check that the base does not come to is no rule for all sizes."""
        if any(own.holds == check.holds for own in self._space.outcome(self._base).path.checks):
            return ""
        changed = [name for name, size in bad.items() if size != self._base[name]]
        return f", on the branch that is taken at {in_words(bad, changed)}"

    def _example(self, names: tuple[str, ...], check: Check) -> str:
        """An equation that rounds is easier to read with the stretch of sizes that it leaves."""
        *others, name = names
        if not others or name not in self.lines:
            return ""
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
        effects = [self._effect(outcome) for outcome in scan.outcomes]
        ranks = [
            (1 + (effect[0] != "fails")) if effect and _is_about(effect[1], outcome.failure, check) else 0
            for effect, outcome in zip(effects, scan.outcomes, strict=True)
        ]
        rank = scan.each(ranks)
        if not rank.any():
            return None
        distance = self._survey.distance(points)
        best = int(np.lexsort((distance, rank, rank == 0))[0])
        effect = effects[scan.which[best]]
        assert effect
        return effect, point_at(points, best)

    def _simplified(self, path: Path, check: Check, size: Size) -> Size:
        """For the sizes that get as far as the check, and are not broadcast on the way."""
        if not isinstance(size, Expr) or size.name:
            return size
        reached = _Truths(path, self.sample, ("fails", "branch", "silent")).of(check)[0]
        sample = {name: np.append(sizes[reached], path.point[name]) for name, sizes in self.sample.items()}
        symbols = self._space.dimensions.symbols
        return formulas.Simplifier(sample, [symbols[name] for name in self._links.free])(size)

    def _relation(self, path: Path, check: Check, simplify: bool = True) -> tuple[str, Size]:
        """The words for a check, and where they are true."""
        left, right = (
            self._simplified(path, check, side) if simplify else side for side in (check.left, check.right)
        )
        if check.kind in ("zero", "empty"):
            return formulas.relation(left, ">=", 1), relate(left, ">=", 1)
        if self._space.is_meant_to_stretch(check):
            return f"{formulas.relation(left, '==', right)}, or one of them is 1", check.holds
        if check.relation:
            return formulas.relation(left, check.relation, right), relate(left, check.relation, right)
        return formulas.written(self._simplified(path, check, check.holds)) or formulas.TOO_LONG, check.holds


def _allowed_by(statement: Statement, points: Points) -> dict[str, Array]:
    allowed = statement.allows(points)
    return {name: sizes[allowed] for name, sizes in points.items()}


def _with_exception(sizes: dict[str, int]) -> str:
    return f" (with exceptions, such as {in_words(sizes, sizes)})"


def _are_all(names: list[str], size: Size, points: Points) -> Array:
    wanted = Arrays(points)(size)
    alike: Array = np.all([points[name] == wanted for name in names], axis=0)
    return alike


def _is_joint(check: Check, truths: "list[_Truths]") -> bool:
    """Whether a check at the first sizes differs from it at the others, where one dimension changes alone."""
    reached, holds = zip(*(each.of(check) for each in truths), strict=True)
    return bool((np.all(reached, axis=0) & (holds[0] != np.all(holds[1:], axis=0))).any())


def _is_about(blamed: Check, failure: Check | None, check: Check | None) -> bool:
    return check is None or check.identity in (blamed.identity, failure and failure.identity)


class _Truths:
    """What the checks of one path come to at some sizes. Each is worked out when it is first needed."""

    def __init__(self, path: Path, points: Points, ending: tuple[str, ...]) -> None:
        self._arrays, self._ends = Arrays(points), np.full(count_of(points), np.inf)
        self._pending = [check for check in reversed(path.checks) if check.kind in ending]

    def of(self, check: Check) -> tuple[Array, Array]:
        """Where a run gets as far as a check, and where the check holds."""
        while self._pending and self._pending[-1].clock < check.clock:
            earlier = self._pending.pop()
            self._ends[(self._arrays(earlier.holds) == 0) & np.isinf(self._ends)] = earlier.clock
        return self._ends >= check.clock, self._arrays(check.holds) != 0
