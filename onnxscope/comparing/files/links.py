"""Find for each value of one trace the value that stands for it in the other.

Two steps are *twins* if they do the same to the same operands, whatever rounding has made of those. Where a
step has no twin, its numbers are looked for. A name only chooses between places that structure allows.
"""

import math
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from onnxscope.base.tensors import Array
from onnxscope.base.walks import reached
from onnxscope.comparing import measure as closeness
from onnxscope.comparing.files import borders, nodes
from onnxscope.comparing.files.flow import (
    Flow,
    has_floats,
    has_numbers,
    is_copy,
    iterations,
    operands,
    plain,
    unmoved,
)
from onnxscope.comparing.kinds import HaltedError
from onnxscope.comparing.matching import Match, Matcher, is_uniform
from onnxscope.model import passing
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace

_COMMUTING = {"Add", "And", "Equal", "Max", "Min", "Mul", "Or", "Sum"}
_GROWTH = 4  # how much of its operands' rounding a result may have, and still be found
NEAR = 64  # values, that are searched backwards from one
_MOST_TWINS = 16  # candidates for one step


@dataclass(frozen=True)
class Link:
    match: Match
    is_sound: bool  # nothing but rounding lies between the two

    @property
    def other(self) -> Value:
        return self.match.value

    @property
    def error(self) -> float:
        return self.match.error


class Links:
    """Making it finds the sound links. `behind.py` adds those at a difference and after it."""

    def __init__(
        self,
        ours: Trace,
        theirs: Trace,
        tolerance: closeness.Tolerance,
        memory: int,
        halt: threading.Event | None = None,
    ) -> None:
        self.ours, self.theirs, self.bound = Flow(ours), Flow(theirs), tolerance.whole
        self.matcher, self._own = (Matcher(trace, tolerance, memory // 2) for trace in (theirs, ours))
        self.found: dict[Value, Link] = {}
        self.drift: dict[Value, float] = {}  # the rounding that a value's operands came with
        self.outputs = dict(borders.paired_outputs(ours, theirs))
        self._halt = halt or threading.Event()
        self.taken: set[Value] = set()
        self._equal: dict[tuple[object, object], bool] = {}
        self._readers: dict[Value, dict[object, list[Step]]] = {}
        self._reached = -1  # their step of the latest link
        for value, other in borders.paired_inputs(ours, theirs):
            match = self.measured(value, other)
            self.add(value, Link(match, match.error <= self.bound))
        self.have_the_same_feeds = all(link.is_sound for link in self.found.values())
        for value in self.unlinked():
            self.drift[value] = max(map(self._carried, self.ours.before(value)), default=0)
            self.add(value, self._twin(value) or self._by_numbers(value))

    def unlinked(self) -> Iterator[Value]:
        for value in self.ours.values:
            self.pause_if_asked()
            if value in self.ours.data and value not in self.found:
                yield value

    def pause_if_asked(self) -> None:
        if self._halt.is_set():
            raise HaltedError

    def add(self, value: Value, link: Link | None) -> None:
        if link:
            self.found[value] = link
            self.taken.add(link.other)
            self._reached = link.other.at

    def _carried(self, value: Value) -> float:
        link = self.found.get(value)
        return link.error if link and link.is_sound else self.drift.get(value, 0)

    def is_sound(self, value: Value) -> bool:
        return value in self.found and self.found[value].is_sound

    def harmless(self) -> set[Value]:
        """The values from which floats have been computed that agree."""
        sound = (value for value, link in self.found.items() if link.is_sound and has_floats(value))
        return set(
            reached((v for v in sound if v.step and v.step.op not in passing.PICKING), self.ours.before)
        )

    # Numbers

    def read(self, value: Value) -> Array:
        return self._own.read(value)

    def measured(self, value: Value, other: Value, roughly: bool = False) -> Match:
        """Each as it is laid out. `roughly` saves reading the scales, for values that are known to differ."""
        if value.content.identity == other.content.identity:
            return Match(other)
        ours, theirs = self.read(value), self.matcher.read(other)
        if not (has_numbers(value) and has_numbers(other)):
            return Match(other, None, math.inf if closeness.difference(ours, theirs, self.bound, "") else 0)
        if value.shape != other.shape:
            return Match(other, None, math.inf)
        error = closeness.error(ours, theirs) if roughly else self.matcher.error(Match(other), ours)
        return Match(other, None, error)

    def _by_numbers(self, value: Value) -> Link | None:
        if not has_numbers(value):
            return None
        array = self.read(value)
        if is_uniform(array) and not (array.size == 1 and has_floats(value) and array.item() not in (0, 1)):
            return None
        bound = max(self.bound, min(_GROWTH * self.drift[value], closeness.FAR_APART))
        match = self.matcher.find(array, self._reached, bound, self.theirs.data)
        return Link(match, True) if match and not self._goes_back(value, match.value) else None

    def _goes_back(self, value: Value, other: Value) -> bool:
        """Whether their value comes before our operands' counterparts. The numbers then agree by chance."""
        linked = [unmoved(self.found[each].other) for each in self.ours.before(value) if each in self.found]
        other = unmoved(other)
        is_early = other not in linked and any(other.at < each.at for each in linked)
        return is_early and other in islice(reached(linked, self.theirs.before), NEAR)

    # Structure

    def _twin(self, value: Value) -> Link | None:
        """A step of the same operator, on operands that agree, which agrees or does the very same."""
        if not all(map(self.is_sound, self.ours.before(value))):
            return None
        doubtful = None
        for other in self.kin(value):
            if is_copy(value) and value.shape != other.shape:
                continue
            match = self.measured(value, other)
            if match.error <= max(self.matcher.tolerance, min(self.drift[value], self.bound)):
                return Link(match, True)
            if not doubtful and self.does_the_same(value, other) and not self._overflows(value, match):
                doubtful = Link(match, True)
        return doubtful or self._as_its_operand(value)

    def _as_its_operand(self, value: Value) -> Link | None:
        link = self.found.get(operands(value)[0]) if is_copy(value) else None
        if link is None or not has_numbers(value):
            return link
        match = self.matcher.nearest_layout(link.other, self.read(value))
        return None if self._overflows(value, match) else Link(match, True)

    def _overflows(self, value: Value, match: Match) -> bool:
        """The same node in a narrower type gives an Inf. That is more than rounding."""
        is_converted = value.content.element != match.value.content.element
        return is_converted and math.isinf(match.error) and math.isfinite(self.drift[value])

    def kin(self, value: Value) -> list[Value]:
        """The values that the same operator makes of the same data, the likeliest first."""
        step = value.step
        if step and not value.sources:
            results = (each.results[value.slot : value.slot + 1] for each in self.kin_steps(step))
            return [other for found in results for other in found if other]
        sources = [self.found[each].other for each in operands(value) if each in self.found]
        near = self.theirs.following(sources[0]) if sources else []
        wanted = (value.role, step and step.op, value.slot, iterations(value))
        alike = (each for each in near if each.role == value.role and each not in self.taken)
        found = (e for e in alike if (e.role, e.step and e.step.op, e.slot, iterations(e)) == wanted)
        return [each for each in islice(found, _MOST_TWINS) if self._has_the_same_data(value, each)]

    def kin_steps(self, step: Step) -> list[Step]:
        links = (self.found.get(each) for each in step.inputs if each in self.ours.data)
        if link := next(filter(None, links), None):
            near = self._readers_of(link.other).get((step.spec.kind, *iterations(step)), [])
        else:
            near = self._sources.get((step.spec.kind, *iterations(step)), [])
        found = [each for each in near if self._reads_the_same(step, each)]
        found.sort(key=lambda each: (not self.taken.isdisjoint(each.outputs), each.node != step.node))
        return found[:_MOST_TWINS]

    def _readers_of(self, other: Value) -> dict[object, list[Step]]:
        if (key := plain(other)) not in self._readers:
            self._readers[key] = _by_kind(self.theirs.readers(other))
        return self._readers[key]

    @cached_property
    def _sources(self) -> dict[object, list[Step]]:
        """Their steps that read no data, and still make some or fail."""
        steps = (step for step in self.theirs.trace.steps if step.spec.is_random or step.failure)
        return _by_kind(step for step in steps if self.theirs.data.isdisjoint(step.inputs))

    def _reads_the_same(self, step: Step, other: Step) -> bool:
        return self.operand_pairs(step, other) is not None

    def operand_pairs(self, step: Step, other: Step) -> list[tuple[Value | None, Value | None]] | None:
        """The operands that are no data, side by side. None unless the data is the same."""
        count = max(len(step.operands), len(other.operands))
        ours, theirs = ([*each.operands, *[None] * (count - len(each.operands))] for each in (step, other))
        for order in (theirs, theirs[::-1]) if step.op in _COMMUTING else (theirs,):
            pairs = list(zip(ours, order, strict=True))
            data = [(a, b) for a, b in pairs if a in self.ours.data or b in self.theirs.data]
            if all(a and b and self.stands_for(a, b) for a, b in data):
                return [pair for pair in pairs if pair not in data and pair != (None, None)]
        return None

    def _has_the_same_data(self, value: Value, other: Value) -> bool:
        ours, theirs = self.ours.before(value), self.theirs.before(other)
        return len(ours) == len(theirs) and all(map(self.stands_for, ours, theirs))

    def stands_for(self, value: Value, other: Value) -> bool:
        """Whether a node may read one in place of the other. A file may hold the same numbers twice."""
        link = self.found.get(value)
        if link is None:
            return False
        if plain(link.other) is plain(other):
            return value.shape == other.shape or not link.is_sound
        return link.is_sound and value.shape == other.shape and self._are_alike(value, other, link)

    def _are_alike(self, value: Value, other: Value, link: Link) -> bool:
        is_moved = unmoved(link.other) is unmoved(other)
        if not (is_moved or self.theirs.trace.summary(other) == self.theirs.trace.summary(link.other)):
            return False
        return self.measured(value, other).error <= max(self.bound, link.error)

    def does_the_same(self, value: Value, other: Value) -> bool:
        """For a value and one of its kin: whether attributes and weights are the same too."""
        step, theirs = value.step, other.step
        if value.sources or not (step and theirs):
            return value.shape == other.shape or not all(map(self.is_sound, self.ours.before(value)))
        if nodes.version(step.spec) != nodes.version(theirs.spec) or any(
            nodes.attributes(step.spec, theirs.spec)
        ):
            return False
        if step.spec.bodies and step.spec.proto.attribute != theirs.spec.proto.attribute:  # it ran whole
            return False
        pairs = self.operand_pairs(step, theirs)
        return pairs is not None and all(a and b and self.are_equal(a, b) for a, b in pairs)

    def are_equal(self, value: Value, other: Value) -> bool:
        key = (value.content.identity, other.content.identity)
        if key[0] == key[1]:
            return True
        if value.shape != other.shape or not (value.is_tensor and other.is_tensor):
            return False
        if key not in self._equal:
            self._equal[key] = nodes.are_equal(self.ours.trace.read(value), self.theirs.trace.read(other))
        return self._equal[key]


def _by_kind(steps: Iterable[Step]) -> dict[object, list[Step]]:
    found: dict[object, list[Step]] = {}
    for step in steps:
        found.setdefault((step.spec.kind, *iterations(step)), []).append(step)
    return found
