"""Stored cases get the verdict and origin of their labels, and the same words as on Linux."""

import json
import shutil

import numpy as np
import pytest

import onnxscope
from tests.support.models import CASES, case, model

NAMES = [
    "crop-window-empty",
    "class-without-members-in-loop",
    "dynamic-quant-features-transposed",
    "exp-overflow-in-loop",
    "external-data-file-missing",
    "feed-int32-for-int64",
    "forest-declared-too-few-features",
    "fp16-converter-leaves-cast",
    "healthy-decoder-first-step",
    "ignore-label-reaches-gather",
    "sklearn-unknown-category",
    "sqrt-of-negative-in-function",
]


@pytest.mark.parametrize("name", NAMES)
def test_case(name, tmp_path):
    folder = shutil.copytree(CASES[name], tmp_path / "größe 模型 [1]")
    wanted = json.loads((folder / "expected.json").read_bytes())
    report = onnxscope.check(folder / "model.onnx", str(folder / "inputs.npz"), tries=False)
    if wanted["kind"] == "healthy":
        assert report.verdict == "healthy"
        return
    assert report.verdict == ("suspect" if wanted["runtime"] == "ok" else "fails")
    first = report.findings[0]
    assert (first.origin and first.origin.node) in {wanted["origin_node"], *wanted["also_acceptable_origins"]}
    assert "onnxruntime::" not in str(report)


def test_a_crash_is_told_in_words_and_the_advice_is_tried():
    name = "crash-gru-empty-sequence"
    report = onnxscope.check(*case(name), limits=onnxscope.Limits(try_seconds=120))
    assert f"{report.findings[0]}\n" == (CASES[name] / "message.txt").read_text("utf-8")
    assert str(report).endswith("dies: The process was killed by an abort (0xC0000409).")


def test_a_fault_of_the_processor_is_told_in_words():
    graph = model("g (int32[1] a, int32[1] b) => (int32[1] q) { q = Div(a, b) }")
    with onnxscope.record(graph, {"a": np.int32([-(2**31)]), "b": np.int32([-1])}) as trace:
        (failure,) = trace.failures
    assert "The process was killed by an integer" in failure.error
