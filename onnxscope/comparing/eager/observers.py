"""The runs of an inquiry: one that matches tensors, one that keeps operations, and one that only watches."""

from collections.abc import Callable, Container, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from onnxscope.base.tensors import Array
from onnxscope.comparing import measure, records
from onnxscope.comparing.eager.operations import Made, Operation, as_array, tensors_in
from onnxscope.comparing.eager.replay import Kept
from onnxscope.comparing.eager.running import SeenEnoughError
from onnxscope.comparing.eager.tape import Observer
from onnxscope.comparing.matching import Match, Matcher, is_uniform
from onnxscope.comparing.measure import MASKED, is_mask
from onnxscope.comparing.records import Pair

Matches = dict[int, Match]  # by the index of PyTorch's tensor, which is the same in each run

_RANKING = {"argmax", "argmin", "argsort", "max", "min", "sort", "topk"}


class Matching(Observer):
    """Match each tensor, and let the module go on with the file's numbers.

    So rounding never adds up, and each operation is judged on the very operands that the file had.
    """

    def __init__(self, matcher: Matcher, known: Matches, until: int = 0) -> None:
        self.matches: Matches = {}
        self.telling: set[int] = set()  # the matches that cannot be chance
        self._matcher, self._known, self._until = matcher, known, until
        self._ranked: tuple[Array, int | None] | None = None

    def before(self, operation: Operation, function: Callable[..., Any], arguments: Any) -> None:
        self._ranked = _ranked(operation.name, *arguments) if operation.name in _RANKING else None

    def made(self, made: Made, tensor: torch.Tensor) -> Array | None:
        """What comes before the index `until` is taken from `known`, which may put in other numbers too."""
        array = as_array(tensor)
        match = self._known.get(made.index) if made.index < self._until else self._find(made, array)
        if match is None:
            return None
        self.matches[made.index] = match
        if array.size > 3 and tensor.is_floating_point() and not is_uniform(array):
            self.telling.add(made.index)
        is_other = match.error > self._matcher.tolerance
        if is_other or (match.error and not made.is_view):
            ours = self._matcher.laid_out(match, made.shape)
            return ours if is_other else _keeping_masks(ours, array)
        return None

    def _find(self, made: Made, array: Array) -> Match | None:
        operands = made.operation.operands if made.operation else []
        matched = [self.matches[each.index].value.at for each in operands if each.index in self.matches]
        after = max(matched, default=-1)
        match = self._matcher.find(array, after)
        return self._tie(array, after) if match is None and array.dtype.kind == "i" else match

    def _tie(self, indices: Array, after: int) -> Match | None:
        """The file's indices, if they pick the same numbers as PyTorch's."""
        if self._ranked is None:
            return None
        numbers, axis = self._ranked
        for value in self._matcher.with_count(indices.size):
            if value.at >= after and value.step and value.step.op in ("ArgMax", "ArgMin", "TopK"):
                others = self._matcher.read(value).reshape(indices.shape)
                ours, theirs = _picked(numbers, others, axis), _picked(numbers, indices, axis)
                are_valid = ours is not None and theirs is not None
                if are_valid and measure.error(ours, theirs) <= self._matcher.tolerance:
                    return Match(value, None, np.inf)
        return None


def _keeping_masks(ours: Array, theirs: Array) -> Array:
    """A file may mask with -10000 where the module relies on -inf."""
    return np.where(is_mask(theirs), theirs, ours) if theirs.min(initial=0) <= MASKED else ours


def _ranked(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Array, int | None] | None:
    """The numbers that a ranking operation looks at, and its axis."""
    place = 2 if name == "topk" else 1
    axis = args[place] if len(args) > place else kwargs.get("dim", kwargs.get("axis"))
    if axis is None and name in ("argsort", "sort", "topk"):
        axis = -1
    return (as_array(args[0]), axis) if args and isinstance(axis, int | None) else None


def _picked(numbers: Array, indices: Array, axis: int | None) -> Any:
    if axis is None:
        numbers, indices, axis = numbers.ravel(), indices.ravel(), 0
    if indices.dtype.kind != "i" or indices.min() < 0 or indices.max() >= numbers.shape[axis]:
        return None
    kept = indices if indices.ndim == numbers.ndim else np.expand_dims(indices, axis)
    return np.take_along_axis(numbers, kept, axis)


class Keeping(Matching):
    """Repeat a run up to some operations, and keep their arguments, so that they can be run again."""

    def __init__(self, matcher: Matcher, known: Matches, wanted: list[int], memory: int) -> None:
        super().__init__(matcher, known, until=2**62)
        self.kept: dict[int, Kept] = {}
        self.arrays: dict[int, Array] = {}  # their results
        self._wanted, self._last, self._room = set(wanted), max(wanted), memory

    def before(self, operation: Operation, function: Callable[..., Any], arguments: Any) -> None:
        if operation.index > self._last or (self._room < 0 and self.kept):
            raise SeenEnoughError
        if operation.index in self._wanted:
            self.kept[operation.index] = Kept(operation, function, arguments)
            self._room -= sum(tensor.nbytes for tensor in tensors_in(arguments) if not tensor.requires_grad)

    def made(self, made: Made, tensor: torch.Tensor) -> Array | None:
        if made.operation and made.operation.index in self._wanted:
            self.arrays[made.index] = as_array(tensor).copy()
            self._room -= tensor.nbytes
        return super().made(made, tensor)


class Watching(Observer):
    """Let the module run by itself, and hold each tensor against the value that stands for it."""

    def __init__(
        self,
        matcher: Matcher,
        matches: Mapping[int, Match],
        records: list[Made],
        bound: float,
        memory: int,
        favoured: Container[int],
    ) -> None:
        self.pairs: dict[int, Pair] = {}
        self._is_in_step = True  # with the run that the matches are from
        self._matcher, self._matches, self._records = matcher, matches, records
        self._bound, self._room, self._favoured = bound, memory, favoured

    def made(self, made: Made, tensor: torch.Tensor) -> None:
        match = self._matches.get(made.index)
        other = self._records[made.index].operation if made.index < len(self._records) else None
        self._is_in_step &= (other and other.label) == (made.operation and made.operation.label)
        if match is None or made.operation is None or not self._is_in_step:
            return
        theirs = self._matcher.as_the_value(match, as_array(tensor))
        ours = self._matcher.read(match.value)
        scale = self._matcher.scales.of(match.value)
        pair = records.pair(match.value, ours, theirs, made.operation.label, self._bound, "PyTorch", scale)
        self._room -= theirs.nbytes
        is_kept = self._room >= 0 or made.index in self._favoured
        self.pairs[made.index] = replace(pair, theirs=theirs.copy() if is_kept else None)
