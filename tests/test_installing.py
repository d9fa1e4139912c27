"""Which runtime an installation requires. `.ci/installed` makes real ones."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest

import hatch_build
import onnxscope
from tests.support.models import case


@pytest.fixture
def site(tmp_path, monkeypatch):
    """The packages of an empty environment, whose Python runs the build."""
    venv.create(tmp_path / "env", symlinks=os.name != "nt")
    paths = sysconfig.get_paths("venv", {"base": tmp_path / "env", "platbase": tmp_path / "env"})
    monkeypatch.setattr(sys, "executable", str(Path(paths["scripts"]) / Path(sys.executable).name))
    return Path(paths["purelib"])


def put(site, name, version, file="onnxruntime/capi/state.so", needs="numpy"):
    (site / file).parent.mkdir(parents=True, exist_ok=True)
    (site / file).touch()
    record = site / f"{name.replace('-', '_')}-{version}.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Name: {name}\nVersion: {version}\nRequires-Dist: {needs}\n")
    (record / "RECORD").write_text(f"{file},,\n")


def required(site, line, **variables):
    words = [sys.executable, *line.split()]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    command = hatch_build.Command(hatch_build.installer_in(words), words, site, environment)
    return hatch_build.runtime_requirements(command, site)


def test_a_runtime_is_brought_where_there_are_only_leftovers_and_extensions(site):
    (site / "onnxruntime" / "capi").mkdir(parents=True)
    put(site, "onnxruntime-extensions", "0.15", "onnxruntime_extensions/a.so")
    assert required(site, "-m pip install . onnxruntime-extensions") == ["onnxruntime"]


@pytest.mark.parametrize("build", ["onnxruntime", "onnxruntime-gpu", "onnxruntime-directml"])
def test_an_installed_build_is_required_only_by_a_wheel(site, build):
    put(site, build, "1.20.1")
    assert required(site, "/bin/pip3.11 install --force-reinstall . wheel") == []
    assert required(site, "-m pip wheel .") == required(site, "-m build") == [build]


def test_a_source_build_on_the_path_is_left_alone(site, tmp_path):
    (tmp_path / "onnxruntime").mkdir()
    (tmp_path / "onnxruntime" / "__init__.py").write_text("raise SystemExit(1)")
    assert required(site, "-m pip install .", PYTHONPATH=str(tmp_path)) == []


@pytest.mark.parametrize(
    "line", ["-m pip install . onnxruntime-gpu==1.22", "-m pip install -r needs.txt", "/bin/poetry install"]
)
def test_no_runtime_is_added_where_another_may_come(site, line):
    (site / "needs.txt").write_text(".\nonnxruntime_openvino\n")
    assert required(site, line) == []


def test_numpy_does_not_move_from_under_a_runtime(site):
    put(site, "numpy", "1.26.4", "numpy/a.py")
    put(site, "onnxruntime-gpu", "1.20.1", needs="numpy<2.3,>=1.21")
    assert required(site, "-m pip install .") == ["numpy<2.3,>=1.21"]
    put(site, "onnxruntime", "1.17.3")
    with pytest.raises(SystemExit, match=r"would break onnxruntime 1\.17\.3"):
        required(site, "-m pip install .")


def test_pips_own_clone_gets_a_tag_that_keeps_it_out_of_the_cache_and_a_users_does_not(tmp_path):
    def tags_after_a_build(folder):
        def git(line):
            return subprocess.check_output(["git", "-C", folder, *line.split()], text=True).split()

        folder.mkdir()
        for line in ("init -q", "-c user.name=a -c user.email=a@b commit -qm a --allow-empty"):
            git(line)
        hatch_build._keep_out_of_pips_cache(folder)
        return git("tag"), git("rev-parse HEAD")

    tags, commit = tags_after_a_build(tmp_path / "pip-req-build-x")
    assert tags == commit
    assert tags_after_a_build(tmp_path / "clone")[0] == []


@pytest.mark.skipif(os.name == "nt", reason="it needs a symbolic link")
def test_without_a_runtime_one_line_says_what_to_install(site, monkeypatch):
    python = sys.executable
    monkeypatch.undo()
    (site / "numpy").symlink_to(Path(np.__file__).parent)
    with pytest.raises(onnxscope.OnnxscopeError) as refusal:
        onnxscope.check(*case("pad-int64-sentinel"), python=python)
    (line,) = str(refusal.value).splitlines()
    assert line.startswith(f"{python} has no ONNX Runtime.") and line.endswith("pip install onnxruntime")
