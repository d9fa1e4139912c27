"""The forms that a callable and expected outputs may take."""

import json
from collections import namedtuple

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnxscope
from onnxscope import cli
from onnxscope.base.limits import Limits
from onnxscope.comparing.choosing import reference_of
from onnxscope.model.load import load
from tests.support.models import floats, model

ONE = model("g (float[n,3] x) => (float[n,3] y) { y = Neg(x) }")
TWO = model("g (float[n,3] a, float[n,3] b) => (float[n,3] d, float[n,3] p) { d = Sub(a, b) p = Mul(a, b) }")
X = floats(2, 3)
A, B = X, X * X + 1
D, P = A - B, A * B
Both = namedtuple("Both", "p d")


def results(graph, reference, **feeds):
    return reference_of(reference, load(graph, Limits()), Limits()).results(feeds)


def assert_gives(found, wanted):
    assert [key for key, _ in found] == [key for key, _ in wanted]
    for (_, array), (_, expected) in zip(found, wanted, strict=True):
        assert array.shape == expected.shape and (array == expected).all()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: -x,
        lambda image: -image,
        lambda feeds: -feeds["x"],
        lambda feeds: -feeds,
        lambda batch: -batch["x"],
        lambda **feeds: -feeds["x"],
        lambda *feeds: -feeds[0],
        lambda x, scale=-1: x * scale,
        lambda x: (-x).tolist(),
        lambda x: [(-x).tolist()],
        lambda x: [[-x], None],
        np.negative,
    ],
)
def test_callables_of_one_input(function):
    assert_gives(results(ONE, function, x=X), [("", -X)])


@pytest.mark.parametrize(
    "function",
    [
        lambda b, a: (a - b, a * b),
        lambda left, right: [left - right, left * right],
        lambda left, a: [a - left, [a * left]],
        lambda *, b, a: (a - b, a * b),
        lambda feeds: (feeds["a"] - feeds["b"], feeds["a"] * feeds["b"]),
        lambda given, verbose=False: (given["a"] - given["b"], given["a"] * given["b"]),
        lambda a, b: [(a - b).tolist(), (a * b).tolist()],
    ],
)
def test_callables_of_two_inputs(function):
    assert_gives(results(TWO, function, a=A, b=B), [("", D), ("", P)])


@pytest.mark.parametrize(
    "reference",
    [
        lambda a, b: {"p": a * b, "d": a - b},
        lambda a, b: Both(a * b, a - b),
        lambda a, b: (a + b, a * b, {"inner": a - b}),
        {"p": P, "d": D.tolist()},
        [D, P],
        [D.tolist(), P.tolist()],
    ],
)
def test_results_find_their_outputs(reference):
    report = onnxscope.check(TWO, (A, B), reference=reference)
    assert report.verdict == "healthy" and "the same as in the reference: d and p" in report.remarks


@pytest.mark.parametrize("expected", [-X, [-X], (-X,), (-X).tolist(), [(-X).tolist()], {"y": -X}])
def test_forms_of_one_expected_output(expected):
    assert_gives(results(ONE, expected), [("y", -X)])


def test_an_output_that_is_left_out_is_said_to_be():
    assert "not compared with the reference: d" in onnxscope.check(TWO, (A, B), reference={"p": P}).remarks


def test_texts_are_compared():
    graph, texts = model("g (string[2] x) => (string[2] y) { y = Identity(x) }"), np.array(["a", "é"])
    for reference in (lambda x: x, lambda x: ["a", "é"], {"y": texts}):
        assert onnxscope.check(graph, texts, reference=reference).to_dict()["agreement"]["agrees"]
    assert onnxscope.check(graph, texts, reference={"y": texts[::-1]}).verdict == "suspect"


def test_a_callable_with_a_named_feed_and_a_star():
    graph = model("g (float[2] x, float[2] b) => (float[2] y) { y = Sub(x, b) }")
    feeds = {"x": np.float32([1, 2]), "b": np.float32([5, 3])}
    assert onnxscope.check(graph, feeds, reference=lambda x, *rest: x - rest[0]).verdict == "healthy"


def test_a_callable_may_change_its_arguments():
    given = X.copy()
    report = onnxscope.check(ONE, given, reference=lambda x: np.negative(x, out=x))
    assert report.verdict == "healthy"
    assert (given == X).all() and (report.evidence.trace["x"] == X).all()


@pytest.mark.parametrize("error", [ValueError("no luck"), TypeError("no luck")])
def test_a_callable_that_raises(error):
    def broken(x):
        raise error

    with pytest.raises(onnxscope.OnnxscopeError, match=r"The reference fails on these inputs: \w+: no luck$"):
        onnxscope.check(ONE, X, reference=broken)


@pytest.mark.parametrize(
    ("reference", "said"),
    [
        (object(), "takes a PyTorch module, another ONNX model, an estimator, a callable"),
        ("other.onnx", "There is no file other.onnx"),
        ("missing.npz", "There is no file"),
        ({"z": X}, "the model's outputs are y"),
        ([X, X], "There are 2 expected values"),
        (lambda x: None, "returns no tensor"),
    ],
)
def test_what_is_no_reference(reference, said):
    with pytest.raises(onnxscope.OnnxscopeError, match=said):
        onnxscope.check(ONE, X, reference=reference)


def test_expected_outputs_on_generated_inputs_are_doubted():
    assert "held against generated inputs" in str(onnxscope.check(ONE, reference=-X))


@pytest.fixture
def folder(tmp_path):
    """In ONNX's layout for test data. Its second output is wrong."""
    onnx.save(TWO, tmp_path / "model.onnx")
    data = tmp_path / "test_data_set_0"
    data.mkdir()
    for name, array in {"input_0": A, "input_1": B, "output_0": D, "output_1": P + 1}.items():
        onnx.save_tensor(numpy_helper.from_array(array), str(data / f"{name}.pb"))
    return tmp_path


def checked(capsys, *arguments):
    status = cli.cli(["check", "--json", *map(str, arguments)], standalone_mode=False)
    return status, json.loads(capsys.readouterr().out)


def test_the_outputs_of_a_test_data_folder_count_only_when_asked(folder, capsys):
    status, report = checked(capsys, folder)
    assert (status, report["agreement"]) == (0, None)
    status, report = checked(capsys, folder, "--expected", folder)
    assert (status, report["findings"][0]["kind"], report["findings"][0]["module"]) == (
        1,
        "wrong-numbers",
        None,
    )
    assert [(each["name"], each["agrees"]) for each in report["agreement"]["outputs"]] == [
        ("d", True),
        ("p", False),
    ]


def test_a_folder_may_lack_outputs(folder):
    (folder / "test_data_set_0/output_0.pb").unlink()
    assert_gives(results(TWO, folder), [("p", P + 1)])
    (folder / "test_data_set_0/output_1.pb").unlink()
    with pytest.raises(onnxscope.OnnxscopeError, match=r"holds no output_0\.pb"):
        results(TWO, folder)


def test_a_file_of_outputs_on_the_command_line(folder, capsys):
    np.savez(folder / "right.npz", d=D, p=P)
    np.savez(folder / "short.npz", D[:1])
    status, report = checked(capsys, folder, "--expected", folder / "right.npz")
    assert (status, report["agreement"]["agrees"]) == (0, True)
    status, report = checked(capsys, folder, "--expected", folder / "short.npz")
    assert (status, report["agreement"]["outputs"]) == (1, [{"name": "d", "agrees": False, "error": None}])
