"""Time `compare` in the browser beside one whole run there: python -m benchmarks.browser WEB [RUNTIME ...]"""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psutil

import onnxscope
from benchmarks.models import minilm
from onnxscope.engine.plain import PlainSession
from onnxscope.runtime.backend import Backend
from onnxscope.runtime.client import Worker


def cpu_seconds() -> float:
    """Of this process and all below it, which includes the browser."""
    total, own = 0.0, psutil.Process()
    for process in (own, *own.children(recursive=True)):
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def timed(work: Callable[[], Any]) -> tuple[Any, float, float]:
    wall, cpu = time.perf_counter(), cpu_seconds()
    made = work()
    return made, time.perf_counter() - wall, cpu_seconds() - cpu


def measure(trace: onnxscope.Trace, runtime: str, web: str) -> None:
    """The browser has started and has seen the package. Each side then starts its own copy of the runtime."""
    backend = Backend.choose(runtime, None, None, None, trace.backend.limits, web)
    warm = Worker(backend)
    warm.start()
    warm.call("installation_fault")
    warm.stop()
    session = PlainSession(trace.model, backend)
    outcome, wall, cpu = timed(lambda: session.run(trace.feeds.values))
    assert not outcome.failed, outcome.message
    _, again, _ = timed(lambda: session.run(trace.feeds.values))
    session.close()
    compared, our_wall, our_cpu = timed(lambda: onnxscope.compare(trace, runtime=runtime, web=web))
    print(compared)
    print(f"whole run: {wall:.1f} s, {cpu:.1f} CPU s; a second run of the loaded model: {again:.1f} s")
    print(f"compare: {our_wall:.1f} s, {our_cpu:.1f} CPU s")
    print(f"ratio: {our_wall / wall:.1f}, and {our_cpu / cpu:.1f} in CPU seconds\n")


def main(web: str, *runtimes: str) -> None:
    path, feeds = minilm()
    trace, wall, cpu = timed(lambda: onnxscope.record(path, feeds))
    print(f"recording in Python: {wall:.1f} s, {cpu:.1f} CPU s\n")
    with trace:
        for runtime in runtimes or ("web", "webgpu"):
            measure(trace, runtime, web)


if __name__ == "__main__":
    main(*sys.argv[1:])
