"""Overflows of float16 are ended by small regions in float32. The reference is the float32 original."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import onnxscope
from onnxscope import cli, pitfalls
from onnxscope.model.weights import graphs_in, tensors_in
from tests.support.models import model, session

HALF, SINGLE = TensorProto.FLOAT16, TensorProto.FLOAT
ROWS = np.random.default_rng(0).standard_normal((4, 8)).astype(np.float16)


def retyped(source, types):
    made = onnx.ModelProto()
    made.CopyFrom(source)
    for tensor in tensors_in(made):
        if tensor.data_type in types:
            dtype = onnx.helper.tensor_dtype_to_np_dtype(types[tensor.data_type])
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(dtype), tensor.name))
    for graph in graphs_in(made):
        for info in (*graph.input, *graph.output, *graph.value_info):
            if not isinstance(info, str) and info.type.tensor_type.elem_type in types:
                info.type.tensor_type.elem_type = types[info.type.tensor_type.elem_type]
        for attribute in (a for node in graph.node for a in node.attribute if a.name == "to"):
            attribute.i = types.get(attribute.i, attribute.i)
    return made


def both(body, constants="", output="float[4,8] y", after="", **options):
    """The float32 original and its float16 version. In the text, `double` is float32 in both."""
    known = "float two = {2}, float eps = {0.001}, float small = {0.001}, int64[1] last = {-1}"
    header = f"g (float[4,8] x) => ({output}) <{', '.join(filter(None, [known, constants]))}>"
    source = model(f"{header} {{ {body} }} {after}", **options)
    read = {name for graph in graphs_in(source) for node in graph.node for name in node.input}
    kept = [tensor for tensor in source.graph.initializer if tensor.name in read]
    del source.graph.initializer[:]
    source.graph.initializer.extend(kept)
    original = retyped(source, {TensorProto.DOUBLE: SINGLE})
    half = retyped(source, {SINGLE: HALF, TensorProto.DOUBLE: SINGLE})
    return original, onnx.shape_inference.infer_shapes(half)


def weight(name, *shape, scale=1.0):
    numbers = np.random.default_rng(1).standard_normal(shape).astype(np.float16) * np.float16(scale)
    return f"float[{','.join(map(str, shape))}] {name} = {{{', '.join(f'{n:.8f}' for n in numbers.flat)}}}"


def assert_matches(original, repaired, x):
    """Stepping rounds after every node, where a plain run would hide an overflow."""
    [wanted] = session(original).run(None, {"x": x.astype(np.float32)})
    with onnxscope.record(repaired, {"x": x}) as trace:
        assert not trace.failures
        np.testing.assert_allclose(trace.outputs[0], wanted, atol=0.01 * np.abs(wanted).max())


def assert_no_needless_cast(repaired):
    nodes = [node for graph in graphs_in(repaired) for node in graph.node]
    casts = [node for node in nodes if node.op_type == "Cast"]
    made = {node.output[0] for node in casts}
    assert not [node.name for node in casts if node.input[0] in made]
    used = {name for node in nodes for name in node.input}
    used |= {getattr(port, "name", port) for graph in graphs_in(repaired) for port in graph.output}
    assert made <= used


@pytest.fixture
def repair(tmp_path):
    """Gives the fix and the saved model, after checks that hold for every repair."""

    def run(original, half, x):
        with onnxscope.debug(half, {"x": x}, tries=False) as debugger:
            assert debugger.report.findings[0].rule == "float16-overflow"
            trial = debugger.try_fix()
            assert (trial.outcome, debugger.report.verdict) == ("cures", "healthy")
            debugger.save_model(tmp_path / "fixed.onnx", overwrite=True)
        onnx.checker.check_model(repaired := onnx.load(tmp_path / "fixed.onnx"), full_check=True)
        assert_no_needless_cast(repaired)
        assert_matches(original, repaired, x)
        return trial.applied, repaired

    return run


RMS = "p = Pow(x, two) m = ReduceMean(p, last) v = Add(m, eps) s = Sqrt(v) i = Reciprocal(s) {} = Mul(x, i)"
# The body, its constants, the scale of the input, and the nodes that must be in float32.
KINDS = {
    "variance": (RMS.format("y"), "", 400, "P M V S"),
    "residual stream": (
        "a = Add(x, x) b = Add(a, a) c = Transpose(b) d = Transpose(c) n = LayerNormalization(d, g)"
        " y = MatMul(n, w)",
        f"{weight('g', 8)}, {weight('w', 8, 8)}",
        12000,
        "A B C D N",
    ),
    "attention scores": (
        "t = Transpose(x) q = MatMul(x, t) k = Mul(q, small) a = Softmax(k) y = MatMul(a, x)",
        "",
        200,
        "Q K",
    ),
    "exp": ("e = Exp(x) s = ReduceSum(e, last) d = Div(e, s) y = Relu(d)", "", 10, "E S D"),
    "sum": ("a = Abs(x) s = ReduceSum(a, last) m = Mul(s, small) y = Div(x, m)", "", 12000, "S M"),
    "hidden by a later node": ("a = Mul(x, x) b = Add(a, two) c = Div(x, b) y = Tanh(c)", "", 400, "A B C"),
    "cast down": (
        "u = Cast<to = 11>(x) q = Mul(u, u) d = Cast<to = 1>(q) s = Sqrt(d) y = Neg(s)",
        "",
        400,
        "U Q D S",
    ),
    "one after another": (
        "a = Mul(x, x) b = Sqrt(a) c = Neg(b) d = Abs(c) e = Neg(d) f = Abs(e) g = Mul(f, f) y = Sqrt(g)",
        "",
        400,
        "A B G Y",
    ),
    "tiny inverse": (
        "a = Mul(x, x) s = ReduceSum(a, last) i = Reciprocal(s) y = Mul(x, i)",
        "",
        900,
        "A S I Y",
    ),
    "sequence": (
        "a = Mul(x, x) q = SplitToSequence<axis = 1>(a) c = ConcatFromSequence<axis = 1>(q) y = Sqrt(c)",
        "",
        400,
        "A Q C Y",
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_region_goes_from_the_birth_to_where_values_are_small(kind, repair):
    body, constants, scale, region = KINDS[kind]
    original, half = both(body, constants)
    fix, repaired = repair(original, half, ROWS * scale)
    assert (fix.node_block_list, fix.verified, fix.caveat) == (tuple(region.split()), True, "")
    assert (repaired.graph.input, repaired.graph.output) == (half.graph.input, half.graph.output)
    assert_matches(original, repaired, ROWS * np.float16(scale * 1.2))


def test_a_value_that_would_overflow_on_slightly_larger_inputs_is_kept_too(repair):
    original, half = both(
        "a = Mul(x, x) b = Sqrt(a) k = Mul(x, rate) e = Exp(k) l = Log(e) y = Mul(b, l)",
        "float rate = {0.02}",
    )
    x = np.linspace(0, 400, 32, dtype=np.float16).reshape(4, 8)  # Exp reaches 2981, and 162755 at 600
    fix, repaired = repair(original, half, x)
    assert fix.node_block_list == ("A", "B", "E", "L")
    assert fix.checks[0].endswith("nor with their floats 1.5 times as large")
    assert_matches(original, repaired, x * np.float16(1.5))


def test_a_variance_stays_in_float32_until_its_root_is_taken(repair):
    original, half = both(RMS.format("y"))
    x = ROWS.copy()
    x[0, 0] = 260  # its square overflows, and the mean of the squares is only 8450
    fix, repaired = repair(original, half, x)
    assert fix.node_block_list == ("P", "M", "V", "S")
    assert_matches(original, repaired, x * 20)


def test_a_second_repair_on_other_inputs_adds_to_the_first(repair):
    original, half = both("a = Mul(x, x) s = Sqrt(a) n = Mul(s, nine) y = Mul(n, small)", "float nine = {9}")
    first, once = repair(original, half, ROWS * 200)
    second, _ = repair(original, once, ROWS * 8000)
    assert (first.node_block_list, second.node_block_list) == (("A", "S"), ("A", "S", "N", "Y"))


def test_a_mask_is_no_reason_for_float32(repair):
    mask = "float[8] mask = {0, 0, 0, 0, 0, -65504, -65504, -65504}"
    original, half = both(
        RMS.format("n") + " k = Mul(n, ten) a = Add(k, mask) y = Softmax(a)",
        f"{mask}, float ten = {{10}}",
    )
    assert repair(original, half, ROWS * 400)[0].node_block_list == ("P", "M", "V", "S")


def test_the_region_grows_where_rounding_at_its_end_would_spoil_the_result(repair):
    """The scores are near 10000, where float16 has steps of 8, and differ by less."""
    x = np.full((4, 8), 400, np.float16)
    original, half = both(
        "a = Mul(x, x) b = Mul(a, rate) c = Add(b, d) y = Softmax(c)",
        f"float rate = {{0.0625}}, {weight('d', 8)}",
    )
    assert repair(original, half, x)[0].node_block_list == ("A", "B", "C", "Y")


def test_an_output_that_float16_cannot_hold_becomes_float32_and_the_fix_says_so(repair):
    fix, repaired = repair(*both("y = Mul(x, x)"), ROWS * 400)
    assert repaired.graph.output[0].type.tensor_type.elem_type == SINGLE
    assert fix.caveat == "the output y is now float32, because float16 cannot hold such values"
    assert fix.changes[0] == "the output y: float16 → float32"


def test_a_contrib_node_is_widened_like_any_other(repair):
    original, half = both(
        "a = Mul(x, x) r = Unsqueeze(a, first) n = com.microsoft.SkipSimplifiedLayerNormalization(r, r, g)"
        " y = Squeeze(n, first)",
        f"{weight('g', 8)}, int64[1] first = {{0}}",
        domains=', "com.microsoft" : 1',
    )
    assert repair(original, half, ROWS * 400)[0].node_block_list == ("A", "R", "N")


BODIES = {
    "inside a branch": """y = If(yes) <
        then_branch = t () => (float[4,8] s) { a = Mul(x, x) s = Sqrt(a) },
        else_branch = e () => (float[4,8] n) { n = Neg(x) }>""",
    "into and out of a branch": """a = Mul(x, x) b = If(yes) <
        then_branch = t () => (float[4,8] s) { s = Add(a, a) },
        else_branch = e () => (float[4,8] n) { n = Abs(a) }> y = Sqrt(b)""",
    "carried around a loop": """a = Abs(x) b, all = Loop(trips, yes, a) <
        body = l (int64 i, bool c, float[4,8] h)
        => (bool d, float[4,8] g, float[4,8] r) { d = Identity(c) g = Mul(h, nine) r = Sqrt(g) }>
        s = Sqrt(b) m = ReduceMax<keepdims = 0>(all, first) y = Add(s, m)""",
    "the state of a scan": """a = ReduceMax<keepdims = 0>(x, first) t, y = Scan(a, x) <num_scan_inputs = 1,
        body = l (float[8] h, float[8] row) => (float[8] g, float[8] r) {
        q = Mul(row, row) k = Abs(h) g = Add(k, q) r = Sqrt(g) }>""",
    "out of a function": "a = own.Square(x) b = own.Square(two) s = Sqrt(a) y = Add(s, b)",
}
SQUARE = '<domain: "own", opset_import: ["" : 18]> Square (v) => (w) { w = Mul(v, v) }'


@pytest.mark.parametrize("place", BODIES)
def test_a_region_crosses_the_borders_of_bodies(place, repair):
    constants = "bool yes = {1}, int64 trips = {3}, float nine = {9}, int64[1] first = {0}"
    original, half = both(BODIES[place], constants, after=SQUARE, domains=', "own" : 1')
    fix, repaired = repair(original, half, ROWS * 400)
    assert (fix.verified, fix.node_block_list) == (True, ())  # converters cast at every border
    assert ("did not run" in fix.checks[0]) == ("branch" in place)
    assert repaired.graph.output == half.graph.output


def test_an_overflow_of_float32_is_declined():
    report = onnxscope.check(both("e = Exp(x) y = Log(e)")[1], {"x": ROWS * 100})
    [finding] = report.findings
    assert finding.fix is None
    assert finding.also[-1].endswith("cannot keep what overflows in float32: Exp E overflows float32 too")


def test_a_node_that_must_stay_float16_is_named_in_the_refusal():
    half = both("""a = Mul(x, x) q = SplitToSequence(a) r = SequenceMap(q) <
        body = m (float[1,8] u) => (float[1,8] v) { v = Sqrt(u) }> y = ConcatFromSequence<axis = 0>(r)""")[1]
    [finding] = onnxscope.check(half, {"x": ROWS * 400}).findings
    assert finding.fix is None
    assert finding.also[-1].endswith("needs values above 65504, and cannot be put in float32")


def test_random_numbers_leave_the_repair_unverified():
    half = both("a = Mul(x, x) s = Sqrt(a) r = RandomNormalLike(s) y = Add(s, r)")[1]
    fix = onnxscope.check(half, {"x": ROWS * 400}).findings[0].fix
    assert (fix.outcome, fix.verified, fix.node_block_list) == ("cures", False, ("A", "S"))
    assert fix.caveat.endswith("since RandomNormalLike R draws random numbers in float32")


def test_a_large_negative_weight_is_not_taken_for_a_mask(repair):
    original, half = both("a = Abs(x) n = Mul(a, k) y = Mul(n, small)", "float k = {-10000}")
    fix, _ = repair(original, half, np.full((4, 8), 20, np.float16))
    assert fix.changes[-1] == "in float32: Mul N and Mul Y, where values reach 200000"


def test_a_constant_that_the_converter_cut_off_leaves_the_numbers_unverified():
    half = both("a = Mul(x, most) y = Mul(a, small)", "float most = {65504}")[1]
    fix = onnxscope.check(half, {"x": ROWS}).findings[0].fix
    assert (fix.outcome, fix.verified) == ("cures", False)
    assert fix.doubts == ("most, read by Mul A, holds 65504: it may have been larger",)


def test_the_block_list_works_on_the_float32_original():
    from onnxruntime.transformers.onnx_model import OnnxModel

    def converted(blocked):
        wrapped = OnnxModel(retyped(original, {}))
        wrapped.convert_float_to_float16(False, keep_io_types=False, node_block_list=list(blocked))
        return wrapped.model

    original = both(RMS.format("n") + " k = Max(n, small) y = MatMul(k, w)", weight("w", 8, 8))[0]
    x = ROWS * 400
    fix = onnxscope.check(converted([]), {"x": x}).findings[0].fix
    assert fix.node_block_list == ("P", "M", "V", "S", "K")  # the converter leaves every Max in float32
    assert_matches(original, converted(fix.node_block_list), x)


def test_the_casts_that_a_converter_leaves_between_blocked_nodes_are_taken_out(repair):
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    original = both("a = Mul(x, x) y = Sqrt(a)")[0]
    half = OnnxModel(convert_float_to_float16(retyped(original, {}), node_block_list=["A", "Y"]))
    half.topological_sort()
    fix, _ = repair(original, half.model, ROWS * 400)
    assert (fix.changes[0], fix.node_block_list) == ("0 Casts added, 2 turned into Identity", ("A", "Y"))


def test_fix_keeps_metadata_and_external_float16_weights_and_holds_to_expected(tmp_path, capsys):
    original, half = both(
        "a = MatMul(x, w) n = LayerNormalization(a, g) y = Cast<to = 11>(n)",
        f"{weight('w', 8, 512, scale=100)}, {weight('g', 512)}",
        output="double[4,512] y",
    )
    onnx.helper.set_model_props(half, {"author": "someone"})
    onnx.save(half, tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    np.savez(tmp_path / "x.npz", x=(x := ROWS * 400))
    [wanted] = session(original).run(None, {"x": x.astype(np.float32)})

    def fix(y):
        np.savez(tmp_path / "y.npz", y=y)
        model_file, inputs, expected, out = (
            str(tmp_path / name) for name in ("model.onnx", "x.npz", "y.npz", "fixed.onnx")
        )
        cli.cli(
            ["fix", model_file, inputs, "--expected", expected, "-o", out, "--json"], standalone_mode=False
        )
        return json.loads(capsys.readouterr().out)

    assert fix(wanted * 1.1)["saved"] is None
    said = fix(wanted)
    assert (said["verdict"], said["verified"], said["node_block_list"]) == ("healthy", True, ["A", "N", "Y"])
    onnx.checker.check_model(said["saved"], full_check=True)
    saved = onnx.load(said["saved"], load_external_data=False)
    assert saved.metadata_props == half.metadata_props
    assert {(w.data_type, w.data_location) for w in saved.graph.initializer} == {(HALF, TensorProto.EXTERNAL)}


def test_the_gallerys_overflow_is_offered_a_cure():
    pitfall = pitfalls.load("float16-overflow")
    fix = onnxscope.check(pitfall.model, pitfall.inputs).findings[0].fix
    assert (fix.outcome, fix.verified) == ("cures", True)
    assert pitfall.origin in fix.node_block_list


def random_body(seed):
    """Positive values that rise past 65504 and fall again at random, with skips between them."""
    random = np.random.default_rng(seed)
    lines, powers = ["a = Abs(x) v0 = Add(a, two) v1 = Mul(v0, v0)"], [1.0, 2.0]  # of 400, about
    for at in range(2, 14):
        one, other = at - 1, int(random.integers(at))
        choices = {
            f"Sqrt(v{one})": powers[one] / 2,
            f"Add(v{one}, v{other})": max(powers[one], powers[other]),
            f"Max(v{one}, v{other})": max(powers[one], powers[other]),
            f"Mul(v{one}, v{other})": powers[one] + powers[other],
            f"Identity(v{other})": powers[other],
        }
        picked = random.choice([text for text, power in choices.items() if power <= 6])
        lines.append(f"v{at} = {picked}")
        powers.append(choices[picked])
    return " ".join([*lines, f"all = Sum({', '.join(f'v{at}' for at in range(14))}) y = Log(all)"])


@pytest.mark.parametrize("seed", range(6))
def test_random_graphs_match_their_originals_after_one_fix(seed, repair):
    original, half = both(random_body(seed))
    fix, repaired = repair(original, half, ROWS * 200)
    assert fix.verified
    assert not {"A", "V0"} & set(fix.node_block_list)
    assert_matches(original, repaired, ROWS * 260)
