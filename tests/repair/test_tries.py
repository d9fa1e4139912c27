"""Advice is tried before it is given, within bounds, and says so."""

import threading

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import onnxscope
from onnxscope.trials.runner import Runner
from tests.support.models import case, floats, model, session
from tests.support.random_graphs import random_graph

FROZEN = model("g (float[n] x) => (float[2,3] y) <int64[2] t = {2, 3}> { y = Reshape(x, t) }")


def check(graph, feeds, **options):
    return onnxscope.check(graph, feeds, **options)


def shapes(report):
    return {name: feed.shape for name, feed in report.working_inputs.items()}


def test_the_size_must_suit_the_whole_model_and_not_only_the_failing_node():
    graph = model("""g (float[n] x) => (float[?,4] y, float[?,3] z)
        <int64[2] s = {-1, 4}, int64[2] t = {-1, 3}> {
        y = Reshape(x, s) r = Relu(y) z = Reshape(r, t) }""")
    report = check(graph, floats(10))
    assert shapes(report) == {"x": (12,)}
    assert "change x.shape[0] from 10 to 12 (tried" in report.findings[0].help


def test_a_slice_must_leave_enough_for_the_window_after_it():
    graph = model("""g (float[1,1,?] x) => (float[1,1,?] y)
        <int64[1] a = {4}, int64[1] b = {-4}, int64[1] axis = {2}, float[1,1,3] w = {1, 1, 1}> {
        cut = Slice(x, a, b, axis) y = Conv(cut, w) }""")
    said = (
        "change x.shape[2] from 8 to 11 (tried: 11 works, and 10 does not), since the model needs at least 11"
    )
    assert said in check(graph, floats(1, 1, 8)).findings[0].help


def test_both_sides_of_an_image_are_put_right():
    source, _ = case("unet-odd-size-skip-concat")
    report = check(source, floats(1, 3, 35, 44))
    assert [size % 8 for size in shapes(report)["image"][2:]] == [0, 0]


def test_a_photo_is_not_squashed_to_a_square():
    report = check(case("unet-odd-size-skip-concat")[0], floats(1, 3, 37, 122))
    assert shapes(report) == {"image": (1, 3, 40, 120)} and "multiples of 8" in report.findings[0].help


def test_the_size_of_the_export_is_found_from_far_away():
    graph = model("""g (float[1,1,h,w] x, float[64,1] weight) => (float[?,?] y) {
        p = MaxPool<kernel_shape = [4, 4], strides = [4, 4]>(x) f = Flatten(p) y = MatMul(f, weight) }""")
    assert shapes(check(graph, [floats(1, 1, 224, 224), floats(64, 1)]))["x"] == (1, 1, 32, 32)


def test_several_sizes_are_read_off_a_constant_target():
    graph = model(
        "g (float[b,n,8] x) => (float[?,?,?,?] y) <int64[4] t = {1, 7, 2, 4}> { y = Reshape(x, t) }"
    )
    assert shapes(check(graph, floats(2, 5, 8))) == {"x": (1, 7, 8)}


def test_a_matrix_that_is_the_wrong_way_round_is_transposed():
    graph = model("g (float[n,k] x) => (float[n,1] y) <float[3,1] w = {1, 2, 3}> { y = MatMul(x, w) }")
    assert check(graph, floats(3, 5)).findings[0].help.startswith("transpose x by (1, 0), to [5,3] (tried")


def test_states_follow_the_batch_and_a_mask_keeps_its_padding():
    graph = model(
        "g (float[b,2] x, float[b,2] h, float[b,2] c) => (float[?,6] y) { y = Concat<axis=1>(x, h, c) }"
    )
    assert shapes(check(graph, [floats(8, 2), floats(1, 2), floats(1, 2)]))["h"] == (8, 2)
    masking = model("g (int64[1,n] ids, int64[1,n] mask) => (int64[1,n] y) { y = Mul(ids, mask) }")
    assert check(masking, [[[5, 6, 0, 0, 0]], [[1, 1, 0]]]).working_inputs["mask"].tolist() == [
        [1, 1, 0, 0, 0]
    ]


def test_the_size_is_advised_behind_a_repair_of_the_dtype():
    cast, size = check(FROZEN, np.ones(5, np.float64)).findings
    assert cast.fix.outcome == "cures" and "from 5 to 6 (tried" in size.help


DECODER = model("""g (int64[1,new] input_ids, int64[1,total] attention_mask, int64[1,new] position_ids,
        float[1,past,1] past_key) => (float[1,total] y, float[1,total,1] present_key)
    <float[8] table = {1, 2, 3, 4, 5, 6, 7, 8}, int64[1] last = {2}> {
    place = Gather(table, position_ids) token = Cast<to = 1>(input_ids) sum = Add(place, token)
    key = Unsqueeze(sum, last) present_key = Concat<axis = 1>(past_key, key)
    keys = Squeeze(present_key, last) seen = Cast<to = 1>(attention_mask) y = Mul(keys, seen) }""")


def decoding(cache, positions, columns):
    positions = np.int64([positions])
    return [positions + 1, np.ones((1, columns), np.int64), positions, np.float32([cache])[..., None]]


@pytest.mark.parametrize(
    ("feeds", "said"),
    [
        (decoding([1] * 8, [8], 9), "and make position_ids go on from the cache (tried"),
        (decoding([1] * 3, range(4), 4), "feed only the tokens that are not in the cache (tried"),
        (decoding([0], range(3), 3), "change past_key.shape[1] from 1 to 0 (tried"),
    ],
)
def test_a_decoder_is_told_all_that_was_changed(feeds, said):
    assert said in check(DECODER, feeds).findings[0].help


def test_two_faults_in_a_row_are_put_right_together():
    graph = model("""g (float[n] x, float[m] z) => (float[2,3] y, float[?] w)
        <int64[2] s = {2, 3}, int64[1] t = {47}> { y = Reshape(x, s) w = Reshape(z, t) }""")
    assert shapes(check(graph, [floats(5), floats(9)])) == {"x": (6,), "z": (47,)}


def test_a_length_that_runs_only_by_broadcasting_is_no_advice():
    graph = model("g (float[n] x) => (float[5] y) <float[5] w = {1, 2, 3, 4, 5}> { y = Add(x, w) }")
    assert "from 2 to 5 (tried" in check(graph, floats(2)).findings[0].help


def test_a_size_that_works_by_chance_is_not_given_as_help():
    finding = check(*case("unique-count-frozen")).findings[0]
    assert "points.shape" not in finding.help and "may be chance" in finding.also[-1]


def test_working_inputs_are_the_users_own():
    graph = model("g (float[n] x, float[2] z) => (float[2] y) { y = Add(x, z) }")
    report = check(graph, [floats(3), floats(2)])
    report.working_inputs["z"][:] = 0
    assert report.evidence.trace["z"].tolist() == [1, 2]


def test_a_fix_that_fails_is_not_offered():
    graph = model("""g (float[n,4] x, int64[2] t) => (float[?,?] y) { y = Reshape(x, t) }""")
    feeds = [floats(0, 4), np.int64([3, 0])]  # with allowzero=1 this runs; with [3,5] nothing helps
    assert check(graph, feeds, tries=False).findings[0].fix.outcome == "untried"
    assert check(graph, feeds).findings[0].fix.outcome == "hides"
    assert check(graph, [floats(0, 4), np.int64([3, 5])], tries=False).findings[0].fix is None

    later = model("""g (float[n,4] x, int64[2] t) => (float[?] z) <int64[1] u = {7}> {
        y = Reshape(x, t) z = Reshape(y, u) }""")
    assert check(later, feeds, tries=False).findings[0].fix is not None
    assert check(later, feeds).findings[0].fix is None


def test_tries_can_be_turned_off_and_then_the_report_says_so():
    report = check(FROZEN, floats(5), tries=False)
    assert report.working_inputs is None and report.to_dict()["working_shapes"] is None
    assert "tried" not in report.findings[0].help and "other inputs were not tried" in str(report)
    assert check(FROZEN, floats(5)).to_dict()["working_shapes"] == {"x": [6]}


def test_a_healthy_model_and_a_sweep_get_no_tries(monkeypatch):
    monkeypatch.setattr(Runner, "run", lambda *_: pytest.fail("something was tried"))
    assert check(FROZEN, floats(6)).verdict == "healthy"
    assert onnxscope.sweep(FROZEN, over={"n": [5, 6, 7]}).working == [6]


def test_the_number_of_tries_is_bounded(monkeypatch):
    never = model("""g (float[n] x) => (float[?] y) <int64[1] one = {1}> {
        s = Shape(x) t = Add(s, one) y = Reshape(x, t) }""")
    runs, run = [], Runner._observed
    monkeypatch.setattr(Runner, "_observed", lambda *given, **more: runs.append(1) or run(*given, **more))
    report = check(never, floats(5), limits=onnxscope.Limits(tries=7))
    assert len(runs) == 7 and "no inputs that work were found in 7 tries" in str(report)


def test_a_try_that_never_ends_is_stopped_at_the_time_limit():
    graph = model("""g (float[n] x) => (float[2] y) <int64[1] t = {2}, bool go = {1}> {
        r = Reshape(x, t)
        y = Loop("", go, r) <body = b (int64 i, bool still, float[2] a) => (bool on, float[2] b) {
            on = Identity(still) b = Neg(a) }> }""")
    report = check(graph, floats(3), limits=onnxscope.Limits(try_seconds=1))
    assert report.working_inputs is None and "the clock stopped them after 1 second" in str(report)


def test_the_first_picture_does_not_wait_for_the_tries(monkeypatch):
    gate, run = threading.Event(), Runner._observed
    monkeypatch.setattr(Runner, "_observed", lambda *given, **more: gate.wait(60) and run(*given, **more))
    with onnxscope.debug(FROZEN, floats(5)) as debugger:
        assert debugger.current.node == "Y"
        assert 'data-verdict="fails"' in debugger.widget.banner and "tried" not in debugger.widget.banner
        gate.set()
        assert shapes(debugger.report) == {"x": (6,)}


def with_injected_fault(seed):
    """A random graph that ends in a demand which holds at its own feeds, and feeds with one size changed."""
    graph, feeds = random_graph(seed, nodes=6)
    random, last = np.random.default_rng(seed), graph.graph.node[-1].output[0]
    shape = session(graph).run([last], feeds)[0].shape
    axis = int(random.integers(len(shape)))
    op, operand, attributes = [
        ("Reshape", np.int64(shape), {}),
        ("Gather", np.int64([shape[axis] - 1]), {"axis": axis}),
        ("Concat", np.ones(shape, np.float32), {"axis": axis}),
    ][seed % 3]
    graph.graph.initializer.append(numpy_helper.from_array(operand, "demand"))
    graph.graph.node.append(helper.make_node(op, [last, "demand"], ["end"], "End", **attributes))
    del graph.graph.output[:]
    graph.graph.output.append(helper.make_tensor_value_info("end", TensorProto.FLOAT, None))
    sizes = list(feeds["x"].shape)
    sizes[seed % 3] = int(random.choice([size for size in range(15) if size != sizes[seed % 3]]))
    return graph, {"x": random.normal(size=sizes).astype(np.float32)}


def test_on_random_graphs_what_is_offered_works():
    reports = []
    with onnxscope.runtime.pool.reusing():
        for seed in range(45):
            graph, feeds = with_injected_fault(seed)
            with onnxscope.debug(graph, feeds) as debugger:
                report = debugger.report
                if report.working_inputs is not None:
                    session(graph).run(None, report.working_inputs)
                if any(finding.fix for finding in report.findings):
                    assert debugger.try_fix().outcome != "fails"
            reports += [report] * (report.verdict == "fails")
    assert len(reports) > 20
    assert sum(report.working_inputs is not None for report in reports) >= 0.8 * len(reports)
