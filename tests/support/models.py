"""Build models from a few lines of ONNX text, load the stored cases, and run models on plain ONNX Runtime."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

CASES = {folder.name: folder for folder in sorted((Path(__file__).parents[1] / "cases").glob("*/*/"))}


def model(text, opset=18, domains=""):
    """Nodes without a name are named after their first output, in capitals."""
    parsed = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}{domains}]>\n{text}')
    for holder in (parsed.graph, *parsed.functions):
        _name(holder)
    return parsed


def _name(holder):
    for node in holder.node:
        node.name = node.name or node.output[0].upper()
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _name(attribute.g)


def case(name, inputs="inputs.npz"):
    return CASES[name] / "model.onnx", CASES[name] / inputs


def floats(*shape):
    return np.arange(1, 1 + np.prod(shape, dtype=int), dtype=np.float32).reshape(shape)


def session(source, stepwise=False):
    """`stepwise` gives the whole run that stepping must match bit for bit."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    if stepwise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.disable_prepacking", "1")
    source = source.SerializeToString() if isinstance(source, onnx.ModelProto) else str(source)
    return onnxruntime.InferenceSession(
        source, options, providers=["CPUExecutionProvider"], enable_fallback=0
    )


def python(script, *arguments, **keywords):
    """Run a script in a fresh Python that can import these helpers, and return what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)],
        cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False, **keywords,
    )  # fmt: skip
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def require(available, reason):
    """Skip where something optional is missing, except in CI, which installs it all."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
