"""Link the values at a difference and after it, where no numbers agree and only structure can tell."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from itertools import islice

from onnxscope.base.tensors import Array
from onnxscope.base.walks import reached
from onnxscope.comparing import measure as closeness
from onnxscope.comparing.files.flow import has_floats, is_copy, is_moved, iterations, operands, plain, unmoved
from onnxscope.comparing.files.links import NEAR, Link, Links
from onnxscope.comparing.matching import Match, is_uniform
from onnxscope.trace.steps import Step, Value

_FEWEST = 16  # numbers, of a weight that tells its reader from all others


class Behind:
    def __init__(self, links: Links) -> None:
        self._links, self._found, self._ours, self._theirs = links, links.found, links.ours, links.theirs

    def extend(self, seen: Iterable[tuple[Value, Match]] = ()) -> None:
        """`seen` are values that are known to stand for each other, although they differ."""
        for value, match in seen:
            self._links.add(value, Link(match, False))
        for value, other in self._links.outputs.items():
            if value not in self._found or plain(self._found[value].other) is not plain(other):
                match = self._links.measured(value, other)
                self._links.add(value, Link(match, match.error <= self._links.bound))
            else:
                self._found[value] = replace(self._found[value], match=self._links.measured(value, other))
        for value in self._links.unlinked():
            if found := self._follower(value) or self._namesake(value) or self._in_its_place(value):
                self._links.add(value, Link(self._links.measured(value, found, roughly=True), False))
        self._drop_other_forms()
        self._link_constants()

    def step_for(self, step: Step) -> Step | None:
        """Their step in the place of one that has no linked result, as where one of the two has failed."""
        free = [each for each in self._links.kin_steps(step) if self._links.taken.isdisjoint(each.outputs)]
        named = (self._steps.get((name, *iterations(step))) for name in step.spec.outputs if name)
        namesake = None if self._names_mislead else next(filter(None, named), None)
        namesake = namesake if namesake and namesake.op == step.op else None
        return namesake if namesake in free or len(free) != 1 else free[0]

    @cached_property
    def _steps(self) -> dict[tuple[object, ...], Step]:
        steps = self._theirs.trace.steps
        return {(name, *iterations(step)): step for step in steps for name in step.spec.outputs}

    def _follower(self, value: Value) -> Value | None:
        """The same node, on operands that stand for each other, or the one reader of the same weight."""
        if twin := next(
            (other for other in self._links.kin(value) if self._links.does_the_same(value, other)), None
        ):
            return twin
        if is_copy(value) and (link := self._found.get(operands(value)[0])):
            return self._namesake(value) or (link.other if link.other.shape == value.shape else None)
        step = value.step
        if not step or value.sources or step.path:
            return None
        for weight in step.inputs:
            if weight.is_literal and has_floats(weight) and weight.content.count >= _FEWEST:
                found = self._readers_of_the_same(step, weight)
                results = [r for each in found for r in each.results[value.slot : value.slot + 1] if r]
                if (
                    len(results) == 1
                    and results[0].shape == value.shape
                    and self._is_used_alike(value, *results)
                ):
                    return results[0]
        return None

    def _readers_of_the_same(self, step: Step, weight: Value) -> list[Step]:
        array = self._ours.trace.read(weight)
        if is_uniform(array) or len(self._ours.readers(weight)) > 1:
            return []
        alike = self._weights.get((weight.shape, _start(array)), [])
        readers = (
            each
            for other in alike
            if self._links.are_equal(weight, other)
            for each in self._theirs.readers(other)
        )
        return [each for each in readers if each.spec.kind == step.spec.kind]

    @cached_property
    def _weights(self) -> dict[object, list[Value]]:
        found: dict[object, list[Value]] = {}
        for value in self._theirs.values:
            is_unread = any(
                self._links.taken.isdisjoint(each.outputs) for each in self._theirs.readers(value)
            )
            if value.is_literal and has_floats(value) and value.content.count >= _FEWEST and is_unread:
                key = (value.shape, _start(self._theirs.trace.read(value)))
                found.setdefault(key, []).append(value)
        return found

    def _namesake(self, value: Value) -> Value | None:
        """Converters and quantizers keep names. One counts if both values follow from the same place."""
        other = self._by_name.get((value.name, *iterations(value)))
        if not (other and value.step and other.step) or self._names_mislead:
            return None
        if value.shape != other.shape and value.step.op != other.step.op:
            return None
        back = islice(reached([value], lambda v: () if v in self._found else self._ours.before(v)), NEAR)
        places = {unmoved(self._found[each].other) for each in back if each in self._found}
        if places.isdisjoint(islice(reached(self._theirs.before(other), self._theirs.before), NEAR)):
            return None
        return other

    @cached_property
    def _by_name(self) -> dict[tuple[object, ...], Value]:
        return {(value.name, *iterations(value)): value for value in self._theirs.values if value.step}

    @cached_property
    def _names_mislead(self) -> bool:
        """Whether a name is seen to mean another value there. Exporters count their names up."""
        links = self._links
        for value, link in self._found.items():
            other = self._by_name.get((value.name, *iterations(value)))
            if (
                not (other and value.step and link.is_sound)
                or link.error > closeness.Tolerance("float32", 1).local
            ):
                continue
            is_elsewhere = unmoved(other) is not unmoved(link.other) and other not in links.outputs.values()
            if is_elsewhere and links.measured(value, other, roughly=True).error > closeness.FAR_APART:
                return True
        return False

    def _in_its_place(self, value: Value) -> Value | None:
        """The only node of that operator that reads the same data, if the same operators go on with it."""
        free = [
            e for e in self._links.kin(value) if e not in self._links.taken and self._is_used_alike(value, e)
        ]
        if len(free) != 1:
            return None
        is_first = all(map(self._links.is_sound, self._ours.before(value)))
        # After a difference, no numbers tell another layout from a fault.
        return free[0] if is_first or (free[0].shape == value.shape and not is_moved(value)) else None

    def _is_used_alike(self, value: Value, other: Value) -> bool:
        return self._ours.uses(value) == self._theirs.uses(other)

    def _drop_other_forms(self) -> None:
        """Other nodes may make up for a difference, as where one file scales the keys and one the scores."""
        dropped, harmless = set[Value](), self._links.harmless()
        for value in reversed(self._ours.values):
            if (
                value in self._found
                and not self._links.is_sound(value)
                and value not in self._links.outputs
                and value.step
            ):
                later = [each for each in self._ours.following(value) if each in self._ours.data]
                is_lost = value in harmless and any(each not in self._found for each in later)
                if is_lost or any(each in dropped or self._makes_up(each) for each in later):
                    dropped.add(value)
        for value in dropped:
            del self._found[value]

    def _makes_up(self, value: Value) -> bool:
        if not self._links.is_sound(value):
            return False
        return not any(self._links.does_the_same(value, other) for other in self._links.kin(value))

    def _link_constants(self) -> None:
        """What is no data stands for what the same node reads there. Going backwards reaches all of it."""
        for value in reversed(self._ours.values):
            link, step = self._found.get(value), value.step
            other = link and plain(link.other).step
            if not (link and step and other) or value.sources or step.spec.kind != other.spec.kind:
                continue
            for ours, theirs in zip(step.operands, other.operands, strict=False):
                if ours and theirs and ours.step and ours not in self._ours.data and ours not in self._found:
                    self._link_constant(ours, theirs, is_harmful=link.error > self._links.bound)

    def _link_constant(self, ours: Value, theirs: Value, is_harmful: bool) -> None:
        """Two that differ may say the same, as the targets [2,-1] and [0,6] of a Reshape do."""
        is_equal, made = self._links.are_equal(ours, theirs), plain(theirs).step
        if is_equal or (is_harmful and made and ours.step and made.op == ours.step.op):
            self._found[ours] = Link(self._links.measured(ours, theirs, roughly=True), is_equal)


def _start(weight: Array) -> bytes:
    return weight.ravel()[:_FEWEST].tobytes()
