"""Time from a model's file to a finished run, beside plain ONNX Runtime and Polygraphy.

    python -m benchmarks.speed

Each figure is the median of several fresh processes, taken in turns, with default threading. Importing the
contender is not counted. Starting our worker, which imports ONNX Runtime, is.
"""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

from benchmarks.models import MODELS

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
ROUNDS, WORKER_START = 7, 0.3
Contender = Callable[[str, dict[str, Any]], Callable[[], object]]


def plain(path: str, feeds: dict[str, Any]) -> Callable[[], object]:
    import onnxruntime

    return lambda: onnxruntime.InferenceSession(path).run(None, feeds)


def polygraphy(path: str, feeds: dict[str, Any]) -> Callable[[], object]:
    import onnx  # noqa: F401 (Polygraphy would import these two while it is timed)
    import onnxruntime  # noqa: F401
    from polygraphy import constants
    from polygraphy.backend.onnx import BytesFromOnnx, ModifyOutputs, OnnxFromPath
    from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx

    def run() -> object:
        marked = ModifyOutputs(OnnxFromPath(path), outputs=constants.MARK_ALL)
        with OnnxrtRunner(SessionFromOnnx(BytesFromOnnx(marked))) as runner:
            return runner.infer(feeds)

    return run


def record(path: str, feeds: dict[str, Any]) -> Callable[[], object]:
    from onnxscope import record

    return lambda: record(path, feeds)


def check(path: str, feeds: dict[str, Any]) -> Callable[[], object]:
    from onnxscope import check

    return lambda: check(path, feeds)


def diagnosis(path: str, feeds: dict[str, Any]) -> Callable[[], object]:
    """Only the rules and the report, on a finished recording."""
    import onnxscope
    from onnxscope.diagnosis.evidence import Evidence
    from onnxscope.diagnosis.report import diagnose

    evidence = onnxscope.debug(path, feeds).report.evidence
    return lambda: diagnose(Evidence(evidence.trace, evidence.outcome, evidence.reruns))


CONTENDERS: dict[str, Contender] = {f.__name__: f for f in (plain, polygraphy, record, check, diagnosis)}


def once(contender: str, model: str) -> float:
    command = [sys.executable, "-m", "benchmarks.speed", contender, model]
    return float(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[-1])


def main() -> None:
    print(
        "| Model | Plain | Polygraphy | `record` | `check` | Diagnosis, of `record` | Targets |\n"
        + "|---" * 7
        + "|"
    )
    for model in MODELS:
        rounds = [{contender: once(contender, model) for contender in CONTENDERS} for _ in range(ROUNDS)]
        took = {
            contender: statistics.median(times[contender] for times in rounds) for contender in CONTENDERS
        }
        base = took["plain"]
        met = took["record"] < min(took["polygraphy"], 1.5 * base + WORKER_START)
        met &= took["check"] <= 2.5 * base + WORKER_START
        cells = [
            f"{took[name]:.2f} s ({took[name] / base:.2f}x)" for name in ("polygraphy", "record", "check")
        ]
        share = took["diagnosis"] / took["record"]
        print(
            f"| {model} | {base:.2f} s | {' | '.join(cells)} | {share:.0%} | {'met' if met else 'missed'} |"
        )


if __name__ == "__main__":
    if sys.argv[1:]:
        work = CONTENDERS[sys.argv[1]](*MODELS[sys.argv[2]]())
        started = time.perf_counter()
        kept = work()
        print(time.perf_counter() - started)
    else:
        main()
