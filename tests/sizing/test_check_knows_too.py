"""Where `sizes` states a requirement, `check` names it too."""

import numpy as np
import pytest

import onnxscope
from tests.support.models import model
from tests.support.sized_graphs import STEPS, sized_graph

# A body, its feeds, and what the finding must say. A tuple is the shape of a tensor of ones.
BROKEN = [
    ("y = LayerNormalization(x, s, b)", [(1, 4), (4,), (3,)], "an axis of 4, and its bias has 3"),
    ("y = GridSample(x, s)", [(1, 1, 4, 4), (1, 2, 2, 3)], "needs 2 coordinates for each point"),
    ("y = GridSample(x, s)", [(1, 1, 4, 4), (1, 2, 2)], "needs s to have 4 axes"),
    ("y = Conv<kernel_shape = [3]>(x, s)", [(1, 1, 8), (1, 1, 2)], "kernel_shape [3]"),
    ("y = Conv(x, s)", [(1, 2), (1, 2)], "at least 3 axes"),
    ("y = ConvTranspose(x, s, b)", [(1, 2, 4), (2, 3, 2), (2,)], "needs its bias to be [3]"),
    ("y = ConvTranspose<group = 2>(x, s)", [(1, 3, 4), (3, 1, 2)], "3 channels among 2 groups"),
    ("y = ConvTranspose<strides = [2], output_shape = [8]>(x, s)", [(1, 1, 2), (1, 1, 3)], "at least 3 on"),
    ("y = Col2Im(x, s, b)", [(1, 4, 8), [4, 4], [2, 2]], "got 8 blocks, and an image of [4,4] has 9 places"),
    ("y = MaxUnpool<kernel_shape = [2]>(x, s)", [(1, 1, 2), [[[0]]]], "needs its indices to be [1,1,2]"),
    ("y = MaxUnpool<kernel_shape = [2]>(x, s)", [(1, 1, 2), [[[0, 7]]]], "index 7, and its result has 3"),
    ("y = GRU<hidden_size = 2>(x, s, b)", [(1, 1, 1), (1, 4, 1), (1, 6, 2)], "weights to be [1,6,1]"),
    ("y = RNN<hidden_size = 1>(x, s, s, b)", [(1, 1, 1), (1, 1, 1), (1, 3)], "bias to be [1,2]"),
    ('y = RNN<hidden_size = 1>(x, s, s, "", b)', [(2, 1, 1), (1, 1, 1), np.int32([3])], "has 2 steps"),
    ("y = ReverseSequence(x, s)", [(3, 2), [1]], "a batch of 2, and lengths for 1"),
    ("y = ReverseSequence(x, s)", [(3, 1), [4]], "got 4 as the length of a sequence"),
    ('y = Resize<mode = "linear">(x, "", "", s)', [(2, 1, 2, 2), [1, 1, 4, 4]], "batch from 2 to 1"),
    ('y = Resize<mode = "linear">(x, "", "", s)', [(1, 3, 2, 2), [1, 1, 4, 4]], "channels from 3 to 1"),
    ("y = AffineGrid(x, s)", [(1, 2, 2), [1, 1, 2, 2]], "theta to be [1,2,3]"),
    ("y = DFT(x)", [(1, 4, 3)], "1 or 2 on the last axis of x"),
    ("y = STFT(x, s, b, c)", [(1, 16, 1), 2, (3,), 4], "window to be [4]"),
    ("y = GatherND<batch_dims = 1>(x, s)", [(2, 2), [[0]] * 3], "2 on its batch axis 0, and indices with 3"),
    ("y = NegativeLogLikelihoodLoss(x, s)", [(2, 3), [0, 1, 2]], "labels with 3 on axis 0, and scores for 2"),
    ("y = SoftmaxCrossEntropyLoss<ignore_index = -100>(x, s)", [(2, 3), [-100, 5]], "got the index 5"),
    ('y = Pad<mode = "reflect">(x, s)', [(4,), [3, -2]], "which keeps 2, by 3"),
    ("y = Compress<axis = 2>(x, s)", [(2,), [True]], "no such axis"),
    ("y = Unique<axis = 2>(x)", [(2,)], "no such axis"),
    ("q = SequenceConstruct(x) y = SequenceAt(q, s)", [(2,), 3], "index 3"),
    ("q = SequenceConstruct(x) r = SequenceErase(q, s) y = SequenceLength(r)", [(2,), 3], "index 3"),
    ("q = SequenceConstruct(x) r = SequenceInsert(q, x, s) y = SequenceLength(r)", [(2,), 3], "position 3"),
    ("q = SequenceConstruct(x) r = SequenceErase(q) y = SequenceErase(r)", [(2,)], "an empty input"),
    ("q = SplitToSequence(x, s) y = SequenceLength(q)", [(2,), 0], "got 0"),
    ("q = SplitToSequence(x, s) y = SequenceLength(q)", [(2,), [3, -1]], "got -1"),
    ("q = SequenceConstruct(x, s) y = ConcatFromSequence<axis = 0>(q)", [(2,), (2, 2)], "in rank"),
]
TYPES = {"float32": "float", "int64": "int64", "int32": "int32", "bool": "bool"}


@pytest.mark.parametrize(("body", "given", "said"), BROKEN, ids=[said for *_, said in BROKEN])
def test_a_broken_requirement_is_named_and_refused(body, given, said):
    arrays = [np.ones(each, "f") if isinstance(each, tuple) else np.array(each) for each in given]
    feeds = dict(zip("xsbc", arrays, strict=False))
    ports = ", ".join(f"{TYPES[array.dtype.name]}[] {name}" for name, array in feeds.items())
    graph = model(f"g ({ports}) => (float[] y) {{ {body} }}", opset=20)
    graph.graph.output[0].ClearField("type")
    report = onnxscope.check(graph, feeds, tries=False)
    assert said in report.findings[0].message
    assert onnxscope.sizes(graph, feeds, tries=False).accepts({}) is not True


@pytest.mark.parametrize("step", STEPS, ids=lambda step: step.__name__)
def test_check_explains_each_failure_that_sizes_foretells(step):
    for seed in range(2):
        graph, feeds = sized_graph(seed, [step])
        found = onnxscope.sizes(graph, feeds, tries=False)
        for condition in found.conditions:
            if condition.effect == "fails" and (bad := found.analysis.feeds_at(condition.bad)):
                rules = [finding.rule for finding in onnxscope.check(graph, bad, tries=False).findings]
                assert "node-fails" not in rules, (seed, condition)
