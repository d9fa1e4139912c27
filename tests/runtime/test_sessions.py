"""A session's providers and options are carried over, or said to be dropped."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import onnxscope
from onnxscope.api import magic
from onnxscope.engine.record import backend_for
from onnxscope.runtime.session import InSession, SessionSettings, read_settings
from tests.support.models import floats, model, session

RELU = model("g (float[N] x) => (float[N] y) { y = Relu(x) }")
# ONNX Runtime rewrites (1 / b) * k as k / b, which is another number for integers.
REWRITTEN = model("""g (int64[3] x) => (int64[3] y) <int64 one = {1}, int64[3] k = {10, 20, 30}> {
    a = Abs(x)  b = Add(a, one)  share = Div(one, b)  scaled = Mul(share, k)  y = Neg(scaled) }""")


@pytest.fixture
def ort():
    session(RELU)  # imports the runtime without its telemetry
    return sys.modules["onnxruntime"]


@pytest.fixture
def after(monkeypatch):
    """Give the report of %onnxscope after a call that raises."""
    monkeypatch.setattr(magic, "_last_failure", [])

    def report(call):
        with pytest.raises(Exception) as raised:
            call()
        monkeypatch.setattr(sys, "last_value", raised.value, raising=False)
        with magic.post_mortem() as dbg:
            return dbg.report

    return report


def rules(report):
    return [finding.rule for finding in report.findings]


def test_the_plain_run_has_the_level_of_the_session():
    feeds = {"x": np.int64([2, 3, 4])}
    assert rules(onnxscope.check(session(REWRITTEN), feeds)) == ["optimizer-fault"]
    report = onnxscope.check(session(REWRITTEN, stepwise=True), feeds)
    assert report.verdict == "healthy"
    assert "graph_optimization_level=ORT_DISABLE_ALL and session.disable_prepacking=1" in str(report)


def test_the_plain_run_has_the_configuration_entries_of_the_session(ort):
    options = ort.SessionOptions()
    options.add_session_config_entry("optimization.disable_specified_optimizers", "DivMulFusion")
    unfused = ort.InferenceSession(REWRITTEN.SerializeToString(), options)
    assert unfused.run(None, {"x": np.int64([2, 3, 4])})[0].tolist() == [0, 0, 0]
    assert onnxscope.check(unfused, np.int64([2, 3, 4])).verdict == "healthy"


@pytest.mark.parametrize("by", ["name", "denotation"])
def test_a_dimension_that_the_session_fixes_is_held_against_the_feeds(ort, after, by):
    proto = model("g (float[N] x) => (float[N] y) { y = Relu(x) }")
    proto.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    options = ort.SessionOptions()
    getattr(options, f"add_free_dimension_override_by_{by}")("N" if by == "name" else "DATA_BATCH", 3)
    fixed = ort.InferenceSession(proto.SerializeToString(), options)
    report = after(lambda: fixed.run(None, {"x": floats(2)}))
    assert (report.verdict, rules(report)) == ("fails", ["feed-shape"])
    assert "fix the dimension N at 3" in str(report) and "without its override" in report.findings[0].help
    with onnxscope.record(fixed) as trace:
        assert trace["x"].shape == (3,)


@pytest.mark.parametrize("own_executor", [False, True])
def test_a_sweep_keeps_the_settings_of_the_session(own_executor):
    with ThreadPoolExecutor(1) as executor:
        swept = onnxscope.sweep(
            session(REWRITTEN, stepwise=True),
            [np.int64([2, 3, 4])],
            executor=executor if own_executor else None,
        )
    assert [run.verdict for run in swept.runs] == ["healthy"]


def test_provider_options_that_cannot_leave_the_process_are_named():
    given = {"device_id": 1, "user_compute_stream": 140737, "enable_cuda_graph": 0}
    settings = read_settings(None, [("CUDAExecutionProvider", given)], {})
    assert backend_for(InSession(RELU, settings), {}).providers == (
        ("CUDAExecutionProvider", {"device_id": "1"}),
    )
    report = onnxscope.check(InSession(RELU, settings), floats(2), providers=["CPUExecutionProvider"])
    assert "these options of its providers are dropped: user_compute_stream" in report.remarks


def test_a_library_that_the_session_had_is_asked_for():
    private = model("g (float[2] x) => (float[2] y) { y = mine.Twice(x) }", domains=', "mine": 1')
    (finding,) = onnxscope.check(InSession(private, SessionSettings()), floats(2)).findings
    assert "your session loaded the model" in finding.cause[0] and "custom_ops=" in finding.help


def test_provider_options_are_taken_as_text():
    providers = [("CPUExecutionProvider", {"cache": Path("cache"), "id": np.int64(0)})]
    report = onnxscope.check(RELU, floats(2), providers=providers)
    assert report.verdict == "healthy" and "did not start" not in str(report)
    with pytest.raises(onnxscope.OnnxscopeError, match="A provider is a name, or a pair"):
        onnxscope.check(RELU, floats(2), providers=[("CPUExecutionProvider", "fast")])


def with_cuda_listed(folder, *lines):
    """Options for a stand-in Python that lists CUDA, as onnxruntime-gpu does, and then runs `lines`."""
    python, changes = folder / "python", "\n".join(lines)
    python.write_text(
        f"#!{sys.executable}\n"
        "import os, runpy, sys\n"
        "os.environ['ORT_DISABLE_TELEMETRY'] = '1'\n"
        "import onnxruntime\n"
        "onnxruntime.get_available_providers = lambda: ['CUDAExecutionProvider', 'CPUExecutionProvider']\n"
        f"{changes}\n"
        "sys.argv = sys.argv[[word.endswith('boot.py') for word in sys.argv].index(True) :]\n"
        "runpy.run_path(sys.argv[0], run_name='__main__')\n"
    )
    python.chmod(0o755)
    return {"python": python, "providers": ["CUDAExecutionProvider"]}


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in Python is a script")
def test_a_provider_that_refuses_any_model_is_no_fault_of_the_model(tmp_path):
    """onnxruntime-gpu raises like this with an old driver, but only once CUDA's libraries are loaded."""
    options = with_cuda_listed(
        tmp_path,
        "def refuse(*_, **__): raise RuntimeError('[with ERRTYPE = cudaError] CUDA failure 35: old driver')",
        "onnxruntime.preload_dlls = lambda: setattr(onnxruntime, 'InferenceSession', refuse)",
    )
    with pytest.raises(onnxscope.OnnxscopeError, match=r"cannot start in .*: CUDA failure 35: old driver$"):
        onnxscope.check(RELU, floats(2), **options)


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in Python is a script")
def test_a_provider_that_does_not_start_is_named(tmp_path):
    """The fallback on the CPU is real."""
    options = with_cuda_listed(tmp_path)
    said = "this ran on CPUExecutionProvider: CUDAExecutionProvider did not start"
    assert said in str(onnxscope.check(RELU, floats(2), **options))
    with pytest.warns(UserWarning, match=said):
        onnxscope.record(RELU, floats(2), **options).close()


@pytest.mark.parametrize(
    ("feeds", "said"),
    [
        ({"x": np.float32(2)}, "'x' as a numpy.float32"),
        ({"x": 2.0}, "'x' as a float"),
        ({"x": (1.0, 2.0)}, "'x' as a tuple"),
        ([floats(2)], "a dict of names and arrays, and the call gave a list"),
    ],
)
def test_the_magic_names_a_feed_that_a_session_does_not_take(after, feeds, said):
    with pytest.raises(onnxscope.OnnxscopeError, match=said):
        after(lambda: session(RELU).run(None, feeds))


def test_the_magic_is_not_healthy_when_the_failure_does_not_come_again(ort, after):
    stopped = ort.RunOptions()
    stopped.terminate = True
    report = after(lambda: session(RELU).run(None, {"x": floats(2)}, stopped))
    assert (report.verdict, rules(report)) == ("suspect", ["call-raised"])
    assert "terminate" in report.findings[0].cause[0]


def test_the_magic_has_the_options_of_a_session_that_could_not_be_made(ort, after):
    misdeclared = model("g (float[2] x) => (float[3] y) { y = Relu(x) }").SerializeToString()
    options = ort.SessionOptions()
    options.add_session_config_entry("session.strict_shape_type_inference", "1")
    report = after(lambda: ort.InferenceSession(misdeclared, options))
    assert "session.strict_shape_type_inference=1" in str(report) and report.verdict == "fails"
