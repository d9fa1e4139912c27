"""Find the first tensor of PyTorch for which the file has another one.

A tensor that matches no value may be wrong, or may only be missing from the file, as a Conv's result is once
a BatchNorm is folded in. So a value of the file is put in its place, and the operations after it are run
again. If they then agree with the file, that value stands for the tensor, and the fault lies before it.
"""

import itertools
import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

from onnxscope.base.tensors import Array
from onnxscope.comparing.eager import ways
from onnxscope.comparing.eager.observers import Matches
from onnxscope.comparing.eager.operations import Made, Operation, as_array
from onnxscope.comparing.eager.replay import Kept
from onnxscope.comparing.kinds import HaltedError
from onnxscope.comparing.matching import Match, Matcher, is_uniform
from onnxscope.trace.steps import Value

_MOST_TENSORS, _MOST_TRIALS = 60, 600
_MOST_VALUES, _FEW = 32, 4  # put in for one tensor: of its size, and of other sizes
_MOST_LAYERS = 3  # with weights, after which a trial is given up


@dataclass(frozen=True)
class Cut:
    made: Made
    match: Match
    beside: tuple["Cut", ...] = ()  # those that must be put in with it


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
                return Cut(made, Match(self.outputs[made.index], None, math.inf))
            candidates = self._candidates(made) if trials < _MOST_TRIALS else []
            trials += len(candidates)
            for match in candidates:
                if self._heals(made, match):
                    return self._past_fused_activation(Cut(made, self._with_bias(made, match, candidates)))
        return None

    def cut_at_an_operand(self, cut: Cut) -> Cut | None:
        """A tensor that agrees, which the file works on further before it does what PyTorch does next."""
        values = [v for v in self.values_before(cut.match.value) if v.is_tensor and not v.is_literal]
        for operand in self.agreed_operands(self.region(cut.made))[:_FEW]:
            for value in [v for v in reversed(values) if _may_stand_for(v, operand)][: 3 * _FEW]:
                array = self.matcher.read(value)
                if not self.is_the_files(cut, array) and self.gives(cut, {operand.index: array}):
                    return Cut(operand, Match(value, None, math.inf))
        return None

    def cut_at_constants(self, cut: Cut) -> Cut | None:
        """Tables that an export has folded, such as a rotary cosine and sine, may have to change together."""
        region = self.region(cut.made)
        fed = ways.operations_of(each for each in region if each.from_feeds)
        read = (operand for operation in fed for operand in operation.operands)
        tables = [made for made in dict.fromkeys(read) if made in region and not made.from_feeds]
        values = self.values_before(cut.match.value)
        choices = [[Cut(made, match) for match in self._layouts(made, values)[:_FEW]] for made in tables[:3]]
        for first, *others in itertools.product(*filter(None, choices)) if any(choices) else ():
            if self.gives(cut, {each.made.index: self.numbers(each) for each in (first, *others)}):
                return Cut(first.made, first.match, tuple(others))
        return None

    def region(self, made: Made) -> list[Made]:
        return ways.unmatched_behind([made], self.matches)

    def agreed_operands(self, region: list[Made]) -> list[Made]:
        operands = (operand for operation in ways.operations_of(region) for operand in operation.operands)
        return [operand for operand in dict.fromkeys(operands) if operand.index in self.matches]

    def values_before(self, value: Value) -> list[Value]:
        return ways.values_behind([value], {match.value.content for match in self.matches.values()})

    def numbers(self, cut: Cut) -> Array:
        return self.matcher.laid_out(cut.match, cut.made.shape)

    def gives(self, cut: Cut, start: dict[int, Array]) -> bool:
        """Whether PyTorch computes the file's value at the cut, from these numbers for earlier tensors."""
        replayed = self._replayed(start, ways.operations_of(self.region(cut.made)))
        results = start | {made.index: array for made, array in replayed}
        return cut.made.index in results and self.is_the_files(cut, results[cut.made.index])

    def is_the_files(self, cut: Cut, array: Array) -> bool:
        return self.matcher.error(cut.match, array) <= self.matcher.tolerance

    def _replayed(self, start: dict[int, Array], operations: list[Operation]) -> Iterator[tuple[Made, Array]]:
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

    def _candidates(self, made: Made) -> list[Match]:
        """Values that follow the last agreement, and those that agree there: the file may leave work out."""
        agreed = [self.matches[operand.index].value for operand in self.agreed_operands(self.region(made))]
        values = list(dict.fromkeys([*agreed, *self.ours]))
        if made.operation and made.operation.weights and not made.from_feeds:
            # A computed weight may equal its ingredient, as weight_norm's does at first.
            values.sort(key=lambda value: value.is_literal)
        resized = [v for v in values if _may_stand_for(v, made) and v.content.count != math.prod(made.shape)]
        return [*self._layouts(made, values), *(Match(value, None, math.inf) for value in resized[:_FEW])]

    def _layouts(self, made: Made, values: list[Value]) -> list[Match]:
        array = self.arrays.get(made.index)
        if array is None:
            return []
        alike = [v for v in values if v.is_tensor and v.content.count == array.size and v.dtype.kind != "O"]
        return [self.matcher.nearest_layout(value, array) for value in alike[:_MOST_VALUES]]

    def _heals(self, made: Made, match: Match) -> bool:
        """Only a layer with weights of its own, or an output, can tell: a ReLU agrees with any other."""
        start = {made.index: self.matcher.laid_out(match, made.shape)}
        layers = 0
        for result, array in self._replayed(start, ways.operations_of(self.theirs)):
            if result.index in self.outputs:
                output = self.outputs[result.index]
                return output.shape == array.shape and self.is_the_files(Cut(result, Match(output)), array)
            if result.operation and not result.is_view and _has_own_weights(result.operation):
                found = self.matcher.find(array, match.value.at)
                if found and found.value.at > match.value.at and not is_uniform(array):
                    return True
                layers += 1
            if layers == _MOST_LAYERS:
                break
        return False

    def _with_bias(self, made: Made, match: Match, candidates: list[Match]) -> Match:
        """A Softmax or a norm may ignore a bias, so that the value before the bias passes too."""
        for other in candidates:
            step = other.value.step
            is_next = step is not None and step.op == "Add" and match.value in step.inputs
            if is_next and other.error < match.error and self._heals(made, other):
                return other
        return match

    def _past_fused_activation(self, cut: Cut) -> Cut:
        """A ReLU's result passes for its operand too, since the ReLU leaves it as it is."""
        following = self._replayed({cut.made.index: self.numbers(cut)}, ways.operations_of(self.theirs))
        for made, array in itertools.islice(following, 1):
            if array.shape == cut.made.shape and not made.is_view and self.is_the_files(cut, array):
                return Cut(made, cut.match)
        return cut


def _may_stand_for(value: Value, made: Made) -> bool:
    """Another shape passes only if it has the same rank, and the same size on half the axes or more."""
    if not value.is_tensor or value.dtype.kind == "O" or len(value.shape) != len(made.shape):
        return False
    return 2 * sum(a == b for a, b in zip(value.shape, made.shape, strict=True)) >= len(made.shape)


def _has_own_weights(operation: Operation) -> bool:
    return any(not is_uniform(as_array(weight.flatten()[:4096])) for weight in operation.weights.values())
