"""Recurrent layers, and control flow that the runtime ran as one step."""

from onnxscope.base import words
from onnxscope.operators.call import Call, Dims, dims_of, shape_of
from onnxscope.operators.demands import need_shape
from onnxscope.operators.terms import Ref, Term

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


@shape_of("RNN GRU LSTM com.microsoft::DynamicQuantizeLSTM")
def recurrent(call: Call) -> tuple[Dims, ...]:
    for slot in range(3):
        call.need_rank(slot, 3)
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
            text = "got a batch of {0}, and a first state for {1}"
            call.agree(batch, call.size(slot, 0 if batch_first else 1), text)
    if call.op in _GATES:
        _weights_fit(call)
        _lengths_fit(call, 4, batch, length)
    if batch_first:
        return [batch, length, directions, hidden], *[[batch, directions, hidden]] * 2
    return [length, directions, batch, hidden], *[[directions, batch, hidden]] * 2


def _weights_fit(call: Call) -> None:
    directions = 2 if call.attribute("direction", "forward") == "bidirectional" else 1
    given, gates = call.attribute("hidden_size", 0), _GATES[call.op]
    hidden = Term(given) if given else call.size(2, 2)
    rows = hidden * gates
    why = (
        f"it runs in {words.count(directions, 'direction')}, "
        f"with {words.count(gates, 'gate')} and a hidden_size of {hidden.number}"
    )
    need_shape(call, 1, "weights", [[directions, rows, call.size(1, 2)]], why)
    need_shape(call, 2, "recurrent weights", [[directions, rows, hidden]], why)
    need_shape(call, 3, "bias", [[directions, rows * 2]], f"{why}, and each gate has two biases")
    need_shape(call, 7, "peepholes", [[directions, hidden * 3]], f"{why}, and three gates have peepholes")


def _lengths_fit(call: Call, slot: int, batch: Term, longest: Term) -> None:
    """Require an operand, if it is given, to hold a length for each sequence of the batch."""
    if not call.has(slot):
        return
    call.need_rank(slot, 1)
    call.agree(batch, call.size(slot, 0), "got a batch of {0}, and lengths for {1}")
    if not call.branch("zero", call.size(slot, 0), "==", 0, binding=False):
        low, high = call.named_extremes(slot)
        call.require(low, ">=", 0, "got {0} as the length of a sequence, which must be {1} or more")
        call.require(high, "<=", longest, "got {0} as the length of a sequence, and its input has {1} steps")


@shape_of("ReverseSequence")
def reversed_sequences(call: Call) -> Dims:
    call.need_ranks(0, 2)
    batch, time = (call.size(0, call.attribute(*named)) for named in (("batch_axis", 1), ("time_axis", 0)))
    _lengths_fit(call, 1, batch, time)
    return call.shape(0)


@shape_of("Loop")
def loop(call: Call) -> tuple[Dims, ...]:
    """Only asked about a Loop that never ran its body, or whose results could not be stacked."""
    # Only a failed Loop keeps the two results that could not be stacked.
    if call.step.error and len(call.step.related) == 2 and call.step.inner:
        first, odd = (dims_of(value) for value in call.step.related)
        for axis, sizes in enumerate(zip(first, odd, strict=False)):
            text = f"cannot stack its iterations' results: axis {axis} is {{0}} in one and {{1}} in another"
            call.agree(*sizes, text)
    carried = [call.shape(slot) for slot in range(2, len(call.step.operands))]
    if call.has(0) and call.branch("clamped", call.number(0), "<=", 0):
        count = call.element(0)
        trips = call.not_negative(count).but(how="computed", named=(("trip count", count),))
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
