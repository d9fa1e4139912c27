"""`accepts` and `shape` against plain ONNX Runtime, at many sizes."""

import os
from collections import Counter

import pytest

import onnxscope
from benchmarks.models import MODELS, minilm
from onnxscope import pitfalls
from tests.support.models import CASES, case
from tests.support.shape_trials import Totals, trial
from tests.support.sized_graphs import STEPS, sized_graph


@pytest.mark.parametrize("step", STEPS, ids=lambda step: step.__name__)
def test_a_rule_is_the_same_as_its_kernel(step):
    tally = Counter()
    for seed in range(5):
        counted, wrong = trial(onnxscope.sizes(*sized_graph(seed, [step])), 25, inner=0, largest=24)
        assert wrong == [], seed
        tally += counted
    assert tally["right"] >= 40


def test_random_graphs():
    totals = Totals()
    for seed in range(25):
        totals.add(seed, onnxscope.sizes(*sized_graph(seed, 4)), 30, inner=4, largest=24)
    totals.hold()


def test_the_stored_cases_and_the_gallery():
    totals = Totals()
    for name in CASES:
        if case(name)[1].exists():
            totals.add(name, onnxscope.sizes(*case(name)), inner=3)
    for pitfall in map(pitfalls.load, pitfalls.names()):
        for model in (pitfall.model, pitfall.fixed_model):
            totals.add(f"{pitfall.name}/{model.name}", onnxscope.sizes(model, pitfall.inputs), inner=3)
    totals.hold()


@pytest.mark.parametrize("file", ["fp32.onnx", "int4.onnx"])
def test_a_decoder_without_inputs(file):
    tally, wrong = trial(
        onnxscope.sizes(next(iter(CASES.values())).parents[1] / "decoder" / file), largest=20
    )
    assert wrong == []
    assert tally["right"] > 20


@pytest.mark.skipif(not os.environ.get("ONNXSCOPE_REAL_MODELS"), reason="set ONNXSCOPE_REAL_MODELS=1")
def test_the_real_models():
    totals = Totals()
    for file in ("model.onnx", "model_quantized.onnx"):
        totals.add(file, onnxscope.sizes(*minilm(file, tokens=8)), inner=2, largest=12, most=520)
    for name in ("Piper", "Kokoro"):  # the data decides their sizes, so only refusals are answered
        totals.add(name, onnxscope.sizes(*MODELS[name](), tries=False), inner=0, largest=12)
    totals.hold()
