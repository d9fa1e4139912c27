"""What a report says of a healthy run, and which notes it folds."""

import numpy as np

import onnxscope
from onnxscope import cli
from onnxscope.render import banner
from tests.support.models import case, floats, model


def test_a_healthy_report_says_what_was_checked():
    report = onnxscope.check(model("g (float[n] x) => (float[n] y) { y = Relu(x) }"), {"x": floats(3)})
    assert report.headline.endswith("ran to the end in 1 step, and no check found a fault")
    assert report.remarks == [
        f"checked: the inputs fit the model, no step fails, a plain run on {report.evidence.runtime} "
        "(CPUExecutionProvider) finishes and no output is empty or has NaN or Inf",
        "not checked: other inputs and whether the numbers are right",
    ]
    assert all(remark in banner.banner(report, None) for remark in report.remarks)


def test_it_claims_nothing_that_did_not_hold():
    mask = model("g (float[n] x) => (float[n] y) { y = Identity(x) }")
    report = onnxscope.check(mask, {"x": np.float32([0, -np.inf])})
    assert report.verdict == "healthy"
    assert report.remarks[0].endswith("finishes and no output is empty")

    simulated = onnxscope.check(mask, {"x": floats(2)}, runtime="int32")
    assert "plain run" not in simulated.remarks[-2]
    assert "a plain run of the whole model" in simulated.remarks[-1]


def test_a_note_beside_the_fault_is_folded_until_it_is_asked_for(capsys):
    paths = case("crop-window-empty")
    report = onnxscope.check(*paths)
    assert "TensorFlow.js" not in str(report)
    assert "1 portability note (int32-slice-bound)" in str(report)
    assert "TensorFlow.js" in str(report.with_notes())
    assert report.to_dict()["findings"][-1]["rule"] == report.findings[-1].rule == "int32-slice-bound"
    shown, _, folded = banner.findings(report).partition('<details class="os-notes">')
    assert ("TensorFlow.js" in shown, "TensorFlow.js" in folded) == (False, True)

    for flags in ([], ["--notes"]):
        cli.cli(["check", *map(str, paths), *flags], standalone_mode=False)
        assert ("TensorFlow.js" in capsys.readouterr().out) == bool(flags)


def test_a_note_that_concerns_the_fault_is_shown():
    assert "note[empty-reduction]" in str(onnxscope.check(*case("split-leaves-no-reply")))
    assert "note[int32-slice-bound]" in str(onnxscope.check(*case("pad-int64-sentinel"), runtime="int32"))
