"""Read in a trace how large the numbers were that each value was computed from. Rounding is a share of that.

A difference of equal numbers is tiny, and as inexact as they are. A score beside a box is as exact as it was
before the Concat. So each value gets one scale, from the ranges of its operands, and then a lower one for
each place, as far as its last few steps show where the place came from.
"""

import math
from functools import cached_property, reduce
from typing import Any

import numpy as np

from onnxscope.base import tensors
from onnxscope.comparing.measure import MASKED, Scale, Tolerance, is_mask
from onnxscope.model import passing
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace

# The result is as inexact as the operands are at the same place.
_IN_PLACE = passing.CASTING | {"Abs", "Add", "LeakyRelu", "Mean", "Neg", "Relu", "Sub", "Sum"}
_MOVING = passing.PICKING | passing.REPEATING | {"GatherElements", "GatherND", "ScatterND", "Where"}
_KEEPING = _IN_PLACE | _MOVING | passing.REARRANGING | {"Concat", "CumSum", "Elu", "Gelu", "ReduceSum"}
_AVERAGING = {"AveragePool", "GlobalAveragePool", "ReduceMean"}
_MULTIPLYING = {"Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"}
_CENTRING = {"GroupNormalization", "InstanceNormalization", "LayerNormalization"}

_FARTHEST = 24  # steps, for which the places are followed back
_LARGEST_WEIGHT = 2**22  # numbers; a larger one takes too long to read
_ALIKE = 8  # scales within this factor count as one
_SIGMOID = 0.01  # ONNX Runtime's is off by 1e-7, however small its result


class Scales:
    """Nothing is read before it is asked for."""

    def __init__(self, trace: Trace, tolerance: Tolerance | None = None) -> None:
        self._trace, self._tolerance = trace, tolerance
        self._wholes: dict[Value, float] = {}
        self._done = 0  # the steps whose results are in there
        self._latest: dict[Value, Any] = {}  # the scales by place, which are as large as their values

    def of(self, value: Value) -> Scale:
        """One number, or an array of the value's shape."""
        if not _has_floats(value):
            return None
        # A constant may have been computed before the export, from numbers that the trace does not show.
        scale = self.whole(value) if value.is_literal else self._by_place(value, _FARTHEST)
        return np.broadcast_to(scale, value.shape) if np.ndim(scale) else float(scale)

    def of_outputs(self) -> dict[str, Scale]:
        """They hold for every run on the same feeds."""
        named = zip(self._trace.model.graph.outputs, self._trace.results, strict=True)
        return {declared.name: self.of(value) for declared, value in named if value}

    def whole(self, value: Value) -> float:
        """One scale for all of its places."""
        steps = min(value.at, len(self._trace.steps))
        while self._done < steps:  # in order, since a recursion would be as deep as the model
            step, self._done = self._trace.steps[self._done], self._done + 1
            for result in filter(_has_floats, () if step.spec.is_constant else step.outputs):
                self._wholes[result] = self._whole(result)
        if value not in self._wholes:
            self._wholes[value] = self._whole(value)
        return self._wholes[value]

    def _whole(self, value: Value) -> float:
        size, step = max(self._size(value), _least(value)), value.step
        if value.sources:
            return max(size, *(self._wholes.get(source, 0) for source in value.sources))
        operands = [operand for operand in step.inputs if _has_floats(operand)] if step else []
        scale = max(size, self._terms(step, operands, size) if step and operands else 0)
        if step and step.op in _MOVING and self._is_noise(size, scale):  # it may be a small part, and exact
            self._wholes[value] = scale
            return max(size, float(np.max(self._follow(value, _FARTHEST))))
        return scale

    def _size(self, value: Value) -> float:
        """Its largest number that is no mask."""
        summary = self._trace.summary(value)
        ends = (summary.low or 0, summary.high or 0)
        return max((abs(end) for end in ends if end > MASKED or not is_mask(end)), default=0)

    @cached_property
    def _rounding(self) -> float:
        return (self._tolerance or Tolerance.of(self._trace)).local

    def _is_noise(self, size: float, scale: float) -> bool:
        return size < self._rounding * scale

    def _carried(self, value: Value) -> float:
        """Only a value that is nothing but rounding hands its scale on. Otherwise scales grow with depth."""
        size, scale = self._size(value), self.whole(value)
        return scale if self._is_noise(size, scale) and scale > _least(value) else size

    def _terms(self, step: Step, operands: list[Value], size: float) -> float:
        """How large the numbers were that went into a result, in the result's units."""
        op, first, last = step.op, operands[0], operands[-1]
        if op in _KEEPING:
            data = operands[:1] if op == "CastLike" else operands
            return max((self.whole(value) for value in data if not value.is_literal), default=0)
        if op in _AVERAGING:
            return self.whole(first) * math.sqrt(step.outputs[0].content.count / first.content.count)
        if op == "Sigmoid":  # the operand's absolute error becomes a relative one
            return max(min(size * self.whole(first), 1), _SIGMOID)
        if op == "Softmax":
            return 0
        if op in ("Log", "LogSoftmax", "Cos"):
            return 1
        if op in _CENTRING:
            low, high = (end or 0 for end in self._trace.summary(first)[:2])
            return self._normalized(step, self._carried(first), (high - low) / 2)  # type: ignore[no-any-return]
        if op == "Mul" or op in _MULTIPLYING:
            return self._product(op, first, operands[:2][-1], size)
        is_noise = not first.is_literal and self._carried(first) > self._size(first)
        if op == "Div" and (is_noise or last.content.count == 1):
            return self.whole(first) / (self._size(last) or math.inf)
        if not is_noise:
            return 0
        return math.sqrt(self.whole(first) / self._rounding) if op == "Sqrt" else self.whole(first)

    def _product(self, op: str, first: Value, second: Value, size: float) -> float:
        if op == "Mul" and 1 in (first.content.count, second.content.count):
            return max(self.whole(first) * self._size(second), self._size(first) * self.whole(second))
        computed = [value for value in (first, second) if not value.is_literal]
        if op == "Mul" and all(self._carried(value) == self._size(value) for value in computed):
            return 0  # nothing cancels in it
        if second.is_literal and not self._is_noise(size, 10 * self._carried(first)):
            return 0  # so that most weights are never read
        terms = self._carried(first) * self._carried(second)
        return terms if self._is_noise(size, terms) or self._carried(first) > self._size(first) else 0

    def _normalized(self, step: Step, size: Any, spread: Any) -> Any:
        """What is left of numbers that are all alike is their rounding, and it is multiplied."""
        gain = self._size(step.inputs[1]) if step.inputs[1:] else 1
        return gain * size / np.maximum(np.hypot(spread, step.spec.attribute("epsilon", 1e-5) ** 0.5), 1e-30)

    def _by_place(self, value: Value, reach: int) -> Any:
        """A number, or an array that broadcasts to the value."""
        if value not in self._latest:
            self._latest[value] = self._follow(value, reach)
            if len(self._latest) > 2 * _FARTHEST:
                del self._latest[next(iter(self._latest))]
        return self._latest[value]

    def _follow(self, value: Value, reach: int) -> Any:
        whole, step = self.whole(value), value.step
        if not reach:
            return whole
        if [source.is_tensor and source.shape for source in value.sources] == [value.shape]:
            return self._by_place(value.sources[0], reach - 1)
        with np.errstate(all="ignore"):
            # A feed is exact, and so is a constant with one number for each channel.
            if value.role == "input" or (value.is_literal and value.content.count in value.shape):
                scale = self._magnitudes(value)
            elif step and step.op in _CENTRING and value.slot == 0:
                return self._rows(step, whole)
            elif (rows := self._decomposed_rows(value)) is not None and rows.max() > whole:
                return np.fmax(rows, whole)
            else:
                scale = self._from_operands(value, step, reach - 1) if step and not value.sources else None
            if scale is None or np.min(scale) * _ALIKE >= whole:
                return whole
            return np.fmax(np.fmin(scale, whole), _least(value))

    def _magnitudes(self, value: Value) -> Any:
        return np.abs(tensors.as_numbers(self._trace.read(value)))

    def _rows(self, step: Step, whole: float) -> Any:
        numbers = tensors.as_numbers(self._trace.read(step.inputs[0]))
        if step.op == "GroupNormalization":
            return whole
        start = step.spec.attribute("axis", -1) % numbers.ndim if step.op == "LayerNormalization" else 2
        axes = tuple(range(start, numbers.ndim))
        means, spreads = np.abs(numbers.mean(axes, keepdims=True)), numbers.std(axes, keepdims=True)
        scale = np.fmax(self._normalized(step, means, spreads), whole)
        return scale if scale.max() > whole else whole

    def _decomposed_rows(self, value: Value, reach: int = 2) -> Any:
        """The same for a normalization that is written out, up to its gain and its bias; or None."""
        step = value.step
        if step is None or value.sources or len(step.inputs) != 2:
            return None
        first, second = step.inputs
        if step.op == "Div" and (mean := _subtracted_mean(first)) and second.shape == mean.shape:
            return np.nan_to_num(self._magnitudes(mean) / self._magnitudes(second), posinf=0)
        data, weight = (second, first) if first.is_literal else (first, second)
        if step.op not in ("Add", "Mul") or not (reach and weight.is_literal):
            return None
        rows = self._decomposed_rows(data, reach - 1)
        return rows if rows is None or step.op == "Add" else rows * self._size(weight)

    def _from_operands(self, value: Value, step: Step, reach: int) -> Any:
        """None if the step mixes its places in a way that is not followed."""
        op, floats = step.op, [operand for operand in step.inputs if _has_floats(operand)]
        if not floats or (op in passing.CASTING and floats[0] is not step.inputs[0]):
            return None
        if op in ("Conv", "Gemm", "MatMul") and floats[1:]:
            return self._channels(step)
        if op in ("Mul", "Div"):
            data, factor = floats[::-1] if op == "Mul" and floats[0].is_literal else floats
            if not (factor.is_literal or factor.role == "input" or factor.content.count == 1):
                return None
            by = self._by_place(factor, reach) if op == "Mul" else 1 / self._magnitudes(factor)
            return self._by_place(data, reach) * by
        if op in passing.CASTING or op in passing.REARRANGING:
            floats = floats[:1]
        elif op not in _IN_PLACE | _MOVING | {"Concat"}:
            return None
        scales = {operand: self._by_place(operand, reach) for operand in floats}
        if op in _IN_PLACE or (op not in ("Concat", "ScatterND") and not any(map(np.ndim, scales.values()))):
            return reduce(np.maximum, scales.values())
        spread = {each: np.broadcast_to(np.float32(scale), each.shape) for each, scale in scales.items()}
        return self._moved(value, step, spread)

    def _channels(self, step: Step) -> Any:
        """Each channel of a layer is as inexact as its weights are large."""
        data, weight = step.inputs[:2]
        if not weight.is_literal or len(weight.shape) < 2 or weight.content.count > _LARGEST_WEIGHT:
            return None
        numbers = tensors.as_numbers(self._trace.read(weight))
        if step.op == "Conv" or step.spec.attribute("transB", 0):
            rows = numbers.reshape(len(numbers), -1)
            norms = np.sqrt(np.einsum("ij,ij->i", rows, rows)).reshape(-1, *[1] * (numbers.ndim - 2))
        else:
            norms = np.linalg.norm(numbers, axis=-2, keepdims=numbers.ndim > 2)
        return self.whole(data) * abs(step.spec.attribute("alpha", 1)) * norms

    def _moved(self, value: Value, step: Step, scales: dict[Value, Any]) -> Any:
        """Do to the scales what the step did to the numbers."""
        if step.op in passing.RESHAPING:
            return scales[step.inputs[0]].reshape(value.shape)
        if step.op == "Transpose":
            return scales[step.inputs[0]].transpose(step.spec.attribute("perm", None))
        if step.op == "Concat":
            parts = [scales[operand] for operand in step.inputs if operand in scales]
            joined = np.concatenate(parts, step.spec.attribute("axis", 0))
            return joined if joined.shape == value.shape else None  # an empty operand may take room
        from onnx.reference import ReferenceEvaluator  # slow to import, and seldom needed

        given = {
            name: scales[operand] if operand in scales else self._trace.read(operand)
            for name, operand in zip(step.spec.proto.input, step.operands, strict=False)
            if operand
        }
        try:
            evaluator = ReferenceEvaluator(step.spec.proto, opsets={"": step.spec.opset})
            moved = evaluator.run(None, given)[value.slot]  # type: ignore[index]
        except Exception:  # it has its own ways to refuse, and one scale for the whole value will do
            return None
        return moved if moved.shape == value.shape else None


def _subtracted_mean(value: Value) -> Value | None:
    if value.step is None or value.step.op != "Sub":
        return None
    data, mean = value.step.inputs
    return mean if mean.step and mean.step.op == "ReduceMean" and mean.step.inputs[0] is data else None


def _least(value: Value) -> float:
    """Below it, the value's type loses digits."""
    return float(np.finfo(value.dtype if value.dtype in ("float16", "float64") else "float32").tiny)


def _has_floats(value: Value) -> bool:
    return value.is_tensor and tensors.is_float(value.content.element) and not value.is_empty
