"""Damage valid models and input files. Every outcome must be a report or an OnnxscopeError.

MUTATIONS=10000 runs the long version. A failure names its seed, which alone decides the example.
"""

import io
import json
import os
import random

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, numpy_helper

import onnxscope
from onnxscope.model.weights import graphs_in
from tests.engine.test_control_flow import CALLS, FEEDS, NESTED
from tests.support.models import CASES, floats

EXAMPLES, BATCH = int(os.environ.get("MUTATIONS", 300)), 100
LIMITS = onnxscope.Limits(steps=3000, seconds=5, tensor="100MB", worker_memory="1500MB", inputs_file="50MB")
NUMBERS = [0, 1, -1, 2, 3, -2, 7, 64, 1000, 2**31, -(2**63), 2**63 - 1]
OPERATORS = sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain})
SAMPLES = [
    *((folder / "model.onnx").read_bytes() for folder in CASES.values()),
    *[NESTED.SerializeToString(), CALLS.SerializeToString()] * 4,
]
INPUTS = [
    *(dict(np.load(folder / "inputs.npz")) for folder in CASES.values()),
    *[FEEDS, {"x": floats(2)}] * 4,
]
SMALL = [at for at, data in enumerate(SAMPLES) if len(data) < 60_000]


def damage_bytes(data, rng):
    data, at = bytearray(data), rng.randrange(len(data))
    how = rng.randrange(5)
    if how == 0:
        del data[at:]
    elif how == 1:
        del data[at : at + rng.randint(1, 8)]
    else:
        for _ in range(how - 1):
            data[rng.randrange(min(len(data), 300) if rng.random() < 0.3 else len(data))] = rng.randrange(256)
    return bytes(data)


def damage_attribute(attribute, rng):
    if attribute.type == AttributeProto.TENSOR and rng.random() < 0.8:
        damage_tensor(attribute.t, rng)
    elif attribute.ints and rng.random() < 0.8:
        attribute.ints[rng.randrange(len(attribute.ints))] = rng.choice(NUMBERS)
        del attribute.ints[: rng.random() < 0.2]
    elif attribute.type == AttributeProto.INT and rng.random() < 0.8:
        attribute.i = rng.choice(NUMBERS)
    else:
        attribute.CopyFrom(
            onnx.helper.make_attribute(attribute.name, rng.choice([1, 0.5, "x", [1, 2], ["a"], [0.5]]))
        )


def damage_tensor(tensor, rng):
    how = rng.randrange(6)
    if how == 0:
        tensor.data_type = rng.randrange(31)
    elif how == 1:
        tensor.dims.append(rng.choice(NUMBERS))
    elif tensor.data_type == onnx.TensorProto.INT64 and len(tensor.raw_data) == 8 * np.prod(tensor.dims) > 0:
        array = np.frombuffer(tensor.raw_data, np.int64).copy()
        array[rng.randrange(array.size)] = rng.choice(NUMBERS)
        tensor.raw_data = array.tobytes()
    else:
        odd = np.array(rng.choice([[], [np.nan], 0, [[1, 2]], [-np.inf]]), np.float32)
        tensor.CopyFrom(numpy_helper.from_array(odd, tensor.name))


def damage_graph(model, rng):
    graph = rng.choice([holder for holder in graphs_in(model) if holder.node] or [None])
    if graph is None:
        return
    at = rng.randrange(len(graph.node))
    how = rng.randrange(13)
    if how <= 5 and (how not in (1, 2) or graph.node[at].input):
        damage_node(graph, at, how, rng)
    else:
        damage_data(model, graph, graph.node[at], how, rng)


def damage_node(graph, at, how, rng):
    node, earlier = graph.node[at], ["", *(name for other in graph.node[:at] for name in other.output)]
    if how == 0:
        node.op_type = rng.choice(OPERATORS)
    elif how in (1, 2):
        node.input[rng.randrange(len(node.input))] = rng.choice(earlier)
    elif how == 3:
        del rng.choice([node.input, node.input, node.output, node.attribute, graph.input, graph.output])[-1:]
    elif how == 4:
        rng.choice([node.input, node.output]).append(rng.choice([*earlier[-1:], "fresh", ""]))
    else:
        node.name = rng.choice(["", graph.node[0].name, "\x1b[2J<b>{0}"])


def damage_data(model, graph, node, how, rng):
    tensors = getattr(graph, "initializer", [])
    ports = [*model.graph.input, *model.graph.output, *model.graph.value_info]
    if how == 6:
        model.opset_import[0].version = rng.choice([-1, 0, 1, 7, 11, 13, 21, 99, 2**40])
    elif how == 7 and ports:
        declared = rng.choice(ports).type.tensor_type
        declared.elem_type = rng.choice([declared.elem_type, rng.randrange(31)])
        if declared.shape.dim:
            rng.choice(declared.shape.dim).dim_value = rng.choice(NUMBERS)
    elif how in (8, 9) and tensors:
        damage_tensor(rng.choice(tensors), rng)
    elif node.attribute:
        damage_attribute(rng.choice(node.attribute), rng)


def inputs_file(feeds, rng, damaged):
    feeds, name = dict(feeds), rng.choice(list(feeds))
    if damaged and rng.random() < 0.5:
        array, damaged = feeds[name], False
        with np.errstate(all="ignore"):
            feeds[name] = rng.choice(
                [
                    array[None],
                    array.T,
                    array.astype(rng.choice("?bfdeUF")),
                    array * 0,
                    array.ravel()[:0],
                    np.atleast_1d(array)[..., :1],
                    array * -99.0,
                ]
            )
    data, form = io.BytesIO(), rng.randrange(5) if damaged else 0
    if form <= 1:
        (np.savez_compressed if form else np.savez)(data, **feeds)
    elif form == 2:
        np.save(data, feeds[name])
    elif form == 3:
        data.write(numpy_helper.from_array(feeds[name], name).SerializeToString())
    else:
        data.write(json.dumps({key: array.tolist() for key, array in feeds.items()}).encode())
    return damage_bytes(data.getvalue(), rng) if damaged else data.getvalue()


def examine(seed, folder):
    rng = random.Random(seed)
    sample, how = rng.choice(SMALL), rng.random()
    data = SAMPLES[sample]
    if how < 0.2:
        data = damage_bytes(data, rng)
    elif how < 0.75:
        model = onnx.load_from_string(data)
        for _ in range(rng.randint(1, 3)):
            damage_graph(model, rng)
        data = model.SerializeToString()
    (folder / "model.onnx").write_bytes(data)
    (folder / "inputs").write_bytes(inputs_file(INPUTS[sample], rng, damaged=how >= 0.75))
    try:
        with onnxscope.debug(
            folder / "model.onnx", folder / "inputs" if rng.random() < 0.9 else None, limits=LIMITS
        ) as debugger:
            report = debugger.report
            json.dumps(report.to_dict(), allow_nan=False)
            assert "\x1b" not in str(report) + debugger.snapshot().svg
            assert report.verdict == "healthy" or any(
                finding.severity != "note" for finding in report.findings
            )
            return report.verdict
    except onnxscope.OnnxscopeError as error:
        assert "\n" not in str(error)
        return "refused"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("start", range(0, EXAMPLES, BATCH))
def test_every_outcome_is_a_report_or_a_clear_error(start, tmp_path):
    outcomes = set()
    for seed in range(start, start + BATCH):
        try:
            outcomes.add(examine(seed, tmp_path))
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert {"fails", "refused"} <= outcomes


def test_an_attribute_whose_name_is_not_utf8_fails_at_its_node():
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]> '
        "g (float[2] x) => (float[2] y) { [relu] y = Relu<slope = 2, offset = 1>(x) }"
    )
    data = model.SerializeToString().replace(b"slope", b"slop\xff")
    with onnxscope.debug(data, {"x": floats(2)}) as debugger:
        report = debugger.report
    assert report.verdict == "fails"
    assert (report.findings[0].rule, report.findings[0].symptom.node) == ("node-fails", "relu")
