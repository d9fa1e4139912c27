"""The usual slips at a model's outputs: their order, their axes, their scale, and a last activation."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from onnxscope.base import tensors, words
from onnxscope.base.tensors import Array
from onnxscope.comparing import measure as closeness
from onnxscope.comparing.outputs import all_agree
from onnxscope.comparing.records import Reason
from onnxscope.trials.activations import Activation, activations_for

_HIGHEST_RANK = 5
_LAYOUTS: dict[tuple[int, ...], str] = {
    (0, 2, 3, 1): ", from NCHW to NHWC",
    (0, 3, 1, 2): ", from NHWC to NCHW",
}


def output_slip(
    ours: Mapping[str, Any], expected: Mapping[str, Array], bound: float, who: str
) -> Reason | None:
    """What makes every output agree that does not yet. It runs nothing."""
    arrays = {name: ours[name] for name in expected if isinstance(ours.get(name), np.ndarray)}
    differing = [name for name in arrays if not all_agree(arrays, {name: expected[name]}, bound)]
    if swapped := _swapped(differing, arrays, expected, bound, who):
        return swapped
    found = []
    for name in differing:
        slip = next(_Output(name, arrays[name], expected[name], bound, who).slips(), None)
        if slip is None:
            return None
        found.append(slip)
    return joined(found) if found else None


def joined(slips: list[Reason]) -> Reason:
    return Reason("; ".join(slip.text for slip in slips), "; ".join(slip.help for slip in slips))


def _swapped(
    names: list[str], ours: Mapping[str, Array], expected: Mapping[str, Array], bound: float, who: str
) -> Reason | None:
    free, order = list(names), []
    for wanted in names:
        name = next((name for name in free if all_agree(ours, {name: expected[wanted]}, bound)), None)
        if name is None:
            return None
        free.remove(name)
        order.append(name)
    if not order:
        return None
    moves = [f"{name} is what {who} gives for {wanted}" for name, wanted in zip(order, names, strict=True)]
    return Reason(
        f"the outputs are swapped: the file's {words.listing(moves)} (tried)",
        f"read {words.listing(order)} in place of {words.listing(names)}, "
        "or put output_names in that order and export again",
    )


class _Output:
    """One output that differs."""

    def __init__(self, name: str, ours: Array, theirs: Array, bound: float, who: str) -> None:
        self._name, self._ours, self._theirs, self._bound, self._who = name, ours, theirs, bound, who

    def slips(self) -> Iterator[Reason]:
        yield from self._rearranged()
        if self._ours.shape == self._theirs.shape and all(
            map(closeness.is_float, (self._ours, self._theirs))
        ):
            yield from self._scaled()
            yield from self._activated()

    def _agree(self, ours: Array, theirs: Array) -> bool:
        return closeness.error(ours, theirs) <= self._bound

    def _if(self, done: str, advice: str) -> Reason:
        return Reason(f"the two agree if the file's {self._name} {done} (tried)", advice)

    def _rearranged(self) -> Iterator[Reason]:
        name, ours, theirs = self._name, self._ours, self._theirs
        if ours.shape != theirs.shape and ours.size == theirs.size:
            shape = words.brackets(theirs.shape)
            if self._agree(ours.reshape(theirs.shape), theirs):
                yield self._if(f"is reshaped to {shape}", f"reshape {name} to {shape} after the run")
        for order in itertools.permutations(range(ours.ndim)) if ours.ndim <= _HIGHEST_RANK else ():
            if self._agree(ours.transpose(order), theirs):
                advice = f"use {name}.transpose{order} after the run"
                yield self._if(f"is transposed{_LAYOUTS.get(order, '')}", advice)
        for axis in channel_axes(ours):
            if self._agree(np.flip(ours, axis), theirs):
                advice = f"use np.flip({name}, {axis}) after the run"
                yield self._if("has its channels reversed, as between RGB and BGR", advice)

    def _scaled(self) -> Iterator[Reason]:
        for verb, done, factor in (("multiply", "multiplied", 255), ("divide", "divided", 1 / 255)):
            if self._agree(_wide(self._ours) * factor, self._theirs):
                yield self._if(f"is {done} by 255", f"{verb} {self._name} by 255 after the run")

    def _activated(self) -> Iterator[Reason]:
        ours, theirs = _wide(self._ours), _wide(self._theirs)
        for activation in self._activations_between(ours, theirs):
            label = activation.label
            advice = f"apply {label} to {self._name} after the run, or export the model with it"
            yield self._if(f"goes through {label}, which {self._who} has and the file lacks", advice)
        for activation in self._activations_between(theirs, ours):
            yield self._one_too_many(activation.label, activation.could_give(theirs))

    def _one_too_many(self, label: str, is_doubled: bool) -> Reason:
        seen = f"the file's {self._name} is {self._who}'s result after {label} (tried)"
        if is_doubled:
            advice = "export the model without the second one"
            return Reason(f"{seen}; that result looks as if it has had one, so it is doubled", advice)
        advice = f"do not apply it again after the run, or export the model without {label}"
        return Reason(f"{seen}, which the file has and {self._who} lacks", advice)

    def _activations_between(self, before: Array, after: Array) -> list[Activation]:
        """An activation can squash any numbers into the same ones, and then agreement shows nothing."""
        with np.errstate(all="ignore"):
            if after.size > 1 and self._agree(np.full_like(after, after.mean()), after):
                return []
            possible = [each for each in activations_for(after) if each.could_give(after)]
            return [each for each in possible if self._agree(np.asarray(each.apply(before)), after)]


def _wide(array: Array) -> Array:
    numbers = tensors.as_numbers(array)
    return numbers.astype(np.result_type(numbers, "f"), copy=False)


def channel_axes(array: Array) -> list[int]:
    """Where an image, or a batch of images or of videos, may have its three colours."""
    if array.ndim < 3:
        return []
    places = sorted({array.ndim - 3, array.ndim - 1} | ({1} if array.ndim > 3 else set()))
    return [axis for axis in places if array.shape[axis] == 3]
