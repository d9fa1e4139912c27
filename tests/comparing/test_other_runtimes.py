"""What is said of a node on another runtime, and what a GPU's rounding may be."""

import numpy as np
import pytest

import onnxscope
from onnxscope.comparing.comparison import measured
from onnxscope.comparing.gpu_rounding import allowance_for
from onnxscope.comparing.measure import COMPARED
from onnxscope.comparing.places import Places
from onnxscope.comparing.scales import Scales
from onnxscope.runtime.backend import Backend
from onnxscope.runtime.providers import ProviderUse
from tests.support.models import floats, model


@pytest.mark.parametrize("terms", [8, 384, 3072])
def test_a_sum_in_float16_is_rounding_and_a_lost_part_of_it_is_not(terms):
    rng = np.random.default_rng(terms)
    a, b = (rng.normal(size=shape).astype(np.float16) for shape in ((32, terms), (terms, 32)))
    text = "g (float16[?,?] a, float16[?,?] b) => (float16[?,?] y) { y = MatMul(a, b) }"
    with onnxscope.record(model(text), {"a": a, "b": b}) as trace:
        step, value = trace.steps[0], trace.results[0]
        allowance = allowance_for(trace, Scales(trace), step, value)

        def kind(count, *within):
            summed = sum((a[:, [at]] * b[[at]] for at in range(count)), np.float16(0))
            return measured(step, "y", trace.read(value), summed, *within).kind

        assert kind(terms, COMPARED) == "value"
        assert (kind(terms, allowance), kind(terms - 1 - terms // 100, allowance)) == ("same", "value")


def test_a_node_whose_place_is_not_known_is_not_counted_as_tested():
    with onnxscope.record(model("g (float[2] x) => (float[2] y) { a = Abs(x) y = Neg(a) }")) as trace:
        both = ("WebGPU", "WASM")
        silent = ProviderUse(both, both, is_exact=False)
        placed = dict(zip(trace.model.nodes, (ProviderUse(both, both[:1]), silent), strict=True))
    places = Places.of(Backend("webgpu", providers=both[:1]), placed, silent)
    assert (places.tested, places.unknown) == ((("Abs", "A"),), (("Neg", "Y"),))
    assert places.remarks()[0] == "1 of 2 nodes ran on WebGPU" and "not known" in places.remarks()[-1]
    assert places.to_dict()["whole"] is None


def test_each_node_that_another_runtime_rejects_is_named_with_what_it_was_given():
    nodes = " ".join(f"v{at + 1} = com.microsoft.QuickGelu<alpha = 2.0>(v{at})" for at in range(12))
    graph = model(f"g (float[2] v0) => (float[2] v12) {{ {nodes} }}", domains=', "com.microsoft" : 1')
    made = onnxscope.compare(graph, inputs=floats(2), runtime="reference")
    assert [entry.node for entry in made.differences] == [f"V{at + 1}" for at in range(12)]
    assert "12 of 12 nodes differ" in str(made) and "also: QuickGelu V11 and QuickGelu V12" in str(made)
    assert "attributes: alpha = 2\n    operands: v0 float32[2] from 1 to 2" in str(made)
