"""PyTorch's tensors and programs. It is large, so this runs only where it is installed."""

import numpy as np
import pytest

import onnxscope

torch = pytest.importorskip("torch", reason="needs onnxscope[export]")


def test_an_onnx_program_and_tensors_that_need_grad():
    layer, x = torch.nn.Linear(3, 2).eval(), torch.ones(2, 3, requires_grad=True).T.contiguous().T
    debugger = onnxscope.debug(torch.onnx.export(layer, (x,), dynamo=True), (x,))
    assert debugger.report.verdict == "healthy"
    np.testing.assert_allclose(debugger.trace.outputs[0], layer(x).detach().numpy(), rtol=1e-5)
