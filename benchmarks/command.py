"""Time the `onnxscope` command as a whole process, beside a script that loads and runs the model once.

    python -m benchmarks.command

Each figure is the median of several runs, taken in turns. Starting Python and every import are counted.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.models import MODELS

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
ROUNDS = 7
ONNXSCOPE = [sys.executable, "-m", "onnxscope"]
PLAIN_SCRIPT = """
import sys, numpy, onnxruntime
onnxruntime.InferenceSession(sys.argv[1]).run(None, dict(numpy.load(sys.argv[2])))
"""


def seconds(command: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run(command, capture_output=True, check=True)
    return time.perf_counter() - started


def compared(peer: list[str], ours: list[str]) -> str:
    """The cells of a row: both times, and their ratio."""
    rounds = [(seconds(peer), seconds(ours)) for _ in range(ROUNDS)]
    peers_time, our_time = (statistics.median(times) for times in zip(*rounds, strict=True))
    return f"{peers_time:.2f} s | {our_time:.2f} s | {our_time / peers_time:.2f}x"


def main() -> None:
    print("| Command | Its peer | The peer takes | It takes | Ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name, load in MODELS.items():
            model, feeds = load()
            inputs = str(Path(folder, f"{name}.npz"))
            np.savez(inputs, **feeds)
            plain = [sys.executable, "-c", PLAIN_SCRIPT, model, inputs]
            cells = compared(plain, [*ONNXSCOPE, "check", model, inputs])
            print(f"| `check` of {name} | a plain script | {cells} |", flush=True)
    cells = compared([sys.executable, "-c", "import onnx"], [*ONNXSCOPE, "--help"])
    print(f"| `--help` | importing onnx | {cells} |")


if __name__ == "__main__":
    main()
