"""What a command imports before it has work to do, and Ctrl-C in that time."""

import gc
import signal
import subprocess
import sys

import pytest

import onnxscope
from onnxscope.start_up import importing

HEAVY = {"numpy", "onnx", "rich", "sympy", "onnxscope.engine"}

# Ctrl-C arrives while the module in argv[1] is being imported.
INTERRUPTED_AT = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
wanted = sys.argv.pop(1)

class Interrupter:
    def find_spec(self, name, *_):
        if name == wanted:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                raise ImportError("as extension modules do")

sys.meta_path.insert(0, Interrupter())
from onnxscope.__main__ import main
main()
"""


@pytest.mark.parametrize("arguments", [["--help"], ["check", "--help"], ["--version"], ["check", "--wrong"]])
def test_help_and_usage_errors_import_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "onnxscope", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "click" in imported
    assert not imported & HEAVY


@pytest.mark.parametrize("module", ["click", "numpy", "onnx"])
def test_ctrl_c_during_an_import_ends_the_command_quietly(module):
    model = onnxscope.pitfalls.load("empty-crop").model
    command = [sys.executable, "-c", INTERRUPTED_AT, module, "check", str(model)]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert (ended.returncode, ended.stdout, ended.stderr) == (130, "", "")


def test_importing_puts_the_handler_and_the_collector_back():
    before = signal.getsignal(signal.SIGINT)
    with pytest.raises(ImportError), importing():
        raise ImportError
    assert signal.getsignal(signal.SIGINT) is before
    assert gc.isenabled()


def test_every_public_name_is_there_although_it_is_imported_late():
    script = (
        "import onnxscope; from onnxscope import *; "
        "print(set(onnxscope.__all__) <= set(dir(onnxscope)), callable(onnxscope.load_ipython_extension), "
        "issubclass(onnxscope.errors.ModelError, OnnxscopeError), hasattr(onnxscope, 'chek'))"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert printed.split() == ["True", "True", "True", "False"]
