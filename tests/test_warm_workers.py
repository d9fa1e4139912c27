"""A sweep hands its workers on, and each input still gets the verdict that it would get alone."""

import numpy as np

import onnxscope
from onnxscope.runtime.client import Worker
from onnxscope.sweeps.workers import AT_ONCE
from tests.support.models import model


def test_a_sweep_loads_the_model_once_for_each_check_at_a_time(monkeypatch):
    loads, call = [], Worker.call

    def counting(self, *request):
        loads.extend(request[3:4] if request[0] == "compile" and request[3].get("whole") else ())
        return call(self, *request)

    monkeypatch.setattr(Worker, "call", counting)
    swept = onnxscope.sweep(model("g (float[n] x) => (float[n] y) { y = Neg(x) }"), over={"n": range(1, 21)})
    assert swept.working == list(range(1, 21))
    assert 1 <= len(loads) <= AT_ONCE + 1  # one more may choose the generated inputs


def test_a_fault_leaves_nothing_behind_for_the_next_input():
    made = model("""g (float[n] x) => (float[?] y) <int64[1] at = {99}> {
        root = Sqrt(x)
        y = Gather(root, at)
    }""")
    kinds = {"healthy": np.ones(100, "f"), "suspect": -np.ones(100, "f"), "fails": np.ones(99, "f")}
    swept = onnxscope.sweep(made, [{"x": x} for x in kinds.values()] * 4)
    assert [run.verdict for run in swept.runs] == list(kinds) * 4


def test_every_input_gets_the_first_draw_of_a_seeded_node():
    made = model("""g (float[4] x) => (float[4] y) {
        noise = RandomUniformLike<seed = 1.0>(x)
        gap = Sub(noise, x)
        size = Abs(gap)
        negative = Neg(size)
        y = Sqrt(negative)
    }""")  # NaN, unless the noise is the feed
    with onnxscope.record(made, {"x": np.zeros(4, "f")}) as trace:
        first = trace["noise"]
    assert onnxscope.sweep(made, [{"x": first}] * (AT_ONCE + 1)).working == list(range(AT_ONCE + 1))
