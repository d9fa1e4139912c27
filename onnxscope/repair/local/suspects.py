"""Pick, by the shape formulas alone, the slips whose undoing lets a failing model get to its end."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter

from onnxscope.base.walks import reached
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.model.graph import Node
from onnxscope.repair.local.slips import Slip, slips_of
from onnxscope.sizing.replay import Replay
from onnxscope.trace.steps import Step
from onnxscope.trials.runner import Runner

_FARTHEST = 400  # steps before the symptom
_MOST_RULES = 6000  # that are applied, beyond those of one walk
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
        replay, failing = self.replay, self.replay.places[self._symptom.spec]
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
        for distance, step in enumerate(islice(reached([self._symptom], makers), _FARTHEST)):
            for slip in slips_of(step, self.replay, sizes, step is self._symptom):
                yield distance, step, slip

    def _is_about_data(self) -> bool:
        """Whether it fails for an index that the data decides. An edit may change that by chance."""
        conflicts, provenance = self._evidence.conflicts(self._symptom)[:1], self._evidence.provenance
        indices = [ref for conflict in conflicts if conflict.kind == "index" for ref in conflict.left.sources]
        return any(ref.kind != "axis" for ref in provenance.feeds_behind(indices))

    def _twins_needed(self, node: Node, slip: Slip, failing: int) -> tuple[Node, ...] | None:
        """None if it does not mend the model. A converter makes the same slip in every layer."""
        replay, altered = self.replay, {node: slip.altered(node)}
        reach = replay.reach(altered)
        while failing < reach < replay.end:  # each twin must get it further, since one may be right as it is
            failing = reach
            twins = [twin for twin in self._alike_before(node, slip, failing) if twin not in altered]
            variants = [altered | {twin: slip.altered(twin)} for twin in twins]
            reach, altered = max(
                ((replay.reach(each), each) for each in variants), key=itemgetter(0), default=(0, {})
            )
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
        doubt += (slip.old in held) - (slip.new in held)
        doubt += 1.5 * self._blows_up()
        if slip.name == "perm" and slip.old:
            doubt += 0.25 * (_is_usual(slip.old) - _is_usual(slip.new))
        annotated = node.graph.annotations.get(node.outputs[0])
        if annotated and annotated.dims and step.outputs:
            pairs = zip(annotated.dims, step.outputs[0].shape, strict=False)
            is_belied = any(isinstance(dim, int) and dim != size for dim, size in pairs)
            doubt -= is_belied and not self._is_belied_before(step)
        return doubt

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


def _is_usual(perm: list[int]) -> bool:
    """Source code mostly exchanges two axes."""
    return sum(axis != at for at, axis in enumerate(perm)) == 2
