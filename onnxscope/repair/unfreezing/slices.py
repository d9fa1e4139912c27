"""What a Slice leaves of an axis, and which of its constant bounds stand for a size."""

import itertools

from onnxscope.repair.unfreezing.flow import Flow, Size, Spot, exported, fixed, moves, varies
from onnxscope.trace.steps import Step


def sliced(flow: Flow, step: Step, at: int, axis: int, is_strided: bool) -> Size:
    """`at` is the axis's place in the lists of bounds."""
    result, whole = step.outputs[0], flow.axes_of(step, 0)[axis]
    first, last = (flow.items_of(bounds)[at] for bounds in step.inputs[1:3])
    length = result.shape[axis]
    if any(Spot(step.spec.id, slot, "item", at) in flow.guessed for slot in (1, 2)):
        return flow.new_axis(result, axis, [whole])
    if not (is_strided or varies(first) or varies(last)):
        bounds = exported(first), exported(last)
        if part := _part_of_sum(flow, step, at, bounds, whole):
            return part
        if _counts_from_the_end(flow, step, at, bounds, whole):
            return flow.new_axis(result, axis, [whole])
        if bounds[0] and not varies(whole) and length > 1:
            return _from_a_table(flow, step, at, bounds, exported(whole), length)
        is_all = -bounds[0] == length == exported(whole) > 1
        if is_all and moves(whole) and not flow.choose("the last so many", [0, 1]):
            flow.patches[Spot(step.spec.id, 1, "item", at)] = fixed(0)
            return flow.follow(step, 2, at, last, whole) if bounds[1] == length else whole
    if first != fixed(0) or is_strided:
        has_one_length = 0 <= exported(first) < exported(last) <= exported(whole)
        is_last_few = exported(first) < 0 and exported(last) >= exported(whole)
        return flow.new_axis(result, axis, [first, last] + [whole] * (not (has_one_length or is_last_few)))
    if exported(last) != length:
        return whole if length == exported(whole) else flow.new_axis(result, axis, [last, whole])
    if length == exported(whole) > 1 and moves(whole):
        return flow.follow(step, 2, at, last, whole)
    return flow.suspects_in(step, 2)[at]


def _part_of_sum(flow: Flow, step: Step, at: int, bounds: tuple[int, int], whole: Size) -> Size | None:
    """It takes back the one part that moves, such as the patches behind a class token."""
    parts = flow.sums.get(whole, ())
    if sum(map(varies, parts)) != 1 or not moves(whole) or bounds[0] < 0:
        return None
    edges = itertools.pairwise([0, *itertools.accumulate(map(exported, parts))])
    for part, (start, end) in zip(parts, edges, strict=True):
        if varies(part) and slice(*bounds).indices(exported(whole))[:2] == (start, end):
            if bounds[1] == end:
                spot = Spot(step.spec.id, 2, "item", at)
                flow.patches[spot], flow.shifts[spot] = part, (1, start)
            return part
    return None


def _from_a_table(flow: Flow, step: Step, at: int, bounds: tuple[int, int], whole: int, length: int) -> Size:
    """table[-n:], table[len(table) - n:] or table[2 : n + 2], should its length prove to be a size."""
    first, last = bounds
    slot, shift = (1, (-1, 0 if first < 0 else whole)) if last >= whole else (2, (1, first))
    if slot == 2 and min(bounds) < 0:
        return fixed(length)
    flow.shifts[Spot(step.spec.id, slot, "item", at)] = shift
    return flow.suspect(step, slot, "item", at, length)


def _counts_from_the_end(flow: Flow, step: Step, at: int, bounds: tuple[int, int], whole: Size) -> bool:
    """The less likely reading of constant bounds: x[:n - 1], x[1:n] or x[n - 1:], with n frozen."""
    if not moves(whole) or exported(whole) < 2:
        return False
    (first, last), length = bounds, exported(whole)
    patches = {slot: fixed(-1) for slot, bound in ((1, first), (2, last)) if bound == length - 1}
    if first and last == length:
        patches[2] = whole
    if not (patches and flow.choose("bounds from the end", [0, 1])):
        return False
    flow.patches |= {Spot(step.spec.id, slot, "item", at): size for slot, size in patches.items()}
    return True
