"""Stored cases get the verdict and origin of their labels, and advice is tried as on Linux."""

import json
import shutil

import pytest

import onnxscope
from tests.support.models import CASES, case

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


def test_advice_is_tried_and_worded_as_on_linux():
    name = "crop-window-empty"
    report = onnxscope.check(*case(name))
    told = "\n\n".join(map(str, report.findings)) + "\n"
    assert told == (CASES[name] / "message.txt").read_text("utf-8")
