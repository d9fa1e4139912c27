"""What an operator needs for a right result, although its kernel runs without it."""

from collections.abc import Callable

from onnxscope.base import words
from onnxscope.operators import classical
from onnxscope.operators.call import Call
from onnxscope.operators.demands import need


def _ids_in_table(call: Call) -> None:
    table, indices = call.value(0), call.value(1)
    size = call.size(0, call.axis(call.attribute("gather_axis", 0), len(table.shape)))
    low, high = call.summary(indices)[:2]
    if low is None or high is None or -size.number <= low <= high < size.number:
        return
    array = call.array(1)
    index = call.element(1, int(array.argmax() if high >= size.number else array.argmin()))
    text = f"got the index {index.number}, and silently gave zeros for it"
    why = f"its table {table.name} has {words.count(size.number, 'entry', 'entries')}"
    advice = "keep the indices inside the table; if they are token ids, use the tokenizer of this model"
    if index.number >= 0:
        need(call, index, "<", size, text, why, advice)
    else:
        need(call, index, ">=", -size.number, text, why, advice)


def _all_features(call: Call) -> None:
    if (fitted := classical.fitted_features(call)) is None:
        return
    given = classical.features(call)
    text = f"got {words.count(given.number, 'feature')}, was fitted on {fitted}, and silently went on"
    need(call, given, "==", fitted, text, advice=classical.COLUMNS_ADVICE)


def _same_batch(call: Call) -> None:
    data, skip = call.shape(0), call.shape(1)
    if len(data) == len(skip) == 3 and skip[0].number != 1:
        text = (
            f"got a batch of {data[0].number} in {call.value(0).name} and one of {skip[0].number} in its "
            f"skip input {call.value(1).name}, and silently went on"
        )
        why = "only the skip input is broadcast, so the result has the batch of the first operand"
        advice = "give both operands the same batch"
        if data[0].number == 1:
            advice = "in the model, swap the node's first two operands, or undo the fusion"
        need(call, data[0], "==", skip[0], text, why, advice)


# Each records its conflicts in a call of its own, since they are no requirements: the step succeeds.
UNCHECKED: dict[str, Callable[[Call], None]] = {
    "com.microsoft::GatherBlockQuantized": _ids_in_table,
    "com.microsoft::SkipLayerNormalization": _same_batch,
    "com.microsoft::SkipSimplifiedLayerNormalization": _same_batch,
    "ai.onnx.ml::LinearClassifier": _all_features,
    "ai.onnx.ml::LinearRegressor": _all_features,
}
