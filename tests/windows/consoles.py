"""Start Python on Windows with a hidden console of its own, so that its Ctrl-C reaches nobody else."""

import ctypes
import os
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def press_ctrl_c():
    """For a program that `start` has started."""
    ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)  # whoever started the tests may ignore Ctrl-C
    os.kill(0, signal.CTRL_C_EVENT)


def start(*arguments, path=(), **options):
    """`path` holds folders to import from first."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [*path, ROOT]))}
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)], env=environment, creationflags=subprocess.CREATE_NO_WINDOW,
        stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options,
    )  # fmt: skip


def command(*arguments, **options):
    """The exit status of a command of onnxscope, and what it printed to each stream."""
    with start("-m", "onnxscope", *arguments, **options) as process:
        printed, errors = process.communicate()
    return process.returncode, printed.decode("mbcs"), errors.decode("mbcs")
