"""The result of holding two runs against each other, and how one pair of values is measured."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

import numpy as np

from onnxscope.base import words
from onnxscope.base.tensors import Shape
from onnxscope.comparing import plots
from onnxscope.comparing.facts import Facts
from onnxscope.comparing.measure import EXACT, Allowance, Gap, Scale, decibels, difference, is_float
from onnxscope.comparing.places import Named, Places
from onnxscope.runtime.backend import Backend
from onnxscope.trace.content import Outcome
from onnxscope.trace.steps import Enclosing, Step
from onnxscope.trace.trace import Trace

Kind = Literal["same", "value", "shape", "failure"]
_MOST_DETAILED = 10  # nodes, whose attributes and operands the text shows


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
    output_noise: float | None = None  # of a ranked layer: what its error alone makes in the model's output
    kl: float | None = None  # and, if that output holds logits, the divergence after a softmax
    top1: float | None = None  # and the share of their rows whose largest stays the same
    megabytes: float | None = None  # of a ranked layer: by how much the weights grow if it is left in float
    facts: Facts | None = None  # against another runtime: what the node was given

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

    @property
    def output_snr(self) -> float | None:
        """Of a ranked layer: the output's signal to noise if nothing else is quantized."""
        return None if self.output_noise is None else decibels(self.output_noise)

    @property
    def damage(self) -> float:
        """The noise, which counts only finite numbers; infinite if only one run has a NaN or an Inf."""
        return self.noise if math.isfinite(self.error) else math.inf

    def to_dict(self) -> dict[str, Any]:
        return {
            "node": self.node,
            "op": self.op,
            "path": [enclosing._asdict() for enclosing in self.path],
            "value": self.value,
            "kind": self.kind,
            "message": self.message,
            "shapes": [None if shape is None else list(shape) for shape in self.shapes],
            "error": for_json(self.error),
            "snr": for_json(self.snr),
            "output_snr": for_json(self.output_snr),
            "kl": for_json(self.kl),
            "top1": self.top1,
            "megabytes": self.megabytes,
            **(self.facts.to_dict() if self.facts else {"attributes": None, "operands": None}),
        }

    def __repr__(self) -> str:
        return words.plain(f"{self.step.title}: {self.message or 'the same'}")


@dataclass(frozen=True)
class Gain:
    """The signal to noise of one output in dB, as the model is and with some layers in float."""

    output: str
    before: float
    after: float
    unoptimized: float | None = None  # `after` without the runtime's optimizations, for a static quantization
    megabytes: float = 0.0  # by how much the weights grow
    kl: tuple[float, float] | None = None  # of logits, before and after
    top1: tuple[float, float] | None = None
    calibrated: tuple[
        str, ...
    ] = ()  # values whose new range is that of these inputs, and not the calibration's

    def to_dict(self) -> dict[str, Any]:
        numbers = {"before": self.before, "after": self.after, "unoptimized": self.unoptimized}
        return {
            "output": self.output,
            **{name: for_json(number) for name, number in numbers.items()},
            "megabytes": self.megabytes,
            "kl": self.kl and list(map(for_json, self.kl)),
            "top1": self.top1 and list(self.top1),
        }


class Ranking(Protocol):
    """The layers of a quantized model, by the error that each makes alone. Asking for it runs them."""

    exact: Trace  # the run of the float model

    def worst(self, most: int) -> list[Difference]: ...

    def names(self, most: int) -> list[str]:
        """What a quantizer calls the worst layers; "" for each that has no name."""

    def gain(self, most: int) -> Gain | str:
        """What leaving the worst layers in float gains, or why that could not be run."""

    def lines(self, most: int) -> list[str]: ...

    def remarks(self) -> list[str]: ...

    def judge_on(self, output: str | None, logits: bool | None) -> None:
        """Choose the output, before anything is asked for. Raises OnnxscopeError."""


def for_json(number: float | None) -> float | None:
    return number if number is not None and math.isfinite(number) else None


def measured(
    step: Step,
    name: str,
    ours: Any,
    theirs: Any,
    allowance: Allowance = EXACT,
    scale: Callable[[], Scale] = lambda: None,
) -> Difference:
    """The other value is measured against `ours`, the first run's. Only a difference needs a scale."""
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        items = (measured(step, name, *pair, allowance) for pair in zip(ours, theirs, strict=True))
        return next((item for item in items if item.kind != "same"), Difference(step, name, "same"))
    shapes = (_shape(ours), _shape(theirs))
    if shapes[0] != shapes[1]:
        first, second = (words.brackets(shape) if shape is not None else "no tensor" for shape in shapes)
        return Difference(step, name, "shape", f"{name} is {first} against {second}", shapes)
    if not all(isinstance(side, np.ndarray) and side.dtype != object for side in (ours, theirs)):
        differs = bool(difference(theirs, ours, allowance.rtol, "the first"))
        return Difference(step, name, "value" if differs else "same", f"{name} differs" * differs, shapes)
    if np.array_equal(ours, theirs):
        return Difference(step, name, "same", "", shapes)
    gap = Gap.between(theirs, ours, masks=False)  # `precision.py` tells from the trace which ones are
    error, noise = float(gap.distances.max()), gap.noise
    is_half = np.float16 in (ours.dtype, theirs.dtype)
    if odd := int(np.isinf(gap.distances).sum()):
        message = f"{name} is NaN or Inf in only one of them, in {words.count(odd, 'place')}"
    elif far := int((allowance if is_float(ours) else EXACT).exceeded(gap, scale(), is_half).sum()):
        amount = f"by up to {words.rounded(error, 3)} ({decibels(noise):.0f} dB)"
        message = f"{name} differs in {far:,} of {ours.size:,} values, {amount}"
    else:
        message = ""
    return Difference(step, name, "value" if message else "same", message, shapes, error, noise)


def _shape(value: Any) -> Shape | None:
    return (len(value),) if isinstance(value, list) else getattr(value, "shape", None)


@dataclass(frozen=True)
class Files:
    """What is known of two different files, beyond their values."""

    outputs: dict[str, bool]  # by the first file's names, whether each agrees; without those that one lacks
    matched: int  # of the values that the first file computes from its inputs
    computed: int
    origin: Difference | None = None  # the first node whose inputs agree and whose result does not
    reasons: tuple[str, ...] = ()  # what differs there

    @property
    def verdict(self) -> str:
        differing = [name for name, agrees in self.outputs.items() if not agrees]
        if not differing:
            return "the outputs agree" if self.outputs else "no output could be compared"
        names = words.listing(differing)
        return f"the outputs {names} differ" if differing[1:] else f"the output {names} differs"

    def to_dict(self) -> dict[str, Any]:
        return {
            "outputs": self.outputs,
            "matched": self.matched,
            "computed": self.computed,
            "reasons": list(self.reasons),
        }


@dataclass(frozen=True, repr=False)
class Browser:
    """Where the second run was made, and what ran there."""

    about: dict[str, Any]  # the package's version, the bundle, the browser and the adapter
    places: Places
    backend: Backend
    whole: Outcome | None  # of the whole model

    def to_dict(self) -> dict[str, Any]:
        return {**self.about, "places": self.places.to_dict()}


@dataclass(frozen=True)
class WholeFault:
    """The whole model fails or differs in a browser, although each of its nodes agrees alone."""

    message: str
    level: str  # the lowest graphOptimizationLevel at which that was seen
    right_level: str | None  # the next lower one, if it is right there
    nodes: tuple[Named, ...]  # the fewest that were seen to show it

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "nodes": [named._asdict() for named in self.nodes]}


@dataclass(frozen=True, repr=False)
class Comparison:
    """Two runs, value by value, in the order of the first. Print it."""

    names: tuple[str, str]
    values: list[Difference]  # every value that both have, and every node that fails in only one
    remarks: list[str] = field(default_factory=list)
    whole_model_fails: bool = False
    grave: Difference | None = None  # between two float types, the first that is more than rounding
    ranking: Ranking | None = None  # between a float model and a quantized one
    providers: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())  # those that took a node, on each side
    files: Files | None = None  # unless it is one model that ran twice
    browser: Browser | None = None
    whole_fault: WholeFault | None = None

    @property
    def differences(self) -> list[Difference]:
        return [entry for entry in self.values if entry.kind != "same"]

    @property
    def first(self) -> Difference | None:
        """The first difference in shape or in failing; if there is none, the first in value.

        Between two float types, an overflow or another grave difference comes before those of rounding.
        Between two files, the node that was seen to cause the others comes before any in shape or value.
        """
        first = min(self.differences, key=lambda entry: entry.kind == "value", default=None)
        if first and first.kind == "value" and self.grave and self.grave.kind == "value":
            return self.grave
        origin = self.files and self.files.origin
        if first and origin and first.kind != "failure":
            return origin
        return first

    def worst(self, most: int = 5) -> list[Difference]:
        """The nodes that add the most noise.

        Each layer of a quantized model is run alone, on the float model's operands, and ranked by what its
        error does to the output. Other nodes are ranked by what they add to their operands' noise, and
        between two models only rewritten ones count.
        """
        if ranking := self._ranked():
            return ranking.worst(most)
        lossy = [entry for entry in self.differences if entry.damage > entry.inherited]
        lossy = [entry for entry in lossy if entry.rewritten] or lossy
        return sorted(lossy, key=lambda entry: entry.inherited - entry.damage)[:most]

    def nodes_to_exclude(self, most: int = 5) -> list[str]:
        """The worst quantized layers, by the names that ONNX Runtime's quantizers take.

        A layer without a name is left out, since "" would exclude every node that has none.
        """
        ranking = self._ranked()
        return list(dict.fromkeys(filter(None, ranking.names(most)))) if ranking else []

    def gain(self, most: int = 5) -> Gain | None:
        """Run the quantized model with its worst layers in float. None if that cannot be done."""
        ranking = self._ranked()
        gain = ranking and ranking.gain(most)
        return gain if isinstance(gain, Gain) else None

    def _ranked(self) -> Ranking | None:
        return self.ranking if self.ranking and self.differences and self.ranking.worst(1) else None

    def named(self, first: str, second: str) -> "Comparison":
        return replace(self, names=(first, second))

    def plot(self) -> Any:
        """A Plotly figure of signal to noise over the steps."""
        rows = [(e.step.index, e.step.title, e.snr, e.error, e.kind) for e in self.values]
        return plots.signal_to_noise(rows)

    def lines(self) -> list[str]:
        head = f"{self.names[0]} against {self.names[1]}: "
        if files := self.files:
            matched = f"{files.matched:,} of {words.count(files.computed, 'value')} computed from the inputs"
            if (others := sum(entry.kind != "failure" for entry in self.values) - files.matched) > 0:
                matched += f", and {others:,} from constants and sizes"
            return [f"{head}{files.verdict}", f"matched: {matched}", *self._lines("")]
        return self._lines(head)

    def _lines(self, head: str) -> list[str]:
        differences, first = self.differences, self.first
        if first is None:
            agree = f"all {len(self.values):,} values agree" if self.values[1:] else "nothing differs"
            if self.whole_model_fails and not self.values:
                agree = "the whole model fails, and no node was compared"
            elif self.whole_fault:
                agree = "each node agrees alone, and the whole model does not"
            elif self.whole_model_fails and self.browser:
                agree += ", but the whole model fails"
            return [head + agree, *self.remarks]
        if first.facts:
            return [*self._by_node(head, first), *self.remarks]
        count = words.count(len(self.values), "value")
        lines = [f"{head}{len(differences):,} of {count} differ", f"first: {first}"]
        if self.files and self.files.origin and first.step is self.files.origin.step:
            lines += [f"why: {reason}" for reason in self.files.reasons]
        if first.kind == "value" and (ranking := self._ranked()):
            lines += ranking.lines(5)
        elif first.kind == "value" and math.isfinite(first.error) and len(differences) > 1:
            for at, entry in enumerate(self.worst()):
                lines.append(f"{'then' if at else 'loses most'}: {_added_loss(entry)}")
        else:
            failures = [entry for entry in differences if entry.kind == "failure" and entry is not first]
            lines += [f"then: {entry}" for entry in failures[:3]]
        return lines + self._all_remarks()

    def _by_node(self, head: str, first: Difference) -> list[str]:
        """Each node had the trace's own operands, so each difference is a fault by itself."""
        by_node = {first.step.spec: [first]}
        for entry in self.differences:
            if entry is not first:
                by_node.setdefault(entry.step.spec, []).append(entry)
        total = words.count(len({entry.step.spec for entry in self.values}), "node")
        lines = [f"{head}{len(by_node):,} of {total} {'differ' if len(by_node) > 1 else 'differs'}"]
        groups = list(by_node.values())
        detailed = words.telling([group[0].op for group in groups], _MOST_DETAILED)
        for at in sorted({0, *detailed}):
            entry, *later = groups[at]
            again = f", and in {words.count(len(later), 'other run')} of it" if later else ""
            lines.append(f"{'then' if at else 'first'}: {entry}{again}")
            lines += [f"  {line}" for line in entry.facts.lines()] if entry.facts else []
        others = [group[0].step.title for at, group in enumerate(groups) if at and at not in detailed]
        return [*lines, f"also: {words.listing(others, len(others))}"] if others else lines

    def _all_remarks(self) -> list[str]:
        return self.remarks + (self.ranking.remarks() if self.ranking and self.differences else [])

    def to_dict(self) -> dict[str, Any]:
        gain = self.gain()
        return {
            "schema": 1,
            "compared": len(self.values),
            "first": self.first and self.first.to_dict(),
            "differences": [entry.to_dict() for entry in self.differences],
            "worst": [entry.to_dict() for entry in self.worst()],
            "nodes_to_exclude": self.nodes_to_exclude(),
            "gain": gain and gain.to_dict(),
            "whole_model_fails": self.whole_model_fails,
            "whole_fault": self.whole_fault and self.whole_fault.to_dict(),
            "names": list(self.names),
            "browser": self.browser and self.browser.to_dict(),
            "providers": [list(side) for side in self.providers],
            "files": self.files and self.files.to_dict(),
            "remarks": self._all_remarks(),
        }

    def __repr__(self) -> str:
        return "\n  ".join(map(words.plain, self.lines()))


def _added_loss(entry: Difference) -> str:
    if math.isinf(entry.error):
        return str(entry)
    before = f"{decibels(entry.inherited):.0f} dB" if entry.inherited else "exact"
    added = 100 * math.sqrt(entry.noise - entry.inherited)
    return f"{entry.step.title} adds an error of {added:.3g}%, from {before} to {entry.snr:.0f} dB"
