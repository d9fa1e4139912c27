"""Recurrent layers, and control flow that the runtime ran as one step."""

from onnxscope.operators.call import Call, Dims, dims_of, shape_of
from onnxscope.operators.terms import Ref, Term


@shape_of("RNN GRU LSTM com.microsoft::DynamicQuantizeLSTM")
def recurrent(call: Call) -> tuple[Dims, ...]:
    call.need_rank(0, 3)
    batch_first = call.attribute("layout", 0)
    *outer, width = call.shape(0)
    length, batch = outer[::-1] if batch_first else outer
    inner = 1 if call.op == "DynamicQuantizeLSTM" else 2  # quantized weights are stored transposed
    directions, hidden = call.size(1, 0), call.size(2, inner)
    call.agree(width, call.size(1, inner), "got {0} features, and its weights expect {1}")
    for slot in (5, 6):
        if call.has(slot):
            call.need_rank(slot, 3)
            text = "got a first state of width {0}, and its weights expect {1}"
            call.agree(call.size(slot, 2), hidden, text)
            text = "got a first state for {0} directions, and runs in {1}"
            call.agree(call.size(slot, 1 if batch_first else 0), directions, text)
            call.agree(
                batch,
                call.size(slot, 0 if batch_first else 1),
                "got a batch of {0}, and a first state for {1}",
            )
    if batch_first:
        return [batch, length, directions, hidden], *[[batch, directions, hidden]] * 2
    return [length, directions, batch, hidden], *[[directions, batch, hidden]] * 2


@shape_of("Loop")
def loop(call: Call) -> tuple[Dims, ...]:
    """Only asked about a Loop that never ran its body, or whose results could not be stacked."""
    # Only a failed Loop keeps the two results that could not be stacked.
    if call.step.error and len(call.step.related) == 2 and call.step.inner:
        first, odd = (dims_of(value) for value in call.step.related)
        for axis, sizes in enumerate(zip(first, odd, strict=False)):
            call.agree(
                *sizes,
                f"cannot stack its iterations' results: axis {axis} is {{0}} in one and {{1}} in another",
            )
    carried = [call.shape(slot) for slot in range(2, len(call.step.operands))]
    if call.has(0) and call.branch("clamped", call.number(0), "<=", 0):
        trips = call.not_negative(call.element(0)).but(
            how="computed", named=(("trip count", call.element(0)),)
        )
    else:
        trips = Term(0, how="data", also=(Ref("element", call.value(1)),))
    trips = trips.but(note="its body never ran")
    stacks = [call.recorded(slot) or (0,) for slot in range(len(carried), len(call.step.spec.outputs))]
    return *carried, *([trips if size == 0 else Term(size) for size in shape] for shape in stacks)


@shape_of("Scan")
def batched_scan(call: Call) -> tuple[Dims, ...]:
    """Only asked about opset 8, where operands begin with a batch axis, and scanned ones a length."""
    states = len(call.step.operands) - 1 - call.attribute("num_scan_inputs")
    stacks = [call.recorded(slot) or () for slot in range(states, len(call.step.spec.outputs))]
    carried = [call.shape(1 + slot) for slot in range(states)]
    return *carried, *([*call.shape(1 + states)[:2], *map(Term, shape[2:])] for shape in stacks)
