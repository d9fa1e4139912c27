"""Find the first tensor of PyTorch for which the file has another one.

A tensor that matches no value may be wrong, or may only be missing from the file, as a Conv's result is once
a BatchNorm is folded in. So a value of the file is put in its place, and the operations after it are run
again. If they then agree with the file, that value stands for the tensor, and the fault lies before it.
"""

import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

from onnxscope.reference import closeness
from onnxscope.reference.eager import ways
from onnxscope.reference.eager.arrays import as_array
from onnxscope.reference.eager.observers import Matches
from onnxscope.reference.eager.operations import Made, Operation
from onnxscope.reference.eager.replay import Kept
from onnxscope.reference.kinds import HaltedError
from onnxscope.reference.matching import Match, Matcher, is_uniform
from onnxscope.tensors import Array
from onnxscope.trace.steps import Value

_MOST_TENSORS = 60
_MOST_VALUES, _MOST_TRIALS = 32, 600  # for one tensor, and in all
_MOST_LAYERS = 3  # with weights, after which a trial is given up


@dataclass(frozen=True)
class Cut:
    made: Made
    match: Match


@dataclass
class Scene:
    """Both sides, from where they last agree to the outputs that differ."""

    matcher: Matcher
    matches: Matches
    theirs: list[Made]
    ours: list[Value]
    outputs: dict[int, Value]  # by the index of PyTorch's tensor
    halt: threading.Event
    kept: dict[int, Kept] = field(default_factory=dict)  # the first operations, by index
    arrays: dict[int, Array] = field(default_factory=dict)  # and their results

    def first_cut(self) -> Cut | None:
        trials = 0
        for made in [made for made in self.theirs if made.index in self.arrays][:_MOST_TENSORS]:
            if made.index in self.outputs:
                value = self.outputs[made.index]
                fits = value.content.count == math.prod(made.shape)
                return Cut(made, Match(value, None, math.inf)) if fits else None
            for match in self._candidates(made) if trials < _MOST_TRIALS else ():
                trials += 1
                if self._heals(made, match):
                    return Cut(made, match)
        return None

    def region(self, cut: Cut) -> list[Made]:
        return ways.unmatched_behind([cut.made], self.matches)

    def values_before(self, value: Value) -> list[Value]:
        return ways.values_behind([value], {match.value.content for match in self.matches.values()})

    def replayed(self, start: dict[int, Array], operations: list[Operation]) -> Iterator[tuple[Made, Array]]:
        """The results of those operations that depend on the given tensors, which get other numbers."""
        changed = dict(start)
        for operation in operations:
            if self.halt.is_set():
                raise HaltedError
            if not any(operand.index in changed for operand in operation.operands):
                continue
            results = self.kept[operation.index].again(changed) if operation.index in self.kept else []
            if not results:
                return
            for made, array in zip(operation.results, results, strict=False):
                changed[made.index] = array
                yield made, array

    def gives(self, cut: Cut, start: dict[int, Array]) -> bool:
        """Whether PyTorch computes the file's value at the cut, from these numbers for earlier tensors."""
        results = start | {
            made.index: array for made, array in self.replayed(start, ways.operations_of(self.region(cut)))
        }
        return cut.made.index in results and self.is_the_files(cut, results[cut.made.index])

    def is_the_files(self, cut: Cut, array: Array) -> bool:
        ours = self.matcher.laid_out(cut.match, cut.made.shape)
        return closeness.error(ours, array) <= self.matcher.tolerance

    def _candidates(self, made: Made) -> list[Match]:
        """Values that follow the last agreement, and those that agree there: the file may leave work out."""
        array = self.arrays[made.index]
        behind = ways.operations_of(ways.unmatched_behind([made], self.matches))
        agreed = [self.matches.get(operand.index) for each in behind for operand in each.operands]
        values = dict.fromkeys([*(match.value for match in agreed if match), *self.ours])
        alike = [v for v in values if v.is_tensor and v.content.count == array.size and v.dtype.kind != "O"]
        return [self.matcher.nearest_layout(value, array) for value in alike[:_MOST_VALUES]]

    def _heals(self, made: Made, match: Match) -> bool:
        """Only a layer with weights of its own, or an output, can tell: a ReLU agrees with any other."""
        start = {made.index: self.matcher.laid_out(match, made.shape)}
        layers = 0
        for result, array in self.replayed(start, ways.operations_of(self.theirs)):
            if result.index in self.outputs:
                ours = self.matcher.read(self.outputs[result.index])
                return closeness.error(ours, array) <= self.matcher.tolerance
            if result.operation and _has_own_weights(result.operation) and not result.is_view:
                found = self.matcher.find(array, match.value.at)
                if found and found.value.at > match.value.at and not is_uniform(array):
                    return True
                layers += 1
            if layers == _MOST_LAYERS:
                break
        return False


def _has_own_weights(operation: Operation) -> bool:
    return any(not is_uniform(as_array(weight.flatten()[:4096])) for weight in operation.weights.values())
