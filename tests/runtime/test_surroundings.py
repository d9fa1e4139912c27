"""The worker starts where people have wrappers, banners, added paths, forks and ulimits."""

import os
import sys
import venv
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxscope
from tests.support.models import model, python

RELU = model("g (float[n] x) => (float[n] y) { y = Relu(x) }")
posix_only = pytest.mark.skipif(os.name != "posix", reason="it needs a shell, fork or ulimit")


@posix_only
def test_a_wrapper_script_in_this_folder_may_talk_and_need_not_exec(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("python").write_text(f'#!/bin/sh\necho Welcome\ntouch used\n"{sys.executable}" "$@"\nexit $?\n')
    Path("python").chmod(0o755)
    assert onnxscope.check(RELU, python="./python").verdict == "healthy" and Path("used").exists()


@posix_only
def test_packages_that_were_put_on_the_path_by_hand_reach_the_worker(tmp_path):
    venv.create(tmp_path / "bare")
    onnx.save(RELU, tmp_path / "relu.onnx")
    places = [str(Path(package.__file__).parents[1]) for package in (onnxscope, np)]
    inner = f"import sys; sys.path += {places}; import onnxscope; print(onnxscope.check(sys.argv[1]).verdict)"
    outer = "import subprocess, sys; subprocess.run(sys.argv[1:], env={}, check=True)"
    assert python(outer, tmp_path / "bare/bin/python", "-c", inner, tmp_path / "relu.onnx") == "healthy\n"


@posix_only
def test_a_forked_child_is_told_that_a_recording_did_not_come_with_it():
    printed = python("""
        import os, onnxscope
        from tests.support.views import endless
        debugger = onnxscope.debug(*endless())
        if child := os.fork():
            os.waitpid(child, 0)
            debugger.close()
        else:
            try:
                debugger.report
            except onnxscope.OnnxscopeError as error:
                print(error, flush=True)
            os._exit(0)
    """)
    assert "when the process was forked" in printed


@posix_only
def test_the_limits_follow_ulimit():
    printed = python("""
        import resource, onnxscope
        resource.setrlimit(resource.RLIMIT_DATA, (16 * 10**8, -1))
        print(onnxscope.Limits().worker_memory, onnxscope.Limits().inputs_file)
    """)
    assert printed.split() == ["1200000000", "200000000"]
