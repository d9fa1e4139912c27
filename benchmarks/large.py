"""The memory of the calling process while it checks, repairs and cuts a decoder with 2.1 GB of weights.

    python -m benchmarks.large
    python -m benchmarks.large all   # with two further jobs, which double the time

Each job runs in a fresh process. Its peak is Linux's high-water mark of that process's resident memory, which
counts mapped pages and leaves out the workers. What a job saves is then run in plain ONNX Runtime. It needs
6 GB in the temporary folder, and exits with 1 if a peak is above 500 MB.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import onnxscope
from benchmarks import decoder

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
BOUND = 500  # MB
FEEDS = {"input_ids": np.arange(100, 112)[None]}
UNKNOWN_TOKEN = {"input_ids": np.array([[5, 6, decoder.VOCABULARY + 7]])}
Job = Callable[[Path], None]


def check(folder: Path) -> None:
    report = onnxscope.check(folder / "frozen.onnx", FEEDS)
    assert report.verdict == "fails", report
    assert report.findings[0].rule == "frozen-size", report


def _repair(folder: Path, name: str) -> None:
    with onnxscope.debug(folder / name, FEEDS, tries=False) as debugger:
        assert debugger.try_fix().outcome == "cures"
        debugger.save_model(folder / "out/model.onnx")


def repair(folder: Path) -> None:
    _repair(folder, "frozen.onnx")


def repair_short(folder: Path) -> None:
    _repair(folder, "frozen-short.onnx")


def _cut(folder: Path, name: str, feeds: dict[str, Any]) -> None:
    with onnxscope.debug(folder / name, feeds, tries=False) as debugger:
        reproducer = debugger.save_repro(folder / "out")
        assert reproducer.verified, reproducer


def cut_reshape(folder: Path) -> None:
    _cut(folder, "frozen.onnx", FEEDS)


def cut_embedding(folder: Path) -> None:
    _cut(folder, "sound.onnx", UNKNOWN_TOKEN)


def cut_every_layer(folder: Path) -> None:
    _cut(folder, "nan.onnx", FEEDS)


def _logits(model: Path) -> Any:
    import onnxruntime

    return onnxruntime.InferenceSession(model).run(None, FEEDS)[0]


def _has_the_logits_of(name: str) -> Job:
    def verify(folder: Path) -> None:
        expected = _logits(folder / name)
        assert expected.std() > 0.1
        np.testing.assert_allclose(_logits(folder / "out/model.onnx"), expected, atol=1e-4)

    return verify


def _script_prints(message: str) -> Job:
    def verify(folder: Path) -> None:
        done = subprocess.run([sys.executable, folder / "out/run.py"], capture_output=True, check=False)
        assert message.encode() in done.stdout + done.stderr, done

    return verify


JOBS: list[tuple[str, Job, Job | None]] = [
    ("check a frozen length, with the tries", check, None),
    ("repair it and save the model", repair, _has_the_logits_of("sound.onnx")),
    ("a reproducer of the frozen length", cut_reshape, _script_prints("cannot be reshaped")),
    ("a reproducer of an unknown token", cut_embedding, _script_prints("out of data bounds")),
]
FURTHER_JOBS: list[tuple[str, Job, Job | None]] = [
    (
        "repair half of the layers, which fit into one file",
        repair_short,
        _has_the_logits_of("sound-short.onnx"),
    ),
    ("a reproducer of a NaN through all layers", cut_every_layer, _script_prints("NaN and 0 Inf")),
]


def _own_peak() -> float:
    """In MB. Unlike `ru_maxrss`, this starts afresh in a new program."""
    (kilobytes,) = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) * 1024 / 1e6


def _trial(job: Job, folder: Path) -> tuple[float, float]:
    """Seconds, and megabytes at the peak."""
    command = [sys.executable, "-m", "benchmarks.large", job.__name__, str(folder)]
    started = time.perf_counter()
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return time.perf_counter() - started, float(printed.split()[-1])


def _megabytes_in(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.iterdir()) / 1e6


def main(everything: bool) -> int:
    peaks = []
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        decoder.build(folder)
        print(f"A decoder of {decoder.LAYERS} layers with {_megabytes_in(folder):,.0f} MB of weights")
        for title, job, verify in JOBS + FURTHER_JOBS if everything else JOBS:
            seconds, peak = _trial(job, folder)
            peaks.append(peak)
            saved = ""
            if verify:
                verify(folder)
                saved = f"; wrote {_megabytes_in(folder / 'out'):,.2f} MB, verified in plain ONNX Runtime"
                shutil.rmtree(folder / "out")
            print(f"{title}: {peak:,.0f} MB at the peak, {seconds:.0f} s{saved}", flush=True)
    return int(max(peaks) > BOUND)


if __name__ == "__main__":
    if len(sys.argv) == 3:
        globals()[sys.argv[1]](Path(sys.argv[2]))
        print(_own_peak())
    else:
        sys.exit(main(everything=sys.argv[1:] == ["all"]))
