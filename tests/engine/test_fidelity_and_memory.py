import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onnxscope
from tests.support.models import floats, model, session
from tests.support.random_graphs import random_graph


def chain(length):
    nodes = " ".join(f"v{at + 1} = Add(v{at}, one)" for at in range(length))
    return model(f"g (float[?] v0) => (float[?] v{length}) <float one = {{1}}> {{ {nodes} }}")


@settings(max_examples=80)
@given(st.integers(0, 2**32), st.sampled_from([0, 5000, "256MB"]), st.randoms(use_true_random=False))
def test_every_value_is_bit_identical_to_a_whole_run_in_any_order_under_any_budget(seed, memory, random):
    graph, feeds = random_graph(seed)
    wanted = list(
        zip(
            (output.name for output in graph.graph.output),
            session(graph, stepwise=True).run(None, feeds),
            strict=True,
        )
    )
    random.shuffle(wanted)
    with onnxscope.record(graph, feeds, memory=memory) as trace:
        for name, array in wanted:
            assert (trace[name].shape, trace[name].tobytes()) == (array.shape, array.tobytes())


def test_the_budget_bounds_what_is_kept_and_dropped_values_come_back():
    with onnxscope.record(chain(50), np.zeros(100_000, np.float32), memory="2MB") as trace:
        store = trace._reader
        assert store.kept_bytes <= 3_000_000
        assert store.runs == 50
        assert [trace.summary(step.outputs[0]).high for step in trace.steps] == list(range(1, 51))
        assert store.runs == 50
        assert set(trace["v20"]) == {20}
        assert store.runs == 70
        assert store.kept_bytes <= 3_000_000


def test_computing_a_long_chain_again_does_not_recurse():
    with onnxscope.record(chain(3000), np.zeros(100, np.float32), memory=0) as trace:
        pass
    assert trace["v2999"][0] == 2999


def test_values_of_a_loop_come_back_after_the_worker_has_ended():
    graph = model("""g (float[?] x) => (float[?] y, float[?,?] all) <int64 n = {3}> { y, all = Loop(n, "", x)
    <body = body (int64 i, bool going, float[?] a) => (bool going, float[?] b, float[?] c) { b = Add(a, a) c =
    Neg(b) }> }""")
    with onnxscope.record(graph, floats(100)) as trace:
        pass
    assert trace["all"][:, 0].tolist() == [-2, -4, -8]
    assert trace["b", 1][0] == 4


@pytest.mark.parametrize("memory", ["lots", -1, "5 parsecs"])
def test_a_budget_that_is_no_size_is_refused(memory):
    with pytest.raises(onnxscope.OnnxscopeError, match="memory must be"):
        onnxscope.record(chain(1), floats(1), memory=memory)
