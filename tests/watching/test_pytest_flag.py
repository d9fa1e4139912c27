"""pytest's flag explains failing subtests, and a suite without the flag does not notice the plugin."""

import subprocess
import sys

import onnx

from tests.support.models import model, python

SUITE = """
import unittest, numpy as np, onnxruntime
session = onnxruntime.InferenceSession("add.onnx")
def run(size):
    return session.run(None, {"x": np.ones(size, "f")})

class Sizes(unittest.TestCase):
    def test_sizes(self):
        with self.subTest("refused"), self.assertRaises(Exception):
            run(7)
        for size in (3, 4, 3, 5):
            with self.subTest(size=size):
                run(size)

def test_for_another_reason():
    assert not run(3)
"""


def test_each_failing_subtest_gets_the_diagnosis_of_its_own_call(tmp_path):
    add = model("g (float[n] x) => (float[n] y) <float[3] w = {1, 5, 2}> { y = Add(x, w) }")
    onnx.save(add, tmp_path / "add.onnx")
    (tmp_path / "test_it.py").write_text(SUITE)
    line = [sys.executable, "-m", "pytest", "-q", "--onnxscope"]
    printed = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=False).stdout
    first, second = (line for line in printed.splitlines() if line.startswith("error["))
    assert "[4]" in first and "[5]" in second


def test_without_the_flag_the_plugin_needs_nothing_of_pytest_and_imports_nothing():
    printed = python("""
        import collections.abc, contextlib, sys, types, typing
        before = set(sys.modules)
        import pytest_onnxscope as plugin
        plugin.pytest_configure(types.SimpleNamespace(getoption=lambda name, default: False))
        print(*set(sys.modules) - before, *(name for name in vars(plugin) if name.startswith("pytest_")))
    """)
    assert printed.split() == ["pytest_onnxscope", "pytest_addoption", "pytest_configure"]
