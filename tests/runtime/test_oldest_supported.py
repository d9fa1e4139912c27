"""On the oldest supported ONNX Runtime, whose kernels refuse other things, its own plain run decides."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper

import onnxscope
from tests.support.models import CASES, case, floats, model, require

pytestmark = pytest.mark.xdist_group("oldest")
# Each run has a process of its own, since some models kill it.
PLAIN_RUNS = """
import json, os, sys, numpy, onnxruntime
def finishes(folder):
    if os.fork() == 0:
        try:
            os.chdir(folder)
            onnxruntime.InferenceSession("model.onnx").run(None, dict(numpy.load("inputs.npz")))
            os._exit(0)
        finally:
            os._exit(1)
    return os.wait()[1] == 0
found = {os.path.basename(folder): finishes(folder) for folder in sys.argv[1:]}
print(json.dumps([onnxruntime.__version__, found]))
"""


@pytest.fixture(scope="module")
def oldest():
    folder = os.environ.get("ONNXSCOPE_OLDEST_SUPPORTED_PYTHON")
    require(folder, "set ONNXSCOPE_OLDEST_SUPPORTED_PYTHON to an environment with onnxruntime 1.20")
    return Path(folder) / "bin" / "python"


@pytest.fixture(scope="module")
def finishes(oldest):
    done = subprocess.run([oldest, "-I", "-c", PLAIN_RUNS, *CASES.values()], capture_output=True, check=True)
    version, found = json.loads(done.stdout.splitlines()[-1])
    assert version.startswith("1.20.")
    return found


# These fail on newer releases. This one reads whatever lies in memory, so it may also die.
UNCHECKED = {
    "reflect-pad-longer-than-chunk": "/Pad",
    "rotary-position-minus-one": "/model/attn/RotaryEmbedding",
    "fused-attention-wrong-head-count": "Attention_0",
    "matmulnbits-zero-points-unpacked": "/model/layers.0/attn/o_proj/MatMul_Q4",
}


@pytest.mark.parametrize("name", sorted(CASES.keys() - UNCHECKED.keys()))
def test_a_stored_case_gets_the_verdict_of_a_plain_run(name, oldest, finishes):
    report = onnxscope.check(*case(name), python=oldest, tries=False)
    assert report.verdict in (("healthy", "suspect") if finishes[name] else ("fails",))
    wanted = json.loads((CASES[name] / "expected.json").read_text())
    if finishes[name] and wanted["kind"] == "healthy":
        assert report.verdict == "healthy"


@pytest.mark.parametrize(("name", "node"), UNCHECKED.items())
def test_a_requirement_that_the_kernel_does_not_check_is_a_warning(name, node, oldest):
    report = onnxscope.check(*case(name), python=oldest, tries=False)
    assert report.verdict == ("fails" if report.evidence.plain.failed else "suspect")
    (finding,) = [finding for finding in report.findings if finding.symptom and finding.symptom.node == node]
    if not report.evidence.failures:
        assert (finding.rule, finding.severity) == ("unchecked-operand", "warning")
        assert "non-finite" not in [finding.rule for finding in report.findings]


@pytest.mark.parametrize("name", ["bfloat16", "float8e4m3fn"])
def test_a_type_that_numpy_lacks_is_stepped(name, oldest):
    code = getattr(TensorProto, name.upper())
    casts = model(
        f"g (float[3] x) => (float[3] y) {{ n = Cast<to = {code}>(x) y = Cast<to = 1>(n) }}", opset=21
    )
    with onnxscope.record(casts, floats(3), python=oldest) as trace:
        assert trace["n"].dtype == helper.tensor_dtype_to_np_dtype(code)
        assert trace["n"].astype(np.float32).tolist() == trace["y"].tolist() == [1, 2, 3]


def test_a_condition_that_one_run_refutes_leaves_the_other_sizes_unknown(oldest):
    """This release pads at height 13, where newer ones refuse. It fails at 12, where nothing is left."""
    found = onnxscope.sizes(*case("function-second-call-crops-all", "good.npz"), python=oldest)
    assert "at every size" not in str(found)
    assert found.unknown[0].startswith("what happens unless height ≥ 14")
