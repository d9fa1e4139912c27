"""Whose code decides that some work is done, where only one side does it."""

from collections.abc import Container

import torch

from onnxscope.comparing.eager.operations import Call, Operation, common_call
from onnxscope.comparing.eager.tape import Tape
from onnxscope.comparing.eager.weights import Constants


def of_left_out(operations: list[Operation], tape: Tape, matched: Container[int], in_file: Constants) -> Call:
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


def of_added(maker: Operation | None, reader: Operation, owners: list[str], tape: Tape) -> Call:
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
