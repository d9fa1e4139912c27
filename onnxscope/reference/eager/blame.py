"""Name the call of a module that a difference belongs to."""

import math
from dataclasses import dataclass, field
from typing import Literal

import torch

from onnxscope.reference import closeness
from onnxscope.reference.eager import ways
from onnxscope.reference.eager.arrays import as_array
from onnxscope.reference.eager.cut import Cut, Scene
from onnxscope.reference.eager.operations import Call, Made, Operation, common_call
from onnxscope.reference.eager.tape import Tape
from onnxscope.reference.eager.weights import OtherWeight, Weights, is_rescaled
from onnxscope.reference.matching import Match
from onnxscope.trace.steps import Value

_MOST_SOURCES = 4
_COPYING = {"clone", "contiguous", "float", "half", "reshape", "to", "type", "type_as", "expand", "repeat"}


@dataclass(frozen=True)
class Blame:
    call: Call
    operation: Operation | None  # None if only the file does something here
    # Whether the file does PyTorch's work in another way, leaves it out, does more, or runs other modules.
    how: Literal["differs", "left-out", "added", "replaced"]
    cut: Cut | None
    operations: list[Operation]  # PyTorch's, from the last agreement to the cut
    values: list[Value]  # the file's
    weights: list[OtherWeight] = field(default_factory=list)
    owners: list[str] = field(default_factory=list)  # the modules whose weights the file reads there


class Blaming:
    def __init__(self, scene: Scene, tape: Tape, vouched: set[int]) -> None:
        self._scene, self._tape, self._vouched = scene, tape, vouched
        self._module = tape.calls[0].module

    def blame(self) -> Blame:
        scene, cut = self._scene, self._scene.first_cut()
        if cut is None:
            return self._without_cut()
        if earlier := self._earlier_cut(cut):
            return self._added(earlier, cut)
        region, values = scene.region(cut), scene.values_before(cut.match.value)
        if self._is_left_out(cut, region):
            return self._left_out(cut, region)
        return self._differing(cut, region, values)

    def after_the_end(self, made: Made, output: Value, values: list[Value]) -> Blame:
        """The file has PyTorch's result, and gives out something else."""
        owners = Weights(self._scene.matcher, self._module, values).owners()
        end = Operation(len(self._tape.operations), "", self._tape.calls[0], ("", 0), [])
        cut = Cut(made, Match(output, None, math.inf)) if output.shape == made.shape else None
        return Blame(
            self._between(made.operation, end, owners), None, "added", cut, [], values, owners=owners
        )

    def _without_cut(self) -> Blame:
        """The first operation that an export would keep, and the file's first steps on the same operands."""
        scene = self._scene
        first = self._suspect(scene.theirs) or scene.theirs[0]
        region = ways.unmatched_behind([first], scene.matches)
        operands = [o for operation in ways.operations_of(region) for o in operation.operands]
        agreed = {scene.matches[o.index].value.content for o in operands if o.index in scene.matches}
        readers = [v for v in scene.ours if any(operand.content in agreed for operand in ways.operands_of(v))]
        return self._differing(None, region, scene.values_before(readers[0]) if readers else [])

    def _differing(self, cut: Cut | None, region: list[Made], values: list[Value]) -> Blame:
        operations = ways.operations_of(region)
        weights = Weights(self._scene.matcher, self._module, values)
        others = list(weights.others(operations))
        folded = self._folded(operations, others)
        others = [other for other in others if other.operation not in folded]
        suspect = self._suspect([made for made in region if made.operation not in folded]) or region[-1]
        operation = others[0].operation if others else suspect.operation
        assert operation
        called = {call.path for call in self._tape.calls}
        if instead := [path for path in weights.owners() if path not in called]:
            call = next(
                c for c in reversed(operation.call.lineage) if f".{instead[0]}".startswith(_prefix(c))
            )
            return Blame(call, operation, "replaced", cut, operations, values, owners=instead)
        return Blame(operation.call, operation, "differs", cut, operations, values, others)

    def _folded(self, operations: list[Operation], others: list[OtherWeight]) -> set[Operation]:
        """The layers that are right but for the scale of a BatchNorm that follows."""
        before = {o.operation for each in operations if each.name == "batch_norm" for o in each.operands}
        return {other.operation for other in others if other.operation in before and is_rescaled(other)}

    def _suspect(self, tensors: list[Made]) -> Made | None:
        """Exports drop and merge views, copies and constants, so their absence says little."""
        for made in tensors:
            is_moved = made.is_view or (made.operation and made.operation.name in _COPYING)
            if made.from_feeds and not is_moved and made.index not in self._vouched:
                return made
        return None

    def _agreed_operands(self, region: list[Made]) -> list[Made]:
        operands = (operand for operation in ways.operations_of(region) for operand in operation.operands)
        return [operand for operand in dict.fromkeys(operands) if operand.index in self._scene.matches]

    def _is_left_out(self, cut: Cut, region: list[Made]) -> bool:
        """Whether the file goes on with a tensor that PyTorch has had before."""
        matcher, matches = self._scene.matcher, self._scene.matches
        ours = matcher.laid_out(cut.match, cut.made.shape)
        before = [matcher.laid_out(matches[o.index], o.shape) for o in self._agreed_operands(region)]
        return any(closeness.error(ours, array) == 0 for array in before)

    def _left_out(self, cut: Cut, region: list[Made]) -> Blame:
        """Whether a whole layer is called, and how often, is its parent's decision."""
        operations = ways.operations_of(region)
        call = common_call([operation.call for operation in operations])
        is_random = any("dropout" in operation.name for operation in operations)
        if call.parent and not is_random and self._is_skipped(call):
            call = _own_code(call.parent) or call
        decided = max(
            (each.index for each in call.decisions if each.index < operations[-1].index), default=-1
        )
        operations = [operation for operation in operations if operation.index > decided]
        first = next((each for each in operations if not all(made.is_view for made in each.results)), None)
        return Blame(call, first or operations[0], "left-out", cut, operations, [])

    def _is_skipped(self, call: Call) -> bool:
        inside = self._tape.operations[call.start : call.end]
        if any(made.index in self._scene.matches and not made.is_view for o in inside for made in o.results):
            return False
        assert call.parent
        repeats = next(other for other in call.parent.children if other.module is call.module) is not call
        own = [
            weight
            for operation in inside
            for weight in operation.weights.values()
            if as_array(weight).size > 1
        ]
        absent = own and not any(map(Weights(self._scene.matcher, self._module, ()).is_in_file, own))
        return bool(not call.decisions and (call.is_builtin or repeats or absent))

    def _earlier_cut(self, cut: Cut) -> Cut | None:
        """A tensor that agrees, which the file works on further before it does what PyTorch does next."""
        scene, matcher = self._scene, self._scene.matcher
        values = [v for v in scene.values_before(cut.match.value) if v.is_tensor and not v.is_literal]
        region = scene.region(cut)
        for operand in [*self._agreed_operands(region), *self._feeds_of(region)][:_MOST_SOURCES]:
            for value in [v for v in values if v.shape == operand.shape][::-1][: 2 * _MOST_SOURCES]:
                array = matcher.read(value)
                is_the_result = array.shape == cut.made.shape and scene.is_the_files(cut, array)
                if not is_the_result and scene.gives(cut, {operand.index: array}):
                    return Cut(operand, Match(value, None, math.inf))
        return None

    def _feeds_of(self, region: list[Made]) -> list[Made]:
        operands = (operand for operation in ways.operations_of(region) for operand in operation.operands)
        return [operand for operand in dict.fromkeys(operands) if operand.operation is None]

    def _added(self, earlier: Cut, cut: Cut) -> Blame:
        """It belongs to a module that ran between the making of the tensor and its use."""
        values = self._scene.values_before(earlier.match.value)
        reader = next(o for o in ways.operations_of(self._scene.region(cut)) if earlier.made in o.operands)
        maker = earlier.made.operation
        owners = Weights(self._scene.matcher, self._module, values).owners()
        call = self._between(maker, reader, owners)
        return Blame(call, None, "added", earlier, [], values, owners=owners)

    def _between(self, maker: Operation | None, reader: Operation, owners: list[str]) -> Call:
        start = maker.index if maker else -1
        common = common_call([reader.call, maker.call if maker else self._tape.calls[0]])
        around = [
            c for c in self._tape.calls if c.start <= reader.index and c.end > start and common in c.lineage
        ]
        if owning := [
            c for c in around if owners and all(f".{path}".startswith(_prefix(c)) for path in owners)
        ]:
            return _own_code(owning[-1]) or owning[-1]
        deciding = [c for c in around if any(start < each.index < reader.index for each in c.decisions)]
        passing = [c for c in around if not (c.holds(reader) or (maker and c.holds(maker)))]
        own = [c for c in passing if not c.is_builtin or isinstance(c.module, torch.nn.Dropout)]
        left = [c for c in around if maker and c.holds(maker) and c is not common and not c.is_builtin]
        is_looped = [c for c in left if len({id(child.module) for child in c.children}) < len(c.children)]
        if reader.call is common and not common.is_builtin:
            return next(iter(deciding or own or is_looped), common)
        return next(iter(deciding or own or is_looped or left[-1:] or passing), _own_code(common) or common)


def _prefix(call: Call) -> str:
    return f".{call.path}." if call.path else "."


def _own_code(call: Call) -> Call | None:
    """A Sequential decides nothing."""
    return None if isinstance(call.module, torch.nn.Sequential) else call
