import ast
import json
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import nbformat
import numpy as np
import onnx
import pytest

from onnxscope import cli
from onnxscope.api import launch
from tests.support.models import case, floats, model

CROP, GOOD = case("crop-window-empty"), case("crop-window-empty", "good.npz")


@pytest.fixture
def run(monkeypatch, capfd, tmp_path):
    """Run the command in this process, in a fresh folder, and give its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / ".jupyter"))
    monkeypatch.setattr("warnings.showwarning", warnings.showwarning)

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["onnxscope", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return ended.value.code or 0, *capfd.readouterr()

    return command


def test_the_real_command_prints_only_the_report_as_json():
    done = subprocess.run(
        [sys.executable, "-m", "onnxscope", "check", *CROP, "--json"],
        capture_output=True,
        text=True,
        check=False,
    )
    report = json.loads(done.stdout)
    finding = report["findings"][0]
    assert (done.returncode, done.stderr, report["schema"], report["verdict"]) == (1, "", 1, "fails")
    assert (finding["rule"], finding["kind"], finding["severity"], finding["inputs"]) == (
        "empty-slice",
        "zero-dim",
        "error",
        ["pos"],
    )
    assert finding["symptom"] == {"node": "/fine/Conv", "op": "Conv", "path": []}
    assert finding["origin"] == {
        "node": "/Slice_1",
        "op": "Slice",
        "path": [],
        "value": "/Slice_1_output_0",
        "axes": [2],
        "shape": [1, 2, 0, 157],
    }


def test_check_exits_by_the_verdict(run):
    assert run("check", *GOOD)[0] == 0
    status, out, _ = run("check", *CROP, "--good", GOOD[1], "--html", "report.html")
    assert status == 1
    assert out.startswith("error[empty-slice]: Conv /fine/Conv got an empty input")
    assert "[1,2,0,157] against [1,2,61,157]" in out
    assert run("check", *CROP, "--html", "report.html") == (
        2,
        "",
        "error: report.html exists. Choose another name, or pass overwrite=True (--overwrite).\n",
    )


@pytest.mark.parametrize(
    "arguments",
    [
        ["absent.onnx"],
        [CROP[1]],
        [CROP[0], "absent.npz"],
        [CROP[0], CROP[0]],
        [CROP[0], "--dim", "batch"],
        [CROP[0], "--limit", "speed=3"],
        [CROP[0], "--memory", "lots"],
    ],
)
@pytest.mark.parametrize("command", ["check", "trace", "lab"])
def test_what_cannot_be_examined_gets_one_line_and_status_2(run, command, arguments):
    status, out, err = run(command, *arguments)
    assert (status, out, err.count("\n"), err[:7]) == (2, "", 1, "error: ")


def test_trace_lists_steps_with_their_paths(run):
    status, out, _ = run("trace", *case("loop-tile-by-zero-in-sequence"), "--json")
    tile = [step for step in json.loads(out)["steps"] if step["op"] == "Tile"][2]
    assert (status, json.loads(out)["schema"], tile["path"]) == (0, 1, [{"node": "/Loop", "iteration": 2}])
    assert tile["outputs"] == [{"name": "/Tile_output_0", "dtype": "float32", "shape": [5, 0]}]
    status, out, _ = run("trace", *CROP)
    assert (status, out.splitlines()[-1]) == (1, "132 steps, 3 failed")


def test_generated_inputs_take_their_sizes_from_dim(run):
    onnx.save(model("g (float[batch,2] x) => (float[batch,2] y) { y = Neg(x) }"), "m.onnx")
    assert "the inputs were generated (x [5,2])" in run("check", "m.onnx", "--dim", "batch=5")[1]


def test_explain(run):
    assert run("explain", "empty-slice")[1].startswith("empty-slice (zero-dim)\n\nA Slice selects nothing")
    assert "odd-size" in run("explain")[1]
    assert "Did you mean 'empty-slice'" in run("explain", "empty_slice")[2]


def test_fix_writes_only_what_cures(run, tmp_path):
    status, out, _ = run("fix", *case("reshape-zero-beyond-rank"), "-o", "fixed.onnx")
    assert (status, "only hides the fault" in out, (tmp_path / "fixed.onnx").exists()) == (1, True, False)
    path, inputs = case("stale-value-info-after-input-resize")
    assert run("fix", path, inputs, "-o", "fixed.onnx")[0] == 0
    assert run("check", "fixed.onnx", inputs)[0] == 0


def test_repro_compare_and_sweep(run):
    assert run("repro", *CROP, "-o", "bug")[:2] == (0, "Saved 3 nodes to bug; it shows the same fault.\n")
    status, out, _ = run("compare", *case("pad-int64-sentinel"), "--runtime", "int32", "--json")
    assert (status, json.loads(out)["first"]["node"]) == (1, "/Slice")
    assert run("compare", *GOOD, "--with", GOOD[0])[0] == 0
    assert (
        "works: 40, 48" in run("sweep", *case("unet-odd-size-skip-concat"), "--over", "image:3=40..48:4")[1]
    )


@pytest.mark.parametrize("command", ["check", "trace"])
def test_escapes_in_names_never_reach_the_terminal(run, command, monkeypatch):
    graph = model("g (float[?] x) => (float[?] y) { y = Sqrt(x) }")
    graph.graph.node[0].name = "\x1b]0;title\x07[red]\n\u202e:smile:"
    onnx.save(graph, "m.onnx")
    np.save("x.npy", -floats(1))
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert r"\x1b]0;title\x07[red]\n\u202e:smile:" in run(command, "m.onnx", "x.npy")[1]


@pytest.fixture
def opened(monkeypatch):
    calls = []
    monkeypatch.setattr(
        launch, "open_lab", lambda notebook, arguments: calls.append((notebook, list(arguments)))
    )
    return calls


def test_lab_passes_on_the_source_and_refuses_one_that_is_missing(run, opened):
    Path("net.py").write_text("pass")
    assert run("lab", *CROP[:2], "--source", "other.py")[0] == 2
    assert run("lab", *CROP[:2], "--source", "net.py")[0] == 0
    ((path, _),) = opened
    assert "source='net.py'" in nbformat.read(path, 4).cells[1].source


def test_lab_writes_a_notebook_in_which_names_are_only_text(run, opened):
    name = "it's \"'); import os #\n.onnx"
    shutil.copy(CROP[0], name)
    assert run("lab", name, CROP[1], "--limit", "steps=999", "--port=9999")[0] == 0
    ((path, passed_on),) = opened
    source = nbformat.read(path, 4).cells[1].source
    assert (ast.parse(source).body[1].value.args[0].value, passed_on) == (name, ["--port=9999"])
    exec(source, names := {})
    assert names["dbg"].report.verdict == "fails"
    path.write_text("edited")
    run("lab", name, CROP[1], "--limit", "steps=999")
    assert (path.read_text(), opened[1][0] != path) == ("edited", True)


@pytest.mark.parametrize(
    ("before", "between", "after"),
    [
        ([], [], ["--port", "9000"]),
        (["--ip", "127.0.0.1"], ["--no-browser"], ["--IdentityProvider.token", "", "-y"]),
    ],
)
def test_lab_tells_the_values_of_options_from_its_files(run, opened, before, between, after):
    assert run("lab", *before, CROP[0], *between, CROP[1], *after)[0] == 0
    ((path, passed_on),) = opened
    call = ast.parse(nbformat.read(path, 4).cells[1].source).body[1].value
    assert [argument.value for argument in call.args] == [str(file) for file in CROP]
    assert passed_on == [*before, *between, *after]


def test_demo_copies_the_course_and_keeps_edits(run, opened, tmp_path):
    run("demo")
    tour = tmp_path / "onnxscope-notebooks" / "00-tour.ipynb"
    assert opened[0][0].resolve() == tour
    tour.write_text("my notes")
    assert "Copied 0 notebooks" in run("demo")[1]
    assert tour.read_text() == "my notes"
