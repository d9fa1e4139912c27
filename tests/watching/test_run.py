"""`onnxscope run` leaves a program's output and status alone, explains its failing call, and saves it."""

import json
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import onnxscope
from onnxscope.api import run as running
from onnxscope.engine.record import prepare
from onnxscope.inputs import saved_call
from onnxscope.runtime.session import SessionSettings
from onnxscope.watching.hooks import HOOKS
from onnxscope.watching.records import Note, WatchedModel
from onnxscope.watching.spool import Spooled, SpoolingLog
from tests.support.models import case, floats, model
from tests.watching.programs import LIMITED, SCALE

LOOP = """
import sys, numpy as np, onnxruntime
onnxruntime.set_default_logger_severity(4)
session, past = onnxruntime.InferenceSession("limited.onnx"), np.zeros(0, "f")
def decode(steps):
    global past
    for step in range(steps):
        (past,) = session.run(None, {"position": np.array([step]), "past": past})
"""


@pytest.fixture
def run(tmp_path):
    onnx.save(LIMITED, tmp_path / "limited.onnx")

    def start(source, *arguments, command=("onnxscope", "run")):
        (tmp_path / "app.py").write_text(LOOP + textwrap.dedent(source))
        line = [sys.executable, "-m", *command, *map(str, arguments)]
        return subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=False)

    return start


def test_a_caught_error_is_explained_and_saved_for_another_machine(run, tmp_path):
    done = run(
        """
        try:
            decode(9)
        except Exception:
            print(__name__, sys.argv)
        sys.exit(7)
        """,
        *("-o", "bug", "app.py", "-o", "--json"),
    )
    assert (done.returncode, done.stdout) == (7, "__main__ ['app.py', '-o', '--json']\n")
    assert "call 6, of limited.onnx, failed" in done.stderr and "risen by 1 in each call" in done.stderr
    (tmp_path / "limited.onnx").unlink()
    moved = (tmp_path / "bug").rename(tmp_path / "moved")
    assert sorted(path.name for path in moved.iterdir()) == ["call.json", "inputs.npz", "model.onnx"]
    assert np.load(moved / "inputs.npz")["position"] == [6]
    assert "risen by 1 in each call since call 0" in str(onnxscope.check(moved))


def test_an_uncaught_error_has_the_traceback_that_python_prints(run):
    done = run("decode(9)", "-m", "app")
    traceback = done.stderr.partition("onnxscope: ")[0]
    assert done.returncode == 1 and "in decode" in traceback and "watching" not in traceback


@pytest.mark.skipif(sys.platform == "win32", reason="it has no signals")
def test_a_crash_is_explained_and_stays_the_programs_end(run):
    path, feeds = map(str, case("crash-gru-empty-sequence"))
    done = run(
        f"decode(3); onnxruntime.InferenceSession({path!r}).run(None, dict(np.load({feeds!r})))", "app.py"
    )
    assert done.returncode == -signal.SIGABRT
    assert "call 3, of model.onnx, failed: the process died of SIGABRT" in done.stderr
    assert "error[empty-slice]" in done.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="it has no signals")
def test_an_interrupt_is_the_programs_and_no_call_is_blamed(run, tmp_path):
    def listening():  # a job in the background inherits that it ignores Ctrl-C
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    source = "import os, time; decode(2); print('a', flush=True); os.kill(os.getppid(), 2); time.sleep(60)"
    (tmp_path / "app.py").write_text(LOOP + source)
    line = [sys.executable, "-m", "onnxscope", "run", "-o", "bug", "app.py"]
    done = subprocess.run(
        line,
        cwd=tmp_path,
        capture_output=True,
        text=True,
        start_new_session=True,
        preexec_fn=listening,
        check=False,
    )
    assert (done.returncode, done.stdout) == (-signal.SIGINT, "a\n") and "KeyboardInterrupt" in done.stderr
    assert done.stderr.endswith("2 calls, and none failed. Nothing was saved.\n")
    assert not (tmp_path / "bug").exists()


def test_the_pytest_flag_adds_the_diagnosis_to_a_failed_test(run):
    source = "def test_short(): decode(2)\ndef test_long(): decode(9)\n"
    done = run(source, "app.py", "--onnxscope", command=("pytest",))
    assert "1 failed, 1 passed" in done.stdout and done.stdout.count("error[index-out-of-range]") == 1


@pytest.mark.parametrize("program", [("app.py",), ("-m", "app")])
def test_a_program_imports_and_prints_what_it_does_without_us(tmp_path, program):
    onnx.save(LIMITED, tmp_path / "limited.onnx")
    for name in ("tempfile", "hashlib"):
        (tmp_path / f"{name}.py").write_text("OWN = True")
    start = "import sys, tempfile; print('numpy' in sys.modules, tempfile.OWN, sys.argv, sys.path[0])"
    end = "import hashlib, tempfile; print(hashlib.OWN, tempfile.OWN); decode(9)"
    (tmp_path / "app.py").write_text(start + LOOP + end)
    plain, watched = (
        subprocess.run([sys.executable, *line], cwd=tmp_path, capture_output=True, text=True, check=False)
        for line in (program, ("-P", "-m", "onnxscope", "run", *program))
    )
    assert watched.stdout == plain.stdout and plain.stdout.startswith("False True")
    assert watched.stderr.startswith(f"{plain.stderr}onnxscope: call 6, of limited.onnx, failed")


@pytest.mark.skipif(sys.platform == "win32", reason="it cannot fork")
def test_the_calls_of_forked_processes_add_up(run):
    source = """
        import os
        decode(1)
        for _ in range(2):
            if os.fork() == 0:
                decode(3)
                os._exit(0)
            os.wait()
        """
    assert run(source, "app.py").stderr.endswith("onnxscope: 7 calls, and none failed.\n")


def test_a_call_with_a_feed_of_the_programs_own_class_still_counts(run):
    source = (
        "class Own: pass\ntry: session.run(None, {'position': Own(), 'past': past})\nfinally: sys.exit(5)"
    )
    done = run(source, "app.py")
    assert done.returncode == 5 and "call 0, of limited.onnx, failed" in done.stderr
    assert "one is of the class __main__.Own" in done.stderr


def test_a_crash_is_not_blamed_on_a_call_that_was_only_running():
    watched = WatchedModel("scale", SCALE.SerializeToString(), SessionSettings())
    calls = Spooled(running=[Note(0, watched, (), {"x": floats(2)})])
    (said,) = running.on_the_calls(-signal.SIGSEGV, calls, None, False)
    assert "died of SIGSEGV during call 0" in said and "may lie elsewhere" in said


def saved(folder, source, feeds):
    with prepare(source, feeds, {}).trace as trace:
        return saved_call.save_call(folder, 0, trace.model, SessionSettings(), feeds, overwrite=False)


def test_feeds_that_are_no_arrays_are_saved_as_protos(tmp_path):
    joined = model("""g (seq(float[2]) parts, string[1] words) => (float[?] y, string[1] same) {
        y = ConcatFromSequence<axis = 0>(parts) same = Identity(words) }""")
    saved(tmp_path, joined, {"parts": [floats(2), floats(2)], "words": np.array(["é"], object)})
    with onnxscope.record(tmp_path) as trace:
        assert [output.tolist() for output in trace.outputs] == [[1, 2, 1, 2], ["é"]]


def test_a_model_with_external_data_is_referred_to_and_must_be_the_same(tmp_path):
    source = model("g (float[600] x) => (float[600] y) { y = Mul(x, w) }")
    source.graph.initializer.append(onnx.numpy_helper.from_array(floats(600), "w"))
    onnx.save(source, path := tmp_path / "big.onnx", save_as_external_data=True)
    assert not saved(tmp_path / "call", path, {"x": floats(600)})
    assert onnxscope.check(tmp_path / "call").verdict == "healthy"
    onnx.save(SCALE, path)
    with pytest.raises(onnxscope.OnnxscopeError, match="is another model now"):
        onnxscope.check(tmp_path / "call")


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"version": 2}, "newer onnxscope"),
        ({"session": []}, "is damaged"),
        ({"inputs": {"x": "../inputs.npz"}}, "files in that folder"),
    ],
)
def test_a_manifest_that_cannot_be_read_says_why(tmp_path, change, said):
    saved(tmp_path, SCALE, {"x": floats(2)})
    manifest = tmp_path / "call.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(onnxscope.OnnxscopeError, match=said):
        onnxscope.check(tmp_path)


def test_a_folder_of_version_1_opens_whole():
    report = onnxscope.check(Path(__file__).parent / "stored" / "version-1")
    assert report.findings[0].rule == "index-out-of-range" and "since call 0" in str(report)
    assert report.evidence.trace.feeds.given["past"].tolist() == [0.5, 1.5, 2.5, 3.5, 4.5, 5.5]


def test_the_pythons_that_a_program_starts_are_watched_and_the_rest_is_named(run):
    source = """
        import multiprocessing, os, subprocess
        if __name__ == "__main__":
            for method in {"spawn", "forkserver"} & set(multiprocessing.get_all_start_methods()):
                worker = multiprocessing.get_context(method).Process(target=decode, args=(1,))
                worker.start()
                worker.join()
            subprocess.run([sys.executable, "-c", "import app; app.decode(4)"], env=dict(os.environ))
            subprocess.run([sys.executable, "-I", "-c", ""])
        """
    count = 5 if sys.platform == "win32" else 6
    said, unseen = run(source, "app.py").stderr.splitlines()
    assert said == f"onnxscope: {count} calls, and none failed."
    assert unseen == "onnxscope: not watched: a Python that ignores our PYTHONPATH."


@pytest.mark.skipif(sys.platform == "win32", reason="it cannot fork")
def test_a_crash_of_a_worker_is_explained(run):
    path, feeds = map(str, case("crash-gru-empty-sequence"))
    source = f"""
        import os
        if not os.fork():
            onnxruntime.InferenceSession({path!r}).run(None, dict(np.load({feeds!r})))
        os.wait()
        """
    done = run(source, "app.py")
    assert done.returncode == 0 and "did not come back" in done.stderr and "error[empty-slice]" in done.stderr


def test_the_models_of_sessions_that_are_gone_leave_the_folder(tmp_path):
    HOOKS.add(log := SpoolingLog(tmp_path))
    try:
        for _ in range(10):
            onnxruntime.InferenceSession(SCALE.SerializeToString()).run(None, {"x": floats(2)})
    finally:
        HOOKS.remove(log)
    assert log.count == 10 and 1 <= len(list(tmp_path.glob("model-*"))) <= 3
