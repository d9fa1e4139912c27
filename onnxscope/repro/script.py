"""Make the files of a reproducer, and run its script as the recipient would."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from onnxscope.base import jobs, system, words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.diagnosis.finding import Finding
from onnxscope.inputs.feeds import as_npz
from onnxscope.model.save import Files, as_few_files, write
from onnxscope.model.weights import Weights
from onnxscope.repro.cut import Cut
from onnxscope.runtime.adapters.messages import of_onnxruntime
from onnxscope.runtime.backend import Backend
from onnxscope.runtime.failure import Failure
from onnxscope.runtime.session import SessionSettings
from onnxscope.trace.trace import Trace

FILE_NAMES = ("model.onnx", "inputs.npz", "run.py")


@dataclass(frozen=True)
class Printed:
    """An output of the script. Only a tensor has a shape."""

    name: str
    shape: list[int] | None = None
    finite: bool = True
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Seen:
    """What the script did."""

    failure: Failure | None = None
    outputs: tuple[Printed, ...] = ()
    printed: str = ""

    def __str__(self) -> str:
        if self.failure is None:
            numbers = "finite numbers" if self.is_finite else "NaN or Inf"
            return f"run.py finishes, and prints {numbers}"
        if self.failure.stage in ("crash", "limit"):
            return f"run.py {self.failure.message}"
        return f"run.py raises “{words.shorten(self.failure.message, 200)}”"

    @property
    def is_finite(self) -> bool:
        return all(output.finite for output in self.outputs)


def contents(cut: Cut, trace: Trace, finding: Finding, folder: Path, examined: Collection[Path]) -> Files:
    """The files of a reproducer. Past 2 GB, the weights get one of their own."""
    model, inputs, script = (folder / name for name in FILE_NAMES)
    model_files = as_few_files(cut.proto, trace.model.weights, model, examined)
    return {**model_files, inputs: [as_npz(cut.feeds)], script: [_script(trace.backend, finding)]}


@contextmanager
def on_trial(content: Files, weights: Weights) -> Iterator[Path]:
    """A temporary folder with a copy of the files."""
    with tempfile.TemporaryDirectory(prefix="onnxscope-", ignore_cleanup_errors=True) as temporary:
        folder = Path(temporary)
        try:
            for path, pieces in content.items():
                with (folder / path.name).open("wb") as file:
                    write(file, pieces, weights)
        except OSError as error:
            raise OnnxscopeError(
                f"Cannot try the reproducer in {folder.parent}: {error.strerror}. Set TMPDIR elsewhere."
            ) from error
        yield folder


def _script(backend: Backend, finding: Finding) -> bytes:
    """The settings are built-in types, so their `ascii` is source in which text stays text."""
    session = backend.session or SessionSettings()
    settings = {"providers": list(backend.providers), "fields": session.fields, "entries": session.entries}
    runs = "session, outputs = run()\n"
    if finding.rule == "optimizer-fault":
        runs = "\n" + _filled("both.py.txt", disabled=ascii(list(finding.disabled_optimizers)))
    return _filled(
        "run.py.txt", runs=runs, **{name: ascii(value) for name, value in settings.items()}
    ).encode()


def _filled(template: str, **sources: str) -> str:
    return Template(files(__package__).joinpath(template).read_text("utf-8")).substitute(sources)


def run_script(folder: Path, backend: Backend) -> Seen:
    """Run the script in a folder that `on_trial` has made."""
    python = backend.python if backend.adapter == "onnxruntime" else sys.executable
    environment = dict(os.environ)
    if python != sys.executable:
        environment = {k: v for k, v in environment.items() if k not in ("PYTHONPATH", "PYTHONHOME")}
    (folder / "witness.py").write_bytes(files(__package__).joinpath("witness.py").read_bytes())
    command = [python, "witness.py", "seen.json", "run.py", *backend.custom_ops]
    seconds = backend.limits.seconds
    jobs.tell(None, "running its script")
    pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=folder, env=environment, **pipes) as script:
        try:
            with jobs.aborting(script.kill):
                printed = script.communicate(timeout=seconds)[0]
        except subprocess.TimeoutExpired:
            return Seen(Failure("limit", f"was stopped after {seconds} s", "seconds"))
        finally:
            script.kill()
    return replace(_read(folder / "seen.json", script.returncode), printed=printed.decode(errors="replace"))


def _read(result: Path, status: int) -> Seen:
    ending = system.ending(status)
    if ending and ending.kind == "killed":
        return Seen(Failure("crash", "was killed from outside", "killed"))
    if not result.is_file():
        how = f"dies of {ending.cause}" if ending else f"dies with the status {status}"
        return Seen(Failure("crash", how))
    seen = json.loads(result.read_text())
    if "error" in seen:
        return Seen(of_onnxruntime(RuntimeError(seen["error"]), "run"))
    return Seen(None, tuple(Printed(**output) for output in seen["outputs"]))
