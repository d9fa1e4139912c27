"""The result of holding two runs against each other, and how one pair of values is measured."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from onnxscope import tensors, words
from onnxscope.experiments import plots
from onnxscope.tensors import Array, Shape
from onnxscope.trace.steps import Enclosing, Step

Kind = Literal["same", "value", "shape", "failure"]


@dataclass(frozen=True, repr=False)
class Difference:
    """How one value of the first run compares with its counterpart in the second."""

    step: Step
    value: str
    kind: Kind
    message: str = ""
    shapes: tuple[Shape | None, Shape | None] = (None, None)
    error: float = 0.0  # the largest absolute one
    noise: float = 0.0  # the error's power over the first value's
    inherited: float = 0.0  # the noise that its operands already had
    rewritten: bool = False  # whether the second model computes it in another way

    @property
    def node(self) -> str:
        return self.step.node

    @property
    def op(self) -> str:
        return self.step.op

    @property
    def path(self) -> tuple[Enclosing, ...]:
        return self.step.path

    @property
    def snr(self) -> float:
        """Signal to noise in dB; infinite for equal values."""
        return decibels(self.noise)

    def to_dict(self) -> dict[str, Any]:
        numbers = {"error": self.error, "snr": self.snr}
        return {
            "node": self.node,
            "op": self.op,
            "path": [enclosing._asdict() for enclosing in self.path],
            "value": self.value,
            "kind": self.kind,
            "message": self.message,
            "shapes": [None if shape is None else list(shape) for shape in self.shapes],
            **{name: number if math.isfinite(number) else None for name, number in numbers.items()},
        }

    def __repr__(self) -> str:
        return words.plain(f"{self.step.title}: {self.message or 'the same'}")


def decibels(noise: float) -> float:
    return -10 * math.log10(noise) if noise > 0 else math.inf


def measure(step: Step, name: str, ours: Any, theirs: Any, rtol: float, atol: float) -> Difference:
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        items = (measure(step, name, *pair, rtol, atol) for pair in zip(ours, theirs, strict=True))
        return next((item for item in items if item.kind != "same"), Difference(step, name, "same"))
    shapes = (_shape(ours), _shape(theirs))
    if shapes[0] != shapes[1]:
        first, second = (words.brackets(shape) if shape is not None else "no tensor" for shape in shapes)
        return Difference(step, name, "shape", f"{name} is {first} against {second}", shapes)
    if (
        not isinstance(ours, np.ndarray)
        or not isinstance(theirs, np.ndarray)
        or object in (ours.dtype, theirs.dtype)
    ):
        equal = type(ours) is type(theirs) and bool(np.all(ours == theirs))
        return Difference(
            step, name, "same" if equal else "value", "" if equal else f"{name} differs", shapes
        )
    if np.array_equal(ours, theirs):
        return Difference(step, name, "same", "", shapes)
    exact = ours.dtype.kind in "iub"
    return _numeric(step, name, ours, theirs, 0 if exact else rtol, 0 if exact else atol)


def _shape(value: Any) -> Shape | None:
    return (len(value),) if isinstance(value, list) else getattr(value, "shape", None)


def _numeric(step: Step, name: str, ours: Array, theirs: Array, rtol: float, atol: float) -> Difference:
    a, b = (tensors.as_numbers(array).astype(np.float64).reshape(-1) for array in (ours, theirs))
    with np.errstate(all="ignore"):
        finite = np.isfinite(a) & np.isfinite(b)
        odd = int(np.count_nonzero(~finite & (a != b) & ~(np.isnan(a) & np.isnan(b))))
        a, gap = a[finite], np.abs(a - b)[finite]
        error, power, lost = float(gap.max(initial=0)), float(a @ a), float(gap @ gap)
        # Sums of large terms leave small results inexact, so the tolerance follows the tensor's typical size
        # too.
        far = int(
            np.count_nonzero(gap > atol + rtol * np.maximum(np.abs(a), math.sqrt(power / max(a.size, 1))))
        )
    noise = min(lost / power, 1e6) if power and math.isfinite(power) else float(lost > 0)
    message = ""
    if odd:
        message, error = f"{name} is NaN or Inf in only one of them, in {words.count(odd, 'place')}", math.inf
    elif far:
        message = (
            f"{name} differs in {far:,} of {ours.size:,} values, by up to {error:.3g} "
            f"({decibels(noise):.0f} dB)"
        )
    return Difference(
        step, name, "value" if message else "same", message, (ours.shape, theirs.shape), error, noise
    )


@dataclass(frozen=True, repr=False)
class Comparison:
    """Two runs, value by value, in the order of the first. Print it."""

    names: tuple[str, str]
    values: list[Difference]  # every value that both have, and every node that fails in only one
    remarks: list[str] = field(default_factory=list)
    whole_model_fails: bool = False

    @property
    def differences(self) -> list[Difference]:
        return [entry for entry in self.values if entry.kind != "same"]

    @property
    def first(self) -> Difference | None:
        """The first difference in shape or in failing; if there is none, the first in value."""
        return min(self.differences, key=lambda entry: entry.kind == "value", default=None)

    def worst(self, most: int = 5) -> list[Difference]:
        """The nodes that add the most noise to what their operands already had.

        Between two models, only nodes that were rewritten count: the others just pass noise on.
        """
        lossy = [entry for entry in self.differences if entry.noise > entry.inherited]
        lossy = [entry for entry in lossy if entry.rewritten] or lossy
        return sorted(lossy, key=lambda entry: entry.inherited - entry.noise)[:most]

    def named(self, first: str, second: str) -> "Comparison":
        return replace(self, names=(first, second))

    def plot(self) -> Any:
        """A Plotly figure of signal to noise over the steps."""
        return plots.signal_to_noise(
            [(e.step.index, e.step.title, e.snr, e.error, e.kind) for e in self.values]
        )

    def lines(self) -> list[str]:
        differences, first = self.differences, self.first
        head = f"{self.names[0]} against {self.names[1]}: "
        if first is None:
            agree = f"all {len(self.values):,} values agree" if self.values[1:] else "nothing differs"
            return [head + agree, *self.remarks]
        lines = [
            f"{head}{len(differences):,} of {words.count(len(self.values), 'value')} differ",
            f"first: {first}",
        ]
        if first.kind == "value" and math.isfinite(first.error) and len(differences) > 1:
            for at, entry in enumerate(self.worst()):
                before = f"{decibels(entry.inherited):.0f} dB" if entry.inherited else "exact"
                added = 100 * math.sqrt(entry.noise - entry.inherited)
                lines.append(
                    f"{'then' if at else 'loses most'}: {entry.step.title} adds an error of {added:.3g}%, "
                    f"from {before} to {entry.snr:.0f} dB"
                )
        else:
            lines += [
                f"then: {entry}" for entry in differences if entry.kind == "failure" and entry is not first
            ][:3]
        return lines + self.remarks

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "compared": len(self.values),
            "first": self.first and self.first.to_dict(),
            "differences": [entry.to_dict() for entry in self.differences],
            "worst": [entry.to_dict() for entry in self.worst()],
            "whole_model_fails": self.whole_model_fails,
            "remarks": list(self.remarks),
        }

    def __repr__(self) -> str:
        return "\n  ".join(map(words.plain, self.lines()))
