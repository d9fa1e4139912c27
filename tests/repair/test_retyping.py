"""One repair ends all of a model's type conflicts, and keeps what the model meant."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import onnxscope
from tests.support.fixing import repaired
from tests.support.models import model, session

HALF = np.array([1, -2, 3], np.float16)


def with_weights(graph, **arrays):
    graph.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items())
    return graph


def run(graph, **feeds):
    return session(graph).run(None, feeds)[0]


@pytest.mark.parametrize("opset", [9, 18])
def test_many_conflicts_end_at_once_without_a_new_node(tmp_path, opset):
    layers = "".join(
        f"""c{n} = Cast<to = 1>(m) a{n} = Mul(x{n}, c{n}) s{n} = Shape(m)
        o{n} = ConstantOfShape<value = float[1] {{1}}>(s{n}) b{n} = Add(a{n}, o{n}) x{n + 1} = Mul(b{n}, k)
        """
        for n in range(6)
    )
    graph = model(f"g (float16[3] x0, int64[3] m) => (float16[3] x6) {{ {layers} }}", opset)
    feeds = {"x0": HALF, "m": np.array([1, 1, 0])}
    fix, fixed = repaired(with_weights(graph, k=np.ones(3, np.float16)), feeds, tmp_path)
    assert fix.description == "make the types agree in 12 places"
    assert "rounded to float16" in fix.caveat and fix.verified and "every node in float32" in fix.checks[-1]
    assert len(fixed.graph.node) == len(graph.graph.node)
    assert run(fixed, **feeds).tolist() == [7, 4, 1]


def test_a_part_that_was_cast_up_stays_in_float32(tmp_path):
    graph = model("""g (float16[3] x) => (float16[3] y) <float16[3] up> {
        up = Cast<to = 1>(x) q = Mul(up, up) e = Add(q, eps) r = Sqrt(e) n = Div(up, r) y = Mul(n, w) }""")
    graph = with_weights(graph, eps=np.array(0.001, np.float16), w=HALF)
    x = np.array([300, -400, 500], np.float16)  # their squares do not fit float16
    _, fixed = repaired(graph, {"x": x}, tmp_path)
    assert run(fixed, x=x).tolist() == [1, 2, 3]
    assert {t.name: t.data_type for t in fixed.graph.initializer} == {"eps": 1, "w": TensorProto.FLOAT16}


def test_a_constant_that_float16_cannot_hold_stays_in_float32(tmp_path):
    graph = model("""g (float16[3] x, bool[3] m) => (float16[3] y) <float low = {-3e38}> {
        s = Where(m, x, low) y = Softmax(s) }""")
    fix, fixed = repaired(graph, {"x": HALF, "m": np.ones(3, bool)}, tmp_path)
    assert "Inf" not in fix.caveat
    assert np.allclose(run(fixed, x=HALF, m=np.zeros(3, bool)), 1 / 3, atol=1e-3)


def test_an_epsilon_that_float16_would_lose_stays_in_float32(tmp_path):
    graph = model("""g (float16[3] x) => (float16[3] y) <float eps = {1e-12}> {
        a = Abs(x) d = Add(a, eps) y = Div(x, d) }""")
    x = np.array([0, -2, 3], np.float16)
    assert run(repaired(graph, {"x": x}, tmp_path)[1], x=x).tolist() == [0, -1, 1]


def test_an_output_changes_its_type_only_if_it_cannot_hold_the_numbers(tmp_path):
    graph = model("g (float16[3] x) => (float16[3] y) <float k = {1e6}> { y = Mul(x, k) }")
    fix, fixed = repaired(graph, {"x": HALF}, tmp_path)
    assert fix.caveat == "the output y is now float32, not float16"
    assert run(fixed, x=HALF).tolist() == [1e6, -2e6, 3e6]


def test_an_output_keeps_its_declared_type(tmp_path):
    _, fixed = repaired(model("g (float16[3] x) => (float[3] y) { y = Neg(x) }"), {"x": HALF}, tmp_path)
    y = run(fixed, x=HALF)
    assert (y.dtype, y.tolist()) == (np.float32, [-1, 2, -3])


@pytest.mark.parametrize("other", ["Add(x, k)", "Identity(k)"])
def test_the_branch_that_is_not_taken_is_mended_too(tmp_path, other):
    graph = model(f"""g (float16[3] x, bool c) => (float16[3] y) <float[3] k = {{1, 2, 3}}> {{
        y = If(c) <then_branch = a () => (float16[3] e) {{ e = Neg(x) }},
                   else_branch = b () => (float[3] f) {{ f = {other} }}> }}""")
    _, fixed = repaired(graph, {"x": HALF, "c": np.array(True)}, tmp_path)
    assert run(fixed, x=HALF, c=np.array(False)).tolist() == ([2, 0, 6] if "x" in other else [1, 2, 3])


def test_the_state_and_the_sequence_of_a_loop_are_mended(tmp_path):
    graph = model("""g (float16[3] x) => (float16[6] y) <int64 n = {2}, bool go = {1}> {
        s = Shape(x) zeros = ConstantOfShape(s) none = SequenceEmpty()
        last, all = Loop(n, go, zeros, none) <body = b (int64 i, bool c, float16[3] h, seq(float[3]) before)
            => (bool d, float16[3] sum, seq(float[3]) after) {
            d = Identity(c) sum = Add(h, x) after = SequenceInsert(before, sum) }>
        y = ConcatFromSequence<axis = 0>(all) }""")
    assert run(repaired(graph, {"x": HALF}, tmp_path)[1], x=HALF).tolist() == [1, -2, 3, 2, -4, 6]


def test_a_function_that_is_called_twice_is_mended_once(tmp_path):
    graph = model(
        """g (float16[3] x) => (float16[3] y) { a = my.Twice(x) y = my.Twice(a) }
        <domain: "my", opset_import: ["" : 18]>
        Twice (v) => (w) { k = Constant<value_float = 2.0>() w = Mul(v, k) }""",
        domains=', "my" : 1',
    )
    fix, fixed = repaired(graph, {"x": HALF}, tmp_path)
    assert len(fix.changes) == 1 and run(fixed, x=HALF).tolist() == [4, -8, 12]


def test_an_operand_that_must_be_float32_is_converted_back(tmp_path):
    graph = model('g (float16[1,1,1,3] x) => (float16[1,1,1,6] y) { y = Resize(x, "", scales) }')
    graph, x = with_weights(graph, scales=np.array([1, 1, 1, 2], np.float16)), HALF.reshape(1, 1, 1, 3)
    fix, fixed = repaired(graph, {"x": x}, tmp_path)
    assert not fix.caveat and run(fixed, x=x).ravel().tolist() == [1, 1, -2, -2, 3, 3]


def test_missing_float64_kernels_leave_the_ports_the_metadata_and_external_data(tmp_path):
    graph = model("""g (double[1,1,300] x) => (double[1,1,1] y) <double[1] t = {1e9}> {
        d = Sub(x, t) c = Conv(d, w) back = Cast<to = 11>(c) y = GlobalAveragePool(back) }""")
    graph.metadata_props.add(key="author", value="somebody")
    graph = with_weights(graph, w=np.ones((1, 1, 300)))
    onnx.save(graph, tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    x = np.full((1, 1, 300), 1e9 + 0.25)  # float32 would lose the quarter
    fix, fixed = repaired(tmp_path / "model.onnx", {"x": x}, tmp_path)
    assert fix.description == "compute Conv and GlobalAveragePool in float32"
    y = run(fixed, x=x)
    assert (y.dtype, y.item()) == (np.float64, pytest.approx(75))
    assert fixed.metadata_props == graph.metadata_props
    assert (tmp_path / "fixed.onnx.data").stat().st_size == 2400


def test_an_integer_that_meets_a_float_is_left_to_the_user():
    graph = model("g (float[3] x, int64[3] i) => (float[3] y) { y = Add(x, i) }")
    finding = onnxscope.check(graph, {"x": HALF.astype(np.float32), "i": np.arange(3)}).findings[0]
    assert (finding.rule, finding.fix) == ("type-conflict", None)
