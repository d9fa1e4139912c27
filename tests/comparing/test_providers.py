"""Reports name the providers that took a node, and compare finds the node on which one differs.

The second provider is OpenVINO's, which needs no GPU. It computes int64 in 32 bits.
"""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxscope
from onnxscope import cli
from onnxscope.runtime.providers import ProviderUse
from tests.support import samples
from tests.support.models import case, floats, model, require

CPU, OPENVINO, CUDA = "CPUExecutionProvider", "OpenVINOExecutionProvider", "CUDAExecutionProvider"
RELU = model("g (float[2] x) => (float[2] y) { y = Relu(x) }")
SQUARE = model("g (int64[2] x) => (int64[n] y) { a = Neg(x) b = Mul(x, a) y = Unique(b) }")
LARGE = np.int64([3, 100_000])  # its square needs more than 32 bits


@pytest.fixture
def environment():
    folder = os.environ.get("ONNXSCOPE_OPENVINO_PYTHON")
    require(folder, "set ONNXSCOPE_OPENVINO_PYTHON to an environment with onnxruntime-openvino")
    return folder


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("healthy-causal-inf-mask", "healthy"),
        ("log-of-leading-silence", "suspect"),
        ("crop-window-empty", "fails"),
    ],
)
def test_a_report_of_any_verdict_names_the_cpu(name, verdict):
    report = onnxscope.check(*case(name), tries=False)
    assert (report.verdict, report.providers, report.to_dict()["providers"]) == (verdict, [CPU], [CPU])
    assert f"({CPU})" in str(report)


def test_another_runtime_has_no_providers():
    report = onnxscope.check(RELU, floats(2), runtime="reference")
    assert report.providers == [] and "Provider" not in str(report)
    with pytest.raises(onnxscope.OnnxscopeError, match="Only the runtime onnxruntime has providers"):
        onnxscope.compare(report.evidence.trace, runtime="reference", providers=[CPU])


def test_compare_takes_a_second_trace_or_providers_and_not_both():
    trace = onnxscope.record(RELU, floats(2))
    for arguments in ({"b": trace, "providers": [CPU]}, {"providers": []}):
        with pytest.raises(onnxscope.OnnxscopeError, match="Give either a second trace"):
            onnxscope.compare(trace, **arguments)


def test_compare_finds_the_node_on_which_a_provider_differs(environment):
    comparison = onnxscope.compare(onnxscope.record(SQUARE, LARGE), python=environment, providers=[OPENVINO])
    assert [(entry.node, entry.kind) for entry in comparison.differences] == [("B", "value")]
    wrapped = int(np.int64(-(10**10)).astype(np.int32))
    assert comparison.first.error == wrapped + 10**10
    assert comparison.to_dict()["providers"] == [[CPU], [OPENVINO, CPU]]
    declined, whole = comparison.remarks
    assert declined == f"{OPENVINO} left 1 of 3 steps to the CPU: Unique"
    assert whole.startswith("it runs the whole model, and then y[0] is")


def test_the_command_holds_a_provider_against_the_cpu(environment, tmp_path, capsys):
    onnx.save(SQUARE, tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", np.int64([3, 4]))
    files = [str(tmp_path / name) for name in ("model.onnx", "x.npy")]
    flags = ["--python", environment, "--with-provider", OPENVINO, "--json"]
    assert cli.cli(["compare", *files, *flags], standalone_mode=False) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["compared"], printed["first"], printed["providers"]) == (
        3,
        None,
        [[CPU], [OPENVINO, CPU]],
    )


def test_a_report_tells_the_providers_of_the_steps_from_those_of_the_plain_run(environment):
    report = onnxscope.check(SQUARE, LARGE, python=environment, providers=[OPENVINO])
    assert report.providers == [OPENVINO, CPU]
    assert f"the steps ran on {CPU}, because {OPENVINO} took none of them" in str(report)
    assert f"({OPENVINO} and {CPU}) finishes" in str(report)
    (finding,) = report.findings
    assert OPENVINO in finding.help and "rounding" not in finding.help


def test_a_provider_that_takes_no_node_is_not_said_to_have_run(environment):
    unique = model("g (float[2] x) => (float[n] y) { y = Unique(x) }")
    options = {"python": environment, "providers": [OPENVINO]}
    report = onnxscope.check(unique, floats(2), **options)
    comparison = onnxscope.compare(onnxscope.record(unique, floats(2)), **options)
    assert (report.providers, comparison.providers) == ([CPU], ((CPU,), (CPU,)))
    assert f"{OPENVINO} took no node" in str(report) and f"{OPENVINO} took no node" in str(comparison)


def test_compare_refuses_a_provider_that_does_not_start(environment):
    broken = [(OPENVINO, {"precision": "FP64"})]
    with pytest.raises(onnxscope.OnnxscopeError, match=f"{OPENVINO} did not start"):
        onnxscope.compare(onnxscope.record(RELU, floats(2)), python=environment, providers=broken)


def test_the_manual_quotes_the_real_comparison(environment, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a sample saves a model
    page = Path(__file__).parents[2] / "docs/runtimes.md"
    names, quoted = {}, 0
    for sample, quotes in samples.with_quotes(page):
        if sample and sample.language == "python":
            exec(sample.text.replace('"openvino-env"', repr(environment)), names)
            printed = capsys.readouterr().out
            assert all(samples.is_quote_of(quote.text, printed) for quote in quotes), printed
            quoted += len(quotes) * sample.marked
    assert quoted


def test_a_runtime_that_cannot_say_where_nodes_went_claims_neither():
    unsure = ProviderUse((CUDA, CPU), (CUDA, CPU), is_exact=False)
    assert unsure.label("ONNX Runtime 1.23.0") == f"ONNX Runtime 1.23.0 ({CUDA} or {CPU})"
    assert not (ProviderUse((CPU,), (CPU,)) | unsure).is_exact


def test_a_provider_alone_is_nothing_to_compare_with():
    with pytest.raises(onnxscope.OnnxscopeError, match=r"--with-provider.*first run"):
        cli.cli(["compare", "model.onnx", "--provider", CPU], standalone_mode=False)


def test_beside_another_python_the_provider_flag_is_about_the_first_run(environment, tmp_path):
    onnx.save(SQUARE, tmp_path / "model.onnx")
    arguments = ["compare", str(tmp_path / "model.onnx"), "--python", environment, "--provider", OPENVINO]
    with pytest.raises(onnxscope.OnnxscopeError, match="has no provider"):  # our own runtime lacks it
        cli.cli(arguments, standalone_mode=False)
