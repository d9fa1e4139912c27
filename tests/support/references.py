"""Small PyTorch modules, each with a file in ONNX text that has one fault or none."""

import numpy as np
import pytest

from tests.support.models import model

torch = pytest.importorskip("torch", reason="needs onnxscope[export]")


class Scale(torch.nn.Module):
    def forward(self, x):
        return x * 3


class Net(torch.nn.Module):
    def __init__(self, name="scale"):
        super().__init__()
        self.add_module(name, Scale())

    def forward(self, x):
        (scale,) = self.children()
        return torch.sin(scale(torch.abs(x) + 1)).exp()


def feeds(rows=4, columns=5):
    """x[row, column] is -(row * columns + column) / 4."""
    return {"x": -np.arange(rows * columns, dtype=np.float32).reshape(rows, columns) / 4}


def file_with(scaling):
    """PyTorch has no tensor for `n`."""
    return model(f"""g (float[R,C] x) => (float[R,C] y)
    <float one = {{1}}, float two = {{2}}, float three = {{3}}> {{
        a = Abs(x)
        n = Add(a, two)
        b = Sub(n, one)
        {scaling}
        y = Exp(s)
    }}""")


def right():
    return file_with("m = Mul(b, three)\n s = Sin(m)")


def wrong_factor():
    return file_with("m = Mul(b, two)\n s = Sin(m)")


def left_out():
    return file_with("s = Sin(b)")


class Choice(torch.nn.Module):
    def forward(self, x):
        return (x * 3).argmax(-1)


def last_of_a_tie():
    """PyTorch takes the first."""
    return model("""g (float[R,C] x) => (int64[R] y) <float three = {3}> {
        m = Mul(x, three)
        y = ArgMax<axis=-1, keepdims=0, select_last_index=1>(m)
    }""")
