"""Inputs as people have them."""

import numpy as np
import pytest
import safetensors.numpy

import onnxscope
from tests.support.models import floats, model, session

RELU = model("g (float[n] x) => (float[n] y) { y = Relu(x) }")


def test_safetensors_are_read(tmp_path):
    safetensors.numpy.save_file({"x": -floats(3) + 2}, tmp_path / "inputs.safetensors")
    with onnxscope.record(RELU, tmp_path / "inputs.safetensors") as trace:
        assert trace["y"].tolist() == [1, 0, 0]


@pytest.mark.parametrize("form", [list, lambda texts: np.array(texts, object)])
def test_missing_texts_are_read_as_the_runtime_reads_them(form):
    same, texts = model("g (string[n] x) => (string[n] y) { y = Identity(x) }"), ["a", None, float("nan")]
    with onnxscope.record(same, {"x": form(texts)}) as trace:
        assert trace["y"].tolist() == session(same).run(None, {"x": np.array(texts, object)})[0].tolist()
