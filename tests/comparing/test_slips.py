"""A slip is told if it makes the model agree with its reference, and only then."""

import threading

import numpy as np
import pytest

import onnxscope
from onnxscope.checking.examination import Examination
from onnxscope.comparing.kinds import Function
from onnxscope.comparing.measure import Tolerance
from onnxscope.comparing.records import Agreement
from onnxscope.engine.record import prepare
from onnxscope.trials.case import References
from onnxscope.trials.output_slips import output_slip
from onnxscope.trials.runner import Runner
from tests.support.models import model

RANDOM = np.random.default_rng(0)
LOGITS = RANDOM.normal(size=(4, 4)).astype("f") * 3
IMAGE = RANDOM.uniform(size=(1, 3, 4, 5)).astype("f")
NET = model("""g (float[1,3,h,w] image) => (float[1,1,h,w] y) <float[1,3,1,1] k = {1, -2, 0.5}> {
    c = Conv(image, k) y = Sin(c) }""")


def net(image):
    return np.sin(image[:, :1] - 2 * image[:, 1:2] + 0.5 * image[:, 2:])


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def sigmoid(x):
    return 0.5 + np.tanh(x / 2) / 2


def slip_of(ours, expected):
    return output_slip(ours, Agreement("the reference", Tolerance("float32", 1), expected))


def check(graph, feeds, reference, **options):
    return onnxscope.check(graph, feeds, reference=reference, **options)


@pytest.mark.parametrize(
    ("ours", "theirs", "said"),
    [
        (LOGITS, LOGITS.T, "use y.transpose(1, 0)"),
        (IMAGE, IMAGE.transpose(0, 2, 3, 1), "from NCHW to NHWC"),
        (IMAGE, IMAGE[0], "reshape y to [3,4,5]"),
        (IMAGE, IMAGE[:, ::-1], "np.flip(y, 1)"),
        (IMAGE, IMAGE * 255, "multiply y by 255"),
        (IMAGE * 255, IMAGE, "divide y by 255"),
        (LOGITS, softmax(LOGITS), "apply a softmax over axis 1"),
        (LOGITS, softmax(LOGITS, 0), "apply a softmax over axis 0"),
        (LOGITS, np.log(softmax(LOGITS)), "apply a log-softmax over axis 1"),
        (LOGITS, sigmoid(LOGITS), "apply a sigmoid"),
        (softmax(LOGITS), LOGITS, "without a softmax over axis 1"),
        (np.log(softmax(LOGITS)), LOGITS, "without a log-softmax over axis 1"),
        (sigmoid(LOGITS), LOGITS, "without a sigmoid"),
        (softmax(softmax(LOGITS)), softmax(LOGITS), "doubled"),
        (sigmoid(sigmoid(LOGITS)), sigmoid(LOGITS), "doubled"),
    ],
)
def test_slips_at_an_output(ours, theirs, said):
    slip = slip_of({"y": ours}, {"y": theirs})
    assert said in f"{slip.text} {slip.help}"


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (LOGITS, softmax(LOGITS * 1.01)),
        (IMAGE, IMAGE * 256),
        (LOGITS + 100, np.ones_like(LOGITS)),  # a sigmoid would give that of any large numbers
        (LOGITS, LOGITS.astype(str).astype(object)),
        (LOGITS[:0], LOGITS),
    ],
)
def test_near_misses_are_no_slips(ours, theirs):
    assert slip_of({"y": ours}, {"y": theirs}) is None


def test_a_slip_must_account_for_every_output():
    ours = {"y": LOGITS, "z": IMAGE}
    assert slip_of(ours, {"y": sigmoid(LOGITS), "z": IMAGE + 1}) is None
    assert "read z and y in place of y and z" in slip_of(ours, {"y": IMAGE, "z": LOGITS}).help


@pytest.mark.parametrize(
    ("given", "code"),
    [
        (IMAGE[:, ::-1], "np.flip(image, 1)"),
        (IMAGE * 255, "image / 255"),
        (IMAGE / 255, "image * 255"),
        (IMAGE[:, ::-1] * 255, "np.flip(image, 1) / 255"),
        (IMAGE.transpose(0, 2, 3, 1).reshape(IMAGE.shape), "image.reshape(1, 4, 5, 3).transpose(0, 3, 1, 2)"),
    ],
)
def test_the_help_undoes_a_slip_in_an_image(given, code):
    (finding,) = check(NET, given, net(IMAGE)).findings
    assert finding.help == f"feed the model {code} as image"
    np.testing.assert_allclose(eval(code, {"np": np, "image": given}), IMAGE, rtol=1e-5)


def test_a_layout_whose_shapes_happen_to_fit():
    (finding,) = check(NET, IMAGE[:, :, :3, :3], lambda x: net(x.transpose(0, 3, 1, 2))).findings
    assert "image transposed from NHWC to NCHW (tried)" in finding.cause[0]


def test_a_layout_that_only_the_reference_takes():
    report = check(NET, IMAGE.transpose(0, 2, 3, 1), lambda x: net(x.transpose(0, 3, 1, 2)))
    assert report.verdict == "fails" and "feed the model image.transpose(0, 3, 1, 2) as image" in str(report)


def test_a_layout_that_only_the_model_takes():
    def channels_last(x):
        return np.sin(x @ np.float32([1, -2, 0.5]))[:, None]

    with pytest.raises(
        onnxscope.OnnxscopeError, match=r"\(tried\), so give it image.transpose\(0, 2, 3, 1\)"
    ):
        check(NET, IMAGE, channels_last)


def test_swapped_inputs():
    graph = model("g (float[4] a, float[4] b) => (float[4] y) { y = Div(a, b) }")
    (finding,) = check(graph, tuple(LOGITS[:2]), lambda left, right: right / left).findings
    assert finding.help == "feed the model b as a, and a as b"


def test_a_slip_on_each_side():
    (finding,) = check(NET, IMAGE, lambda x: sigmoid(net(x / 255))).findings
    assert "image / 255" in finding.help and "apply a sigmoid" in finding.help


def test_a_label_may_agree_by_chance():
    graph = model("g (float[1,3,1,1] x) => (int64[1,1,1,1] y) { y = ArgMax<axis=1>(x) }")
    (finding,) = check(graph, np.float32([1, 2, 3]).reshape(1, 3, 1, 1), np.zeros((1, 1, 1, 1), int)).findings
    assert finding.cause[0].endswith("that may be chance")


def test_another_fault_is_no_slip():
    report = check(NET, IMAGE, lambda x: net(x) + 0.01)
    assert report.to_dict()["agreement"]["slip"] is None and "none of the usual mistakes" in str(report)


@pytest.fixture
def runs(monkeypatch):
    made, values = [], Runner._observed
    monkeypatch.setattr(Runner, "_observed", lambda *given, **more: made.append(1) or values(*given, **more))
    return made


def test_without_tries_only_the_outputs_are_looked_at(runs):
    report = check(NET, IMAGE * 255, net(IMAGE), tries=False)
    assert not report.findings[0].cause and "tries are off" in str(report)
    assert "apply a sigmoid" in check(NET, IMAGE, sigmoid(net(IMAGE)), tries=False).findings[0].help
    assert not runs


def test_the_limit_on_tries_holds(runs):
    report = check(NET, IMAGE, net(IMAGE) + 1, limits=onnxscope.Limits(tries=2))
    assert len(
        runs
    ) == 2 and "limit of 2 runs was reached; raise it with limits=onnxscope.Limits(tries" in str(report)


def test_the_search_can_be_halted_and_goes_on(monkeypatch):
    halt, values = threading.Event(), Runner._observed
    recorder = prepare(NET, IMAGE, {})
    with recorder.trace:
        reference = Function(lambda x: net(x * 255), recorder.trace.model)
        examination = Examination(recorder, True, References(reference=reference))
        with monkeypatch.context() as patch:
            patch.setattr(Runner, "_observed", lambda *given, **more: halt.set() or values(*given, **more))
            assert not examination.advance(halt) and examination.report is None
        assert examination.finished().findings[0].help == "feed the model image * 255 as image"
