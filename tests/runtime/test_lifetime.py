"""Workers crash, are interrupted and end. Each script runs in its own Python, which reuses no worker."""

import subprocess
import sys
import textwrap
import time
import weakref
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import onnxscope
from onnxscope.engine.plain import PlainRun
from onnxscope.model.load import load
from onnxscope.runtime import pool
from onnxscope.runtime.backend import Backend
from onnxscope.runtime.client import Worker
from onnxscope.runtime.process import Process
from tests.support.models import case, floats, model, python

PRELUDE = '''
import os, signal, sys, threading, time, warnings
import numpy as np, psutil, onnxscope
from tests.support.models import floats, model

def workers():
    return [child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]

def interrupt_when(ready):
    def watch():
        while not ready():
            time.sleep(0.02)
        os.kill(os.getpid(), signal.SIGINT)
    threading.Thread(target=watch, daemon=True).start()

def at_work():
    return any(sum(worker.cpu_times()[:2]) > 1.5 for worker in workers())

signal.signal(signal.SIGINT, signal.default_int_handler)
SMALL = model("g (float[?] x) => (float[?] y) { y = Neg(x) }")
ENDLESS = model("""g (float[1] x) => (float[1] y) { y = Loop("", "", x)
    <body = body (int64 i, bool going, float[1] a) => (bool going, float[1] b) {
        count = Cast<to = 1>(i) b = Sub(count, a) }> }""")
# One kernel that would take hours, in a few megabytes.
SLOW = model("""g (float[1,1,?,?] x) => (float[1,1,?,?] y) {
    first = Neg(x) y = MaxPool<kernel_shape = [1000, 1000]>(first) }""")
IMAGE = np.ones((1, 1, 2000, 2000), np.float32)
'''


def run(script):
    return python(PRELUDE + textwrap.dedent(script), timeout=120).split()


def test_a_crash_is_a_failed_step_and_earlier_values_come_back():
    trace = onnxscope.record(*case("crash-gru-empty-sequence"))
    (failure,) = trace.failures
    assert (failure.node, failure.inputs[0].shape) == ("/rnn/GRU", (0, 1, 6))
    assert "SIGABRT" in failure.error
    assert trace["/Slice_output_0"].shape == (1, 0)


def test_a_crash_among_other_nodes_is_pinned_and_costs_no_value():
    script = """
    graph = model('''g (float[?] x, int32[1] a, int32[1] b) => (int32[1] q, float[?] z) {
        y = Neg(x) q = Div(a, b) z = Neg(y) }''')
    trace = onnxscope.record(graph, {"x": floats(999), "a": [-2**31], "b": [-1]})
    print([step.node for step in trace.failures], trace["z"][-1], "onnxruntime" in sys.modules)
    """
    assert run(script) == ["['Q']", "999.0", "False"]


def test_closing_ends_the_worker_and_reading_starts_it_again():
    script = """
    with onnxscope.record(SMALL, floats(999)) as trace:
        print(len(workers()))
    print(len(workers()), trace["y"][0], len(workers()))
    trace.close()
    onnxscope.check(SMALL, floats(1))
    print(len(workers()))
    """
    assert run(script) == ["1", "0", "-1.0", "1", "0"]


def test_fifty_debuggers_keep_three_workers_and_all_still_work():
    script = """
    kept = [onnxscope.debug(SMALL, floats(999) + at) for at in range(50)]
    kept[-1].report, kept[-2].report
    print(len(workers()) <= 3, kept[0]["y"][0], kept[0].report.verdict)
    """
    assert run(script) == ["True", "-1.0", "healthy"]


@pytest.mark.parametrize("use", [lambda worker: worker, Worker.recording], ids=["a command", "a recording"])
def test_a_worker_that_was_busy_when_room_was_made_makes_it_afterwards(use, monkeypatch):
    monkeypatch.setattr(pool, "_holders", weakref.WeakSet())
    monkeypatch.setattr(pool, "acquire", lambda *_: SimpleNamespace(alive=True))
    monkeypatch.setattr(pool, "release", lambda process: None)
    workers = [Worker(Backend()) for _ in range(4)]
    for at, worker in enumerate(workers):
        worker.last_used = at
    with use(workers[0]):
        for worker in workers:
            worker.start()
        assert all(worker.has_process for worker in workers)
    assert [worker.has_process for worker in workers] == [True, False, True, True]


def test_the_start_of_a_worker_does_not_count_against_the_limit_on_a_node(monkeypatch):
    deadlines = []
    monkeypatch.setattr(Process, "_exchange", lambda self, _: (deadlines.append(self.deadline), None))
    process, now = Process(Backend(limits=onnxscope.Limits(seconds=1)), stepping=True), time.monotonic()
    process.call("begin", {})
    process.close()
    assert deadlines[0] >= now + 60


def test_a_plain_run_that_ends_after_its_time_gives_no_outcome():
    loaded = load(model("g (float[1] x) => (float[1] y) { y = Neg(x) }"), onnxscope.Limits())
    run = PlainRun(loaded, {"x": floats(1)}, Backend())
    assert not run.wait().failed
    assert run.wait(seconds=0) is None


def test_an_interrupt_ends_a_long_kernel_and_keeps_the_trace():
    script = """
    interrupt_when(at_work)
    trace = onnxscope.record(SLOW, IMAGE)
    print([step.node for step in trace.steps], trace.complete, len(workers()), trace["first"].min())
    """
    assert run(script) == ["['FIRST']", "False", "0", "-1.0"]


def test_an_interrupted_loop_can_be_inspected_and_stepped_on():
    script = """
    debugger = onnxscope.debug(ENDLESS, floats(1), run=False)
    interrupt_when(lambda: "B" in repr(debugger))
    try:
        debugger.run()
    except KeyboardInterrupt:
        steps = len(debugger.trace.steps)
    print(debugger.report.findings[0].rule, debugger["b", 0][0], len(workers()) <= 1)
    debugger.goto(steps + 5)
    print(debugger.current.index - steps)
    """
    assert run(script) == ["over-limit", "-1.0", "True", "5"]


def test_nothing_outlives_a_killed_parent(tmp_path):
    script = PRELUDE + textwrap.dedent("""
    debugger = onnxscope.debug(SLOW, IMAGE)
    while not at_work():
        time.sleep(0.05)
    print("busy", flush=True)
    time.sleep(100)
    """)
    environment = {"TMPDIR": str(tmp_path), "ORT_DISABLE_TELEMETRY": "1"}
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[2], env=environment, stdout=subprocess.PIPE
    ) as parent:
        assert parent.stdout.readline() == b"busy\n"
        children = psutil.Process(parent.pid).children()
        parent.kill()
    assert len(children) == 2
    _, alive = psutil.wait_procs(children, timeout=20)
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_long_recording_shows_progress_in_a_terminal():
    script = """
    import pty
    main, terminal = pty.openpty()
    os.dup2(terminal, 2)
    os.environ["TERM"] = "xterm"
    seen = bytearray()
    interrupt_when(lambda: seen.extend(os.read(main, 9999)) or b"steps" in seen)
    onnxscope.record(ENDLESS, floats(1))
    print(b"Recording" in seen)
    """
    assert run(script) == ["True"]


def test_an_interrupt_ends_a_sweep_and_its_workers():
    script = """
    interrupt_when(at_work)
    try:
        onnxscope.sweep(ENDLESS, [floats(1)] * 3)
    except KeyboardInterrupt:
        print(len(workers()))
    """
    assert run(script) == ["0"]
