"""Narrow the nodes between agreement and difference down to one, and say what the other file has there."""

import math
from dataclasses import dataclass

import numpy as np

from onnxscope.base import words
from onnxscope.base.walks import reached
from onnxscope.comparing.files import nodes
from onnxscope.comparing.files.flow import MOVING, has_floats, is_copy, operands, plain, steps_of, unmoved
from onnxscope.comparing.files.links import Links
from onnxscope.comparing.files.search import Region, Search, Split
from onnxscope.comparing.quantization.pieces import is_narrow
from onnxscope.comparing.records import Reason
from onnxscope.model.passing import RESHAPING
from onnxscope.trace.steps import Step, Value

_ARITHMETIC = {"Add", "Div", "Gemm", "MatMul", "Mul", "Neg", "Pow", "Sub"}
_WEIGHTS = "check that both files were made from the same weights"
_SETTING = "look for what changed that setting: the model's code, the exporter or a later tool"
_OPERATORS = "look for what changed these nodes: the model's code, the exporter or a later tool"
_QUANTIZED = "onnxscope.compare ranks the layers of a quantized file by the error that each makes"
_NARROW = "keep this node in the wider type"


@dataclass(frozen=True)
class Blame:
    step: Step
    steps: tuple[Step, ...]
    reasons: tuple[Reason, ...]
    is_wiring: bool = False  # whether the node reads another value than the other file's does
    results: tuple[Value, Value] | None = None  # its own, and that of the other file's node in its place


class Blaming:
    def __init__(self, links: Links, search: Search, who: str) -> None:
        self._links, self._search, self._who = links, search, who

    def of(self, split: Split) -> Blame | None:
        value, other = split.value, split.match.value
        if value not in self._links.ours.data:
            return self._in_constants(value, other)
        if split.is_rounding and value.step:
            return Blame(value.step, (value.step,), tuple(self._on_its_type(value, other)))
        is_an_end = self._links.is_sound(value) and not split.grows_into
        ours = self._piece(self._search.ours, value, is_an_end)
        theirs = self._piece(self._search.theirs, other, not split.grows_into)
        return (
            self._quantized(ours, theirs)
            or self._node_by_node(ours, theirs)
            or self._as_a_whole(value, ours, theirs)
        )

    def _piece(self, region: Region, end: Value, may_agree: bool) -> list[Step]:
        """The steps back to the values that agree, with those that only move their numbers or keep them."""

        def is_inside(value: Value) -> bool:
            root = region.root_of(value)
            if root is None or (value is end and not may_agree):
                return True
            return any(region.root_of(each) is root for each in region.flow.before(value))

        found = reached([end], lambda value: region.flow.before(value) if is_inside(value) else ())
        return steps_of(
            value for value in found if is_inside(value) and not (is_copy(value) and value is not end)
        )

    def _quantized(self, ours: list[Step], theirs: list[Step]) -> Blame | None:
        here, there = (any(is_narrow(v) for step in side for v in step.outputs) for side in (ours, theirs))
        if here == there or not ours:
            return None
        side, steps = ("this file", ours) if here else (self._who, theirs)
        reason = Reason(f"only {side} is quantized here, with {_operators(steps)}", _QUANTIZED)
        return Blame(_last_computing(ours), tuple(ours), (reason,))

    def _node_by_node(self, ours: list[Step], theirs: list[Step]) -> Blame | None:
        """Both have the same operators, so the first that is set up in another way is the one."""
        for without in (frozenset[str](), MOVING):
            first, second = ([step for step in side if step.op not in without] for side in (ours, theirs))
            if [step.spec.kind for step in first] == [step.spec.kind for step in second]:
                for step, other in zip(first, second, strict=True):
                    if blame := self._in_one_node(step, other, ours):
                        return blame
        kinds = [sorted(step.spec.kind for step in side if step.op not in MOVING) for side in (ours, theirs)]
        for step in ours if kinds[0] == kinds[1] else ():  # the same nodes, in another order
            kin = [other for other in self._links.kin_steps(step) if other in theirs]
            if len(kin) == 1 and (blame := self._in_one_node(step, kin[0], ours)):
                return blame
        return None

    def _in_one_node(self, step: Step, other: Step, piece: list[Step]) -> Blame | None:
        links, who = self._links, self._who
        if step.op in RESHAPING and step.outputs[0].shape == other.outputs[0].shape:
            return None
        settings = {name: (ours, theirs) for name, ours, theirs in nodes.attributes(step.spec, other.spec)}
        pairs = links.operand_pairs(step, other)
        is_first = all(links.is_sound(each) for each in step.inputs if each in links.ours.data)
        reasons = self._wiring(step, other) if pairs is None and is_first else []
        is_wiring = bool(reasons)
        for ours, theirs in self._by_position(step, other) if pairs is None else pairs:
            if ours and theirs and not links.are_equal(ours, theirs):
                if "transB" in settings and ours is step.operands[1] and self._is_stored_alike(ours, theirs):
                    del settings["transB"]
                elif not settings and (deeper := self._in_constants(ours, theirs)):
                    return deeper
                else:
                    reasons.append(self._on_a_weight(ours, theirs))
            elif not (ours and theirs) and nodes.version(step.spec) == nodes.version(other.spec):
                side, only = ("this file", ours) if ours else (who, theirs)
                reasons += [Reason(f"only {side} gives it the operand {only.name}", _SETTING)] if only else []
        reasons[:0] = [
            Reason(f"its attribute {name} is {ours}, and in {who} {theirs}", _SETTING)
            for name, (ours, theirs) in settings.items()
        ]
        reasons = reasons or (self._on_its_kind(step, other) if step is piece[-1] or is_first else [])
        return Blame(step, (step,), tuple(reasons), is_wiring, _results(step, other)) if reasons else None

    def _by_position(self, step: Step, other: Step) -> list[tuple[Value | None, Value | None]]:
        pairs = zip(step.operands, other.operands, strict=False)
        ours, theirs = self._links.ours.data, self._links.theirs.data
        return [(a, b) for a, b in pairs if a not in ours and b not in theirs]

    def _wiring(self, step: Step, other: Step) -> list[Reason]:
        """It reads a value that the other file has too, but not at this node."""
        links, search = self._links, self._search
        for at, (ours, theirs) in enumerate(zip(step.operands, other.operands, strict=False)):
            root = theirs and search.theirs.root_of(theirs)
            if ours and root and ours in links.ours.data and search.ours.root_of(ours) is not root:
                right = next(v for v in links.found if search.ours.root_of(v) is root)
                text = f"its input {at} is {ours.name}, where {self._who} reads what is {right.name} here"
                return [Reason(text, _OPERATORS)]
        return []

    def _on_its_kind(self, step: Step, other: Step) -> list[Reason]:
        """Two nodes that are written alike may still be defined in another way, or work in another type."""
        value, theirs = step.outputs[0], other.outputs[0]
        if self._links.is_sound(value):
            return []
        if reasons := self._on_its_type(value, theirs):
            return reasons
        if nodes.version(step.spec) != nodes.version(other.spec) and step.op not in MOVING:
            text = f"its opset is {step.spec.opset}, and in {self._who} {other.spec.opset}"
            return [Reason(text, f"compare how the two opsets define {step.op}")]
        return []

    def _on_its_type(self, value: Value, other: Value) -> list[Reason]:
        if value.content.element == other.content.element or not (value.is_tensor and other.is_tensor):
            return []
        return [Reason(f"it computes in {value.dtype}, and in {self._who} in {other.dtype}", _NARROW)]

    def _on_a_weight(self, ours: Value, theirs: Value) -> Reason:
        links = self._links
        is_weight = has_floats(ours) and ours.content.count > 1 and unmoved(ours).is_literal
        noun = "weight" if is_weight else "constant" if plain(ours).is_literal else "operand"
        first, second = links.ours.trace.read(ours), links.theirs.trace.read(theirs)
        if not (ours.is_tensor and theirs.is_tensor):
            return Reason(f"its operand {ours.name} is not what it is in {self._who}", _SETTING)
        if first.size == second.size and first.shape != second.shape and first.ndim == second.ndim == 2:
            second = (
                second.T if first.shape == second.T.shape and not nodes.are_equal(first, second.T) else second
            )
        how = nodes.in_words(ours, first, second, self._who)
        return Reason(f"its {noun} {ours.name} {how}", _WEIGHTS if is_weight else _SETTING)

    def _in_constants(self, value: Value, other: Value) -> Blame | None:
        """Follow a difference back through the nodes that compute from sizes and constants alone."""
        found = None
        while (step := plain(value).step) and (theirs := plain(other).step) and step.inputs and theirs.inputs:
            pairs = list(zip(step.inputs, theirs.inputs, strict=False))
            if step.op in ("Shape", "Size") or len(step.inputs) != len(theirs.inputs):
                break
            differing = [pair for pair in pairs if not self._links.are_equal(*pair)]
            if step.spec.kind != theirs.spec.kind:
                return (
                    found if differing else Blame(step, (step,), (self._other_operators([step], [theirs]),))
                )
            reasons = [
                Reason(f"its attribute {name} is {ours}, and in {self._who} {other_value}", _SETTING)
                for name, ours, other_value in nodes.attributes(step.spec, theirs.spec)
            ]
            if reasons or not differing:
                return Blame(step, (step,), tuple(reasons)) if reasons else found
            value, other = differing[0]
            if step.op not in MOVING | {"DequantizeLinear"}:
                found = Blame(step, (step,), (self._on_a_weight(value, other),))
        return found

    def _as_a_whole(self, value: Value, ours: list[Step], theirs: list[Step]) -> Blame | None:
        """One file has nodes that the other lacks, or has fused."""
        last = ours[-1] if ours else value.step
        links = (self._links.found.get(result) for step in ours for result in step.outputs[:1])
        shared = {
            s: link.other.step for s, link in zip(ours, links, strict=False) if link and self._is_shared(s)
        }
        first = [step for step in ours if step not in shared]
        second = [step for step in theirs if step not in shared.values()]
        for end in (-1, 0):
            while first and second and self._are_written_alike(first[end], second[end]):
                step, _ = first.pop(end), second.pop(end)
                last = step if end else last
        if last is None or not (first or second):
            return last and Blame(last, tuple(ours), ())
        if not first:
            where = (
                "before it" if last in ours and self._are_written_alike(ours[-1], theirs[-1]) else "after it"
            )
            reason = Reason(f"{self._who} has {_titles(second)} {where}, which this file lacks", _OPERATORS)
            return Blame(last, (last,), (reason,))
        if not second:
            reason = Reason(f"only this file has {_titles(first)}", _OPERATORS)
            return Blame(_last_computing(first), tuple(first), (reason,))
        found = self._with_another_weight(first, second) or self._with_another_scale(first, second)
        suspects = [step for step in first if not nodes.is_activation_of(step, second[-1])] or first
        step, reasons = found or (_foreign(suspects, second) or _last_computing(suspects), [])
        fused = self._other_operators(first, second)
        results = _results(first[-1], second[-1]) if len(first) == len(second) == 1 else None
        return Blame(step, tuple(first), (*reasons, Reason(fused.said) if reasons else fused), False, results)

    def _is_shared(self, step: Step) -> bool:
        """Whether the other file lays the same numbers out in the same way."""
        link = self._links.found[step.outputs[0]]
        made = link.other.step
        return (
            step.op in MOVING
            and bool(made and made.op == step.op)
            and link.other.shape == step.outputs[0].shape
        )

    def _other_operators(self, ours: list[Step], theirs: list[Step]) -> Reason:
        if len(ours) == len(theirs) == 1 and ours[0].op != theirs[0].op:
            return Reason(
                f"its operator is {ours[0].op}, where {self._who} has {theirs[0].title}", _OPERATORS
            )
        return Reason(
            f"this file has {_titles(ours)} here, and {self._who} has {_titles(theirs)}", _OPERATORS
        )

    def _are_written_alike(self, step: Step, other: Step) -> bool:
        if step.spec.kind != other.spec.kind or any(nodes.attributes(step.spec, other.spec)):
            return False
        pairs = self._by_position(step, other)
        is_equal = all(a and b and self._links.are_equal(a, b) for a, b in pairs if a or b)
        return is_equal and len(step.inputs) == len(other.inputs)

    def _with_another_weight(self, ours: list[Step], theirs: list[Step]) -> tuple[Step, list[Reason]] | None:
        """The first of our nodes with a weight that their nodes have in its size, but not in its numbers."""
        links = self._links
        others = _weights(theirs, links.theirs.data)
        own = _weights(ours, links.ours.data)
        others = [other for other in others if not any(self._is_stored_alike(each, other) for each in own)]
        for step in ours:
            for weight in _weights([step], links.ours.data):
                rivals = [other for other in others if other.content.count == weight.content.count]
                if any(self._is_stored_alike(weight, each) for each in _weights(theirs, links.theirs.data)):
                    continue
                if any(self._is_folded(weight, other) for other in rivals):
                    return None  # their other weights hold several of ours too
                if len(rivals) == 1:
                    return step, [self._on_a_weight(weight, rivals[0])]
        return None

    def _with_another_scale(self, ours: list[Step], theirs: list[Step]) -> tuple[Step, list[Reason]] | None:
        """Our nodes that multiply by a number, if their one node has another for its alpha."""
        fused = [step for step in theirs if step.op not in MOVING]
        factors = {step: factor for step in ours if (factor := self._factor(step)) is not None}
        others = [step.op for step in ours if step not in factors and step.op not in MOVING]
        if not (factors and others == ["MatMul"] and [step.op for step in fused] == ["FusedMatMul"]):
            return None
        scale, alpha = math.prod(factors.values()), fused[0].spec.attribute("alpha", 1.0)
        if nodes.are_equal(np.array([scale], np.float32), np.array([alpha], np.float32)):
            return None
        is_one = len(factors) == 1
        subject = "it scales" if is_one else f"together, {words.listing([s.title for s in factors])} scale"
        said = f"{subject} by {scale:.6g}, and the FusedMatMul of {self._who} by {alpha:.6g}"
        return _last_computing(list(factors) if is_one else ours), [Reason(said, _SETTING)]

    def _factor(self, step: Step) -> float | None:
        operands = {"Mul": step.inputs, "Div": step.inputs[1:]}.get(step.op, ())
        for value in operands:
            if value not in self._links.ours.data and has_floats(value) and value.content.count == 1:
                number = float(self._links.read(value).item())
                return number if step.op == "Mul" else 1 / number if number else math.inf
        return None

    def _is_stored_alike(self, ours: Value, theirs: Value) -> bool:
        if ours.content.count != theirs.content.count:
            return False
        array = self._links.read(ours)
        return any(
            nodes.are_equal(array, each) for each in nodes.layouts(self._links.matcher.read(theirs), array)
        )

    def _is_folded(self, ours: Value, theirs: Value) -> bool:
        array = self._links.read(ours)
        return any(
            nodes.is_rescaled(array, each) for each in nodes.layouts(self._links.matcher.read(theirs), array)
        )


def _weights(steps: list[Step], data: set[Value]) -> list[Value]:
    read = (each for step in steps for value in step.outputs[:1] for each in operands(value))
    return [value for value in read if value not in data and has_floats(value) and value.content.count > 1]


def _results(step: Step, other: Step) -> tuple[Value, Value] | None:
    return (step.outputs[0], other.outputs[0]) if step.outputs and other.outputs else None


def _foreign(ours: list[Step], theirs: list[Step]) -> Step | None:
    """Our one node, beside plain arithmetic, whose operator is not theirs, nor in the definition of one."""
    known = _ARITHMETIC | MOVING | {op for step in theirs for op in (step.op, *nodes.defined_with(step))}
    found = [step for step in ours if step.op not in known]
    return found[0] if len(found) == 1 else None


def _last_computing(steps: list[Step]) -> Step:
    return next((step for step in reversed(steps) if step.op not in MOVING), steps[-1])


def _titles(steps: list[Step]) -> str:
    if len(steps) <= 2:
        return words.listing([step.title for step in steps])
    return f"{len(steps)} nodes ({_operators(steps)})"


def _operators(steps: list[Step]) -> str:
    return words.listing(list(dict.fromkeys(step.op for step in steps)), 6)
