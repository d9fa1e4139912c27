"""The gallery loads, ships clean, and behaves on plain ONNX Runtime as its summaries say."""

import os
import re
import subprocess
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

from onnxscope import pitfalls

GALLERY = Path(pitfalls.__file__).parent / "gallery"

# The node that a plain run blames, and what it says.
FAILS = {
    "empty-crop": ("/refine/refine.0/Conv", "Invalid input shape: {0,0}"),
    "reshape-zero": ("/Reshape", "cannot be reshaped"),
    "frozen-batch": ("/head/Gemm", "Dimension mismatch"),
    "short-input": ("node_conv1d_2", "Invalid input shape: {0}"),
    "odd-skip": ("node_cat", "mismatched dimensions"),
    "position-table": ("/Add", "16 by 20"),
    "late-iteration": ("/encoder/Conv", "Invalid input shape: {0}"),
    "patch-windows": ("/Reshape", "cannot be reshaped"),
}
FAILS_AT_ONCE = {"static-export": "Got: 7 Expected: 4", "decoder-cache": "idx=12"}
NON_FINITE = ["no-detections", "frozen-branch", "masked-softmax"]
RUNS = ["harmless-empties", "float16-overflow", "grouped-convtranspose", "pad-int32", "outlier-channel"]


@pytest.fixture(params=pitfalls.names())
def pitfall(request):
    return pitfalls.load(request.param)


def run(model, feeds, optimize=True):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options).run(None, feeds)


def is_healthy(values):
    return all(value.size and np.isfinite(value).all() for value in values)


def every_value(path, feeds):
    """Run with ONNX's own evaluator, which rounds to each node's type."""
    with np.errstate(all="ignore"):
        values = ReferenceEvaluator(str(path)).run(None, feeds, intermediate=True)
    return {name: value for name, value in values.items() if name}


def nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nodes(attribute.g)


def node_named(path, name):
    [node] = [node for node in nodes(onnx.load(path).graph) if node.name == name]
    return node


def source_lines(node):
    """The (file name, line number) of each stack frame, as either exporter writes them."""
    text = "\n".join([node.doc_string, *(entry.value for entry in node.metadata_props)])
    frames = re.findall(r'([^\s"]+\.py)(?:\(|", line |:)(\d+)', text)
    return [(file, int(line)) for file, line in frames]


def test_names_follow_the_course_and_cover_the_gallery():
    lessons = [pitfalls.load(name).lesson for name in pitfalls.names()]
    assert lessons == sorted(lessons)
    assert set(pitfalls.names()) == {path.parent.name for path in GALLERY.glob("*/model.onnx")}
    assert sorted(pitfalls.names()) == sorted([*FAILS, *FAILS_AT_ONCE, *NON_FINITE, *RUNS, "frozen-divisor"])


def test_an_unknown_name_gets_a_suggestion_and_the_list():
    with pytest.raises(ValueError, match=r"Did you mean 'empty-crop'\?.*pad-int32"):
        pitfalls.load("empty_crop")


def test_changing_the_feeds_does_not_change_the_gallery():
    pitfalls.load("empty-crop").inputs["pos"][:] = 0
    assert pitfalls.load("empty-crop").inputs["pos"].tolist() == [-2, -3]


def test_repr_is_one_short_line():
    assert repr(pitfalls.load("empty-crop")) == "<Pitfall empty-crop: A crop that goes empty>"


def test_the_listing_has_the_line_numbers_of_the_file():
    listing = pitfalls.load("frozen-batch").listing
    assert "\n12          x = x.view(len(images), -1)\n" in str(listing)
    assert listing._repr_markdown_().startswith("```python\n 1  from torch import nn\n 2\n")


def test_the_diff_holds_only_the_change():
    lines = str(pitfalls.load("late-iteration").diff).splitlines()[2:]
    assert [line for line in lines if line[0] in "+-"] == [
        "-        chunks = wave.size(2) // 16 + 1",
        "+        chunks = (wave.size(2) + 15) // 16",
    ]


def test_loading_needs_neither_pytorch_nor_a_runtime():
    code = (
        "import sys; sys.modules.update(torch=None, onnxruntime=None)\n"
        "from onnxscope import pitfalls\n"
        "for name in pitfalls.names(): pitfalls.load(name)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_gallery_is_small_and_holds_no_paths():
    files = [path for path in GALLERY.glob("*/*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 700_000
    machine_path = re.compile(rb"site-packages|pitfalls[/\\]|[/\\]\w+\.py|/(?:home|Users|tmp|usr|opt)/")
    assert [path for path in files if machine_path.search(path.read_bytes())] == []


def test_models_are_valid_and_point_into_their_short_sources(pitfall):
    for path, file, source in [
        (pitfall.model, "faulty.py", pitfall.source),
        (pitfall.fixed_model, "fixed.py", pitfall.fixed_source),
    ]:
        model = onnx.load(path, load_external_data=False)
        onnx.checker.check_model(model, full_check=True)
        assert model.ir_version <= 10
        assert all(opset.version <= 21 for opset in model.opset_import)
        assert not any(weight.external_data for weight in model.graph.initializer)
        lines = source.splitlines()
        assert 10 <= len(lines) <= 25
        forward = next(number for number, line in enumerate(lines, 1) if "def forward" in line)
        frames = [frame for node in nodes(model.graph) for frame in source_lines(node)]
        assert {name for name, _ in frames} == {file}
        assert all(forward <= number <= len(lines) for _, number in frames)


@pytest.mark.parametrize(
    ("name", "op", "code"),
    [
        ("empty-crop", "Slice", "top : top + 16"),
        ("reshape-zero", "Slice", "x[:, :-1]"),
        ("no-detections", "NonZero", "self.anchors[keep]"),
        ("frozen-batch", "Reshape", "len(images)"),
        ("frozen-branch", "Div", "wave / peak"),
        ("short-input", "AveragePool", "self.high(x)"),
        ("odd-skip", "MaxPool", "self.down(skip)"),
        ("position-table", "Slice", "self.position_ids"),
        ("late-iteration", "Slice", "16 * i"),
        ("float16-overflow", "Pow", "pow(2)"),
        ("masked-softmax", "Softmax", "softmax(dim=1)"),
        ("patch-windows", "Div", "x.size(3) // 2"),
        ("decoder-cache", "Gather", "self.table[position_ids]"),
    ],
)
def test_the_origin_points_at_its_line(name, op, code):
    pitfall = pitfalls.load(name)
    node = node_named(pitfall.model, pitfall.origin)
    assert node.op_type == op
    assert code in pitfall.source.splitlines()[source_lines(node)[0][1] - 1]


@pytest.mark.parametrize("name", FAILS)
def test_a_plain_run_fails_away_from_the_origin(name):
    pitfall = pitfalls.load(name)
    symptom, message = FAILS[name]
    assert symptom != pitfall.origin
    with pytest.raises(Exception, match=re.escape(message)):
        run(pitfall.model, pitfall.inputs)
    with pytest.raises(Exception, match=re.escape(f"Name:'{symptom}'")):
        run(pitfall.model, pitfall.inputs, optimize=False)


@pytest.mark.parametrize("name", FAILS_AT_ONCE)
def test_a_plain_session_raises_and_logs_nothing(name, capfd):
    pitfall = pitfalls.load(name)
    with pytest.raises(Exception, match=FAILS_AT_ONCE[name]):
        pitfalls.session(pitfall.model).run(None, pitfall.inputs)
    assert capfd.readouterr().err == ""


def test_a_plain_session_turns_telemetry_off_before_the_runtime_is_imported():
    code = """
import os, sys
del os.environ["ORT_DISABLE_TELEMETRY"]

class Watcher:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            sys.exit(f"the switch is {os.environ.get('ORT_DISABLE_TELEMETRY')}")

sys.meta_path.insert(0, Watcher())
import onnxscope
onnxscope.pitfalls.session(onnxscope.pitfalls.load("empty-crop").model)
"""
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert ended.stderr.strip() == "the switch is 1"


def test_the_frozen_divisor_gives_other_numbers_than_pytorch_from_its_pooling_on():
    pitfall = pitfalls.load("frozen-divisor")
    values = every_value(pitfall.model, pitfall.inputs)
    np.testing.assert_allclose(values["/squash/Tanh_output_0"], pitfall.activations["squash"], atol=1e-5)
    np.testing.assert_allclose(values["/pool/Div_output_0"], 2.5 * pitfall.activations["pool"], atol=1e-5)
    np.testing.assert_array_equal(pitfall.activations["head"], pitfall.expected["embedding"])


@pytest.mark.parametrize("name", NON_FINITE)
def test_a_plain_run_returns_nan_or_inf(name):
    pitfall = pitfalls.load(name)
    [output] = run(pitfall.model, pitfall.inputs)
    assert not np.isfinite(output).all()


@pytest.mark.parametrize(
    "name", ["harmless-empties", "grouped-convtranspose", "pad-int32", "outlier-channel"]
)
def test_a_model_without_an_origin_runs_and_agrees_with_its_fix(name):
    pitfall = pitfalls.load(name)
    assert pitfall.origin is None
    faulty, fixed = run(pitfall.model, pitfall.inputs), run(pitfall.fixed_model, pitfall.inputs)
    for before, after in zip(faulty, fixed, strict=True):
        np.testing.assert_allclose(after, before, atol=1e-5, equal_nan=False)


@pytest.mark.parametrize("optimize", [True, False])
def test_the_fixed_model_is_healthy_on_the_bad_feeds(pitfall, optimize):
    assert is_healthy(run(pitfall.fixed_model, pitfall.inputs, optimize))


@pytest.mark.parametrize("name", [name for name in pitfalls.names() if pitfalls.load(name).good_inputs])
def test_on_good_feeds_the_model_is_healthy_and_the_fix_changes_nothing(name):
    pitfall = pitfalls.load(name)
    faulty, fixed = run(pitfall.model, pitfall.good_inputs), run(pitfall.fixed_model, pitfall.good_inputs)
    assert is_healthy(faulty)
    for before, after in zip(faulty, fixed, strict=True):
        np.testing.assert_allclose(after, before, atol=1e-2 if before.dtype == np.float16 else 1e-5)


def test_allowzero_cures_the_reshape():
    pitfall = pitfalls.load("reshape-zero")
    model = onnx.load(pitfall.model)
    [[allowzero]] = [node.attribute for node in model.graph.node if node.name == "/Reshape"]
    allowzero.i = 1
    cured = run(model.SerializeToString(), pitfall.inputs)
    np.testing.assert_allclose(cured, run(pitfall.fixed_model, pitfall.inputs), atol=1e-5)


def test_the_harmless_model_makes_empty_tensors_of_its_own():
    pitfall = pitfalls.load("harmless-empties")
    empty = {name for name, value in every_value(pitfall.model, pitfall.inputs).items() if not value.size}
    assert empty == {"cache", "slice_1", "tanh"}


def test_float16_overflows_when_every_node_rounds():
    pitfall = pitfalls.load("float16-overflow")
    values = every_value(pitfall.model, pitfall.inputs)
    square = node_named(pitfall.model, pitfall.origin)
    assert np.isfinite(values[square.input[0]]).all()
    assert np.isinf(values[square.output[0]]).any()
    assert np.isnan(values["logits"]).all()
    assert is_healthy(every_value(pitfall.model, pitfall.good_inputs).values())
    assert is_healthy(every_value(pitfall.fixed_model, pitfall.inputs).values())


def test_the_fixed_convtranspose_has_one_group():
    def groups(path):
        [node] = [node for node in onnx.load(path).graph.node if node.op_type == "ConvTranspose"]
        return onnx.helper.get_node_attr_value(node, "group")

    pitfall = pitfalls.load("grouped-convtranspose")
    assert (groups(pitfall.model), groups(pitfall.fixed_model)) == (8, 1)


def test_the_fixed_padding_fits_int32():
    def beyond_int32(path):
        integers = [value for value in every_value(path, pitfall.inputs).values() if value.dtype == np.int64]
        return [number for value in integers for number in value.ravel().tolist() if abs(number) >= 2**31]

    pitfall = pitfalls.load("pad-int32")
    assert beyond_int32(pitfall.model) == [-9223372036854775807]
    assert beyond_int32(pitfall.fixed_model) == []
