"""The conditions are true, merged and in plain words, and each was confirmed on both sides."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

import onnxscope
from onnxscope import cli
from onnxscope.sizing.patterns import patterns
from tests.support.models import case, floats, model, python, session

WHISPER = model("""g (float[1,1,frames] x) => (float[1,1,?] y)
    <float[1,1,3] w = {1, 1, 1}, int64[1] n = {150}, float start = {0}, float end = {150}, float one = {1}> {
    table = Range(start, end, one) c = Conv<strides = [2], pads = [1, 1]>(x, w) y = Add(c, table) }""")
CACHED = model("""g (float[1,past] cache, float[1,new] x, float[1,total] mask) => (float[1,?] y) {
    keys = Concat<axis = 1>(cache, x) y = Mul(keys, mask) }""")


def told(*arguments, **options):
    found = onnxscope.sizes(*arguments, **options)
    return [(c.text, c.node, c.effect, c.confirmed) for c in found.conditions]


@pytest.mark.parametrize(
    ("name", "text", "node"),
    [
        ("unet-odd-size-skip-concat", "s53 and s0 are multiples of 8", "node_cat_2"),
        ("clip-shorter-than-conv-stack", "s66 ≥ 9", "node_conv2d_2"),
        ("window-merge-frozen-batch", "batch must be 1, although it is declared free", "/Add_1"),
        ("kv-mask-not-extended", "attention_mask_1 = sequence_length + past_sequence_length", "/attn/Add"),
        ("long-text-expand-type-buffer", "sequence ≤ 16", "/bert/Expand"),
        ("crash-gru-empty-sequence", "seq ≥ 3", "/Slice"),
        ("kv-mask-only-new-tokens-gathernd", "seq + past ≤ total", "node_GatherND_61"),
    ],
)
@pytest.mark.parametrize("inputs", ["inputs.npz", None])
def test_a_case_gets_one_line_with_failing_inputs_and_with_none(name, text, node, inputs):
    source, given = case(name)
    assert told(source, inputs and given) == [(text, node, "fails", True)]


def test_sizes_that_run_only_by_broadcasting_are_told_apart():
    assert told(WHISPER, floats(1, 1, 100)) == [
        ("frames is 299 or 300", "Y", "fails", True),
        ("frames is not 1 or 2", "Y", "silent", True),
    ]
    found = onnxscope.sizes(WHISPER)
    assert [found.accepts({"x": (1, 1, n)}) for n in (2, 3, 298, 299, 300, 301)] == [
        *(True, False, False, True, True, False)
    ]


def test_an_empty_output_is_told_apart():
    graph = model("""g (float[n] x) => (float[?] y) <int64[1] a = {4}, int64[1] b = {9223372036854775807}> {
        y = Slice(x, a, b) }""")
    assert told(graph) == [("n ≥ 5", "Y", "empty", True)]
    assert onnxscope.sizes(graph).accepts({"x": (3,)}) is True


def test_a_minus_one_that_swallows_the_batch_is_silent():
    graph = model("g (float[batch,6] x) => (float[batch,?] y) <int64[2] t = {1, -1}> { y = Reshape(x, t) }")
    assert told(graph) == [("batch must be 1, although it is declared free", "Y", "silent", True)]


def test_the_other_side_of_a_clamp_is_followed():
    graph = model("""g (float[n] x, float[10] table, float[12] w) => (float[?] y) <int64[1] zero = {0}> {
        length = Shape(x) part = Slice(table, zero, length) y = Add(part, w) }""")
    found = onnxscope.sizes(graph, [floats(5), floats(10), floats(12)])
    assert [found.accepts({"x": (n,)}) for n in (1, 5, 12)] == [True, False, False]
    assert found.shape("part") == ("n",) or found.shape("part") == ("min(10, n)",)


def test_both_sides_of_an_if_on_a_size_are_followed():
    assert [text for text, *_ in told(*case("vad-chunk-too-long-skips-squeeze"))] == [
        "samples ≥ 32",
        "samples ≤ 95",
    ]


def test_a_limit_far_beyond_the_given_size_is_found():
    graph = model("""g (float[n] x) => (float[?] y) <int64[1] zero = {0}, int64[1] rows = {131072}> {
        table = ConstantOfShape(rows) length = Shape(x) part = Slice(table, zero, length)
        y = Add(x, part) }""")
    assert told(graph, floats(7)) == [("n ≤ 131072", "Y", "fails", True)]


def test_what_data_or_an_unknown_operator_decides_is_unknown():
    graph = model(
        """g (float[n] x) => (int64[3] y) <int64[1] t = {3}> { i = NonZero(x) y = Reshape(i, t) }"""
    )
    found = onnxscope.sizes(graph, floats(3))
    assert found.accepts({"x": (3,)}) is None and found.shape("i") == (1, None)
    assert "NonZero I: the data decides" in str(found) and found.conditions == []

    foreign = model(
        "g (float[n,n] x) => (float[?,?] y) { y = com.microsoft.Inverse(x) }", domains=', "com.microsoft": 1'
    )
    found = onnxscope.sizes(foreign, np.eye(2, dtype=np.float32))
    assert found.accepts({"x": (3, 3)}) is None and "no rule for com.microsoft::Inverse" in str(found)
    with pytest.raises(onnxscope.OnnxscopeError, match="Not even the rank"):
        found.shape("y")


def test_a_model_that_does_not_load_accepts_nothing():
    found = onnxscope.sizes(
        model("g (double[1,1,n] x, double[1,1,1] w) => (double[1,1,n] y) { y = Conv(x, w) }")
    )
    assert found.accepts({"x": (1, 1, 5)}) is False and "does not load" in str(found)


def test_without_tries_nothing_is_confirmed():
    found = onnxscope.sizes(WHISPER, tries=False)
    assert [c.confirmed for c in found.conditions] == [False, False] and "(not tried)" in str(found)
    assert found.breaking_inputs is None


def test_accepts_holds_shapes_against_the_declared_ones_and_keeps_those_left_out():
    found = onnxscope.sizes(CACHED, [floats(1, 5), floats(1, 2), floats(1, 7)])
    assert found.accepts({}) is True and found.accepts({"x": (1, 3)}) is False
    assert found.accepts({"x": (1, 3), "mask": (1, 8)}) is True
    assert found.accepts({"x": (2, 2)}) is False and found.accepts({"x": (2,)}) is False
    assert found.shape("keys") == (1, "past + new")
    for wrong in ({"y": (1,)}, {"x": (1, -2)}, {"x": 3}, [(1, 2)]):
        with pytest.raises(onnxscope.OnnxscopeError):
            found.accepts(wrong)


def test_breaking_inputs_fail_in_the_runtime_and_open_in_the_debugger():
    source, good = case("unet-odd-size-skip-concat", "good.npz")
    breaking = onnxscope.sizes(source, good).breaking_inputs
    with pytest.raises(Exception, match="Concat"):
        session(source).run(None, breaking)
    assert onnxscope.debug(source, breaking, tries=False).report.findings[0].rule == "odd-size"
    assert onnxscope.sizes(model("g (float[n] x) => (float[n] y) { y = Neg(x) }")).breaking_inputs is None


def test_a_report_on_generated_inputs_mentions_a_dimension_that_is_not_free():
    report = onnxscope.check(case("window-merge-frozen-batch")[0])
    assert report.verdict == "healthy"
    assert "batch must be 1, although it is declared free, else Add /Add_1 fails (tried" in report.remarks[-1]
    assert "declared free" not in str(onnxscope.check(*case("window-merge-frozen-batch", "good.npz")))


@pytest.mark.parametrize("seed", range(40))
def test_the_rules_in_words_accept_exactly_the_sizes_that_they_were_made_from(seed):
    random, sizes = np.random.default_rng(seed), np.arange(1, 400)
    period, low, high = random.choice([1, 2, 3, 8]), random.integers(1, 60), random.choice([200, 999])
    right = (sizes % period == random.integers(period)) & (sizes >= low) & (sizes <= high)
    accepted = np.ones(sizes.size, bool)
    for pattern in patterns(sizes, right):
        numbers = [int(word) for word in pattern.text.split() if word.isdigit()]
        accepted &= {
            "≥": lambda bound: sizes >= bound,
            "≤": lambda bound: sizes <= bound,
            "is": lambda factor=2, odd="odd" in pattern.text: sizes % factor == odd,
            "leaves": lambda remainder, factor: sizes % factor == remainder,
        }[pattern.text.split()[0]](*numbers)
    assert accepted.tolist() == right.tolist()


def test_a_sweep_states_the_rule():
    swept = onnxscope.sweep(*case("unet-odd-size-skip-concat", "good.npz"), {"s0": range(14, 18)})
    assert swept.working == [16] and "the rule: s53 and s0 are multiples of 8" in str(swept)


def test_a_sweep_lets_the_mask_follow_the_cache():
    feeds = [floats(1, 5), floats(1, 2), floats(1, 7)]
    alone = onnxscope.sweep(CACHED, feeds, {"past": [4, 5, 6]}, linked=False)
    assert alone.working == [5] and alone.to_dict()["rules"] == ["total = past + new"]
    assert onnxscope.sweep(CACHED, feeds, {"past": [4, 5, 6]}).working == [4, 5, 6]


def command(capsys, name, *flags):
    status = cli.cli(["sizes", str(case(name)[0]), *flags], standalone_mode=False)
    return status, capsys.readouterr().out


def test_require_exits_with_1_and_a_counterexample(capsys):
    unet = "unet-odd-size-skip-concat"
    assert command(capsys, unet)[0] == 0
    status, said = command(capsys, unet, "--require", "s53=32..1024:32", "--require", "image:3=8,16")
    assert status == 0 and said.endswith("accepted: 64 required sizes\n")
    status, said = command(capsys, unet, "--require", "s0=32..64:4", "--json")
    document = json.loads(said)
    assert status == 1 and document["schema"] == 1 and document["conditions"][0]["confirmed"] is True
    assert (document["required"]["accepted"], document["required"]["counterexample"]["s0"]) == (False, 36)


def test_require_exits_with_1_where_it_cannot_tell(capsys):
    status, said = command(capsys, "unique-count-frozen", "--require", "n=1..9")
    assert status == 1 and "cannot tell: at n = 1" in said


def test_require_lets_linked_dimensions_follow(capsys):
    assert command(capsys, "kv-mask-not-extended", "--require", "past_sequence_length=1..40")[0] == 0


@pytest.mark.parametrize("wrong", ["hieght=1..4", "s0=4..1", "s0=1.5", "s0=big", "s0=1..9999999"])
def test_require_names_what_is_wrong_with_it(wrong):
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "onnxscope",
            "sizes",
            case("unet-odd-size-skip-concat")[0],
            "--require",
            wrong,
            "--no-tries",
        ],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2 and done.stderr.startswith("error: ") and "Traceback" not in done.stderr


def test_sympy_is_imported_only_when_a_formula_needs_it():
    script = """
        import sys, onnxscope
        from tests.support.models import case
        found = onnxscope.sizes(*case("unet-odd-size-skip-concat"), tries=False)
        print(found.conditions and "sympy" in sys.modules)
    """
    assert python(script).strip() == "False"


PATCHES = model("""g (float[1,1,height,width] x) => (float[1,?] y)
    <int64[4] kernel = {1, 1, 8, 8}, int64[2] flat = {1, -1}, int64[1] places = {16}> {
    w = ConstantOfShape(kernel) table = ConstantOfShape(places)
    c = Conv<strides = [8, 8]>(x, w) f = Reshape(c, flat) y = Add(f, table) }""")
WINDOWS = model("""g (float[height,width] x) => (float[?,4,?,4] y)
    <int64[2] four = {4, 4}, int64[4] order = {0, 2, 1, 3}> {
    s = Shape(x) d = Div(s, four) c = Concat<axis = 0>(d, four) t = Gather(c, order) y = Reshape(x, t) }""")


def test_a_product_that_must_stay_the_same_is_no_bound_on_one_dimension():
    texts = [text for text, _, effect, _ in told(PATCHES, floats(1, 1, 32, 32)) if effect == "fails"]
    assert texts == [
        "height and width ≥ 8",
        "(height // 8)*(width // 8) = 16 (at height = 32, width is 32 to 39)",
    ]


def test_an_equation_that_only_joins_two_conditions_is_told_as_those():
    assert [text for text, *_ in told(WINDOWS, floats(16, 24))] == ["height and width are multiples of 4"]


def test_a_dimension_that_is_required_twice_must_meet_both(capsys):
    status, said = command(capsys, "unet-odd-size-skip-concat", "--require", "s0=33", "--require", "s0=32")
    assert status == 1 and "s0 = 33" in said


def test_a_cache_can_follow_its_mask(capsys):
    assert command(capsys, "kv-mask-not-extended", "--require", "attention_mask_1=70..80")[0] == 0
    feeds = {"cache": floats(1, 5), "x": floats(1, 2), "mask": floats(1, 7)}
    assert onnxscope.sweep(CACHED, feeds, {"total": [8, 9]}, linked=True).working == [8, 9]


def test_a_product_with_few_divisors_is_still_told_as_a_product():
    head = model("""g (float[1,1,height,width] x) => (float[1,1] y)
        <int64[4] kernel = {1, 1, 8, 8}, int64[2] weights = {9, 1}> {
        w = ConstantOfShape(kernel) l = ConstantOfShape(weights)
        c = Conv<strides = [8, 8]>(x, w) f = Flatten(c) y = MatMul(f, l) }""")
    assert told(head, floats(1, 1, 24, 24))[-1][0].startswith("(height // 8)*(width // 8) = 9")


def test_a_static_model_that_fails_is_not_blamed_for_its_sizes():
    crop = onnxscope.pitfalls.load("empty-crop")
    assert "values may be at fault" in str(onnxscope.sizes(crop.model, crop.inputs))
    assert "values may be at fault" not in str(onnxscope.sizes(crop.model, crop.good_inputs))


def test_an_output_that_takes_an_inputs_dimension_name_is_held_to_it():
    decoder = onnxscope.pitfalls.load("decoder-cache")
    misnamed = onnx.load(decoder.fixed_model)
    for one_token in (*misnamed.graph.input[:2], misnamed.graph.output[0]):
        one_token.type.tensor_type.shape.dim[1].dim_value = 1
    misnamed.graph.output[1].type.tensor_type.shape.dim[1].dim_param = "total"
    short_mask = decoder.good_inputs | {"attention_mask": np.ones((1, 1), np.int64)}
    with pytest.raises(Exception, match="re-use buffer"):
        session(misnamed).run(None, short_mask)
    assert onnxscope.sizes(misnamed, decoder.good_inputs).accepts({"attention_mask": (1, 1)}) is not True


@pytest.mark.parametrize(
    "values", [f"1..{10**20}", f"0..{2**63 - 1}", f"1,{2**63}", "1.." + "9" * 5000], ids=range(4)
)
def test_an_absurd_range_is_an_error(values, capsys):
    with pytest.raises(onnxscope.OnnxscopeError, match=r"64 bits|more than 2,000,000|takes values as in"):
        command(capsys, "unique-count-frozen", "--require", f"n={values}")
