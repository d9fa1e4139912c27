"""What a command imports before it has work to do, Ctrl-C in that time, and its workers' head start."""

import gc
import os
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest

import onnxscope
from onnxscope.base.start_up import importing
from onnxscope.runtime import pool
from onnxscope.runtime.backend import Backend
from onnxscope.runtime.client import Worker
from onnxscope.runtime.failure import RefusedError
from onnxscope.runtime.pool import head_start
from onnxscope.runtime.process import Process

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
        "issubclass(onnxscope.base.errors.ModelError, OnnxscopeError), hasattr(onnxscope, 'chek'))"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert printed.split() == ["True", "True", "True", "False"]


@pytest.fixture(autouse=True)
def empty_pool(monkeypatch):
    monkeypatch.setattr(pool, "_spares", [])
    monkeypatch.setattr(pool, "_reusers", 0)


def saved(path, number):
    text = f"""<ir_version: 10, opset_import: ["": 21]>
    graph (float[1] x) => (float[1] y) {{ c = Constant<value_float = {number}.0>() y = Add(x, c) }}"""
    onnx.save(onnx.parser.parse_model(text), path)
    return str(path)


def plain_result(model, **options):
    report = onnxscope.check(model, {"x": np.zeros(1, np.float32)}, **options)
    return np.frombuffer(report.evidence.outcome.outputs[0].data, np.float32).item()


def wait_until_loaded():
    """A spare answers its first request only after it has loaded ahead."""
    pool._spares[0].call("installation_fault")


def test_the_plain_run_uses_the_model_that_was_loaded_ahead(tmp_path):
    model = saved(tmp_path / "m.onnx", 1)
    stamp = (tmp_path / "m.onnx").stat()
    with head_start(model, {}):
        wait_until_loaded()
        saved(model, 2)
        os.utime(model, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))  # so that the change cannot be noticed
        assert plain_result(model) == 1
        assert pool._spares == []


def test_a_model_that_was_exported_again_or_is_another_is_loaded_anew(tmp_path):
    model, other = saved(tmp_path / "m.onnx", 1), saved(tmp_path / "other.onnx", 3)
    with head_start(model, {}):
        assert plain_result(other) == 3
    with head_start(model, {}):
        wait_until_loaded()
        os.utime(saved(model, 2), (0, 0))
        assert plain_result(model) == 2


def test_workers_that_a_command_did_not_take_are_ended(tmp_path):
    with head_start(saved(tmp_path / "m.onnx", 1), {}):
        started = list(pool._spares)
    assert [process.alive for process in started] == [False, False]
    assert pool._spares == []


def test_a_crash_while_loading_ahead_is_the_models_and_not_the_installations(tmp_path):
    process = Process(Backend(), stepping=False, ahead=saved(tmp_path / "m.onnx", 1))
    with pool.offering([process]):
        worker = Worker(Backend(), stepping=False)
        worker.start()
        os.kill(process._popen.pid, signal.SIGSEGV)
        with pytest.raises(RefusedError, match="SIGSEGV"):
            worker.call("installation_fault")
