"""Memory on Kokoro, growth with the number of steps, and how soon an interrupt is obeyed.

    python -m benchmarks.scale          # everything
    python -m benchmarks.scale checks   # only the growth of a whole check of a failing model

Each trial runs in a fresh process, and growth is the median of three. Memory is the peak sum of the resident
sizes of that process and all its children, sampled every 10 ms.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import onnx.parser
import psutil

import onnxscope
from benchmarks.models import kokoro

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
HEADER = '<ir_version: 10, opset_import: ["" : 18]>'
CONSTANTS = "int64[1] one = {1}, int64[1] five = {5}"
X = {"v0": np.ones(100, np.float32)}
Work = Callable[[], object]


def _chain(steps: int, first: str) -> bytes:
    nodes = " ".join(f"v{at + 1} = Neg(v{at})" for at in range(1, steps))
    text = f"{HEADER} g (float[?] v0) => (float[?] v{steps}) <int64[1] at = {{1}}> {{ v1 = {first} {nodes} }}"
    return bytes(onnx.parser.parse_model(text).SerializeToString())


def chain(steps: int) -> Work:
    model = _chain(steps, "Neg(v0)")
    return lambda: onnxscope.record(model, X)


def diagnosed_chain(steps: int) -> Work:
    """A zero that is born at the first node and followed back from the last."""
    from onnxscope.diagnosis.evidence import Evidence
    from onnxscope.diagnosis.report import diagnose

    model = _chain(steps, "Slice(v0, at, at)")

    def work() -> None:
        (finding,) = diagnose(Evidence(onnxscope.record(model, X), None, {})).findings
        assert finding.origin and finding.origin.op == "Slice"

    return work


def _looping(steps: int | None) -> Any:
    """The trip count of the long one could be reached, so it is not stopped for repeating itself."""
    return onnx.parser.parse_model(f"""{HEADER} g (float[?] v0) => (float[?] y)
        <int64 n = {{{steps or 10**12}}}> {{
        y = Loop(n, "", v0) <body = b (int64 i, bool go, float[?] a) => (bool go, float[?] c) {{
            c = Neg(a) }}> }}""")


def loop(steps: int) -> Work:
    return lambda: onnxscope.record(_looping(steps), X)


def _checking(text: str, rule: str, tries: int) -> Work:
    """The whole `check`, with the plain run, and its report as text and as JSON."""
    model = onnx.parser.parse_model(f"{HEADER} {text}").SerializeToString()

    def work() -> None:
        report = onnxscope.check(model, X, tries=bool(tries))
        assert (report.verdict, [found.rule for found in report.findings]) == ("fails", [rule]), report
        assert str(report) and json.dumps(report.to_dict())

    return work


def _after_a_loop(count: int, first: str, body: str, last: str) -> str:
    return f"""g (float[n] v0) => (float[?] y) <int64 trips = {{{count}}}, {CONSTANTS}> {{ v1 = {first}
        v2 = Loop(trips, "", v1) <body = b (int64 i, bool go, float[?] a) => (bool go, float[?] c) {{
            c = Neg(a) {body} }}>
        y = {last} }}"""


def iterations(count: int, tries: int) -> Work:
    """A zero is carried through a Loop, and the node after it fails."""
    return _checking(_after_a_loop(count, "Slice(v0, one, one)", "", "Add(v2, v0)"), "empty-slice", tries)


def failures(count: int, tries: int) -> Work:
    """A node fails in every iteration, on a size that all the iterations before it have handed on."""
    return _checking(_after_a_loop(count, "Neg(v0)", "d = Reshape(a, five)", "Neg(v2)"), "frozen-size", tries)


def findings(count: int, tries: int) -> Work:
    """Each output has a fault of its own: a Slice makes a zero, on which an Add fails."""
    outputs = ", ".join(f"float[?] y{at}" for at in range(count))
    nodes = " ".join(f"e{at} = Slice(v0, one, one) y{at} = Add(e{at}, v0)" for at in range(count))
    return _checking(f"g (float[n] v0) => ({outputs}) <{CONSTANTS}> {{ {nodes} }}", "empty-slice", tries)


def plain_kokoro(_: int) -> Work:
    import onnxruntime

    path, feeds = kokoro()
    return lambda: onnxruntime.InferenceSession(path).run(None, feeds)


def debugged_kokoro(_: int) -> Work:
    path, feeds = kokoro()

    def work() -> None:
        debugger = onnxscope.debug(path, feeds)
        values = [value for step in debugger.trace.steps for value in step.outputs]
        for value in (*values[::-200], *values):
            assert debugger[value.name].shape == value.shape

    return work


def interrupt(long_kernel: int) -> float:
    slow = (
        f"{HEADER} g (float[?,?,?,?] v0) => (float[?,?,?,?] y) "
        f"{{ y = MaxPool<kernel_shape = [999, 999]>(v0) }}"
    )
    model = onnx.parser.parse_model(slow) if long_kernel else _looping(None)
    feeds = np.ones((1, 1, 2000, 2000), np.float32) if long_kernel else X
    threading.Timer(2, os.kill, (os.getpid(), signal.SIGINT)).start()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    started = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        onnxscope.record(model, feeds)
    return time.perf_counter() - started - 2


def resident(process: psutil.Process) -> int:
    total = 0
    with suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            total += member.memory_info().rss
    return total


def trial(work: Callable[..., Work], steps: int = 0, *more: int) -> tuple[float, float, float]:
    """Seconds, megabytes at the peak, and megabytes before the work began."""
    command = [sys.executable, "-m", "benchmarks.scale", work.__name__, *map(str, (steps, *more))]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        peak = 0
        while child.poll() is None:
            peak = max(peak, resident(child))
            time.sleep(0.01)
        seconds, before = map(float, child.stdout.read().split())
    return seconds, peak / 1e6, before / 1e6


def whole_checks() -> None:
    """The tries end at their time limit, which hides growth, so each check is made without them too."""
    for work, count in ((iterations, 3000), (failures, 1500), (findings, 1000)):
        for tries in (1, 0):
            rounds = [(trial(work, count, tries)[0], trial(work, 10 * count, tries)[0]) for _ in range(3)]
            short, long = np.median(rounds, axis=0)
            print(
                f"check {'with' if tries else 'without'} tries, {count:,} to {10 * count:,} {work.__name__}: "
                f"{short:.1f} to {long:.1f} s ({long / short:.1f}x)",
                flush=True,
            )


def main() -> None:
    plain, ours = trial(plain_kokoro)[1], trial(debugged_kokoro)[1]
    print(
        f"Kokoro, debugged and every value read: {ours:.0f} MB, {ours / plain:.2f}x a plain run's "
        f"{plain:.0f} MB"
    )
    for work in (chain, diagnosed_chain, loop):
        rounds = [(trial(work, 10_000), trial(work, 100_000)) for _ in range(3)]
        (short, *small), (long, *large) = np.median(rounds, axis=0)
        grown = (small[0] - small[1], large[0] - large[1])
        print(
            f"{work.__name__}, 10,000 to 100,000 steps: {short:.1f} to {long:.1f} s ({long / short:.1f}x), "
            f"{grown[0]:.0f} to {grown[1]:.0f} MB added ({grown[1] / grown[0]:.1f}x)"
        )
    whole_checks()
    print(
        f"An interrupt ends an endless Loop after {interrupt(0):.2f} s, and a long kernel after "
        f"{interrupt(1):.2f} s"
    )


if __name__ == "__main__":
    if sys.argv[1:] == ["checks"]:
        whole_checks()
    elif sys.argv[1:]:
        prepared = globals()[sys.argv[1]](*map(int, sys.argv[2:]))
        before, started = resident(psutil.Process()), time.perf_counter()
        prepared()
        print(time.perf_counter() - started, before)
    else:
        main()
