"""Start a watched program, wait for it, and leave nothing behind. This imports no library, so it is quick.

The program is a child, because only a parent learns how a process has crashed, and can still explain that
before the command returns.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from onnxscope.base import system
from onnxscope.watching.startup.sitecustomize import ignores_path, with_watching

# It stands outside our group, and acts when we are killed: its input then ends after the program's id.
_SWEEPER = """
import os, shutil, sys, time
told = sys.stdin.read().split()
if len(told) == 1:
    try:
        os.kill(int(told[0]), 9)
    except OSError:
        pass
for _ in range(50):
    shutil.rmtree(sys.argv[1], ignore_errors=True)
    if not os.path.exists(sys.argv[1]):
        break
    time.sleep(0.1)
"""


@dataclass(frozen=True)
class Ended:
    status: int  # as `subprocess` gives it
    files: dict[str, bytes]  # what its processes have spooled
    outliving: frozenset[int]  # the ids of the processes that it has started, and that still run


def run_program(arguments: Sequence[str]) -> Ended:
    """`arguments` are those of `python`, from the script or `-m` on."""
    folder = tempfile.mkdtemp(prefix="onnxscope-")
    environment = os.environ | {"PYTHONPATH": with_watching(folder, os.environ.get("PYTHONPATH"))}
    command = [sys.executable, "-I", "-S", "-c", _SWEEPER, folder]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **system.APART}
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, **quiet) as sweeper:

        def tell(word: object) -> None:
            assert sweeper.stdin
            with suppress(OSError):
                sweeper.stdin.write(f"{word}\n".encode())

        try:
            status = system.stand_in_for([sys.executable, *_own_options(), *arguments], environment, tell)
            tell("ended")
            started = (int(path.suffix[1:]) for path in Path(folder).glob("process.*"))
            outliving = frozenset(filter(system.is_running, started))
            return Ended(status, _files(Path(folder)), outliving)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _own_options() -> list[str]:
    """Those of `python -O -m onnxscope`. -P is there to keep the program's modules from onnxscope."""
    options = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv)]
    if options[-1:] != ["-m"] or ignores_path(options):
        return []
    return [option for option in options[:-1] if option != "-P"]


def _files(folder: Path) -> dict[str, bytes]:
    """A model is read only if a call that is written down was made on it."""
    files: dict[str, bytes] = {}
    paths = sorted(folder.glob("*"), key=lambda path: path.name.startswith("model-"))
    for path in paths:
        is_model = path.name.startswith("model-")
        if not is_model or any(name.endswith(f"+{path.name}") for name in files):
            with suppress(OSError):  # a process that still runs has taken it away
                files[path.name] = path.read_bytes()
    return files
