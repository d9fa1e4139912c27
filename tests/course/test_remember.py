"""What each lesson says to remember, held against plain ONNX Runtime. A test's number is its lesson's."""

import importlib.util
import warnings

import numpy as np
import onnx
import pytest

import onnxscope
from onnxscope import pitfalls
from tests.support.models import floats, model, session


def run(text, **feeds):
    return session(model(text)).run(None, feeds)[0]


def plain(path, feeds):
    return session(str(path)).run(None, feeds)[0]


def fails(path, feeds):
    """The runtime's message, or nothing."""
    runner = session(str(path))
    try:
        runner.run(None, feeds)
    except Exception as error:
        return str(error)
    return ""


def reshape(x, target, allowzero=0):
    text = f"g (float[?,?] x, int64[?] s) => (float[] y) {{ y = Reshape<allowzero = {allowzero}>(x, s) }}"
    return run(text, x=x, s=np.array(target)).shape


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


def test_1_no_bound_of_a_slice_is_out_of_range():
    sliced = session(model("g (float[6] x, int64[1] a, int64[1] b) => (float[?] y) { y = Slice(x, a, b) }"))
    bounds = [-(2**63), -99, -7, -6, -2, 0, 3, 6, 99, 2**63 - 1]
    for a in bounds:
        for b in bounds:
            [y] = sliced.run(None, {"x": floats(6), "a": np.array([a]), "b": np.array([b])})
            assert y.tolist() == [1, 2, 3, 4, 5, 6][a:b]


def test_1_the_error_names_another_node_than_the_birth_and_a_clamp_holds_at_the_edges():
    crop = pitfalls.load("empty-crop")
    assert "Conv node" in fails(crop.model, crop.inputs) and "Slice" not in fails(crop.model, crop.inputs)
    for edge in (-99, -1, 0, 12, 13, 16, 99):
        assert plain(crop.fixed_model, crop.inputs | {"pos": np.array([edge, edge])}).shape[2:] == (16, 16)


def test_2_a_zero_copies_the_axis_and_the_error_shows_the_copy():
    assert reshape(zeros(2, 6), [0, 3, 2]) == (2, 3, 2)
    assert reshape(zeros(0, 8), [1, 0, 8], allowzero=1) == (1, 0, 8)
    with pytest.raises(Exception, match=r"requested shape:\{1,8,8\}"):
        reshape(zeros(0, 8), [1, 0, 8])


@pytest.mark.parametrize(("op", "nothing"), [("Sum", 0), ("Min", np.inf), ("Max", -np.inf)])
def test_3_only_a_reduction_over_the_empty_axis_hides_it(op, nothing):
    text = f"g (float[?,2] x, int64[1] a) => (float[?] y) {{ y = Reduce{op}<keepdims = 0>(x, a) }}"
    assert run(text, x=zeros(0, 2), a=np.array([0])).tolist() == [nothing] * 2
    assert run(text, x=zeros(0, 2), a=np.array([1])).shape == (0,)


def test_3_selecting_nothing_spoils_one_model_and_an_empty_cache_does_not_spoil_another():
    camera, decoder = pitfalls.load("no-detections"), pitfalls.load("harmless-empties")
    assert np.isinf(plain(camera.model, camera.inputs)).all()
    result = plain(decoder.model, decoder.inputs)
    assert decoder.inputs["cache"].size == 0 and result.size and np.isfinite(result).all()


def test_4_a_minus_one_takes_only_a_count_that_divides():
    assert reshape(zeros(3, 64), [1, -1]) == (1, 192)
    assert reshape(zeros(3, 64), [2, -1]) == (2, 96)
    with pytest.raises(Exception, match="cannot be reshaped"):
        reshape(zeros(3, 64), [5, -1])


def test_4_both_exports_pass_on_their_example_only():
    batch, branch = pitfalls.load("frozen-batch"), pitfalls.load("frozen-branch")
    assert not fails(batch.model, batch.good_inputs) and "Gemm node" in fails(batch.model, batch.inputs)
    assert np.isfinite(plain(branch.model, branch.good_inputs)).all()
    assert np.isnan(plain(branch.model, branch.inputs)).all()


@pytest.mark.parametrize("name", ["frozen-batch", "frozen-branch"])
def test_4_the_tracer_warns_of_the_frozen_line(name, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    pitfall = pitfalls.load(name)
    spec = importlib.util.spec_from_file_location("faulty", pitfall.model.with_name("faulty.py"))
    code = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(code)
    [net] = [each for each in vars(code).values() if isinstance(each, type)]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.jit.trace(net(), tuple(map(torch.from_numpy, pitfall.good_inputs.values())), check_trace=False)
    assert [each.lineno for each in caught if each.category is torch.jit.TracerWarning] == [12]


def test_5_windows_have_a_smallest_input_and_padding_reaches_it():
    spotter = pitfalls.load("short-input")
    works = [n for n in range(30, 38) if not fails(spotter.model, {"wave": zeros(1, 1, n)})]
    assert works == [34, 35, 36, 37] and not fails(spotter.fixed_model, {"wave": zeros(1, 1, 1)})


def test_5_a_stride_rounds_and_the_other_path_knows_the_size():
    unet = pitfalls.load("odd-skip")
    for path, widths in [(unet.model, [24, 26]), (unet.fixed_model, [24, 25, 26, 27])]:
        assert [n for n in range(24, 28) if not fails(path, {"image": zeros(1, 3, 16, n)})] == widths


def test_6_the_round_number_stays_and_the_limit_is_exact():
    table = pitfalls.load("position-table").model
    assert not fails(table, {"tokens": zeros(1, 16, dtype=int)})
    for length in (17, 20, 40):
        assert f"16 by {length}" in fails(table, {"tokens": zeros(1, length, dtype=int)})


def test_6_a_trip_too_many_fails_in_the_last_iteration_and_exactly_on_a_boundary():
    streamer = pitfalls.load("late-iteration")
    [name] = streamer.inputs
    assert [n for n in (63, 64, 65) if fails(streamer.model, {name: zeros(1, 1, n)})] == [64]
    with onnxscope.record(streamer.model, streamer.inputs) as trace:
        assert trace.failures[0].frame.iteration == 64 // 16


def test_7_float16_overflows_where_each_result_is_stored_in_it():
    tagger = pitfalls.load("float16-overflow")
    assert np.isfinite(plain(tagger.model, tagger.inputs)).all()
    with onnxscope.record(tagger.model, tagger.inputs) as trace:
        assert np.isnan(trace.outputs[0]).all()


@pytest.mark.parametrize(
    ("node", "fits", "too_large"), [("Mul(x, x)", 255, 256), ("Exp(x)", 11, 12), ("Add(x, x)", 32000, 33000)]
)
def test_7_squares_sums_and_exponentials_overflow(node, fits, too_large):
    for kind, dtype, finite in [("float16", np.float16, [True, False]), ("float", np.float32, [True, True])]:
        y = run(f"g ({kind}[2] x) => ({kind}[2] y) {{ y = {node} }}", x=np.array([fits, too_large], dtype))
        assert np.isfinite(y).tolist() == finite


@pytest.mark.parametrize(("op", "number"), [("Sub", np.inf), ("Div", 0)])
def test_7_a_nan_comes_with_an_inf_before_it_or_without(op, number):
    assert np.isnan(run(f"g (float[1] x) => (float[1] y) {{ y = {op}(x, x) }}", x=np.float32([number])))


def test_8_a_note_marks_the_exporters_huge_bound_and_none_marks_the_browsers_fault():
    denoiser, halver = pitfalls.load("pad-int32"), pitfalls.browser_case("same-padding")
    tensors = [
        each.t for node in onnx.load(denoiser.model).graph.node for each in node.attribute if each.t.dims
    ]
    assert any(-(2**63 - 1) in onnx.numpy_helper.to_array(each) for each in tensors)
    report = onnxscope.check(denoiser.model, denoiser.inputs)
    assert report.verdict == "healthy"
    assert [each.rule for each in report.with_notes().findings] == ["int32-slice-bound"]
    assert not onnxscope.check(halver.model, halver.inputs).with_notes().findings


def test_10_sizes_needs_no_input_and_agrees_with_the_runtime():
    mixer = pitfalls.load("patch-windows").model
    sizes, widths = onnxscope.sizes(mixer, tries=False), range(15, 34)
    works = [n for n in widths if not fails(mixer, {"image": zeros(1, 3, 48, n)})]
    assert works == [24, 25, 26, 27, 32, 33]
    assert [n for n in widths if sizes.accepts({"image": (1, 3, 48, n)})] == works


def test_11_a_healthy_model_is_right_at_the_size_of_its_example_only():
    encoder = pitfalls.load("frozen-divisor")
    assert onnxscope.check(encoder.model, encoder.inputs).verdict == "healthy"
    assert not np.allclose(plain(encoder.model, encoder.inputs), encoder.expected["embedding"], atol=0.1)
    both = [plain(path, encoder.good_inputs) for path in (encoder.model, encoder.fixed_model)]
    assert np.allclose(*both, atol=1e-6)


@pytest.mark.parametrize(("op", "kind"), [("Relu", "float[2]"), ("ArgMax", "int64[1]")])
def test_11_a_later_node_can_hide_a_difference(op, kind):
    text = f"g (float[2] x) => ({kind} y) {{ y = {op}(x) }}"
    assert run(text, x=np.float32([-1, 3])).tolist() == run(text, x=np.float32([-5, 3])).tolist()


def test_12_a_new_declaration_leaves_the_constants():
    tagger = pitfalls.load("static-export")
    declared = onnx.load(tagger.model)
    declared.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "length"
    with pytest.raises(Exception, match=r"requested shape:\{1,4,4,2\}"):
        session(declared, stepwise=True).run(None, tagger.inputs)
    with pytest.raises(Exception, match="cannot be reshaped"):
        session(declared).run(None, tagger.inputs)


def test_12_a_repair_can_run_with_wrong_numbers_and_then_has_a_doubt():
    exercise = pitfalls.exercise("repaired-score")
    with onnxscope.debug(exercise.model, exercise.inputs) as dbg:
        trial = dbg.try_fix()
        [result], [expected] = dbg.trace.outputs, exercise.expected.values()
    assert "doubt" in str(trial) and not trial.applied.verified
    assert result.shape == expected.shape and not np.allclose(result, expected, atol=1e-3)


def decoding(tokens, first, past):
    mask = np.ones((1, past.shape[1] + len(tokens)), int)
    positions = first + np.arange(len(tokens))[None]
    return {"input_ids": np.array([tokens]), "position_ids": positions, "attention_mask": mask, "past": past}


def test_13_a_call_with_a_cache_gives_the_logits_of_one_call_if_its_position_goes_on():
    path = pitfalls.load("decoder-cache").model
    _, past = session(str(path)).run(None, decoding([5, 9, 20], 0, zeros(1, 0, 8)))
    whole = plain(path, decoding([5, 9, 20, 23], 0, zeros(1, 0, 8)))[:, -1:]
    assert np.allclose(plain(path, decoding([23], 3, past)), whole, atol=1e-5)
    assert not np.allclose(plain(path, decoding([23], 2, past)), whole, atol=0.1)
    assert "3 by 4" in fails(path, decoding([23], 3, past) | {"attention_mask": np.ones((1, 3), int)})
    assert [n for n in (11, 12) if fails(path, decoding([1], n, zeros(1, n, 8)))] == [12]


def test_14_one_large_number_coarsens_all_that_share_its_scale():
    text = """g (float[?] x) => (float[?] y) {
        q, scale, zero = DynamicQuantizeLinear(x) y = DequantizeLinear(q, scale, zero) }"""
    small = np.linspace(0, 1, 50, dtype=np.float32)
    assert len(set(run(text, x=small))) == 50
    assert set(run(text, x=np.append(small, np.float32(255)))[:50]) == {0, 1}


def test_14_a_quantized_model_runs_and_is_useless_until_one_layer_stays_in_float(tmp_path):
    network = pitfalls.load("outlier-channel")
    exact = plain(network.model, network.inputs)
    from onnxruntime.quantization import quantize_dynamic

    def error(*in_float):
        quantize_dynamic(onnx.load(network.model), tmp_path / "int8.onnx", nodes_to_exclude=list(in_float))
        return np.linalg.norm(plain(tmp_path / "int8.onnx", network.inputs) - exact) / np.linalg.norm(exact)

    assert error() > 0.3 and error("/mix/MatMul") < 0.02
    assert error("/stem/MatMul", "/down/MatMul", "/head/MatMul") > 0.3
