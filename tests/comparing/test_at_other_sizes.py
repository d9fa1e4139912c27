"""A reference in sweeps, at other sizes than the given ones, and behind repairs."""

import io
import time
import warnings

import numpy as np
import onnx
import pytest

import onnxscope
from tests.support.models import floats, model
from tests.support.views import Headless

NEGATE = model("g (float[n] x) => (float[n] y) { y = Neg(x) }")


def up_to_three(x):
    if len(x) > 4:
        raise ValueError(f"{len(x)} is too long")
    return -x if len(x) < 4 else x


def test_a_sweep_tells_a_difference_from_a_failing_reference():
    swept = onnxscope.sweep(NEGATE, floats(2), {"n": range(2, 7)}, reference=up_to_three)
    assert swept.working == [2, 3]
    groups = {group: [run.setting for run in runs] for group, runs in swept.groups.items()}
    assert groups == {"wrong-numbers": [4], "only the reference fails": [5, 6]}
    assert "2 of 5 work and agree with the reference" in str(swept) and "5 is too long" in str(swept)


def test_a_sweep_says_where_both_fail():
    graph = model("g (float[n] x) => (float[2] y) <int64[1] s = {2}> { r = Reshape(x, s) y = Neg(r) }")
    swept = onnxscope.sweep(graph, floats(2), {"n": [3, 5]}, reference=up_to_three)
    assert [run.group.endswith("the reference fails too") for run in swept.runs] == [False, True]


def test_a_sweep_refuses_expected_outputs():
    with pytest.raises(onnxscope.OnnxscopeError, match="Expected outputs belong to one set of inputs"):
        onnxscope.sweep(NEGATE, floats(2), {"n": [2]}, reference={"y": -floats(2)})


def test_a_sweep_calls_its_reference_once_a_size_and_one_at_a_time():
    inside, seen = [], []

    def slow(x):
        inside.append(x)
        time.sleep(0.05)
        seen.append(len(inside))
        return inside.pop()

    onnxscope.sweep(NEGATE, floats(2), {"n": range(1, 5)}, reference=slow)
    assert seen == [1, 1, 1, 1]


@pytest.mark.parametrize(
    ("reference", "said"), [(up_to_three, "1 of 2 work and agree"), (-floats(2), "2 of 2 work")]
)
def test_the_try_tab_sweeps_with_a_reference_that_takes_other_inputs(reference, said):
    page = Headless(NEGATE, floats(2), reference=reference)
    page.do("tab", name="try")
    page.do("sweep", name="n", first="3", last="4")
    assert said in page.panel


def test_a_callable_is_tried_at_the_size_of_the_good_inputs():
    with onnxscope.debug(NEGATE, floats(4), good=floats(3), reference=up_to_three) as debugger:
        assert debugger.report.findings[0].cause == (
            "the two agree when x.shape[0] is 3, as in the good inputs (tried)",
        )


def test_good_inputs_that_agree_for_their_numbers_blame_no_size():
    with onnxscope.debug(NEGATE, floats(4), good=-floats(3), reference=abs) as debugger:
        assert debugger.report.findings[0].cause == ("the two agree on the good inputs (tried)",)


@pytest.mark.parametrize(
    ("sign", "caveat"), [(-1, ""), (1, "its outputs then differ: y is -2 at [1], where the reference has 2")]
)
def test_a_fix_is_held_against_the_reference(sign, caveat):
    graph = model("g (float[2] x) => (float[2] y) <int64[2] r> { r = Relu(x) y = Neg(r) }")
    fix = onnxscope.check(graph, floats(2), reference=lambda x: sign * x).findings[0].fix
    assert (fix.outcome, fix.verified, fix.caveat.partition(";")[0]) == ("cures", not caveat, caveat)


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch", reason="needs onnxscope[export]")


@pytest.fixture
def net(torch):
    """Make a Linear, followed by a module named `head` that applies a function."""

    class Head(torch.nn.Module):
        def __init__(self, function):
            super().__init__()
            self.function = function

        def forward(self, x):
            return self.function(x)

    def made(function):
        torch.manual_seed(0)
        layers = torch.nn.Sequential()
        layers.add_module("body", torch.nn.Linear(4, 4))
        layers.add_module("head", Head(function))
        return layers.eval()

    return made


@pytest.fixture
def export(torch):
    def exported(module, length):
        file, example = io.BytesIO(), (torch.from_numpy(frames(length)),)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            names = {"input_names": ["frames"], "dynamic_axes": {"frames": {1: "time"}}}
            torch.onnx.export(module, example, file, dynamo=False, **names)
        return onnx.load_from_string(file.getvalue())

    return exported


def frames(length):
    return np.random.default_rng(0).normal(size=(1, length, 4)).astype("f")


def mean_by_hand(x):
    return x.sum(1) / int(x.shape[1])


def branching(x):
    return x.tanh() if x.shape[1] > 6 else x.sin()


def cause(graph, length, module, **options):
    (finding,) = onnxscope.check(graph, frames(length), reference=module, **options).findings
    return finding, "\n".join(finding.cause)


def test_a_frozen_size_is_confirmed(net, export):
    module = net(mean_by_hand)
    graph = export(module, 5)
    finding, said = cause(graph, 7, module)
    assert "the two agree when frames.shape[1] is 5 (tried), so tracing froze that size" in said
    assert finding.module == "head" and "keep that size a tensor" in finding.help
    assert "agree when" not in cause(graph, 7, module, tries=False)[1]


def test_a_number_that_only_looks_like_a_size_is_not_called_frozen(net, export):
    graph = export(net(lambda x: x.sum(1) / 5), 5)
    assert "agree when" not in cause(graph, 7, net(lambda x: x.sum(1) / 7))[1]


def test_a_branch_on_a_size_is_found_by_halving(net, export):
    module = net(branching)
    finding, said = cause(export(module, 5), 20, module)
    assert finding.module == "head" and "the two agree when frames.shape[1] is 5 (tried)" in said
    assert "froze" not in said


def test_a_slip_keeps_the_module_that_was_named(net, export):
    finding, _ = cause(export(net(lambda x: x.tanh().softmax(-1)), 5), 5, net(lambda x: x.tanh()))
    assert finding.module is not None and "without a softmax over axis 2" in finding.help


def test_a_callable_gets_tensors_if_it_needs_them(net, export):
    module = net(lambda x: x.tanh())
    report = onnxscope.check(export(module, 5), frames(5), reference=lambda x: {"out": module(x)})
    assert report.to_dict()["agreement"]["agrees"]


def test_a_sweep_names_the_module_and_leaves_it_as_it_was(net, export, torch):
    module = net(branching)
    graph, state = export(module, 5), torch.get_rng_state()
    swept = onnxscope.sweep(graph, frames(5), {"time": range(5, 10)}, reference=module)
    assert swept.working == [5, 6] and "wrong-numbers in head: 7 to 9" in str(swept)
    assert swept.to_dict()["runs"][-1]["module"] == "head"
    assert "wrong-numbers in head" in swept.plot().data[1].y
    assert torch.equal(state, torch.get_rng_state())
    assert not any(
        part._forward_hooks or part._forward_pre_hooks or part.training for part in module.modules()
    )


def test_a_sweep_runs_the_module_less_often_than_a_check(net, export):
    calls = []
    module = net(lambda x: calls.append(1) or branching(x))
    graph = export(module, 5)
    calls.clear()
    (run,) = onnxscope.sweep(graph, frames(5), {"time": [7]}, reference=module).runs
    in_sweep = len(calls)
    finding, _ = cause(graph, 7, module, tries=False)
    assert (run.module, run.origin) == (finding.module, finding.origin.node)
    assert in_sweep < len(calls) - in_sweep


def frozen_length(x):
    return x.reshape(1, int(x.shape[1]), 2, 2).tanh()


def test_a_repair_is_verified_by_the_module_and_examined_against_it_again(net, export):
    module = net(frozen_length)
    with onnxscope.debug(export(module, 5), frames(7), reference=module) as debugger:
        fix = debugger.report.findings[0].fix
        assert (fix.outcome, fix.verified) == ("cures", True)
        trial = debugger.try_fix()
        assert trial.outcome == "cures" and trial.report.to_dict()["agreement"]["agrees"]


def test_a_repair_that_contradicts_the_module_is_not_offered(net, export):
    module = net(lambda x: frozen_length(x) * int(x.shape[1]) ** 0.3)
    finding = onnxscope.check(export(module, 5), frames(7), reference=module).findings[0]
    assert finding.fix is None and "contradicts the expected values" in " ".join(finding.also)
