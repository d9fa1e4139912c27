"""Name the call of a module that a difference belongs to."""

import math
import re
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Literal

import torch

from onnxscope.comparing import measure as closeness
from onnxscope.comparing.eager import ways
from onnxscope.comparing.eager.cut import Cut, Scene
from onnxscope.comparing.eager.operations import Call, Made, Operation, common_call
from onnxscope.comparing.eager.tape import Tape
from onnxscope.comparing.eager.weights import Constants, Weight
from onnxscope.comparing.matching import Match
from onnxscope.trace.steps import Value

_SCALING = re.compile("norm|mul|div|neg|attention")  # an export may fold these into a weight
_PLAIN_LAYERS = {"linear", "addmm", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d"}


@dataclass(frozen=True)
class Blame:
    call: Call
    operation: Operation | None  # None if only the file does something here
    # Whether the file does PyTorch's work in another way, leaves it out, does more, or runs other modules.
    how: Literal["differs", "left-out", "added", "replaced"]
    cut: Cut | None
    operations: list[Operation]  # PyTorch's, from the last agreement to the cut
    values: list[Value]  # the file's
    weights: list[Weight] = field(default_factory=list)  # of those operations
    owners: list[str] = field(default_factory=list)  # other modules, whose weights the file reads there


class Blaming:
    def __init__(self, scene: Scene, tape: Tape, vouched: set[int]) -> None:
        self._scene, self._tape, self._vouched = scene, tape, vouched
        self._module = tape.calls[0].module

    def blame(self) -> Blame:
        scene, cut = self._scene, self._scene.first_cut()
        if cut is None:
            return self._without_cut()
        region = scene.region(cut.made)
        if earlier := scene.cut_at_an_operand(cut):
            reader = next(each for each in ways.operations_of(region) if earlier.made in each.operands)
            return self._added(earlier, reader)
        if self._is_left_out(cut, region):
            return self._left_out(cut, ways.operations_of(region))
        if earlier := scene.cut_at_constants(cut):
            cut, region = earlier, scene.region(earlier.made)
        return self._differing(cut, region, scene.values_before(cut.match.value))

    def after_the_end(self, made: Made, output: Value) -> Blame:
        """The file has PyTorch's result, and gives out something else."""
        end = Operation(len(self._tape.operations), "", self._tape.calls[0], ("", 0), [])
        return self._added(Cut(made, Match(output, None, math.inf)), end)

    def _without_cut(self) -> Blame:
        """The first operation that an export would keep, and the file's first step on the same operands."""
        scene = self._scene
        first = self._suspect(scene.theirs) or scene.theirs[0]
        region = scene.region(first)
        operations = ways.operations_of(region)
        if parent := self._repeating_alone(operations[-1]):
            return Blame(parent, operations[-1], "left-out", None, operations, [])
        agreed = {scene.matches[operand.index].value.content for operand in scene.agreed_operands(region)}
        readers = [v for v in scene.ours if any(operand.content in agreed for operand in ways.operands_of(v))]
        return self._differing(None, region, scene.values_before(readers[0]) if readers else [])

    def _repeating_alone(self, operation: Operation) -> Call | None:
        """The call that runs a layer once more, when the file does not read that layer's weights again."""
        weights = operation.weights.values()
        still_read = Constants(self._scene.matcher, self._scene.ours)
        if not any(map(self._in_file().hold, weights)) or any(map(still_read.hold, weights)):
            return None
        return next((call.parent for call in operation.call.lineage if call.is_repeat), None)

    def _differing(self, cut: Cut | None, region: list[Made], values: list[Value]) -> Blame:
        operations, constants = ways.operations_of(region), Constants(self._scene.matcher, values)
        weights = constants.weights_of(operations)
        operation = self._likeliest(region, weights)
        used = {name.rpartition(".")[0] for each in self._tape.operations for name in each.weights}
        scripts = [each.call for each in operations if isinstance(each.call.module, torch.jit.ScriptModule)]
        unused = [path for path in constants.owners(self._module) if path not in used]
        if instead := [path for path in unused if not any(script.contains(path) for script in scripts)]:
            call = next(call for call in reversed(operation.call.lineage) if call.contains(instead[0]))
            return Blame(call, operation, "replaced", cut, operations, values, owners=instead)
        return Blame(operation.call, operation, "differs", cut, operations, values, weights)

    def _likeliest(self, region: list[Made], weights: list[Weight]) -> Operation:
        """A layer with other weights; or else the first operation that is no layer with the right ones."""
        folded = {weight.operation for weight in weights if weight.state == "rescaled"}
        wrong = [w.operation for w in weights if w.state == "other" and w.operation not in folded]
        if not any(_SCALING.search(each.name) for each in ways.operations_of(region)):
            wrong += [weight.operation for weight in weights if weight.state == "rescaled"]
        sound = {w.operation for w in weights if w.operation.name in _PLAIN_LAYERS and w.state != "absent"}
        unexplained = [made for made in region if made.operation not in sound]
        made = self._suspect(unexplained) or self._suspect(region) or _last_computed(region)
        assert made.operation
        return wrong[0] if wrong else made.operation

    def _suspect(self, tensors: list[Made]) -> Made | None:
        """Exports drop and merge views, copies and constants, so their absence says little."""
        telling = (made for made in tensors if made.from_feeds and made.index not in self._vouched)
        return next((made for made in telling if not ways.is_moved(made)), None)

    def _is_left_out(self, cut: Cut, region: list[Made]) -> bool:
        """Whether the file goes on with a tensor that PyTorch has had before."""
        scene, matcher = self._scene, self._scene.matcher
        ours = matcher.laid_out(cut.match, cut.made.shape)
        before = [matcher.laid_out(scene.matches[o.index], o.shape) for o in scene.agreed_operands(region)]
        return any(closeness.error(ours, array) == 0 for array in before)

    def _left_out(self, cut: Cut, operations: list[Operation]) -> Blame:
        call = _decider_of_left_out(operations, self._tape, self._scene.matches, self._in_file())
        last = operations[-1].index
        decided = max((each.index for each in call.decisions if each.index < last), default=-1)
        operations = [operation for operation in operations if operation.index > decided]
        computing = [each for each in operations if not all(made.is_view for made in each.results)]
        return Blame(call, (computing or operations)[0], "left-out", cut, operations, [])

    def _added(self, cut: Cut, reader: Operation) -> Blame:
        values = self._scene.values_before(cut.match.value)
        owners = Constants(self._scene.matcher, values).owners(self._module)
        call = _decider_of_added(cut.made.operation, reader, owners, self._tape)
        return Blame(call, None, "added", cut, [], values, owners=owners)

    def _in_file(self) -> Constants:
        matcher = self._scene.matcher
        return Constants(matcher, (values[0] for values in matcher.trace.named.values() if values))


def _last_computed(region: list[Made]) -> Made:
    return next((made for made in reversed(region) if not ways.is_moved(made)), region[-1])


def _decider_of_left_out(
    operations: list[Operation], tape: Tape, matched: Container[int], in_file: Constants
) -> Call:
    """Whether a whole layer is called, and how often, is its parent's decision."""
    call = common_call([operation.call for operation in operations])
    parent, inside = call.parent, tape.operations[call.start : call.end]
    if parent is None or isinstance(parent.module, torch.nn.Sequential) or call.decisions:
        return call
    if any(each.is_in_hook and each.call is call for each in operations):
        return call
    if any("dropout" in each.name or (each.name == "batch_norm" and call.is_training) for each in operations):
        return call  # its mode decides
    if any(made.index in matched and not made.is_view for each in inside for made in each.results):
        return call
    weights = [weight for operation in inside for weight in operation.weights.values()]
    is_absent = bool(weights) and not any(map(in_file.hold, weights))
    return parent if call.is_builtin or call.is_repeat or is_absent else call


def _decider_of_added(maker: Operation | None, reader: Operation, owners: list[str], tape: Tape) -> Call:
    """The file does more between the making of a tensor and its use, with the weights of `owners` if any."""
    start = maker.index if maker else -1
    common = common_call([reader.call, maker.call if maker else tape.calls[0]])
    around = [c for c in tape.calls if c.start <= reader.index and c.end > start and common in c.lineage]
    if owners and (owning := [call for call in around if all(map(call.contains, owners))]):
        repeated = next((call.parent for call in owning if call.is_repeat), None)
        return repeated or next((call for call in reversed(owning) if not call.is_builtin), owning[-1])
    deciding = [c for c in around if any(start < each.index < reader.index for each in c.decisions)]
    passed = [c for c in around if not (c.holds(reader) or (maker and c.holds(maker)))]
    able = [c for c in passed if not c.is_builtin or isinstance(c.module, torch.nn.Dropout)]
    left = [c for c in around if maker and c.holds(maker) and c is not common and not c.is_builtin]
    looping = [call for call in left if any(child.is_repeat for child in call.children)]
    if likely := deciding or able or looping:
        return likely[0]
    if maker and maker.call in left and all(made.is_view for made in maker.results):
        return maker.call  # such as a slice that takes everything at this size
    if reader.call is common and not common.is_builtin:
        return common
    return next(iter(left[-1:] or passed), common)
