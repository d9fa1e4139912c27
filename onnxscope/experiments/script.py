"""Make the files of a reproducer, and run its script as the recipient would."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from onnxscope import words
from onnxscope.inputs.saving import as_npz
from onnxscope.runtime.adapters.messages import of_onnxruntime
from onnxscope.runtime.backend import Backend
from onnxscope.runtime.failure import Failure
from onnxscope.runtime.session import SessionSettings

FILE_NAMES = ("model.onnx", "inputs.npz", "run.py")
_FROM_OUTSIDE = [-number for number in signal.Signals if number.name in ("SIGKILL", "SIGTERM")]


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


def contents(model: bytes, feeds: dict[str, Any], backend: Backend) -> dict[str, bytes]:
    """The files by their names."""
    return dict(zip(FILE_NAMES, (model, as_npz(feeds), _script(backend)), strict=True))


def _script(backend: Backend) -> bytes:
    """The settings are built-in types, so their `ascii` is source in which text stays text."""
    session = backend.session or SessionSettings()
    settings = {"providers": list(backend.providers), "fields": session.fields, "entries": session.entries}
    template = Template(files(__package__).joinpath("run.py.txt").read_text("utf-8"))
    return template.substitute({name: ascii(value) for name, value in settings.items()}).encode()


def run_script(content: dict[str, bytes], backend: Backend) -> Seen:
    """Write the files to a temporary folder, and run the script there."""
    python = backend.python if backend.adapter == "onnxruntime" else sys.executable
    environment = dict(os.environ)
    if python != sys.executable:
        environment = {k: v for k, v in environment.items() if k not in ("PYTHONPATH", "PYTHONHOME")}
    with tempfile.TemporaryDirectory(prefix="onnxscope-") as temporary:
        folder = Path(temporary)
        witness = files(__package__).joinpath("witness.py").read_bytes()
        for name, data in (content | {"witness.py": witness}).items():
            (folder / name).write_bytes(data)
        command = [python, "witness.py", "seen.json", "run.py", *backend.custom_ops]
        seconds = backend.limits.seconds
        try:
            done = subprocess.run(
                command, cwd=folder, env=environment, capture_output=True, timeout=seconds, check=False
            )
        except subprocess.TimeoutExpired:
            return Seen(Failure("limit", f"was stopped after {seconds} s", "seconds"))
        return _read(folder / "seen.json", done.returncode)


def _read(result: Path, status: int) -> Seen:
    if status in _FROM_OUTSIDE:
        return Seen(Failure("crash", "was killed from outside", "killed"))
    if not result.is_file():
        return Seen(Failure("crash", f"dies with the status {status}"))
    seen = json.loads(result.read_text())
    if "error" in seen:
        return Seen(of_onnxruntime(RuntimeError(seen["error"]), "run"))
    return Seen(None, tuple(Printed(**output) for output in seen["outputs"]))
