"""Pick, by the shape formulas alone, the slips whose undoing lets a failing model get to its end."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, islice
from operator import itemgetter, mul
from typing import Any

from onnxscope.base.walks import reached
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.model.graph import Node
from onnxscope.provenance.running import is_malformed
from onnxscope.repair.local.slips import Exchange, Slip, slips_of, window_slips
from onnxscope.sizing.replay import Replay
from onnxscope.trace.steps import Step
from onnxscope.trials.runner import Runner

_FARTHEST = 400  # steps before the symptom
_MOST_RULES = 6000  # that are applied, beyond those of one walk
_SCRAMBLING = 2.75  # of doubt: a Reshape that is made to move axes stands in for a missing Transpose
_NEAREST = 4  # like nodes before a later failure, which may have the same slip


@dataclass(frozen=True)
class Suspect:
    step: Step
    slip: Slip
    twins: tuple[Node, ...]  # the nodes in other layers that have the same slip, and must be changed too
    doubt: float  # the lower, the likelier

    @property
    def nodes(self) -> tuple[Node, ...]:
        return (self.step.spec, *self.twins)

    @property
    def is_corroborated(self) -> bool:
        """Whether its twins or the file's annotations speak for it."""
        return self.doubt < self.slip.size - 0.5


class Screening:
    def __init__(self, evidence: Evidence, symptom: Step, runner: Runner) -> None:
        self._evidence, self._symptom, self._runner = evidence, symptom, runner
        self.replay = Replay(evidence.trace)
        self._contexts: dict[Node, object] = {}

    def suspects(self) -> list[Suspect]:
        """The likeliest first. There are none if the formulas do not see the failure."""
        replay, failing = self.replay, self.replay.places.get(self._symptom.spec)
        if failing is None or any(map(is_malformed, self._evidence.failures)):  # a Constant has no place
            return []
        if replay.reach({}) > failing:
            return []
        found = []
        for distance, step, slip in self._slips():
            before = replay.worked_out
            if (twins := self._twins_needed(step.spec, slip, failing)) is not None:
                found.append(Suspect(step, slip, twins, self._doubt(step, slip, twins) + distance / 1000))
            self._runner.walked(replay.worked_out - before)
            if replay.worked_out > _MOST_RULES + replay.end:
                break
        return sorted(found, key=lambda suspect: suspect.doubt)

    def _slips(self) -> Iterator[tuple[int, Step, Slip]]:
        def makers(step: Step) -> list[Step]:
            read = step.inputs[:1] if step is self._symptom and self._is_about_data() else step.inputs
            made = (value.step for value in (*read, *step.related) if not value.is_literal)
            return [maker for maker in made if maker and maker.frame is step.frame]

        sides = [
            side for c in self._evidence.conflicts(self._symptom)[:1] for side in (c.left, c.right) if side
        ]
        sizes = [side.number for side in sides if isinstance(side.number, int)]
        # Against a fixed size, another stride or padding would only make up for an input of the wrong size.
        behind = self._evidence.provenance.feeds_behind
        both_vary = len(sides) == 2 and all(behind(side.sources) for side in sides)
        for distance, step in enumerate(islice(reached([self._symptom], makers), _FARTHEST)):
            windows = window_slips(step) if both_vary else ()
            for slip in (*slips_of(step, self.replay, sizes, step is self._symptom), *windows):
                yield distance, step, slip

    def _is_about_data(self) -> bool:
        """Whether it fails for an index that the data decides. An edit may change that by chance."""
        conflicts, provenance = self._evidence.conflicts(self._symptom)[:1], self._evidence.provenance
        indices = [ref for conflict in conflicts if conflict.kind == "index" for ref in conflict.left.sources]
        return any(ref.kind != "axis" for ref in provenance.feeds_behind(indices))

    def _twins_needed(self, node: Node, slip: Slip, failing: int) -> tuple[Node, ...] | None:
        """None if it does not mend the model. A converter makes the same slip in every layer."""
        measuring = () if node is self._symptom.spec else _measuring(node, slip)
        replay, altered = self.replay, {each: slip.altered(each) for each in (node, *measuring)}
        reach = replay.reach(altered)
        while failing < reach < replay.end:  # each twin must get it further, since one may be right as it is
            failing = reach
            twins = [twin for twin in self._alike_before(node, slip, failing) if twin not in altered]
            variants = [altered | {twin: slip.altered(twin)} for twin in twins]
            reach, altered = max(
                ((replay.reach(each), each) for each in variants), key=itemgetter(0), default=(0, {})
            )
        if reach == replay.end and altered.keys() - {node}:
            replay.reach(altered)  # the doubt is read off the latest replay
        return tuple(altered)[1:] if reach == replay.end else None

    def _alike_before(self, node: Node, slip: Slip, place: int) -> Iterator[Node]:
        """The last few nodes of the same operator, up to that place, that have the same thing."""
        earlier = (other for other in self.replay.nodes[place::-1] if other.kind == node.kind)
        if slip.kind == "operand":  # whose shape is known only where the run has come
            return islice(earlier, 1)
        return islice((other for other in earlier if slip.held_by(other, self.replay) == slip.old), _NEAREST)

    def _doubt(self, step: Step, slip: Slip, twins: tuple[Node, ...]) -> float:
        """A slip is likelier if it is small, and if the rest of the file looks as this node then would."""
        node, doubt = step.spec, slip.size
        held = [slip.held_by(twin, self.replay) for twin in self._twins(node) if twin not in twins]
        if not isinstance(slip, Exchange):  # every node has its operands in its own order
            doubt += (slip.old in held) - (slip.new in held)
        doubt += 1.5 * self._blows_up() + 0.25 * bool(twins) + 0.5 * self._loses_the_batch()
        doubt += self._doubt_of_reshapes(step) if slip.name != "perm" else _doubt_of_perm(slip)
        annotated = node.graph.annotations.get(node.outputs[0])
        if annotated and annotated.dims and step.outputs:
            pairs = zip(annotated.dims, step.outputs[0].shape, strict=False)
            is_belied = any(isinstance(dim, int) and dim != size for dim, size in pairs)
            doubt -= is_belied and not self._is_belied_before(step)
        return doubt

    def _loses_the_batch(self) -> bool:
        """Whether no output, just replayed, begins with the size that a feed begins with."""
        trace, changed = self._evidence.trace, self.replay.changed
        firsts = {size for feed in trace.feeds.values.values() for size in getattr(feed, "shape", ())[:1]}
        made = [changed[each.name].dims for each in trace.model.graph.outputs if each.name in changed]
        return bool(made) and not any(dims and dims[0] in firsts for dims in made)

    def _doubt_of_reshapes(self, edited: Step) -> float:
        """A sound Reshape only joins and splits axes, and mostly does what others do to the same shape."""
        given = (
            step
            for step in self._reshapes
            if step is edited or edited.spec.outputs[0] in step.spec.inputs[1:]
        )
        step = next(given, None)
        result = step and self.replay.changed.get(step.spec.outputs[0])
        if not (step and result and result.dims and all(isinstance(size, int) for size in result.dims)):
            return 0
        source, old, new = step.inputs[0].shape, step.outputs[0].shape, result.dims
        others = [o.outputs[0].shape for o in self._reshapes if o is not step and o.inputs[0].shape == source]
        doubt = 0.5 * ((old in others) - (new in others))
        kept, keeps = _keeps_axes(source, old), _keeps_axes(source, new)
        return doubt + _SCRAMBLING * (kept and not keeps) - 0.5 * (keeps and not kept)

    @cached_property
    def _reshapes(self) -> list[Step]:
        steps = self._evidence.trace.steps
        return [s for s in steps if s.op == "Reshape" and s.outputs and s.frame is self._symptom.frame]

    def _blows_up(self) -> bool:
        """Whether the failing node, just replayed, outgrows its operands. A broadcast fits any sizes so."""
        replay, node = self.replay, self._symptom.spec
        values = [
            replay.changed.get(name) or replay.recorded(name) for name in (node.outputs[0], *node.reads)
        ]
        made, *given = (
            math.prod(size for size in value.dims or () if isinstance(size, int)) for value in values
        )
        return made > max(given)

    def _is_belied_before(self, step: Step) -> bool:
        """Whether an operand already has another shape than the file says."""
        for value in step.inputs:
            annotated = step.spec.graph.annotations.get(value.name)
            pairs = zip(annotated.dims or (), value.shape, strict=False) if annotated else ()
            if any(isinstance(dim, int) and dim != size for dim, size in pairs):
                return True
        return False

    def _twins(self, node: Node) -> list[Node]:
        """The nodes that stand among the same operators, as in another layer."""
        alike = [other for other in node.graph.nodes if other.kind == node.kind and other is not node]
        return [other for other in alike if self._context(other) == self._context(node)]

    def _context(self, node: Node) -> object:
        if node not in self._contexts:
            self._contexts[node] = _maker(node), _after(node, 2)
        return self._contexts[node]


def _measuring(node: Node, slip: Slip) -> list[Node]:
    """The Shape nodes that read the operand too, and so would read the result of the missing node."""
    if slip.kind != "operand" or slip.slot != 0 or slip.name != "Transpose":
        return []
    return [reader for reader in node.graph.consumers.get(node.inputs[0], ()) if reader.op == "Shape"]


def _maker(node: Node) -> str:
    maker = node.graph.producers.get(node.inputs[0]) if node.inputs else None
    return maker.op if maker else ""


def _after(node: Node, depth: int) -> tuple[object, ...]:
    readers = node.graph.consumers.get(node.outputs[0], ()) if depth and node.outputs else ()
    readers = [reader for reader in readers if reader.op != "Shape"][:2]
    slots = [
        reader.inputs.index(node.outputs[0]) if node.outputs[0] in reader.inputs else -1 for reader in readers
    ]
    return tuple(
        (reader.op, slot, _after(reader, depth - 1)) for reader, slot in zip(readers, slots, strict=True)
    )


def _keeps_axes(source: Sequence[Any], result: Sequence[Any]) -> bool:
    """Whether a Reshape only joins axes or only splits them."""
    before, after = (set(accumulate(shape, mul, initial=1)) for shape in (source, result))
    return before <= after or after <= before


def _doubt_of_perm(slip: Slip) -> float:
    """Source code mostly exchanges two axes, and hardly has a Transpose that moves none."""

    def oddness(perm: list[int]) -> float:
        return {0: 0.5, 2: 0}.get(sum(axis != at for at, axis in enumerate(perm)), 0.25)

    return oddness(slip.new) - oddness(slip.old) if slip.old else 0
