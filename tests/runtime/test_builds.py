"""An overwritten build of ONNX Runtime is noticed. The records here are laid out as pip and uv write them."""

import importlib.util
import os
import shlex
import sys
from pathlib import Path

import pytest

from onnxscope.runtime.adapters.builds import installation_fault
from tests.support.models import python

MODULE = "onnxruntime/capi/onnxruntime_pybind11_state.cpython-311-x86_64-linux-gnu.so"
SIZES = {"onnxruntime": 10, "onnxruntime_gpu": 20, "onnxruntime_directml": 30}


def put_on_record(site, name, size, module=MODULE, installer="pip"):
    folder = site / f"{name}-1.30.0.dist-info"
    folder.mkdir(exist_ok=True)
    (folder / "INSTALLER").write_text(f"{installer}\n")
    (folder / "RECORD").write_text(f"{folder.name}/RECORD,,\n\n{module},sha256=x,{size}\n")


def install(site, *names, installer="pip"):
    (site / MODULE).parent.mkdir(parents=True, exist_ok=True)
    for name in names:
        put_on_record(site, name, SIZES[name], installer=installer)
        (site / MODULE).write_bytes(bytes(SIZES[name]))


@pytest.mark.parametrize(
    "order",
    [
        ["onnxruntime"],
        ["onnxruntime_gpu"],
        ["onnxruntime", "onnxruntime_gpu"],
        ["onnxruntime_gpu", "onnxruntime", "onnxruntime_gpu"],  # after the command that mends it
    ],
    ids=" ".join,
)
def test_nothing_is_said_while_no_provider_is_lost(tmp_path, order):
    install(tmp_path, *order)
    put_on_record(tmp_path, "onnxruntime_extensions", 5, "onnxruntime_extensions/_extensions_pydll.so")
    (tmp_path / "onnxruntime_tools-1.7.0.dist-info").mkdir()
    assert installation_fault(tmp_path) == ""


def test_a_build_that_a_packager_has_patched_is_not_called_overwritten(tmp_path):
    install(tmp_path, "onnxruntime_gpu")
    (tmp_path / MODULE).write_bytes(bytes(7))
    assert installation_fault(tmp_path) == ""


@pytest.mark.parametrize(
    ("order", "winner", "lost"),
    [
        (["onnxruntime_gpu", "onnxruntime"], "onnxruntime", "onnxruntime-gpu"),
        (["onnxruntime_directml", "onnxruntime"], "onnxruntime", "onnxruntime-directml"),
        (["onnxruntime_gpu", "onnxruntime_directml"], "onnxruntime-directml", "onnxruntime-gpu"),
    ],
)
def test_the_lost_build_is_named_with_the_command_that_brings_it_back(tmp_path, order, winner, lost):
    install(tmp_path, *order)
    said, _, command = installation_fault(tmp_path).partition(" To mend it, run: ")
    assert said == f"{winner} 1.30.0 has overwritten {lost} 1.30.0, whose providers are gone."
    assert command.endswith(f" -m pip install --force-reinstall --no-deps {lost}==1.30.0")


@pytest.mark.skipif(os.name == "nt", reason="Windows quotes in another way")
def test_an_environment_of_uv_gets_a_command_of_uv(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/my work/bin/python")
    install(tmp_path, "onnxruntime_gpu", "onnxruntime", installer="uv")
    assert shlex.split(installation_fault(tmp_path).partition("run: ")[2]) == [
        *("uv", "pip", "install", "--python", "/my work/bin/python"),
        *("--reinstall", "--no-deps", "onnxruntime-gpu==1.30.0"),
    ]


def test_a_build_whose_files_went_with_another_is_named(tmp_path):
    install(tmp_path, "onnxruntime_gpu")
    (tmp_path / MODULE).unlink()
    fault = installation_fault(tmp_path)
    assert fault.startswith("files of onnxruntime-gpu 1.30.0 are missing")
    assert fault.endswith("--no-deps onnxruntime-gpu==1.30.0")


@pytest.mark.skipif(os.name == "nt", reason="it needs a symbolic link")
def test_a_report_a_recording_and_a_missing_provider_all_give_the_command(tmp_path):
    package = Path(importlib.util.find_spec("onnxruntime").origin).parent
    (tmp_path / "onnxruntime").symlink_to(package)
    (module,) = tmp_path.glob("onnxruntime/capi/onnxruntime_pybind11_state.*")
    name, size = module.relative_to(tmp_path).as_posix(), module.stat().st_size
    put_on_record(tmp_path, "onnxruntime", size, name)
    put_on_record(tmp_path, "onnxruntime_directml", size + 1, name)
    script = """
        import warnings
        import onnxscope
        from tests.support.models import floats, model

        relu = model("g (float[2] x) => (float[2] y) { y = Relu(x) }")
        print(onnxscope.check(relu, floats(2)).to_dict()["remarks"][0])
        with warnings.catch_warnings(record=True) as caught:
            trace = onnxscope.record(relu, floats(2))
        print(caught[0].message)
        try:
            onnxscope.compare(trace, providers=["DmlExecutionProvider"])
        except onnxscope.OnnxscopeError as error:
            print(error)
    """
    remark, warning, error = python(script, env=os.environ | {"PYTHONPATH": str(tmp_path)}).splitlines()
    assert remark.startswith("onnxruntime 1.30.0 has overwritten onnxruntime-directml 1.30.0")
    assert remark.endswith("--no-deps onnxruntime-directml==1.30.0")
    assert warning == remark
    assert "no provider 'DmlExecutionProvider'" in error and error.endswith(remark)
