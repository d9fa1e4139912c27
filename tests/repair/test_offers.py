"""Repairs are offered in reports, applied by `try_fix`, and chained by `fix`."""

import json

import numpy as np
import onnx
import pytest

import onnxscope
from onnxscope import cli
from tests.support.models import floats, model, session

FLATTEN = model("""g (float[batch,2,3] x) => (float[batch,6] y) <int64[2] to = {1, 6}> {
    r = Relu(x) f = Reshape(r, to) y = Neg(f) }""")
TABLE = model("""g (float[n] x) => (float[n] y) <float[4] table = {0.3, -1.2, 0.7, 2.5}> {
    y = Add(x, table) }""")
SHUFFLE = model("""g (float[batch,4] x) => (float[batch,4] y) <int64[3] to = {2, 2, -1}> {
    r = Reshape(x, to) t = Transpose<perm = [0, 2, 1]>(r) s = Shape(x) y = Reshape(t, s) }""")


def test_a_frozen_size_is_offered_a_repair_that_was_tried():
    fix = onnxscope.check(FLATTEN, {"x": floats(3, 2, 3)}).findings[0].fix
    assert (fix.description, fix.outcome, fix.verified) == ("make the model follow batch", "cures", True)


@pytest.mark.parametrize("tries", [True, False])
def test_try_fix_frees_a_size_and_undo_takes_it_back(tries, tmp_path):
    with onnxscope.debug(FLATTEN, {"x": floats(3, 2, 3)}, tries=tries) as debugger:
        trial = debugger.try_fix()
        assert (trial.outcome, debugger.report.verdict) == ("cures", "healthy")
        assert "Reshape F: [1,6] → [batch,6]" in str(trial)
        edited = debugger.trace.model
        assert {"R", "F", "Y"} & {edited.node(at).name for at in edited.changed} == {"F"}
        saved = onnx.load(debugger.save_model(tmp_path / "free.onnx"))
        debugger.undo()
        assert debugger.report.verdict == "fails" and not debugger.trace.model.changed
    assert np.array_equal(session(saved).run(None, {"x": floats(5, 2, 3)})[0], -floats(5, 6))


def test_a_repair_that_the_file_cannot_give_is_refused_with_its_reason():
    steps = model("g (float[n] x) => (float[n] y) <float[4] table = {3, -1, 7, 2}> { y = Add(x, table) }")
    with onnxscope.debug(steps, {"x": floats(6)}) as debugger:
        finding = debugger.report.findings[0]
        assert finding.fix is None and "cannot free the frozen sizes" in finding.also[-1]
        with pytest.raises(onnxscope.OnnxscopeError, match=r"Cannot free the frozen sizes: .*table"):
            debugger.try_fix()
        assert not debugger.trace.changes


def test_a_repair_that_the_tries_cannot_finish_is_offered_as_untried():
    report = onnxscope.check(FLATTEN, {"x": floats(3, 2, 3)}, limits=onnxscope.Limits(tries=4))
    fix = report.findings[0].fix
    assert (fix.description, fix.outcome) == ("free the frozen sizes", "untried")


@pytest.mark.parametrize("good", [None, {"x": floats(2, 4)}])
def test_a_batch_that_is_mixed_up_is_a_finding(good):
    with onnxscope.debug(SHUFFLE, {"x": floats(4, 4)}, good=good) as debugger:
        report = debugger.report
        finding = report.findings[0]
        assert (report.verdict, finding.rule, finding.origin.node) == ("suspect", "mixed-batch", "R")
        assert finding.fix.verified is bool(good)
        assert debugger.try_fix().report.verdict == "healthy"
        assert np.array_equal(debugger.trace.outputs[0], floats(4, 4)[:, [0, 2, 1, 3]])


def test_rows_that_are_meant_to_affect_each_other_are_no_finding():
    centred = model("""g (float[n,4] x) => (float[n,4] y) <int64[2] to = {1, -1}> {
        r = Reshape(x, to) m = ReduceMean(r) y = Sub(x, m) }""")
    report = onnxscope.check(centred, {"x": floats(3, 4)})
    assert report.verdict == "healthy"


@pytest.fixture
def fix(tmp_path, capsys):
    def run(source, feeds, *flags):
        onnx.save(source, tmp_path / "model.onnx")
        np.savez(tmp_path / "inputs.npz", **feeds)
        arguments = ["fix", tmp_path / "model.onnx", tmp_path / "inputs.npz", "--json", *flags]
        cli.cli(list(map(str, arguments)), standalone_mode=False)
        return json.loads(capsys.readouterr().out)

    return run


def test_repairs_chain_and_keep_the_metadata(fix, tmp_path):
    source = onnx.ModelProto()
    source.CopyFrom(FLATTEN)
    source.opset_import[0].version, source.doc_string = 500, "a note"
    source.metadata_props.add(key="labels", value="cat, dog")
    said = fix(source, {"x": floats(3, 2, 3).astype(np.float64)}, "-o", tmp_path / "out.onnx")
    assert [trial["outcome"] for trial in said["trials"]] == ["cures"] * 3
    saved = onnx.load(tmp_path / "out.onnx")
    assert (saved.doc_string, saved.metadata_props[0].value) == ("a note", "cat, dog")
    assert np.array_equal(session(saved).run(None, {"x": floats(2, 2, 3)})[0], -floats(2, 6))


def test_a_repaired_model_keeps_its_weights_outside(tmp_path):
    source = model("""g (float[1,600] x) => (float[1,600] y) <int64[2] to = {1, 600}> {
        r = Reshape(x, to) y = Mul(r, w) }""")
    source.graph.initializer.append(onnx.numpy_helper.from_array(floats(600), "w"))
    onnx.save(source, tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    (tmp_path / "out").mkdir()
    with onnxscope.debug(tmp_path / "model.onnx", {"x": floats(2, 600)}) as debugger:
        debugger.try_fix()
        saved = debugger.save_model(tmp_path / "out" / "free.onnx")
    onnx.checker.check_model(saved, full_check=True)
    weights = {tensor.name: tensor for tensor in onnx.load(saved, load_external_data=False).graph.initializer}
    assert weights["w"].external_data
    assert np.array_equal(session(saved).run(None, {"x": floats(3, 600)})[0], floats(3, 600) * floats(600))


def test_repaired_feeds_are_written(fix, tmp_path):
    said = fix(TABLE, {"x": np.arange(4.0)}, "--save-inputs", tmp_path / "mended.npz")
    mended = np.load(said["saved_inputs"])["x"]
    assert mended.dtype == np.float32 and mended.tolist() == [0, 1, 2, 3]


def test_inputs_that_work_are_written_where_the_model_cannot_be_repaired(fix, tmp_path):
    said = fix(TABLE, {"x": floats(6)}, "--save-inputs", tmp_path / "mended.npz")
    assert said["input_changes"] == ["change x.shape[0] from 6 to 4"] and not said["verified"]
    assert np.load(said["saved_inputs"])["x"].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("flag", ["-o", "--save-inputs"])
@pytest.mark.parametrize("name", ["inputs.npz", "expected.npz", "good.npz"])
def test_no_file_that_was_given_is_replaced(fix, tmp_path, flag, name):
    np.savez(tmp_path / "expected.npz", y=-floats(3, 6))
    np.savez(tmp_path / "good.npz", x=floats(1, 2, 3))
    given = ["--expected", tmp_path / "expected.npz", "--good", tmp_path / "good.npz"]
    with pytest.raises(onnxscope.OnnxscopeError, match="examined"):
        fix(FLATTEN, {"x": floats(3, 2, 3)}, *given, flag, tmp_path / name, "--overwrite")
    assert len(np.load(tmp_path / name)) == 1


def test_a_batch_that_equals_another_axis_is_still_the_cause():
    finding = onnxscope.check(FLATTEN, {"x": floats(3, 2, 3)}).findings[0]
    assert "x.shape[0]" in finding.cause[0] and "no feed can avoid" not in str(finding)


def test_no_expected_output_of_a_test_data_folder_is_replaced(fix, tmp_path):
    (folder := tmp_path / "test_data_set_0").mkdir()
    onnx.save_tensor(onnx.numpy_helper.from_array(-floats(3, 6), "y"), output := folder / "output_0.pb")
    with pytest.raises(onnxscope.OnnxscopeError, match="examined"):
        fix(FLATTEN, {"x": floats(3, 2, 3)}, "--expected", folder, "-o", output, "--overwrite")
    assert onnx.load_tensor(output).name == "y"


def test_fix_without_inputs_says_that_it_saw_only_generated_ones(capsys):
    path = str(onnxscope.pitfalls.load("frozen-batch").model)
    assert cli.cli(["fix", path], standalone_mode=False) == 0
    assert "No fault was found on generated inputs." in capsys.readouterr().out
