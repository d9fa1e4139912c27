"""Another ONNX file as the reference. No name of one file is ever a name of the other, unless to mislead."""

import re
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx import numpy_helper

import onnxscope
from onnxscope import OnnxscopeError

RNG = np.random.default_rng(0)
X = RNG.standard_normal((4, 8)).astype("f")
W, V, B, C, G = (RNG.standard_normal(shape).astype("f") for shape in [(8, 8), (8, 8), 8, 8, 8])
NOISE = RNG.standard_normal((8, 8)).astype("f")
WEIGHTS = {"w": W / 2, "v": V / 2, "b": B, "c": C, "g": G, "wt": W.T / 2, "noisy": (W + NOISE) / 2}
NUMBERS = {"half": 0.5, "one": 1, "root": 2**0.5, "eps": 1e-5, "two": 2, "six": 6, "zero": 0, "three": 3}
WEIGHTS |= {name: np.float32(number) for name, number in NUMBERS.items()}


def model(body, takes="float[N, 8] x", gives="float[N, 8] y", opset=20, **weights):
    """Each node is named after its first result, in capitals."""
    body = re.sub(r"(^|;)\s*(\w+)(?=[\w, ]*=)", lambda found: f"\n[{found[2].upper()}] {found[2]}", body)
    imports = f'["" : {opset}, "com.microsoft" : 1]'
    made = onnx.parser.parse_model(
        f"<ir_version: 10, opset_import: {imports}> g ({takes}) => ({gives}) {{{body}}}"
    )
    for name, array in (WEIGHTS | weights).items():
        if re.search(rf"[(,] ?{name}[,)]", body):
            made.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return made


def renamed(proto):
    """Every inner name becomes that of another value, as when an exporter counts from another start."""
    graph = proto.graph
    inner = [
        name for node in graph.node for name in node.output if name not in [o.name for o in graph.output]
    ]
    names = dict(zip(inner, inner[1:] + inner[:1], strict=True))
    for node in graph.node:
        node.input[:], node.output[:] = (
            [names.get(n, n) for n in side] for side in (node.input, node.output)
        )
        node.name = f"old_{node.name}"
    return proto


def finding(new, old, inputs=X):
    (found,) = onnxscope.check(new, inputs, reference=old).findings
    return found


def told(found):
    return "\n".join(found.cause)


LAYERS = "m = MatMul(x, w); a = Add(m, b); r = Relu(a); n = MatMul(r, v); y = Add(n, c)"
FUSED = "a = Gemm<transB = 1>(x, wt, b); r = Relu(a); y = Gemm(r, v, c)"
GELU = "m = MatMul(x, w); r = Gelu(m); y = MatMul(r, v)"
ERF = (
    "m = MatMul(x, w); d = Div(m, root); e = Erf(d); p = Add(e, one); q = Mul(m, p); r = Mul(q, half);"
    "y = MatMul(r, v)"
)
NORM = "m = MatMul(x, w); r = LayerNormalization(m, g, b); y = MatMul(r, v)"
SPELLED = (
    "m = MatMul(x, w); u = ReduceMean<axes = [-1]>(m); d = Sub(m, u); p = Mul(d, d);"
    "s = ReduceMean<axes = [-1]>(p); e = Add(s, eps); q = Sqrt(e); k = Div(d, q); t = Mul(k, g); "
    "r = Add(t, b); y = MatMul(r, v)"
)
SCORES = "q = MatMul(x, w); k = MatMul(x, v); t = Transpose(k); {}; p = Softmax(s); y = MatMul(p, x)"
SCALED_FIRST = SCORES.format("h = Mul(q, half); j = Mul(t, half); s = MatMul(h, j)")
SCALED_LAST = SCORES.format("h = Mul(q, quarter); s = MatMul(h, t)")
CLIP = "m = MatMul(x, w); r = Clip(m, zero, three); y = MatMul(r, v)"
SOFT = "m = MatMul(x, w); r = Softmax<axis = 1>(m); y = MatMul(r, v)"
MOVED = "s = Reshape(x, cube); t = Transpose<perm = [0, 2, 1]>(s); u = Reshape(t, flat); y = MatMul(u, v)"
RESIDUAL = "m = MatMul(x, w); r = Tanh(m); s = Add(r, x); y = MatMul(s, v)"
MORE = {"quarter": np.float32(0.25), "cube": np.array([4, 2, 4]), "flat": np.array([4, 8])}


def pair_of(new, old):
    made = (model(text, opset=17 if "ReduceMean" in text else 20, **MORE) for text in (new, old))
    return next(made), renamed(next(made))


@pytest.mark.parametrize(
    ("new", "old"), [(LAYERS, FUSED), (ERF, GELU), (NORM, SPELLED), (SCALED_FIRST, SCALED_LAST)]
)
def test_other_forms_of_the_same_agree(new, old):
    new, old = pair_of(new, old)
    assert onnxscope.check(new, X, reference=old).verdict == "healthy"
    compared = onnxscope.compare(new, old, X)
    assert compared.first is None
    assert str(compared).splitlines()[0].endswith("the outputs agree")


CHANGES = {
    "operator": (
        LAYERS.replace("Relu", "Tanh"),
        LAYERS,
        "R",
        "its operator is Tanh, where the reference has Relu",
    ),
    "weight": (LAYERS.replace("x, w", "x, noisy"), LAYERS, "M", "its weight noisy is"),
    "two weights": (
        LAYERS.replace("x, w", "x, noisy").replace("m, b", "m, g"),
        LAYERS,
        "M",
        "its weight noisy",
    ),
    "transposed": (LAYERS.replace("x, w", "x, wt"), LAYERS, "M", "is the transpose of that in the reference"),
    "attribute": (SOFT.replace("axis = 1", "axis = 0"), SOFT, "R", "axis is 0, and in the reference 1"),
    "constant": (CLIP.replace("three", "one"), CLIP, "R", "its constant one is 1, and in the reference 3"),
    "weight, fused there": (LAYERS.replace("x, w", "x, noisy"), FUSED, "M", "its weight noisy"),
    "bias, fused there": (LAYERS.replace("m, b", "m, g"), FUSED, "A", "its weight g"),
    "bias, fused here": (FUSED.replace("wt, b", "wt, g"), LAYERS, "A", "its weight g"),
    "activation for many": (GELU.replace("Gelu", "Relu"), ERF, "R", "the reference has 5 nodes (Div, Erf"),
    "many for activation": (ERF, GELU.replace("Gelu", "Relu"), "E", "this file has 5 nodes"),
    "one of many": (ERF.replace("Erf", "Tanh"), GELU, "E", "the reference has Gelu old_R"),
    "a constant of many": (ERF.replace("q, half", "q, two"), GELU, "R", "it is one of 5 nodes"),
    "gain, spelled out": (SPELLED.replace("k, g", "k, c"), NORM, "T", "its weight c"),
    "scaled elsewhere": (SCALED_FIRST.replace("x, v", "x, noisy"), SCALED_LAST, "K", "its weight noisy"),
    "inserted": (GELU, "m = MatMul(x, w); y = MatMul(m, v)", "R", "only this file has Gelu R"),
    "missing": ("m = MatMul(x, w); y = MatMul(m, v)", GELU, "Y", "has Gelu old_R before it"),
    "missing at the end": (
        "m = MatMul(x, w); y = MatMul(m, v)",
        "m = MatMul(x, w); n = MatMul(m, v); y = Tanh(n)",
        "Y",
        "has Tanh old_Y after it",
    ),
    "no residual": (
        "m = MatMul(x, w); r = Tanh(m); y = MatMul(r, v)",
        RESIDUAL,
        "Y",
        "has Add old_S before it",
    ),
    "wired wrongly": (
        RESIDUAL.replace("r, x", "r, m"),
        RESIDUAL,
        "S",
        "its input 1 is m, where the reference reads what is x",
    ),
    "perm": (
        MOVED.replace("[0, 2, 1]", "[2, 0, 1]"),
        MOVED,
        "T",
        "perm is [2,0,1], and in the reference [0,2,1]",
    ),
    "computed constant": (
        "k = Cos(b); m = MatMul(x, w); r = Mul(m, k); y = MatMul(r, v)",
        "k = Sin(b); m = MatMul(x, w); r = Mul(m, k); y = MatMul(r, v)",
        "K",
        "its operator is Cos",
    ),
}


@pytest.mark.parametrize(("new", "old", "node", "words"), CHANGES.values(), ids=CHANGES)
def test_the_changed_node_is_named_with_what_differs(new, old, node, words):
    found = finding(*pair_of(new, old))
    assert (found.rule, found.origin and found.origin.node) == ("wrong-numbers", node), found
    assert words in told(found)


def test_another_layout_after_the_origin_is_no_difference_in_shape():
    text = (
        "r = {}(x); s = Reshape(r, cube); t = Transpose<perm = {}>(s); y = ReduceMax<keepdims = 0>(t, axis)"
    )
    forms = (("Tanh", "[0, 2, 1]", 1), ("Erf", "[2, 0, 1]", 0))
    new, old = (
        model(text.format(op, perm), gives="float[4, 2] y", axis=[axis], **MORE) for op, perm, axis in forms
    )
    compared = onnxscope.compare(new, old, X)
    assert compared.first.node == "R"
    assert {entry.kind for entry in compared.differences} == {"value"}


def convolutions(weight, gain):
    rng = np.random.default_rng(1)
    image, mean = rng.standard_normal((1, 3, 6, 6)).astype("f"), rng.standard_normal(4).astype("f")
    kernel, scale = rng.standard_normal((4, 3, 3, 3)).astype("f"), rng.uniform(1, 2, 4).astype("f")
    ends = {"takes": "float[1, 3, 6, 6] x", "gives": "float[1, 4, 4, 4] y"}
    factor = scale / np.sqrt(np.float32(1 + 1e-5))
    old = model(
        "a = Conv(x, k, s); y = Tanh(a)", k=kernel * factor[:, None, None, None], s=-mean * factor, **ends
    )
    parts = {"k": kernel + weight, "s": scale * gain, "o": mean * 0, "u": mean, "d": mean * 0 + 1}
    return (
        model("a = Conv(x, k); n = BatchNormalization(a, s, o, u, d); y = Tanh(n)", **parts, **ends),
        old,
        image / 9,
    )


@pytest.mark.parametrize(("weight", "gain", "node"), [(0.5, 1, "A"), (0, 2, "N")])
def test_a_folded_normalization_is_told_from_its_convolution(weight, gain, node):
    assert finding(*convolutions(weight, gain)).origin.node == node


def test_a_small_difference_is_followed_back_from_where_it_has_grown():
    text = "m = MatMul(x, w); r = Mul(m, k); s = Div(r, tiny); t = Sin(s); y = Add(t, x)"
    tiny = np.float32(1e-2)
    found = finding(*(model(text, k=np.float32(k), tiny=tiny) for k in (1.00005, 1.0001)))
    assert (found.rule, found.origin.node) == ("wrong-numbers", "R")


def test_a_difference_that_fades_and_comes_back_is_no_rounding():
    text = "m = MatMul(x, w); r = {}(m, b); f = Mul(r, tiny); k = Add(f, x); h = Mul(k, huge); y = Sin(h)"
    new, old = (model(text.format(op), tiny=np.float32(1e-6), huge=np.float32(1e4)) for op in ("Sub", "Add"))
    found = finding(new, old)
    assert (found.rule, found.origin.node) == ("wrong-numbers", "R")


def test_rounding_that_grows_is_no_fault_of_a_node():
    tail = "h = Mul(r, huge); s = Sin(h); y = Add(s, x)"
    new, old = (
        model(f"{head}; {tail}", huge=np.float32(1e5)) for head in ("r = Div(x, three)", "r = Mul(x, third)")
    )
    old.graph.initializer.append(numpy_helper.from_array(np.float32(1 / 3), "third"))
    found = finding(new, old)
    assert found.rule == "rounding-flip"
    assert "adds only rounding, which has grown" in told(found)


def test_a_difference_that_reaches_no_output_is_told_after_that():
    text = "m = MatMul(x, w); r = Sub(m, one); y = Softmax(r)"
    new, old = pair_of(text, text.replace("one", "two"))
    assert onnxscope.check(new, X, reference=old).verdict == "healthy"
    compared = onnxscope.compare(new, old, X)
    assert compared.to_dict()["files"]["outputs"] == {"y": True}
    assert compared.first.node == "R"
    assert "why: its constant one is 1, and in the second 2" in str(compared)


def test_inputs_and_outputs_may_have_other_names_orders_and_types():
    new = model(
        "f = Cast<to = 1>(i); y = Add(x, f); z = Mul(x, f)",
        "float[N, 8] x, int64[8] i",
        "float[N, 8] y, float[N, 8] z",
    )
    old = model(
        "f = Cast<to = 1>(j); p = Mul(u, f); q = Add(u, f)",
        "int32[8] j, float[N, 8] u",
        "float[N, 8] p, float[N, 8] q",
    )
    feeds = {"x": X, "i": np.arange(8)}
    assert onnxscope.check(new, feeds, reference=old).verdict == "healthy"
    assert onnxscope.compare(new, old, feeds).first is None


def test_outputs_that_keep_their_names_must_keep_their_numbers():
    gives = "float[N, 8] y, float[N, 8] z"
    new, old = model("y = Tanh(x); z = Erf(x)", gives=gives), model("z = Tanh(x); y = Erf(x)", gives=gives)
    assert finding(new, old).rule == "wrong-numbers"


def in_float16(text):
    halves = {name: array.astype("e") for name, array in WEIGHTS.items()}
    return model(text, "float16[N, 8] x", "float16[N, 8] y", **halves)


def test_a_float16_twin_agrees_and_a_change_in_it_is_named():
    assert onnxscope.check(model(LAYERS), X, reference=in_float16(LAYERS)).verdict == "healthy"
    assert (
        finding(in_float16(LAYERS.replace("Relu", "Tanh")), model(LAYERS), X.astype("e")).origin.node == "R"
    )


def test_a_quantized_twin_is_called_that():
    text = (
        "m = MatMul(x, w); q = QuantizeLinear(m, half, z); d = DequantizeLinear(q, half, z); y = MatMul(d, v)"
    )
    found = finding(model(text, z=np.int8(0)), model("m = MatMul(x, w); y = MatMul(m, v)"))
    assert found.origin.node in ("Q", "D")
    assert "only this file is quantized here" in told(found)


LOOP = """y = Loop(trips, , x) <body = step (int64 i, bool go, float[N, 8] s) => (bool on, float[N, 8] t) {
    on = Identity(go) [inner] m = MatMul(s, w) [act] r = Tanh(m) t = Add(r, x) }>"""
BRANCH = """s = ReduceSum<keepdims = 0>(x); k = Greater(s, limit); y = If(k) <
    then_branch = yes () => (float[N, 8] p) { [act] p = Tanh(x) },
    else_branch = no () => (float[N, 8] q) { q = Neg(x) }>"""


def test_a_node_in_a_body_is_named():
    for text in (LOOP, BRANCH):
        more = {"trips": np.int64(3), "limit": np.float32(-99)}
        found = finding(model(text.replace("Tanh", "Erf"), **more), model(text, **more))
        assert found.origin.node == "act"


def test_a_condition_is_named_and_not_the_branch_that_it_takes():
    found = finding(*(model(BRANCH, limit=np.float32(limit)) for limit in (99, -99)))
    assert found.origin.node == "K"


def test_random_numbers_are_called_that():
    text = "m = MatMul(x, w); r = RandomNormalLike<seed = 1.0>(m); y = Add(m, r)"
    found = finding(*pair_of(text, text.replace("1.0", "2.0")))
    assert found.origin.node == "R"
    assert "random numbers" in told(found)


@pytest.fixture
def paths(tmp_path):
    new, old = pair_of(LAYERS.replace("Relu", "Tanh"), FUSED)
    for name, proto in (("new", new), ("old", old)):
        (tmp_path / name).mkdir()
        onnx.save(
            proto,
            tmp_path / name / "model.onnx",
            save_as_external_data=True,
            size_threshold=0,
            location="data",
        )
    return tmp_path / "new/model.onnx", tmp_path / "old/model.onnx"


def test_compare_takes_two_paths_and_generates_inputs(paths):
    lines = str(onnxscope.compare(*map(str, paths))).splitlines()
    assert lines[0] == "new/model.onnx against old/model.onnx: the output y differs"
    assert lines[3].startswith("  first: Tanh R: r differs")
    assert lines[4] == "  why: its operator is Tanh, where old/model.onnx has Relu old_R"


def test_the_debugger_holds_both_tensors_and_never_saves_over_the_reference(paths):
    with onnxscope.debug(paths[0], X, reference=paths[1]) as debugger:
        pair = debugger.report.evidence.agreement.by_value[debugger.trace.find("r")]
        np.testing.assert_allclose(pair.theirs, np.maximum(X @ W / 2 + B, 0), atol=1e-5)
        with pytest.raises(OnnxscopeError):
            debugger.save_model(paths[1], overwrite=True)


def test_a_sweep_names_the_node_on_other_processes_too(paths):
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        swept = onnxscope.sweep(paths[0], over={"N": [2, 3]}, reference=paths[1], executor=executor)
    assert [run.origin for run in swept.runs] == ["R", "R"]


def test_an_ort_file_is_compared_by_its_outputs(paths):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = packed = str(paths[1].with_name("old.ort"))
    onnxruntime.InferenceSession(model(FUSED).SerializeToString(), options)
    assert onnxscope.check(paths[1], X, reference=packed).verdict == "healthy"
    found = finding(paths[0], packed)
    assert (found.origin, found.cause) == (None, ("an .ort file shows only its outputs",))


def test_a_node_that_fails_in_one_file_is_found_under_a_name_that_the_other_has_too():
    frozen, free = model("s = Reshape(x, flat); y = Tanh(s)", **MORE), model("s = Tanh(x); y = Identity(s)")
    first = onnxscope.compare(frozen, free, X[:3]).first
    assert (first.kind, first.op) == ("failure", "Reshape")
    assert "where Reshape S fails" in onnxscope.compare(free, frozen, X[:3]).first.message


def test_a_reference_that_refuses_the_inputs_is_a_finding():
    found = finding(model(LAYERS), model(LAYERS, takes="float[2, 8] x"))
    assert found.rule == "reference-refuses" and "invalid dimensions" in found.message
    found = finding(model("y = Tanh(x)"), model("s = Reshape(x, flat); y = Tanh(s)", **MORE), X[:3])
    assert found.rule == "reference-refuses" and "check the reference alone" in found.help


def test_a_reference_that_cannot_be_loaded_is_no_finding():
    with pytest.raises(OnnxscopeError, match=r"cannot load the reference.*Unheard"):
        onnxscope.check(model(LAYERS), X, reference=model("y = Unheard(x)"))


def test_files_that_agree_say_how_much_was_matched():
    report = onnxscope.check(model(LAYERS), X, reference=model(FUSED))
    assert report.verdict == "healthy"
    assert "matched with the reference: 3 of 5 values computed from the inputs" in report.remarks


@pytest.mark.parametrize(
    ("nodes", "origin", "said"),
    [
        ("m = MatMul(x, w); s = Mul(m, one)", "S", "it scales by 1, and"),
        ("m = MatMul(x, w); s = Div(m, two)", "S", "it scales by 0.5, and"),
        ("h = Mul(x, half); s = MatMul(h, w)", "H", "it scales by 0.5, and"),
        ("h = Mul(x, half); m = MatMul(h, w); s = Mul(m, three)", "S", "Mul H and Mul S scale by 1.5, and"),
        ("m = MatMul(x, noisy); s = Mul(m, quarter)", "M", "its weight noisy"),
    ],
)
@pytest.mark.parametrize("end", ["Tanh", "Identity"])
def test_a_scale_is_held_against_the_one_that_was_fused(nodes, origin, said, end):
    old = model(f"s = com.microsoft.FusedMatMul<alpha = 0.25>(x, w); y = {end}(s)")
    found = finding(model(f"{nodes}; y = {end}(s)", **MORE), old)
    assert found.origin.node == origin and said in told(found)


@pytest.mark.parametrize(
    ("nodes", "origin"),
    [("a = Gemm(x, w, b); r = LeakyRelu(a)", "R"), ("a = Gemm<alpha = 2.0>(x, w, b); r = Relu(a)", "A")],
)
def test_a_fused_activation_is_blamed_only_if_it_is_another(nodes, origin):
    old = model('r = com.microsoft.FusedGemm<activation = "Relu">(x, w, b); y = MatMul(r, v)')
    found = finding(model(f"{nodes}; y = MatMul(r, v)"), old)
    assert found.origin.node == origin and "\nr is " in told(found)


@pytest.mark.parametrize("seed", range(4))
def test_any_changed_layer_of_a_deep_model_is_named_whatever_is_fused(seed):
    rng = np.random.default_rng(seed)
    weights = {f"w{at}": rng.standard_normal((8, 8)).astype("f") / 3 for at in range(12)}
    wrong = int(rng.integers(12))

    def written(**more):
        layers = (
            (
                f"m{at} = Gemm(x{at}, w{at}, b)"
                if rng.random() < 0.5
                else f"m{at} = MatMul(x{at}, w{at}); a{at} = Add(m{at}, b)"
            )
            for at in range(12)
        )
        rest = "; t{0} = Tanh({1}{0}); x{2} = Add(t{0}, x{0})"
        body = (
            each + rest.format(at, "m" if "Gemm" in each else "a", at + 1) for at, each in enumerate(layers)
        )
        return model("; ".join([*body, "y = Neg(x12)"]), "float[N, 8] x0", **weights | more)

    new, old = written(**{f"w{wrong}": weights[f"w{wrong}"] + NOISE / 50}), renamed(written())
    assert finding(new, old).origin.node == f"M{wrong}"
    compared = onnxscope.compare(new, old, X)
    assert [entry.node for entry in (compared.first, *compared.worst())] == [f"M{wrong}"] * 2


def test_a_reference_that_lacks_a_feed_says_which():
    old = model("y = Add(x, other)", "float[N, 8] x, float[8] other")
    with pytest.raises(OnnxscopeError, match="nothing for other, which model needs"):
        onnxscope.compare(onnxscope.record(model(LAYERS), X), old)


@pytest.mark.parametrize("columns", [2, 12])
def test_an_attribute_that_is_nan_in_both_files_is_no_difference(columns):
    def imputer(last):
        values = [np.nan] + [0.0] * (columns - 2) + [last]
        made = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["" : 18, "ai.onnx.ml" : 3]>
            g (float[1, {columns}] x) => (float[1, {columns}] y) {{ y = ai.onnx.ml.Imputer(x) }}""")
        given = {"imputed_value_floats": values, "replaced_value_float": np.nan}
        made.graph.node[0].attribute.extend(onnx.helper.make_attribute(*each) for each in given.items())
        return made

    x = np.float32([[*range(1, columns), np.nan]])
    report = str(onnxscope.check(imputer(5.0), x, reference=imputer(7.0)))
    assert "replaced_value_float" not in report
    assert ("imputed_value_floats[11] is 5" if columns == 12 else "imputed_value_floats is [nan,5]") in report
