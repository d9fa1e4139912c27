"""The usual slips at a model's outputs: their order, their axes, their scale, and a last activation."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnxscope.base import tensors, words
from onnxscope.base.claims import Claim, observed
from onnxscope.base.tensors import Array
from onnxscope.comparing import measure
from onnxscope.comparing.records import Agreement, Reason
from onnxscope.trials import judge

_Slip = tuple[Claim, str]  # and what to do about it
_HIGHEST_RANK = 5
_LAYOUTS: dict[tuple[int, ...], str] = {
    (0, 2, 3, 1): ", from NCHW to NHWC",
    (0, 3, 1, 2): ", from NHWC to NCHW",
}


@dataclass(frozen=True)
class Activation:
    label: str
    apply: Callable[[Array], Array]
    could_give: Callable[[Array], bool]  # whether numbers look like its result


def activations_for(array: Array) -> Iterator[Activation]:
    yield Activation("a sigmoid", lambda x: 1 / (1 + np.exp(-x)), _are_shares)
    for axis in reversed(range(array.ndim)):
        if array.shape[axis] > 1:
            yield from _along(axis)


def _along(axis: int) -> Iterator[Activation]:
    def log_softmax(array: Array) -> Array:
        shifted = array - array.max(axis, keepdims=True)
        return np.asarray(shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)))

    def adds_up(array: Array) -> bool:
        return _are_shares(array) and np.allclose(array.sum(axis), 1, atol=0.02)

    def exp_adds_up(array: Array) -> bool:
        return bool(array.max() <= 0) and adds_up(np.exp(array))

    yield Activation(f"a softmax over axis {axis}", lambda x: np.exp(log_softmax(x)), adds_up)
    yield Activation(f"a log-softmax over axis {axis}", log_softmax, exp_adds_up)


def _are_shares(array: Array) -> bool:
    return bool(array.min() >= 0 and array.max() <= 1)


def output_slip(ours: Mapping[str, Any], agreement: Agreement) -> Reason | None:
    """What makes every output agree that does not yet. It runs nothing."""
    ours = {name: measure.as_table(output) for name, output in ours.items()}
    outputs = [
        _Output(name, ours[name], agreement)
        for name in agreement.expected
        if isinstance(ours.get(name), np.ndarray)
    ]
    differing = [output for output in outputs if not output.stands_for(output)]
    if swapped := _swapped(differing, agreement.who):
        return swapped
    found = [next(output.slips(), None) for output in differing]
    if not (found and all(found)):
        return None
    (first, _), *others = slips = [slip for slip in found if slip]
    rest = "".join(f"; {claim}" for claim, _ in others)
    return Reason(replace(first, then=first.then + rest), "; ".join(advice for _, advice in slips))


def _swapped(outputs: list["_Output"], who: str) -> Reason | None:
    free, order = list(outputs), []
    for wanted in outputs:
        output = next((output for output in free if output.stands_for(wanted)), None)
        if output is None:
            return None
        free.remove(output)
        order.append(output.name)
    if not order:
        return None
    names = [output.name for output in outputs]
    moves = [f"{name} is what {who} gives for {wanted}" for name, wanted in zip(order, names, strict=True)]
    return Reason(
        observed(f"the outputs are swapped: the file's {words.listing(moves)}", *outputs),
        f"read {words.listing(order)} in place of {words.listing(names)}, "
        "or put output_names in that order and export again",
    )


class _Output:
    """One output, beside the reference's."""

    def __init__(self, name: str, ours: Array, agreement: Agreement) -> None:
        self.name, self._ours, self._theirs = name, ours, agreement.expected[name]
        self._tolerance, self._who = agreement.tolerance, agreement.who

    def stands_for(self, other: "_Output") -> bool:
        return self._agree(self._ours, other._theirs)

    def slips(self) -> Iterator[_Slip]:
        yield from self._rearranged()
        if self._ours.shape == self._theirs.shape and all(map(measure.is_float, (self._ours, self._theirs))):
            yield from self._scaled()
            yield from self._activated()

    def _agree(self, ours: Array, theirs: Array) -> bool:
        return judge.agree({self.name: ours}, {self.name: theirs}, self._tolerance)

    def _if(self, done: str, advice: str) -> _Slip:
        return observed(f"the two agree if the file's {self.name} {done}", self), advice

    def _rearranged(self) -> Iterator[_Slip]:
        name, ours, theirs = self.name, self._ours, self._theirs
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

    def _scaled(self) -> Iterator[_Slip]:
        for verb, done, factor in (("multiply", "multiplied", 255), ("divide", "divided", 1 / 255)):
            if self._agree(_wide(self._ours) * factor, self._theirs):
                yield self._if(f"is {done} by 255", f"{verb} {self.name} by 255 after the run")

    def _activated(self) -> Iterator[_Slip]:
        ours, theirs = _wide(self._ours), _wide(self._theirs)
        for activation in self._activations_between(ours, theirs):
            label = activation.label
            advice = f"apply {label} to {self.name} after the run, or export the model with it"
            yield self._if(f"goes through {label}, which {self._who} has and the file lacks", advice)
        for activation in self._activations_between(theirs, ours):
            yield self._one_too_many(activation.label, activation.could_give(theirs))

    def _one_too_many(self, label: str, is_doubled: bool) -> _Slip:
        seen = f"the file's {self.name} is {self._who}'s result after {label}"
        if is_doubled:
            advice = "export the model without the second one"
            return observed(
                seen, self, then="; that result looks as if it has had one, so it is doubled"
            ), advice
        advice = f"do not apply it again after the run, or export the model without {label}"
        return observed(seen, self, then=f", which the file has and {self._who} lacks"), advice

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
