"""Each exercise accepts what a run of its model shows and nothing else, and its hints are true."""

import itertools
import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onnxscope
from onnxscope import pitfalls
from onnxscope.pitfalls.exercises import QUESTIONS
from tests.support.exercises import ANSWERS

ROOT = Path(__file__).resolve().parents[2]


def reply(name, answer):
    return pitfalls.exercise(name).check(answer)


def accepted(name, candidates):
    check = pitfalls.exercise(name).check
    return [answer for answer in candidates if check(answer).correct]


def recording(name, **options):
    exercise = pitfalls.exercise(name)
    return onnxscope.record(exercise.model, exercise.inputs, **options)


def runner(path, *values, fed=None):
    """A function from feeds to these inner values, or to None if the run fails. `fed` becomes an input."""
    model = onnx.load(path)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in values)
    if fed:
        [node] = [node for node in model.graph.node if fed in node.output]
        model.graph.node.remove(node)
        model.graph.input.append(onnx.helper.make_tensor_value_info(fed, onnx.TensorProto.INT64, [None]))
    pitfalls.session(path)  # turns telemetry off before the import
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    state = onnxruntime.capi.onnxruntime_pybind11_state

    def run(**feeds):
        try:
            return session.run(values or None, feeds)
        except (state.Fail, state.InvalidArgument, state.RuntimeException):
            return None

    return run


def zeros(*shape):
    return np.zeros(shape, np.float32)


@pytest.mark.parametrize("name", QUESTIONS)
def test_the_right_answer_is_correct_and_each_slip_has_a_hint_of_its_own(name):
    right, *slips = ANSWERS[name]
    assert str(reply(name, right)).startswith("Correct. ")
    hints = [str(reply(name, answer)) for answer in slips]
    assert len(set(hints)) == len(hints) >= 2
    assert all(hint.startswith("Not yet. ") and "such as" not in hint for hint in hints)
    assert not reply(name, QUESTIONS[name].example).correct
    assert str(reply(name, None)).startswith("Not answered yet. Give ")


SCALARS = st.integers() | st.integers(-9, 130) | st.floats() | st.text(max_size=8) | st.booleans()


@settings(max_examples=100, derandomize=True, deadline=None)
@given(SCALARS | st.lists(SCALARS, max_size=4) | st.lists(st.integers(-2, 9), min_size=2, max_size=4))
def test_any_answer_gets_a_sentence(answer):
    for name in QUESTIONS:
        assert pitfalls.Exercise(name, None, {}, None, None).check(answer).text.endswith((".", "?"))


def test_an_answer_may_be_written_as_the_debugger_shows_it():
    assert reply("first-difference", " Div /level/Div ").correct
    assert reply("silent-copy", (1, 0, 6, 6)).correct and reply("crop-size", np.array([14, 15])).correct
    assert reply("best-box", np.int64(9)).correct and reply("best-box", 9.0).correct
    assert reply("best-box", 0.27).text.startswith("That is not a whole number. Give the index of a box")
    assert reply("crop-size", [14]).text == "Give two whole numbers, such as `[5, 7]`."


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(ValueError, match=r"no exercise named 'best_box'. Did you mean 'best-box'\?"):
        pitfalls.exercise("best_box")


@pytest.mark.parametrize("name", ["unread-frames", "narrowed-number", "first-difference"])
def test_each_node_of_the_model_has_a_reply(name):
    unknown = reply(name, "/nowhere")
    nodes = onnx.load(pitfalls.exercise(name).model).graph.node
    assert [
        node.name for node in nodes if node.op_type != "Constant" and reply(name, node.name) == unknown
    ] == []


def test_window_column():
    with recording("window-column") as trace:
        rows, window = trace["/Slice_output_0"], trace["/Slice_1_output_0"]
    seen = [left for left in range(64) if np.array_equal(rows[..., left : left + 16], window)]
    assert accepted("window-column", range(-70, 70)) == seen


def test_crop_size():
    exercise = pitfalls.exercise("crop-size")
    run = runner(exercise.model)
    for position in itertools.product([-20, -19, -18, -5, -4, 0, 13, 14, 15, 16], repeat=2):
        outputs = run(image=exercise.inputs["image"], pos=np.array(position))
        feedback = exercise.check(position)
        assert feedback.correct == bool(outputs and outputs[0].shape[2:] == (8, 4))
        hint = "{} rows and {} columns".format(*outputs[0].shape[2:]) if outputs else "fails"
        assert feedback.correct or hint in feedback.text


def test_silent_copy():
    with recording("silent-copy") as trace:
        reshapes = [step for step in trace.steps if step.op == "Reshape"]
        pairs = [(trace[step.inputs[1].name].tolist(), list(step.outputs[0].shape)) for step in reshapes]
    assert len(pairs) == 3
    assert [(target, shape) for target, shape in pairs if target != shape] == [([1, 0, 0, 6], [1, 0, 6, 6])]
    assert accepted("silent-copy", itertools.chain(*pairs)) == [[1, 0, 6, 6]]


def test_reshape_target():
    run = runner(pitfalls.exercise("reshape-target").model, "/Reshape_output_0", fed="/Concat_output_0")

    def works(target, words):
        outputs = run(tokens=np.ones((1, words), np.int64), **{"/Concat_output_0": np.array(target)})
        return outputs and outputs[0].shape == (1, words - 1, 8)

    targets = list(itertools.product([-2, -1, 0, 1, 4, 8], repeat=3))
    seen = [target for target in targets if all(works(target, words) for words in (1, 2, 5))]
    assert accepted("reshape-target", targets) == seen == [(1, -1, 8)]
    assert "copies axis 1 of the data, which is 8" in reply("reshape-target", [1, 0, 8]).text


def test_best_box():
    with recording("best-box") as trace:
        scores = trace["/Reshape_output_0"]
    assert accepted("best-box", range(-1, 17)) == [scores.argmax()]
    assert np.sort(scores)[-2] < 0.05 and f"{scores.max():.2f}" in reply("best-box", 9).text


def test_shortest_cache():
    exercise = pitfalls.exercise("shortest-cache")
    run = runner(exercise.model, "slice_1")
    filled = [n for n in range(8) if run(token=exercise.inputs["token"], cache=zeros(1, n, 8))[0].size]
    assert accepted("shortest-cache", range(-1, 8)) == filled[:1]


def test_shared_norm():
    with recording("shared-norm") as trace:
        assert reply("shared-norm", trace["/Add_output_0"].item()).correct
        assert "gets divided" in reply("shared-norm", trace["/Reshape_output_0"].max()).text
        assert "largest result" in reply("shared-norm", trace["/Div_output_0"].max()).text


def test_unread_frames():
    exercise = pitfalls.exercise("unread-frames")
    with recording("unread-frames") as trace:
        lengths = {step.node: step.inputs[0].shape[2] for step in trace.steps}
    unread = []
    for node in onnx.load(exercise.model).graph.node[:5]:
        attributes = {attribute.name: attribute.ints for attribute in node.attribute}
        if (lengths[node.name] - attributes["kernel_shape"][0]) % attributes["strides"][0]:
            unread.append(node.name)
    assert accepted("unread-frames", lengths) == unread
    assert list(lengths.values()) == [108, 52, 25, 7, 3, 2]  # the hints quote these


def test_two_frames():
    run = runner(pitfalls.exercise("two-frames").model, "conv1d_2")
    frames = {n: made[0].shape[2] if (made := run(wave=zeros(1, 1, n))) else 0 for n in range(1, 60)}
    assert accepted("two-frames", frames) == [min(n for n in frames if frames[n] == 2)]
    for samples, count in frames.items():
        hint = {0: "fails", 1: "one frame"}.get(count, f"{count} frames")
        assert samples == 38 or hint in reply("two-frames", samples).text


def test_silent_chunk():
    with recording("silent-chunk") as trace:
        chunks = [trace["/Slice_2_output_0", iteration] for iteration in range(10)]
    assert accepted("silent-chunk", range(-1, 120)) == [
        i for i, chunk in enumerate(chunks) if not chunk.any()
    ]
    assert chunks[9].size < 16


def test_clip_length():
    model = pitfalls.exercise("clip-length").model
    for samples, hint in [(112, "seven full chunks"), (32, "fails in iteration 2")]:
        with onnxscope.record(model, dims={"samples": samples}) as trace:
            assert trace.failures[0].path[0].iteration == samples // 16
        assert hint in reply("clip-length", samples).text
    run = runner(model)
    for samples in range(1, 130):
        assert bool(run(wave=zeros(1, 1, samples))) == ("works" in reply("clip-length", samples).text)


def test_loud_band():
    with recording("loud-band") as trace:
        assert np.argwhere(np.isinf(trace["/Pow_output_0"])).tolist() == [[0, 3, 11], [0, 3, 12]]
        assert np.isnan(trace["logits"]).all()
    assert accepted("loud-band", range(-1, 16)) == [3]


def test_quieter_clip():
    exercise = pitfalls.exercise("quieter-clip")
    for divisor in (2, 3):
        with onnxscope.record(exercise.model, {"wave": exercise.inputs["wave"] / divisor}) as trace:
            assert np.isfinite(trace["logits"]).all() == exercise.check(divisor).correct
    assert accepted("quieter-clip", range(-1, 9)) == [3]


def test_narrowed_number():
    with recording("narrowed-number") as wide, recording("narrowed-number", runtime="int32") as narrow:
        differing = [
            step.node
            for step in wide.steps
            if step.op != "Constant"
            and not np.array_equal(wide[step.outputs[0].name], narrow[step.outputs[0].name])
        ]
        assert accepted("narrowed-number", [step.node for step in wide.steps]) == differing[:1]
        assert "/Mod" in differing and narrow["/Mul_output_0"].max() == -1640531535


def test_slice_end():
    exercise = pitfalls.exercise("slice-end")
    with onnxscope.debug(exercise.model, exercise.inputs, runtime="int32", tries=False) as dbg:
        for end, hint in [(-6, "works"), (-5, "depends"), (-4, "keeps 3 of"), (-1, "keeps 0 of")]:
            dbg.set_value("/Constant_5_output_0", [end])
            assert len(dbg.trace["/Slice_output_0"]) == min(4, -1 - end)
            assert hint in exercise.check(end).text
    assert accepted("slice-end", range(-9, 9)) == [-5]


def test_ten_columns():
    run = runner(pitfalls.exercise("ten-columns").model, "/context/Conv_output_0")
    columns = {n: made[0].shape[3] if (made := run(image=zeros(1, 3, 48, n))) else 0 for n in range(1, 100)}
    assert accepted("ten-columns", columns) == [min(n for n in columns if columns[n] >= 10)]
    for width, count in columns.items():
        assert width == 72 or (f" {count}" if count else "fails") in reply("ten-columns", width).text


def test_first_difference():
    layers = pitfalls.exercise("first-difference").activations
    with recording("first-difference") as trace:
        last = {step.node.split("/")[1]: step for step in trace.steps}
        agrees = {
            step.node: np.allclose(trace[step.outputs[0].name], layers[layer], atol=1e-5)
            for layer, step in last.items()
        }
        assert f"{trace['/level/Constant_output_0']:.2f}" in reply("first-difference", "/level/Div").text
    assert list(agrees.values()) == [True, True, False, False, False, False]
    assert accepted("first-difference", agrees) == [list(agrees)[2]]


def test_repaired_score():
    exercise = pitfalls.exercise("repaired-score")
    assert exercise.check(exercise.expected["tags"].max()).correct
    with onnxscope.debug(exercise.model, exercise.inputs) as dbg:
        [doubt] = dbg.try_fix().applied.doubts
        assert "node_mul has the constant 0.25" in doubt
        constant = dbg.goto("node_mul").inputs[1].name
        assert "automatic repair alone" in exercise.check(dbg.trace["tags"].max()).text
        for value, hint in [(7, "set the constant to the length"), (0.1429, "PyTorch gives the same")]:
            dbg.set_value(constant, np.float32(value))
            assert hint in exercise.check(dbg.trace["tags"].max()).text


def test_attended_token():
    run = runner(pitfalls.exercise("attended-token").model, "logits", "present", "/Softmax_output_0")
    token, past = 20, zeros(1, 0, 8)
    for position in range(7):
        logits, past, weights = run(
            input_ids=np.array([[token]]),
            position_ids=np.array([[position]]),
            attention_mask=np.ones((1, position + 1), np.int64),
            past=past,
        )
        token = logits.argmax()
    assert accepted("attended-token", range(-1, 9)) == [weights.argmax()]
    for position, weight in enumerate(weights.ravel()):
        assert (weight < 0.1) == ("below 0.1" in reply("attended-token", position).text)


def test_large_channel():
    with recording("large-channel") as trace:
        peaks = np.abs(trace["/norm/LayerNormalization_output_0"]).max(axis=(0, 1))
    assert accepted("large-channel", range(-1, 24)) == np.flatnonzero(peaks > 4).tolist()


def test_with_pytorch_the_report_is_the_one_that_the_lesson_quotes():
    torch = pytest.importorskip("torch")
    pitfall = pitfalls.load("frozen-divisor")
    torch.manual_seed(0)
    module = runpy.run_path(pitfall.model.with_name("faulty.py"))["SpeakerEncoder"]().eval()
    [finding] = onnxscope.check(pitfall.model, pitfall.inputs, reference=module).findings
    assert (finding.module, finding.lesson) == ("pool", pitfall.lesson)
    lesson = (ROOT / "notebooks" / pitfall.lesson).read_text(encoding="utf-8")
    assert [line for line in finding.cause[:3] if line not in lesson] == []
