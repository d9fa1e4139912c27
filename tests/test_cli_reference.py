"""`--reference` for `check`, `fix` and `lab`."""

import ast
import json
import sys
import textwrap
from pathlib import Path

import nbformat
import numpy as np
import onnx
import pytest

from onnxscope.api import named
from tests.support.models import floats, model
from tests.test_cli import opened, run  # noqa: F401 (fixtures)

# ruff: noqa: F811

DOUBLING = """
from __future__ import annotations
import argparse, dataclasses, os, pickle, sys
from neighbour import FACTOR

argparse.ArgumentParser().parse_args()
print("loading")
os.write(1, b"from C")

@dataclasses.dataclass
class Net:
    factor: float = FACTOR

    def __call__(self, x):
        print("running")
        return x * self.factor

net, other = Net(), Net(3)

def build():
    return pickle.loads(pickle.dumps(net))

def saved_by_the_script():
    return pickle.loads(b"c__main__\\nNet\\n)R.")

if __name__ == "__main__":
    sys.exit("the guard has run")
"""


@pytest.fixture(autouse=True)
def _files(run, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    Path("code").mkdir()
    for folder in (".", "code"):
        Path(folder, "doubling.py").write_text(DOUBLING)
        Path(folder, "neighbour.py").write_text("FACTOR = 2")
    onnx.save(model("g (float[n,3] x) => (float[n,3] y) { y = Add(x, x) }"), "m.onnx")
    frozen = "g (float[1,3] x) => (float[1,3] y) <int64[2] s = {1, 3}> { a = Add(x, x) y = Reshape(a, s) }"
    onnx.save(model(frozen), "frozen.onnx")
    np.savez("in.npz", x=floats(2, 3))
    np.savez("one.npz", x=floats(1, 3))
    yield
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


FORMS = ["code/doubling.py:net", "doubling:build", "doubling.py:saved_by_the_script", "m.onnx"]


@pytest.mark.parametrize("reference", FORMS)
def test_check_takes_each_form_and_prints_only_its_json(run, reference, tmp_path):
    status, out, _ = run("check", "m.onnx", "in.npz", "--reference", reference, "--json")
    assert (status, json.loads(out)["agreement"]["agrees"]) == (0, True)
    assert not list(tmp_path.rglob("__pycache__"))


@pytest.mark.parametrize("reference", FORMS)
def test_fix_verifies_against_each_form(run, reference):
    status, out, _ = run("fix", "frozen.onnx", "in.npz", "--reference", reference, "-o", "fixed.onnx")
    assert (status, "are verified against" in out, "expected" in out) == (0, True, False)
    assert run("check", "fixed.onnx", "in.npz", "--reference", reference)[0] == 0


@pytest.mark.parametrize("reference", FORMS)
def test_lab_writes_a_notebook_that_loads_the_same_reference(run, opened, reference):
    assert run("lab", "m.onnx", "in.npz", "--reference", reference)[0] == 0
    exec(nbformat.read(opened[0][0], 4).cells[1].source, names := {})
    with names["dbg"] as debugger:
        assert debugger.report.to_dict()["agreement"]["agrees"] is True


def test_the_name_of_a_reference_stays_text_in_the_notebook(run, opened):
    name = "it's'); import os #.py"
    Path(name).write_text(DOUBLING)
    assert run("lab", "m.onnx", "--reference", f"{name}:net")[0] == 0
    call = ast.parse(nbformat.read(opened[0][0], 4).cells[1].source).body[2].value
    assert call.keywords[0].value.args[0].value == f"{name}:net"


def test_other_weights_are_a_difference_and_no_frozen_size(run):
    assert run("check", "m.onnx", "in.npz", "--reference", "doubling:other")[0] == 1
    status, out, _ = run("fix", "m.onnx", "in.npz", "--good", "one.npz", "--reference", "doubling:other")
    assert (status, "differ from those of the reference" in out) == (1, True)
    assert not any(word in out for word in ("frozen", "size", "expected"))
    status, out, _ = run("fix", "frozen.onnx", "in.npz", "--reference", "doubling:other", "-o", "fixed.onnx")
    assert (status, "already differs" in out, Path("fixed.onnx").exists()) == (1, True, False)


def test_a_file_in_a_package_has_its_relative_imports(run):
    Path("code").rename("nets")
    Path("nets/__init__.py").write_text("from .inner import net")
    Path("nets/inner.py").write_text("from .doubling import net")
    assert run("check", "m.onnx", "in.npz", "--reference", "nets/inner.py:net")[0] == 0


@pytest.mark.parametrize(
    ("code", "reference", "said"),
    [
        ("import sys\nsys.exit(0)", "bad.py:net", "calls sys.exit(0) at bad.py:2"),
        ("\n1 / 0", "bad.py:net", "raises ZeroDivisionError at bad.py:2"),
        ("def (", "bad.py:net", "raises SyntaxError"),
        ("import absent_library", "bad:net", "No module named 'absent_library'"),
        ("", "absent.inner:net", "There is no module absent.inner"),
        ("", "absent.py:net", "There is no file absent.py"),
        ("", "bad.py", "as in bad.py:model"),
        ("", "in.npz", "Give saved outputs as --expected"),
        ("", "model.pkl", "never unpickles"),
        ("nets = 1", "bad.py:net", "Did you mean 'nets'?"),
        ("if __name__ == '__main__':\n  net = 1", "bad.py:net", "guard is not run"),
        ("net = 1", "bad.py:net", "is an object of the type int"),
        ("class Net: pass", "bad.py:Net", "is a class"),
        ("def net(): pass", "bad.py:net", "returns None"),
        ("def net(size): pass", "bad.py:net", "needs arguments"),
        ("def net():\n  raise OSError('no weights')", "bad.py:net", "OSError at bad.py:2: no weights"),
        ("import sys\ndef net(): return lambda x: sys.exit(0)", "bad.py:net", "calls sys.exit(0)"),
    ],
)
def test_a_reference_that_cannot_be_had_is_an_error_in_one_line(run, code, reference, said):
    Path("bad.py").write_text(textwrap.dedent(code))
    status, out, errors = run("check", "m.onnx", "in.npz", "--reference", reference, "--json")
    assert (status, out, errors.count("\n")) == (2, "", 1)
    assert said in errors


@pytest.mark.parametrize("command", ["check", "fix"])
def test_it_excludes_expected_outputs(run, command):
    status, _, errors = run(command, "m.onnx", "--reference", "doubling:net", "--expected", "in.npz")
    assert (status, "not both" in errors) == (2, True)


def test_a_drive_letter_is_no_module():
    assert named._split(r"C:\work\net.py:build") == (r"C:\work\net.py", "build")
    assert named.load_reference(r"C:\work\old.ONNX") == r"C:\work\old.ONNX"
    with pytest.raises(Exception, match="Say what to take"):
        named.load_reference(r"C:\work\net.py")


def test_a_module_is_not_called_as_a_function_would_be(run):
    pytest.importorskip("torch")
    Path("layer.py").write_text("import torch\nnet = torch.nn.Identity()")
    status, out, _ = run("check", "m.onnx", "in.npz", "--reference", "layer.py:net")
    assert (status, "where PyTorch has" in out) == (1, True)


def test_a_pipeline_is_taken_from_a_file_and_its_step_is_named(run):
    pytest.importorskip("skl2onnx")
    Path("train.py").write_text(
        "import numpy as np\nfrom sklearn import linear_model, pipeline, preprocessing\n"
        "x = np.arange(12, dtype='f').reshape(4, 3) ** 2\n"
        "steps = [('scale', preprocessing.StandardScaler()), ('fit', linear_model.Ridge())]\n"
        "fitted = pipeline.Pipeline(steps).fit(x, x[:, 0])\n"
        "import onnx, skl2onnx\nonnx.save(skl2onnx.to_onnx(fitted, x, target_opset=18), 'p.onnx')\n"
        "def refitted(): return fitted.fit(x + 1, x[:, 0])"
    )
    named.load_reference("train.py:fitted")
    np.save("x.npy", floats(2, 3))
    assert run("fix", "p.onnx", "x.npy", "--reference", "train:fitted")[1].endswith("against scikit-learn.\n")
    status, out, _ = run("check", "p.onnx", "x.npy", "--reference", "train.py:refitted", "--json")
    assert (status, json.loads(out)["findings"][0]["module"]) == (1, "scale")
