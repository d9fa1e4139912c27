"""Time every job as a whole process, in multiples of a script that loads the model and runs it once.

usage: python -m benchmarks.jobs [JOB ...] [--model NAME] [--way WAY] [--rounds 3] [--keep DIR] [--web DIR]

A job runs on each model that has its files. A cell gives the CPU seconds of all processes, and in brackets
the wall time. The widget is driven through its messages, without a browser.
"""

import argparse
import ctypes
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from benchmarks.job_files import MAKERS, folder_of

WAYS = ("command", "python", "widget", "peer")
_ADOPT_ORPHANS = 36  # Linux's PR_SET_CHILD_SUBREAPER

_SESSION = """
import numpy, onnxruntime
session, feeds = onnxruntime.InferenceSession("model.onnx"), dict(numpy.load("good.npz"))
"""
PLAIN = _SESSION + "session.run(None, feeds)"
_CALLS = "for _ in range(30): session.run(None, feeds)"
_WIDGET = """
from tests.support.views import Headless, text_of
page = Headless({})
{}
print(page.report, text_of(page.view.cursor["notice"]), page.panel)
"""
_POLYGRAPHY = """
import numpy
from polygraphy.backend.onnx import BytesFromOnnx, ModifyOutputs, OnnxFromPath
from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
from polygraphy.comparator import Comparator
from polygraphy.constants import MARK_ALL

def run(paths, inputs):
    marked = (ModifyOutputs(OnnxFromPath(path), outputs=MARK_ALL) for path in paths)
    return Comparator.run([OnnxrtRunner(SessionFromOnnx(BytesFromOnnx(each))) for each in marked], inputs)

feeds = dict(numpy.load("good.npz"))
"""
_VALIDATING = _POLYGRAPHY + "Comparator.validate(run(['model.onnx'], {}))"
_COMPARING = _POLYGRAPHY + "Comparator.compare_accuracy(run(['model.onnx', '{}'], [feeds]))"
_SYMBOLIC = """
import onnx
from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference
SymbolicShapeInference.infer_shapes(onnx.load("model.onnx"), auto_merge=True, guess_output_rank=True)
"""
_VERIFYING = """
import numpy, torch, torch.onnx.verification
from module import module
feeds = {name: torch.tensor(feed) for name, feed in numpy.load("good.npz").items()}
program = torch.onnx.export(module(), (), kwargs=feeds, verbose=False)
torch.onnx.verification.verify_onnx_program(program, compare_intermediates=True)
"""
_GOOD = "'model.onnx', 'good.npz'"


@dataclass(frozen=True)
class Job:
    needs: str  # the file without which a model has no such job
    shows: str  # a pattern for what it prints, so that a job which gives up is not taken for a quick one
    command: str
    python: str
    widget: str = ""
    peer: tuple[str, str] | None = None  # its name, and its code

    def arguments(self, way: str) -> list[str] | None:
        if way == "command":
            return ["-m", "onnxscope", *self.command.split()]
        if way == "python":
            return ["-c", f"import onnxscope\n{self.python}"]
        code = self.widget if way == "widget" else self.peer and self.peer[1]
        return ["-c", code] if code else None


def _checking(inputs: str, shows: str, peer: tuple[str, str] | None = None) -> Job:
    given = f"'model.onnx', '{inputs}'"
    python = f"print(onnxscope.check({given}))"
    return Job(inputs, shows, f"check model.onnx {inputs}", python, _WIDGET.format(given, ""), peer)


def _against(file: str, peer: tuple[str, str] | None = None) -> Job:
    """A check with the reference that this file holds, or that its function of the same name gives."""
    name, kind = file.split(".")
    option = {"npz": f"--expected {file}", "py": f"--reference {file}:{name}"}.get(
        kind, f"--reference {file}"
    )
    given = f"{_GOOD}, reference=" + (f"__import__('{name}').{name}()" if kind == "py" else repr(file))
    command, python = f"check model.onnx good.npz {option}", f"print(onnxscope.check({given}))"
    return Job(file, "healthy: ", command, python, _WIDGET.format(given, ""), peer)


JOBS = {
    "check": _checking("good.npz", "healthy: ", ("Polygraphy", _VALIDATING.format("[feeds]"))),
    "too-long": _checking("long.npz", "512 works"),
    "unknown-id": _checking("unknown.npz", "index-out-of-range"),
    "sweep": Job(
        "long.npz",
        "32 of 32",
        "sweep model.onnx good.npz --over sequence_length=1..32",
        f"print(onnxscope.sweep({_GOOD}, {{'sequence_length': range(1, 33)}}))",
        _WIDGET.format(
            _GOOD,
            "page.do('tab', name='try'), page.do('sweep', name='sequence_length', first='1', last='32')",
        ),
        ("Polygraphy", _VALIDATING.format("[{k: v[:, :n] for k, v in feeds.items()} for n in range(1, 33)]")),
    ),
    "repro": Job(
        "long.npz",
        "shows the same fault",
        "repro model.onnx long.npz -o reproducer --overwrite",
        "print(onnxscope.debug('model.onnx', 'long.npz').save_repro('reproducer', overwrite=True))",
        _WIDGET.format("'model.onnx', 'long.npz'", "page.do('save_repro')"),
    ),
    "quantized": Job(
        "quantized.onnx",
        "nodes_to_exclude=",
        "compare model.onnx good.npz --with quantized.onnx",
        "print(onnxscope.compare('model.onnx', 'quantized.onnx', 'good.npz'))",
        peer=("Polygraphy", _COMPARING.format("quantized.onnx")),
    ),
    "sizes": Job(
        "long.npz",
        "512",
        "sizes model.onnx good.npz",
        f"print(onnxscope.sizes({_GOOD}))",
        _WIDGET.format(_GOOD, "page.do('tab', name='sizes'), page.do('work_out')"),
        ("symbolic_shape_infer", _SYMBOLIC),
    ),
    "fix": Job(
        "frozen.onnx",
        "changed *the input input_ids",
        "fix frozen.onnx short.npz --good good.npz",
        "print(onnxscope.fix('frozen.onnx', 'short.npz', good='good.npz'))",
        _WIDGET.format("'frozen.onnx', 'short.npz', good='good.npz'", "page.do('fix', at=0)"),
    ),
    "expected": _against("expected.npz"),
    "function": _against("function.py"),
    "file": _against("other.onnx", ("Polygraphy", _COMPARING.format("other.onnx"))),
    "module": _against("module.py", ("torch.onnx.verification", _VERIFYING)),
    "estimator": _against("estimator.py"),
    "watch": Job(
        "long.npz",
        "30",
        "run calls.py",
        f"{_SESSION}with onnxscope.watch() as calls:\n    {_CALLS}\nprint(len(calls))",
        peer=("the 30 calls alone", _SESSION + _CALLS),
    ),
    "browser": Job(
        "long.npz",
        "agree",
        "compare model.onnx good.npz --runtime web",
        f"print(onnxscope.compare(onnxscope.record({_GOOD}), runtime='web'))",
        _WIDGET.format(_GOOD, "page.do('tab', name='try'), page.do('compare', runtime='web')"),
    ),
}


def timed(arguments: list[str], folder: Path, shows: str | None) -> tuple[float, float]:
    """CPU seconds and wall time. Without `shows`, the exit status tells whether it has done its job."""
    path = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    options = {"cwd": folder, "env": os.environ | {"PYTHONPATH": path}, "capture_output": True, "text": True}
    cpu, wall = sum(os.times()[2:4]), time.perf_counter()
    ended = subprocess.run([sys.executable, *arguments], check=False, **options)
    wall = time.perf_counter() - wall
    with suppress(ChildProcessError):  # a browser ends a moment later, and counts once it is waited for
        while True:
            os.wait()
    if not (re.search(shows, ended.stdout) if shows else ended.returncode == 0):
        raise RuntimeError(f"{ended.stdout[-600:]}\n{ended.stderr[-600:]}")
    return sum(os.times()[2:4]) - cpu, wall


def median(arguments: list[str], folder: Path, shows: str | None, rounds: int) -> list[float]:
    times = [timed(arguments, folder, shows) for _ in range(rounds)]
    return [statistics.median(each) for each in zip(*times, strict=True)]


def cell(job: Job, way: str, folder: Path, plain: list[float], rounds: int) -> str:
    if not (arguments := job.arguments(way)):
        return ""
    peer = job.peer[0] if job.peer and way == "peer" else ""
    try:
        cpu, wall = median(arguments, folder, None if peer else job.shows, rounds)
    except RuntimeError as error:
        print(error, file=sys.stderr)
        return f"failed {peer}".strip()
    return f"{cpu / plain[0]:.1f} ({wall / plain[1]:.1f}) {peer}".strip()


def time_model(folder: Path, names: list[str], ways: list[str], rounds: int, web: Path | None) -> None:
    (folder / "calls.py").write_text(f"{_SESSION}{_CALLS}\nprint(30)")
    if web:
        (folder / "node_modules").mkdir(exist_ok=True)
        (folder / "node_modules/onnxruntime-web").unlink(missing_ok=True)
        (folder / "node_modules/onnxruntime-web").symlink_to(web.resolve())
    plain = median(["-c", PLAIN], folder, None, max(rounds, 3))
    print(
        f"| {folder.name} | a plain run: {plain[0]:.2f} s ({plain[1]:.2f} s) |{' |' * len(ways)}", flush=True
    )
    for name in names:
        if (folder / JOBS[name].needs).exists() and (web or name != "browser"):
            cells = [cell(JOBS[name], way, folder, plain, rounds) for way in ways]
            print(f"| | {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("jobs", nargs="*", help=", ".join(JOBS))
    parser.add_argument("--model", action="append", choices=MAKERS)
    parser.add_argument("--way", action="append", choices=WAYS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="Keep the models' files there, and use them again.")
    parser.add_argument("--web", type=Path, help="The package onnxruntime-web, for the job `browser`.")
    given = parser.parse_args()
    for name in set(given.jobs) - set(JOBS):
        parser.error(f"There is no job {name}. The jobs are {', '.join(JOBS)}.")
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_ADOPT_ORPHANS, 1, 0, 0, 0)
    ways = given.way or list(WAYS)
    print(f"| Model | Job | {' | '.join(ways)} |\n{'|---' * (2 + len(ways))}|")
    with tempfile.TemporaryDirectory() as temporary:
        for model in given.model or MAKERS:
            folder = folder_of(model, given.keep or Path(temporary))
            time_model(folder, given.jobs or list(JOBS), ways, given.rounds, given.web)


if __name__ == "__main__":
    main()
