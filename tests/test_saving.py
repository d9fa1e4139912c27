"""A save succeeds whole or changes nothing, and never replaces what it must not."""

import itertools
import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnxscope
from onnxscope import OnnxscopeError
from onnxscope.base.files import writing, writing_together
from tests.support.models import case, floats, model, session
from tests.test_cli import run  # noqa: F401 (a fixture)

RESHAPE = "g (float[?] x) => (float[?] y) <int64[1] s = {7}> { t = Mul(x, w) y = Reshape(t, s) }"
BRANCH = """g (float[?] x) => (float[?] y) <bool c = {1}> { y = If(c) <
    then_branch = a () => (float[?] r) { r = Relu(x) },
    else_branch = b () => (float[?] m) { m = Mul(x, w) }> }"""


@pytest.fixture(autouse=True)
def in_fresh_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def on_disk():
    return {str(path): path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def export(path="model.onnx", data="weights.bin", text=RESHAPE, weight=1):
    graph = model(text)
    holder = graph.graph.node[0].attribute[1].g if text == BRANCH else graph.graph
    holder.initializer.append(numpy_helper.from_array(np.full(2000, weight, np.float32), "w"))
    Path(data).unlink(missing_ok=True)
    onnx.save(graph, path, save_as_external_data=True, location=data)
    return path


def break_renames(monkeypatch, numbers, error, after=False):
    """Make the renames of those numbers raise, before or after they have happened."""
    rename, count = Path.replace, itertools.count()

    def replace(source, target):
        broken = next(count) in numbers
        if after or not broken:
            rename(source, target)
        if broken:
            raise error

    monkeypatch.setattr(Path, "replace", replace)


def write_all(paths):
    with writing_together(paths, overwrite=True) as files:
        for file in files:
            file.write(b"new")


@pytest.mark.parametrize("existing", ["", "a", "b", "ac", "abc"])
@pytest.mark.parametrize(
    ("error", "after", "times"),
    [
        (OSError(5, "Input/output error"), False, 1),
        (KeyboardInterrupt(), False, 1),
        (KeyboardInterrupt(), True, 1),
        (KeyboardInterrupt(), True, 3),
    ],
)
def test_a_failure_at_any_rename_changes_nothing(existing, error, after, times):
    for name in existing:
        Path(name).write_text(f"old {name}")
    before = on_disk()
    paths = [Path(name) for name in "abc"]
    for number in range(3 + len(existing)):
        with pytest.MonkeyPatch.context() as patch, pytest.raises((OnnxscopeError, KeyboardInterrupt)):
            break_renames(patch, range(number, number + times), error, after)
            write_all(paths)
        assert on_disk() == before
    write_all(paths)
    assert on_disk() == dict.fromkeys("abc", b"new")


def test_the_first_file_never_stands_beside_those_of_another_save(monkeypatch):
    for name in "ab":
        Path(name).write_bytes(b"old")
    rename, seen = Path.replace, []

    def replace(source, target):
        rename(source, target)
        seen.append((on_disk().get("a"), on_disk().get("b")))

    monkeypatch.setattr(Path, "replace", replace)
    write_all([Path("a"), Path("b")])
    assert {state for state in seen if state[0]} == {(b"new", b"new")}


def test_old_files_that_cannot_be_put_back_are_kept_and_named(monkeypatch):
    Path("a").write_bytes(b"old")
    break_renames(monkeypatch, range(1, 9), OSError(30, "Read-only file system"))
    with pytest.raises(OnnxscopeError, match=r"could not be undone.* a as .*\.old"):
        write_all([Path("a"), Path("b")])
    assert list(on_disk().values()) == [b"old"]


def test_a_failed_write_leaves_no_folder_and_a_file_that_appears_meanwhile_is_kept():
    with pytest.raises(OnnxscopeError, match="No space"), writing(Path("new/folder/file")):
        raise OSError(28, "No space left on device")
    with pytest.raises(OnnxscopeError, match="exists"), writing(Path("file")):
        Path("file").write_bytes(b"theirs")
    assert on_disk() == {"file": b"theirs"}


@pytest.mark.parametrize(("method", "renames"), [("save_model", 4), ("save_repro", 6)])
def test_an_interrupted_model_or_reproducer_changes_nothing(method, renames):
    with onnxscope.debug(export(), [floats(1)]) as debugger:
        save = getattr(debugger, method)
        save("out")
        before = on_disk()
        debugger.set_value("t", floats(3))
        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
            break_renames(patch, [renames - 1], KeyboardInterrupt())
            save("out", overwrite=True)
    assert on_disk() == before


def test_no_save_replaces_a_file_that_is_examined(monkeypatch):
    for name in ("inputs.npz", "good.npz"):
        np.savez(name, x=floats(1))
    with onnxscope.debug(export(), "inputs.npz", good="good.npz") as debugger:
        debugger.set_value("x", floats(2000))
        Path("elsewhere").mkdir()
        monkeypatch.chdir("elsewhere")
        for name in ("model.onnx", "weights.bin", "inputs.npz", "good.npz"):
            examined = Path("..", name)
            before = examined.read_bytes()
            for link in (Path.symlink_to, Path.hardlink_to):
                link(Path("run.py"), examined)
                attempts = [(debugger.save_repro, "."), (debugger.to_html, examined)]
                if name != "model.onnx":
                    attempts += [(debugger.save_model, "run.py"), (debugger.save_model, examined)]
                for save, path in attempts:
                    with pytest.raises(OnnxscopeError, match="is being examined"):
                        save(path, overwrite=True)
                assert on_disk() == {"run.py": before}
                Path("run.py").unlink()


@pytest.mark.filterwarnings("ignore:The onnxtxt format")
@pytest.mark.parametrize("inputs", ["x=data/input_0.pb", "data", "data/input_0.pb"])
def test_a_text_model_and_every_form_of_input_file_are_kept(inputs):
    onnx.save(model("g (float[1] x) => (float[1] y) { y = Neg(x) }"), "m.txt", format="onnxtxt")
    Path("data").mkdir()
    onnx.save_tensor(numpy_helper.from_array(floats(1)), "data/input_0.pb")
    with onnxscope.debug("m.txt", inputs) as debugger:
        for path in ("m.txt", "data/input_0.pb"):
            with pytest.raises(OnnxscopeError, match="is being examined"):
                debugger.to_html(path, overwrite=True)


@pytest.mark.parametrize("missing_at_first", [False, True])
def test_data_that_was_never_read_is_not_taken_from_a_later_export(missing_at_first):
    export(text=BRANCH)
    os.utime("weights.bin", (0, 0))
    if missing_at_first:
        Path("weights.bin").unlink()
    with onnxscope.debug("model.onnx", [floats(1)]) as debugger:
        assert debugger.report
        export(text=BRANCH, weight=2)
        before = on_disk()
        with pytest.raises(OnnxscopeError, match=r"weights\.bin has changed since it was loaded"):
            debugger.save_model("out.onnx")
    assert on_disk() == before


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_never_replaced():
    os.mkfifo("pipe")
    Path("link").symlink_to("pipe")
    for name in ("pipe", "link"):
        with pytest.raises(OnnxscopeError, match="a pipe or a device"):
            write_all([Path(name)])
    assert Path("link").is_fifo()


@pytest.mark.parametrize(
    ("target", "mode", "refusal"),
    [("store/file", 0o640, None), ("store/file", 0o444, "read-only"), ("models--a/blobs/1f", 0o644, "cache")],
)
def test_a_link_stays_and_is_written_through_unless_its_file_is_shared(target, mode, refusal):
    target, link = Path(target), Path("link")
    target.parent.mkdir(parents=True)
    target.write_bytes(b"old")
    target.chmod(mode)
    link.symlink_to(target)
    if refusal:
        with pytest.raises(OnnxscopeError, match=refusal):
            write_all([link])
    else:
        write_all([link])
    assert (link.readlink(), target.stat().st_mode & 0o777) == (target, mode)
    assert target.read_bytes() == (b"old" if refusal else b"new")


def test_a_model_with_data_that_is_saved_through_a_link_loads_by_both_names():
    Path("link.onnx").symlink_to("real.onnx")
    Path("real.onnx.data").symlink_to("other")
    Path("far.onnx").symlink_to("folder/far.onnx")
    with onnxscope.debug(export(text=BRANCH), [floats(1)]) as debugger:
        debugger.save_model("link.onnx", overwrite=True)
        with pytest.raises(OnnxscopeError, match="link into another folder"):
            debugger.save_model("far.onnx", overwrite=True)
    assert not Path("other").exists()
    for name in ("link.onnx", "real.onnx"):
        assert session(name).run(None, {"x": floats(1)})[0].tolist() == [1]


@pytest.mark.filterwarnings("ignore:The onnxtxt format")
@pytest.mark.parametrize("form", ["protobuf", "onnxtxt"])
def test_fix_writes_no_model_for_a_fault_of_the_inputs(run, form):  # noqa: F811
    onnx.save(model("g (float[1] x) => (float[1] y) { y = Neg(x) }"), "m.onnx", format=form)
    np.savez("inputs.npz", x=np.ones(1))
    out = run("fix", "m.onnx", "inputs.npz", "-o", "fixed.onnx")[1]
    assert "healthy with changed inputs" in out
    assert not Path("fixed.onnx").exists()


def test_fix_gives_the_verdict_of_the_saved_model_on_the_inputs_as_given(run):  # noqa: F811
    path, inputs = case("nodes-not-sorted")
    np.savez("doubles.npz", **{name: array.astype(float) for name, array in np.load(inputs).items()})
    status, out, _ = run("fix", path, "doubles.npz", "-o", "fixed.onnx")
    assert (status, "fails on the inputs as given, and healthy with changed inputs" in out) == (1, True)
    result = json.loads(run("fix", path, "doubles.npz", "-o", "again.onnx", "--json")[1])
    assert (result["verdict"], result["saved"], len(result["input_changes"])) == ("fails", "again.onnx", 1)
