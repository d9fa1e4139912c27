"""Find the first value that stands for one of the other file, and differs although its inputs agree.

A value without a link may only have been fused away there. So a pair counts once the other file's numbers,
put in place of ours, have made later values agree.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np

from onnxscope.base.summary import Summary
from onnxscope.base.tensors import Array
from onnxscope.base.walks import reached
from onnxscope.comparing import measure as closeness
from onnxscope.comparing.files.flow import Flow, has_floats, has_numbers, is_moved, operands, plain, unmoved
from onnxscope.comparing.files.links import Links
from onnxscope.comparing.files.replay import Replay
from onnxscope.comparing.matching import Match, is_uniform
from onnxscope.trace.content import Content
from onnxscope.trace.steps import Value

_DEEPEST = 40  # computing steps between the last values that agree and a pair
_MOST_PAIRS = 48  # that are put to the test
_MOST_RIVALS = 12  # for one value, of which the likeliest few are put to the test
_LIKELIEST = 3
_FARTHEST = 32  # values, that are computed again for one pair
_BEHIND_A_LAYER = 6  # and after a node with a large weight, which no fusion joins with much more
_LARGE = 2**16
_JUMP = 8  # by how much an error must grow in one node to be more than that node's rounding
_MOST_JUMPS = 4


@dataclass(frozen=True)
class Split:
    """Our value, and the other file's for it."""

    value: Value
    match: Match
    mends: Value | None = None  # a later value that was seen to agree, given the other file's numbers
    is_rounding: bool = False
    grows_into: Value | None = None  # if it differs by little: the first value that differs by too much


class Region:
    """The values of one file from which an output follows, back to those that agree."""

    def __init__(self, flow: Flow, outputs: list[Value], root_of: Callable[[Value], Value | None]) -> None:
        self.flow, self.root_of = flow, root_of
        found = set(reached(outputs, lambda value: () if root_of(value) else flow.before(value)))
        self.roots: dict[Value, frozenset[Value]] = {}  # for those that are near enough
        self.depths: dict[Value, int] = {}
        for value in (value for value in flow.values if value in found):
            before = [] if root_of(value) else flow.before(value)
            depth = max((self.depths[each] for each in before), default=0)
            self.depths[value] = depth + (bool(before) and not is_moved(value))
            if root := root_of(value):
                self.roots[value] = frozenset([root])
            elif self.depths[value] <= _DEEPEST:
                self.roots[value] = frozenset().union(*(self.roots[each] for each in before))


class Search:
    def __init__(self, links: Links, outputs: list[Value]) -> None:
        """`outputs` are ours that differ."""
        self._links, self._outputs, self._replay = links, outputs, Replay(links.ours)
        self._known = {unmoved(link.other) for link in links.found.values() if link.is_sound}
        self._twice: dict[Value, Value | None] = {}
        self._harmless = links.harmless()
        self._open = [value for value in outputs if not self._is_explained(value)]
        self.ours = Region(links.ours, self._open, self._our_root)
        self.theirs = Region(links.theirs, [links.outputs[value] for value in self._open], self._their_root)

    def _is_explained(self, output: Value) -> bool:
        """Whether their output is the value that ours has a sound link to, or has its numbers."""
        links = self._links
        link, other = links.found.get(output), links.outputs[output]
        if not (link and link.is_sound):
            return False
        error = links.measured(output, other).error
        is_linked = plain(link.other) is plain(other) and other.shape == output.shape
        return is_linked or error <= 2 * link.error < math.inf

    def _our_root(self, value: Value) -> Value | None:
        return self._their_root(self._links.found[value].other) if self._links.is_sound(value) else None

    def _their_root(self, other: Value) -> Value | None:
        """The first of their values that has these numbers, if we have them too."""
        other = unmoved(other)
        if other not in self._twice:
            alike = self._by_range.get(self._range(other), []) if other.is_tensor else []
            read = self._links.matcher.read
            same = (
                each
                for each in alike[:_MOST_RIVALS]
                if each is other or np.array_equal(read(each), read(other))
            )
            self._twice[other] = next(same, other if other in self._known else None)
        return self._twice[other]

    def _range(self, other: Value) -> object:
        return other.shape, self._links.theirs.trace.summary(other)

    @cached_property
    def _by_range(self) -> dict[object, list[Value]]:
        found: dict[object, list[Value]] = {}
        for other in sorted(self._known, key=lambda value: value.at):
            summary = self._links.theirs.trace.summary(other)
            if other.is_tensor and summary.low != summary.high:
                found.setdefault(self._range(other), []).append(other)
        return found

    def split(self) -> Split | None:
        if not self._open:
            return self._in_rounding()
        unproven = None
        for value, match in islice(self._pairs(), _MOST_PAIRS):
            self._links.pause_if_asked()
            if mended := self._mended(value, match):
                return self._to_the_end_of_a_fusion(Split(value, match, mended))
            if not unproven and self._are_in_one_place(value, match.value):
                unproven = Split(value, match)
        return unproven or self._at_an_output()

    def _to_the_end_of_a_fusion(self, split: Split) -> Split:
        """A node that keeps their numbers, as a Relu after a Relu does, may be a part of their fused one."""
        links, value, other = self._links, split.value, split.match.value
        if _operator(value) == _operator(unmoved(other)) or split.match.error == math.inf:
            return split
        array, last = links.matcher.laid_out(split.match, value.shape), value
        for result, content in islice(self._replay.after(value, array), 1, None):
            is_next = result.step and links.ours.following(last) == [result] and not links.is_sound(result)
            if not (result.step and is_next) or result.step.op in links.theirs.uses(other):
                break
            if not np.array_equal(self._read(content), array):
                break
            last = result
            value = value if is_moved(result) else result
        match = replace(split.match, error=links.matcher.error(split.match, links.read(value)))
        return replace(split, value=value, match=match)

    def _at_an_output(self) -> Split | None:
        """One of the two files ends with numbers that the other has too, or no feed's numbers count."""
        for value in self._open:
            other = self._links.outputs[value]
            if self._links.is_sound(value) or value not in self._links.ours.data:
                return Split(value, self._links.measured(value, other), value)
        return None

    def _pairs(self) -> Iterator[tuple[Value, Match]]:
        """In the order of our steps. Those values come last from which one that agrees has followed."""
        links = self._links
        values = [v for v in self.ours.roots if v.step and has_numbers(v) and not links.is_sound(v)]
        for value in sorted(values, key=lambda value: value in self._harmless):
            if not value.sources:
                yield from ((value, match) for match in self._rivals(value))

    def _rivals(self, value: Value) -> list[Match]:
        """Their values that follow from the same place, the likeliest first."""
        links, roots, uses = self._links, self.ours.roots[value], self._links.ours.uses(value)
        latest, depth = max(roots, key=lambda root: root.at, default=None), self.ours.depths[value]
        near = [
            other
            for other, theirs in self.theirs.roots.items()
            if has_numbers(other)
            and has_floats(other) == has_floats(value)
            and (self.theirs.depths[other] or is_moved(value) or not uses or uses & links.theirs.uses(other))
            and (latest in theirs or (theirs and theirs < roots) or theirs == roots)
            and (other.content.count == value.content.count or _operator(other) == _operator(value))
        ]

        def unlikeness(other: Value) -> tuple[bool, bool, bool, bool, int]:
            return (
                links.theirs.uses(other) != uses,
                other.shape != value.shape,
                self.theirs.roots[other] != roots,
                _operator(other) != _operator(value),
                abs(self.theirs.depths[other] - depth),
            )

        ranks = {other: unlikeness(other) for other in near}
        array, ranked = links.read(value), sorted(near, key=ranks.__getitem__)[:_MOST_RIVALS]
        matches = [links.matcher.nearest_layout(other, array) for other in ranked]
        matches = [
            match for match in matches if match.error > links.bound or match.value.shape != value.shape
        ]
        if is_moved(value):  # its operand was put to the test, unless that agrees
            matches = matches if links.is_sound(links.ours.before(value)[0]) else []
        nearest = sorted(matches, key=lambda match: match.error)[:1]
        return list(dict.fromkeys([*matches[: _LIKELIEST - 1], *nearest]))

    def _mended(self, value: Value, match: Match) -> Value | None:
        """The first later value that agrees once ours is replaced, and has not before."""
        links, other = self._links, match.value
        array = links.matcher.laid_out(match, value.shape)
        if value.shape != other.shape and _operator(value) == _operator(other) and not match.error < math.inf:
            array = links.matcher.read(other)
        near = islice(reached([other], links.theirs.following), 4 * _FARTHEST)
        later = [each for each in near if each in self.theirs.depths and has_numbers(each)]
        left = _FARTHEST
        for result, content in self._replay.after(value, array):
            if self._agrees(content, self._wanted(value, result, content, later), value):
                return result
            left -= not is_moved(result) and result in links.ours.data
            if result is not value and _reads_a_large_weight(result):
                left = min(left, _BEHIND_A_LAYER)
            if left <= 0:
                break
        return None

    def _wanted(self, value: Value, result: Value, content: Content, later: list[Value]) -> list[Value]:
        """With which of their values it would be news for a result to agree. `later` starts at the pair."""
        links = self._links
        if result in self._open:
            return [each for each in later if each is links.outputs[result] and each.shape == content.shape]
        if result not in self.ours.depths or links.is_sound(result):
            return []
        if _is_condition(links.ours, result):  # what follows from it cannot be computed again
            return [each for each in later if _is_condition(links.theirs, each)]
        if result is value or is_moved(result):
            return []
        news = [e for e in later if unmoved(e) is not unmoved(later[0]) and not self._their_root(e)]
        summary = content.summary
        is_telling = summary.low != summary.high if summary else not is_uniform(self._read(content))
        return [each for each in news if is_telling or _operator(each) == _operator(result)]

    def _read(self, content: Content) -> Array:
        return np.asarray(self._links.ours.trace.read_content(content))

    def _agrees(self, content: Content, wanted: list[Value], replaced: Value) -> bool:
        links = self._links
        bound = max(links.bound, min(_JUMP * links.drift.get(replaced, 0), closeness.FAR_APART))
        alike = [each for each in wanted if each.content.count == content.count]
        alike = [each for each in alike if _reach_alike(content.summary, links.theirs.trace.summary(each))]
        among = {*reached(alike, _aliased)}
        return bool(alike and links.matcher.find(self._read(content), alike[0].at, bound, among))

    def _are_in_one_place(self, value: Value, other: Value) -> bool:
        links = self._links
        is_kin = all(map(links.is_sound, links.ours.before(value))) and other in links.kin(value)
        return is_kin and value not in self._harmless and links.ours.uses(value) == links.theirs.uses(other)

    def _in_rounding(self) -> Split | None:
        """Each node on the way agrees or has a twin. Either a small difference has grown, or rounding has."""
        links = self._links
        before = set(reached(self._outputs, links.ours.before))
        way = [v for v in links.ours.values if v in before and v.step and links.is_sound(v) and not v.sources]
        first = next((value for value in way if links.found[value].error > links.bound), None)
        if first is None:
            return None
        jumps = [
            (v, links.found[v].match) for v in self._jumps([each for each in way if each.at <= first.at])
        ]
        for value, match in (*islice(self._faded(first), _MOST_JUMPS), *jumps[:_MOST_JUMPS]):
            if value is first or self._mends(value, match, first):
                return Split(value, match, first, grows_into=first)
        return None if jumps else Split(first, links.found[first].match, is_rounding=True)

    def _mends(self, value: Value, match: Match, later: Value) -> bool:
        links = self._links
        for result, content in self._replay.after(value, links.matcher.laid_out(match, value.shape)):
            links.pause_if_asked()
            if result is later:
                error = links.matcher.error(links.found[later].match, self._read(content))
                return error <= min(links.bound, links.found[later].error / 2)
            if result.at > later.at:
                break
        return False

    def _faded(self, first: Value) -> Iterator[tuple[Value, Match]]:
        """Values that differ in one place of both files, although later ones are within the tolerance."""
        links = self._links
        before = set(reached([first], links.ours.before))
        for value in links.ours.values:
            given = links.ours.before(value) if value in before and value not in links.found else []
            if given and all(map(links.is_sound, given)) and has_floats(value) and not is_moved(value):
                near = links.theirs.following(links.found[given[0]].other)
                free = [each for each in near if each not in links.taken and each.shape == value.shape]
                alike = [each for each in free if links.theirs.uses(each) == links.ours.uses(value)]
                yield from [(value, links.measured(value, alike[0]))] if len(alike) == 1 else []

    def _jumps(self, way: list[Value]) -> Iterator[Value]:
        """The results of other nodes than theirs, which agree, but by far less than their operands."""
        links = self._links
        for value in way:
            link, rounding = links.found[value], closeness.epsilon(value.dtype) if value.is_tensor else 0
            least = max(rounding, closeness.epsilon(link.other.dtype) if link.other.is_tensor else 0)
            has_jumped = link.error > _JUMP * max(links.drift[value], least)
            if has_jumped and not (link.other in links.kin(value) and links.does_the_same(value, link.other)):
                yield value


def _operator(value: Value) -> str:
    return value.step.spec.kind if value.step else ""


def _reads_a_large_weight(value: Value) -> bool:
    return any(each.is_literal and each.content.count >= _LARGE for each in operands(value))


def _reach_alike(ours: Summary | None, theirs: Summary) -> bool:
    """Most values need not be read, since their largest numbers are far apart."""
    if not (ours and ours.high and theirs.high):
        return True
    size = max(abs(end) for end in (ours.low, ours.high, theirs.low, theirs.high) if end is not None)
    return abs(ours.high - theirs.high) <= closeness.FAR_APART * size


def _aliased(value: Value) -> tuple[Value, ...]:
    return value.sources if value.role == "alias" else ()


def _is_condition(flow: Flow, value: Value) -> bool:
    return any(each.step and each.step.inner and value not in each.sources for each in flow.following(value))
