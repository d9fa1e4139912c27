"""The rules for attention and rotary embeddings, held against ONNX Runtime's kernels.

Each form of an operator gets sound operands, and then the same with one size, rank or number changed.
"""

from itertools import pairwise

import numpy as np
import pytest
from onnx import helper

import onnxscope
from onnxscope.provenance.links import Provenance

B, S, P, T = 2, 3, 4, 7  # batch, new tokens, cached tokens, and their total


def f(*shape):
    return np.full(shape, 0.5, np.float32)


def i32(numbers, *shape):
    return np.full(shape, numbers, np.int32)


def i64(numbers, *shape):
    return np.full(shape, numbers, np.int64)


def grouped(batch, new, past, total, *more):
    cache = f(batch, 2, past, 16)
    given = [f(batch, new, 64), f(batch, new, 32), f(batch, new, 32), cache, cache]
    return [*given, i32(total - 1, batch), i32(total), *more]


GQA, HEADS = {"num_heads": 4, "kv_num_heads": 2}, {"num_heads": 2}
ROTARY, TABLES = GQA | {"do_rotary": 1}, [f(T, 8), f(T, 8)]
CACHE, BUFFER = [f(B, 2, P, 8)] * 2, [f(B, 2, T, 8)] * 2
QKV, SPLIT = [f(B, S, 16)] * 3, [f(B, 4, S, 8), f(B, 2, S, 8), f(B, 2, S, 6)]
PROJECTED = [f(B, S, 5), f(5, 48), f(48)]
QUANTIZED = [np.ones((B, S, 5), np.uint8), np.ones((5, 48), np.uint8), f(48), f(), f()]
# The operator, the number of its results, its attributes and its operands.
FORMS = {
    "grouped prompt": ("ms.GroupQueryAttention", 3, ROTARY, grouped(B, T, 0, T, *TABLES)),
    "grouped token": ("ms.GroupQueryAttention", 3, ROTARY, grouped(B, 1, 6, T, *TABLES)),
    "grouped second prompt": ("ms.GroupQueryAttention", 3, GQA, grouped(1, S, P, T)),
    "grouped buffer": ("ms.GroupQueryAttention", 3, GQA, grouped(B, 1, 9, T)),
    "grouped packed": (
        "ms.GroupQueryAttention",
        3,
        GQA,
        [f(1, S, 128), None, None, *grouped(1, S, P, T)[3:]],
    ),
    "grouped without cache": (
        "ms.GroupQueryAttention",
        3,
        GQA,
        [*grouped(B, S, 0, S)[:3], None, None, i32(S - 1, B), i32(S)],
    ),
    "grouped with extras": (
        "ms.GroupQueryAttention",
        4,
        ROTARY | {"qk_output": 1},
        grouped(B, 1, 6, T, *TABLES, i64(6, B, 1), f(B, 4, 1, T), f(4)),
    ),
    "grouped prompt in a buffer": ("ms.GroupQueryAttention", 3, ROTARY, grouped(B, S, 9, S, *TABLES)),
    "grouped window": (
        "ms.GroupQueryAttention",
        3,
        GQA | {"sliding_window_cache": 1, "local_window_size": P},
        grouped(B, 1, P, T),
    ),
    "multi-head buffer": (
        "ms.MultiHeadAttention",
        3,
        HEADS,
        [*[f(B, 1, 16)] * 3, None, None, None, *BUFFER, i32(T - 1, 1), i32(0, B, 1, T)],
    ),
    "rotary contrib part": (
        "ms.RotaryEmbedding",
        1,
        HEADS | {"rotary_embedding_dim": 8},
        [f(B, S, 32), i64(0, B, S), f(S, 4), f(S, 4)],
    ),
    "multi-head": ("ms.MultiHeadAttention", 3, HEADS, [*QKV, f(48), i32(1, B, T), f(B, 2, S, T), *CACHE]),
    "multi-head across": ("ms.MultiHeadAttention", 1, HEADS, [QKV[0], *CACHE, None, i32(P, B)]),
    "multi-head square mask": (
        "ms.MultiHeadAttention",
        1,
        HEADS,
        [QKV[0], f(B, P, 16), f(B, P, 6), None, i32(1, B, S, P)],
    ),
    "decoder-masked": (
        "ms.DecoderMaskedMultiHeadAttention",
        3,
        HEADS | {"past_present_share_buffer": 1},
        [*[f(B, 1, 16)] * 3, i32(1, B, T), None, *BUFFER, i32(T - 1, 1)],
    ),
    "fused": ("ms.Attention", 2, HEADS, [*PROJECTED, i32(1, B, T), f(2, B, 2, P, 8)]),
    "fused widths": (
        "ms.Attention",
        1,
        HEADS | {"qkv_hidden_sizes": [20, 20, 8]},
        [*PROJECTED, i32(S, B), None, f(1, 2, S, S)],
    ),
    "quantized": ("ms.QAttention", 2, HEADS, [*QUANTIZED, i32(1, B, T), None, None, f(2, B, 2, P, 8)]),
    "standard": ("Attention", 4, {}, [*SPLIT, f(B, 4, S, T), f(B, 2, P, 8), f(B, 2, P, 6)]),
    "standard merged": (
        "Attention",
        1,
        {"q_num_heads": 2, "kv_num_heads": 2},
        [*QKV, f(S, S), None, None, i64(S, B)],
    ),
    "scatter": ("TensorScatter", 1, {}, [f(B, 2, T, 8), f(B, 2, S, 8), i64(P, B)]),
    "scatter circular": ("TensorScatter", 1, {"mode": "circular"}, [f(B, S, 8), f(B, S, 8), i64(0, B)]),
    "rotary": ("RotaryEmbedding", 1, {}, [f(B, 2, S, 16), *TABLES, i64(T - 1, B, S)]),
    "rotary part": (
        "RotaryEmbedding",
        1,
        HEADS | {"rotary_embedding_dim": 4},
        [QKV[0], f(B, S, 2), f(B, S, 2)],
    ),
    "rotary contrib": ("ms.RotaryEmbedding", 1, {}, [f(B, S, 32), i64(T - 1, B, S), *TABLES]),
    "rotary offset": ("ms.RotaryEmbedding", 1, {}, [f(B, 2, S, 16), i64(P, 1), *TABLES]),
    "rotary streams": (
        "ms.MRotaryEmbedding",
        1,
        HEADS | {"mrope_section": [4, 2, 2]},
        [f(B, S, 32), i64(T - 1, 3, B, S), *TABLES],
    ),
    "linear": (
        "ms.LinearAttention",
        2,
        {"q_num_heads": 2, "kv_num_heads": 2},
        [*QKV, f(B, 2, 8, 8), f(B, S, 2), f(B, S, 2)],
    ),
    "linear gate": ("ms.LinearAttentionGate", 1, {}, [f(B, S, 4), f(4), f(4)]),
}
LAYOUT = [i32([0, 1], 1, 2), i32(0, 1, 1)]
SPARSE = (
    "ms.SparseAttention",
    3,
    GQA | {"sparse_block_size": 16},
    [*grouped(B, S, T, S)[:5], *LAYOUT, i32(S), i32(S, B)],
)


def side_by_side(op, results, attributes, cases):
    """A model with a node for each list of operands, named as the case is, and its feeds."""
    nodes, feeds = [], {}
    domain = "com.microsoft" if op.startswith("ms.") else ""
    for case, operands in cases.items():
        names = ["" if array is None else f"{case}: x{slot}" for slot, array in enumerate(operands)]
        feeds |= {name: array for name, array in zip(names, operands, strict=True) if name}
        outputs = [f"{case}: y{slot}" for slot in range(results)]
        nodes.append(
            helper.make_node(op.removeprefix("ms."), names, outputs, case, domain=domain, **attributes)
        )
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), None)
        for name, array in feeds.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(node.output[0]) for node in nodes]
    opsets = [helper.make_opsetid("", 24), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "g", inputs, outputs)
    return helper.make_model(graph, ir_version=10, opset_imports=opsets), feeds


def changed(array):
    for axis, size in enumerate(array.shape):
        for other in {size + 1, max(size - 1, 1), size * 2} - {size}:
            yield np.resize(array, (*array.shape[:axis], other, *array.shape[axis + 1 :]))
    if array.ndim > 1:
        yield array[0]
    if array.dtype.kind == "i" and array.max() != 1:  # lengths and positions, but not masks
        yield from (np.asarray(array + amount) for amount in (1, -1, -T))


def variants(operands):
    """Also both of two operands that come as a pair, such as the halves of a cache."""
    for slot, (first, second) in enumerate(pairwise(operands)):
        if (
            first is not None
            and second is not None
            and (first.shape, first.dtype) == (second.shape, second.dtype)
        ):
            for other in (array for array in changed(first) if array.ndim == first.ndim):
                yield (
                    f"x{slot} and next {other.shape} {other.flat[:1]}",
                    [*operands[:slot], other, other, *operands[slot + 2 :]],
                )
    for slot, array in enumerate(operands):
        for other in () if array is None else changed(array):
            yield f"x{slot} {other.shape} {other.flat[:1]}", [*operands[:slot], other, *operands[slot + 1 :]]


def run(form):
    cases = {"sound": form[3]} | dict(variants(form[3]))
    with onnxscope.record(*side_by_side(*form[:3], cases)) as trace:
        assert len(trace.steps) == len(cases)
        provenance = Provenance(trace)
        return {step.node: (step, provenance.predict(step)) for step in trace.steps}


def disagreement(step, prediction):
    unmet = [requirement for requirement in prediction.requirements if not requirement.met]
    assert bool(unmet) == bool(prediction.conflicts)
    if step.failure:
        return "" if unmet else f"only the kernel objects: {step.error}"
    if unmet:
        return f"only the rule objects: {prediction.conflicts[0].text}"
    shapes = [tuple(size.number for size in dims) for dims in prediction.shapes[: len(step.outputs)]]
    return "" if shapes == [value.shape for value in step.outputs] else f"wrong shapes: {shapes}"


@pytest.mark.parametrize("name", FORMS)
def test_a_rule_objects_where_the_kernel_does(name):
    results = run(FORMS[name])
    assert not results["sound"][0].failure
    found = {case: disagreement(*result) for case, result in results.items()}
    assert {case: text for case, text in found.items() if text} == {}


def test_sparse_attention_objects_where_the_kernel_does():
    """Its kernel checks the operands, and then refuses every run whose cache is not bound to its result."""
    results = run(SPARSE)
    unbound = results["sound"][0].error
    refused = {case for case, (step, _) in results.items() if step.error != unbound}
    objected = {case for case, (_, prediction) in results.items() if prediction.conflicts}
    assert objected
    unchecked = {"x0 (2, 3, 65) [0.5]", *(f"x1 and next (2, 3, {width}) [0.5]" for width in (31, 33, 64))}
    assert objected - refused == unchecked  # widths that the documentation rules out
    assert {case[:2] for case in refused - objected} <= {"x5", "x6"}  # the rule does not read the layouts


@pytest.mark.parametrize("opset", [23, 24, 25])
def test_which_masks_the_standard_attention_takes(opset):
    shapes = [(T,), (1, T), (S, 1), (S, P), (S, T), (2, T), (B, 1, 1, T), (4, S, T), (2, S, T)]
    cases = {str(shape): [*SPLIT, f(*shape), f(B, 2, P, 8), f(B, 2, P, 6)] for shape in shapes}
    model, feeds = side_by_side("Attention", 3, {}, cases)
    model.opset_import[0].version = opset
    with onnxscope.record(model, feeds) as trace:
        provenance = Provenance(trace)
        found = [disagreement(step, provenance.predict(step)) for step in trace.steps]
    assert found == [""] * len(shapes)
