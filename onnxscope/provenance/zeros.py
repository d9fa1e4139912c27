"""Follow a zero back, as an axis and as a number, to where it was born."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import final

from onnxscope.base.walks import reached, way_from, ways_back
from onnxscope.operators.terms import Ref, empty_axes
from onnxscope.provenance.links import Provenance, guards
from onnxscope.trace.steps import Step


@final
@dataclass(frozen=True)
class Trail:
    """The way of a zero to some place."""

    origin: Ref  # the earliest empty axis, or if there is none, the number that first was 0
    path: list[Ref]  # from the origin to that place
    births: list[Ref]  # every birth that reaches the place, the origin first


class Zeros:
    def __init__(self, provenance: Provenance) -> None:
        self.provenance = provenance
        self._carriers: dict[Ref, list[Ref]] = {}
        self._static: dict[Ref, bool] = {}

    def carriers(self, ref: Ref) -> list[Ref]:
        """The zeros that this one inherits from."""
        if ref not in self._carriers:
            found = self.provenance.link(ref).carriers()
            if guards(ref.value) and found and self.is_static(found[0]):
                # A constant empty result is not the cause. What made the If or the Loop return it is.
                idle = ref.value.step and ref.value.step.op == "Loop" and not ref.value.step.inner
                trips = [g for g in guards(ref.value)[:1] if idle and self.provenance.link(g).number == 0]
                found = self._tested(guards(ref.value)) or trips or found
            self._carriers[ref] = found
        return self._carriers[ref]

    def is_static(self, ref: Ref) -> bool:
        """Whether it is zero whatever the feeds are."""
        if ref not in self._static:
            behind = self.provenance.ways([ref], lambda link: link.carriers() or link.sources)
            self._static[ref] = not any(source.value.role == "input" for source in behind)
        return self._static[ref]

    def _tested(self, conditions: Iterable[Ref]) -> list[Ref]:
        """The empty axes that conditions were computed from: `if len(boxes) == 0: return empty`."""

        def sources(ref: Ref) -> list[Ref]:
            link = self.provenance.link(ref)
            return [*link.sources, *link.inherits]

        behind = reached(
            (source for condition in conditions for source in sources(condition)),
            lambda ref: sources(ref) if ref.kind == "element" else (),
        )
        tested = [ref for ref in behind if ref.kind != "element"]
        found = [
            axis for ref in tested for axis in empty_axes(ref.value) if ref.kind == "data" or axis == ref
        ]
        return sorted(found, key=lambda ref: (ref.value.at, ref.value.slot, ref.at))

    def parents(self, ref: Ref) -> Iterator[Ref]:
        """The nearest empty axes that it inherits from, looking through numbers."""
        pending, seen = list(self.carriers(ref)), set()
        while pending:
            carrier = pending.pop()
            if carrier.kind == "axis" and carrier.value.is_tensor:
                yield carrier
            elif carrier not in seen:
                seen.add(carrier)
                pending += self.carriers(carrier)

    def is_birth(self, ref: Ref) -> bool:
        return next(self.parents(ref), None) is None

    def births(self, step: Step) -> list[Ref]:
        empty = (ref for value in step.outputs if value.is_tensor for ref in empty_axes(value))
        return list(filter(self.is_birth, empty))

    def trail(self, starts: Iterable[Ref]) -> Trail | None:
        towards = ways_back(starts, self.carriers)
        births = [ref for ref in towards if ref.kind == "axis" and ref.value.is_tensor and self.is_birth(ref)]
        ends = births or [ref for ref in towards if not self.carriers(ref)]
        if not ends:
            return None
        if len(ends) > 1:  # a placeholder that is always empty, such as an accumulator, explains nothing
            ends.sort(key=lambda ref: (self.is_static(ref), ref.value.at, ref.at))
            is_static = self.is_static(ends[0])
            births = [ref for ref in ends if ref.kind == "axis" and self.is_static(ref) == is_static]
        return Trail(ends[0], way_from(ends[0], towards), births)
