"""A model that `fix` writes by default gives the numbers of the dynamic original, which `fix` never sees."""

import os

import numpy as np
import onnx
import pytest

import onnxscope
from tests.support.frozen_graphs import random_case
from tests.support.models import session

SEEDS = int(os.environ.get("FROZEN_GRAPHS", 60))
GROUPS = 3


def written_model(seed, path, with_reference):
    model, export, given, further = random_case(seed)

    def right(x):
        return session(model).run(None, {"x0": x})[0]

    result = onnxscope.fix(export, {"x0": given}, [right(given)] if with_reference else None)
    if not result.trusted:
        with pytest.raises(onnxscope.OnnxscopeError):
            result.save(path)
        assert not path.exists()
        return False
    repaired = session(onnx.load(result.save(path)))
    for x in (given,) if with_reference else (given, further):  # expected outputs speak for their own size
        got = repaired.run(None, {"x0": x})[0]
        np.testing.assert_allclose(got, right(x), 1e-3, 1e-4, err_msg=f"{seed}: {result}", strict=True)
    return True


@pytest.mark.parametrize("group", range(GROUPS))
def test_no_written_model_is_wrong(group, tmp_path):
    written = [written_model(seed, tmp_path / f"{seed}.onnx", False) for seed in range(group, SEEDS, GROUPS)]
    assert sum(written) >= 1


def test_expected_outputs_verify_many_more(tmp_path):
    written = [written_model(seed, tmp_path / f"{seed}.onnx", True) for seed in range(SEEDS // 3)]
    assert sum(written) >= len(written) // 3
