"""onnxscope finds the origin that the gallery names, and finds nothing where there is nothing."""

import pytest

import onnxscope
from onnxscope import pitfalls

# The verdict, and the rule of the first finding.
EXPECTED = {
    "empty-crop": ("fails", "empty-slice"),
    "reshape-zero": ("fails", "empty-slice"),
    "no-detections": ("suspect", "nothing-selected"),
    "harmless-empties": ("healthy", None),
    "frozen-batch": ("fails", "swallowed-surplus"),
    "frozen-branch": ("suspect", "non-finite"),
    "short-input": ("fails", "input-too-short"),
    "odd-skip": ("fails", "odd-size"),
    "position-table": ("fails", "clamped-slice"),
    "late-iteration": ("fails", "empty-slice"),
    "float16-overflow": ("suspect", "float16-overflow"),
    "masked-softmax": ("suspect", "masked-softmax"),
    "grouped-convtranspose": ("healthy", "grouped-convtranspose"),
    "pad-int32": ("healthy", "int32-slice-bound"),
    "patch-windows": ("fails", "odd-size"),
    "frozen-divisor": ("healthy", None),
    "static-export": ("fails", "feed-shape"),
    "decoder-cache": ("fails", "position-limit"),
    "outlier-channel": ("healthy", None),
}


@pytest.mark.parametrize("name", pitfalls.names())
def test_the_diagnosis_names_the_origin_and_no_other(name):
    pitfall = pitfalls.load(name)
    report = onnxscope.check(pitfall.model, pitfall.inputs).with_notes()
    assert (report.verdict, report.findings[0].rule if report.findings else None) == EXPECTED[name]
    origins = [found.origin.node for found in report.findings if found.origin and found.severity != "note"]
    assert origins == ([pitfall.origin] if pitfall.origin else [])
    if report.findings:  # the file has lost the frozen branch, so all that can be seen of it is its NaN
        lesson = "07-nan-and-inf.ipynb" if name == "frozen-branch" else pitfall.lesson
        assert report.findings[0].lesson == lesson


@pytest.mark.parametrize("name", [name for name in pitfalls.names() if pitfalls.load(name).good_inputs])
def test_the_faulty_model_is_healthy_on_the_good_inputs(name):
    pitfall = pitfalls.load(name)
    assert onnxscope.check(pitfall.model, pitfall.good_inputs).verdict == "healthy"


@pytest.mark.parametrize("name", pitfalls.names())
def test_the_fixed_model_is_healthy_without_even_a_note(name):
    pitfall = pitfalls.load(name)
    report = onnxscope.check(pitfall.fixed_model, pitfall.inputs, reference=pitfall.expected)
    assert (report.verdict, list(report.findings)) == ("healthy", [])


def test_the_late_fault_is_placed_in_its_iteration():
    pitfall = pitfalls.load("late-iteration")
    [finding] = onnxscope.check(pitfall.model, pitfall.inputs).to_dict()["findings"]
    assert finding["origin"]["path"] == [{"node": "/Loop", "iteration": 64 // 16}]


def test_the_padding_fails_under_int32_and_its_fix_does_not():
    pitfall = pitfalls.load("pad-int32")
    first = onnxscope.check(pitfall.model, pitfall.inputs, runtime="int32").findings[0]
    assert (first.origin.node, first.symptom.node) == ("/Slice", "/Pad")
    assert onnxscope.check(pitfall.fixed_model, pitfall.inputs, runtime="int32").verdict == "healthy"
