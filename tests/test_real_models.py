"""MiniLM, Piper and Kokoro. They are a download of 500 MB, so these run only with ONNXSCOPE_REAL_MODELS=1."""

import os

import onnx
import pytest

import onnxscope
from benchmarks.models import MODELS, minilm, piper
from tests.support.models import session

pytestmark = pytest.mark.skipif(
    not os.environ.get("ONNXSCOPE_REAL_MODELS"), reason="set ONNXSCOPE_REAL_MODELS=1"
)


@pytest.mark.parametrize("name", MODELS)
def test_every_value_is_bit_identical_to_a_whole_run(name):
    path, feeds = MODELS[name]()
    whole = onnx.load(path)
    if random := [node for node in whole.graph.node if node.op_type.startswith("Random")]:
        for seed, node in enumerate(random):  # with seeds, the noise is deterministic too
            node.attribute.append(onnx.helper.make_attribute("seed", float(seed)))
        path = whole.SerializeToString()
    names = [value for node in whole.graph.node for value in node.output if value]
    del whole.graph.output[:]
    whole.graph.output.extend(onnx.ValueInfoProto(name=value) for value in names)
    wanted = dict(zip(names, session(whole, stepwise=True).run(None, feeds), strict=True))
    with onnxscope.record(path, feeds) as trace:
        different = {
            value
            for value, array in wanted.items()
            if (got := trace[value]).shape != array.shape or got.tobytes() != array.tobytes()
        }
    print(f"{name}: {len(wanted) - len(different)} of {len(wanted)} values are bit-identical")
    assert different == set()


@pytest.mark.parametrize(
    "load", [*MODELS.values(), lambda: minilm("model_quantized.onnx")], ids=[*MODELS, "quantized"]
)
def test_no_alarm(load):
    report = onnxscope.check(*load())
    assert report.verdict == "healthy", report


def test_pipers_empty_tensors_are_harmless_and_no_phonemes_are_traced_to_the_input():
    assert "94 empty tensors are harmless" in onnxscope.check(*piper()).remarks
    finding = onnxscope.check(*piper(phonemes=0)).findings[0]
    assert (finding.rule, finding.origin, finding.inputs) == ("empty-feed", None, ("input",))


def test_600_tokens_are_traced_to_the_slice_of_512_positions():
    finding = onnxscope.check(*minilm(tokens=600)).findings[0]
    assert (finding.rule, finding.origin.node, finding.origin.shape) == (
        "clamped-slice",
        "/embeddings/Slice",
        (1, 512),
    )
    assert (
        "from 600 to 512 (tried: 512 works, and 513 does not), since the model needs at most 512"
        in finding.help
    )


def test_quantizing_loses_most_in_the_layers_that_were_quantized():
    with onnxscope.record(*minilm()) as exact, onnxscope.record(*minilm("model_quantized.onnx")) as quantized:
        comparison = onnxscope.compare(exact, quantized)
        worst, gain = comparison.worst(), comparison.gain()
    assert gain.after > gain.before + 3
    assert len(worst) == 5
    assert {entry.op for entry in worst} <= {"MatMul", "Gather"}
