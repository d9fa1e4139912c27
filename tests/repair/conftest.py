"""A fixture that runs `onnxscope fix` on a model with the input x and the output y."""

import json

import numpy as np
import onnx
import pytest

from onnxscope import cli
from tests.support.models import session


@pytest.fixture
def fix(tmp_path, capsys):
    """Gives the exit status, the JSON, and a function that runs the written model, or None."""

    def run(source, x, good=None, expected=None, unverified=False):
        onnx.save(source, tmp_path / "model.onnx")
        arguments = ["fix", str(tmp_path / "model.onnx"), "-o", str(tmp_path / "fixed.onnx"), "--json"]
        arguments += ["--unverified"] * unverified
        for flag, name, array in (([], "x", x), (["--good"], "x", good), (["--expected"], "y", expected)):
            if array is not None:
                np.savez(path := tmp_path / f"{len(arguments)}.npz", **{name: array})
                arguments += [*flag, str(path)]
        status = cli.cli(arguments, standalone_mode=False)
        document = json.loads(capsys.readouterr().out)
        if not document["saved"]:
            assert not (tmp_path / "fixed.onnx").exists()
            return status, document, None
        onnx.checker.check_model(fixed_model := onnx.load(document["saved"]), full_check=True)
        return status, document, lambda x: session(fixed_model).run(None, {"x": x})[0]

    return run
