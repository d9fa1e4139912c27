"""A node keeps its id and its name through edits, so that no edit changes what a later one aims at."""

import random

import numpy as np
import onnx
import pytest

from onnxscope import Limits, OnnxscopeError
from onnxscope.model.edit import SetAttribute, SetOperand, SetValue, SortNodes, edited
from onnxscope.model.load import load
from tests.support.models import floats, session

# Unnamed nodes, one name three times, nodes out of order, bodies, and a function that is called twice.
TANGLED = """<ir_version: 10, opset_import: ["" : 18, "local" : 1]>
g (float[2] x) => (float[2] y) <bool yes = {1}> {
    [same] b = LeakyRelu(a)
    a = LeakyRelu(x)
    [same] c = local.F(b)
    d, e = Split<num_outputs = 2>(c)
    [same] f = Concat<axis = 0>(d, e)
    h = local.F(f)
    y = If(yes) <
        then_branch = t () => (float[2] j) { j = LeakyRelu(i) i = LeakyRelu(h) },
        else_branch = u () => (float[2] k) { k = LeakyRelu(h) }>
}
<domain: "local", opset_import: ["" : 18]>
F (p) => (r) { q = LeakyRelu(p) r = LeakyRelu(q) }
"""


def loaded(text=TANGLED):
    return load(onnx.parser.parse_model(text), Limits())


def maker(model, value):
    return next(node for node in model.nodes if value in node.outputs)


def random_edit(rng, model):
    node = rng.choice([node for node in model.nodes if node.op == "LeakyRelu"])
    return rng.choice(
        [
            SetOperand(node.id, 0, -floats(2)),
            SetAttribute(node.id, "alpha", rng.randint(2, 9)),
            SetValue(None, "", rng.choice("de"), -floats(1)),
            SortNodes(),
        ]
    )


@pytest.mark.parametrize("seed", range(40))
def test_edits_in_one_list_or_one_by_one_reach_the_same_nodes(seed):
    rng, original = random.Random(seed), loaded()
    edits = [random_edit(rng, original) for _ in range(12)]
    together, stepwise = edited(original, edits, Limits()), original
    for edit in edits:
        stepwise = edited(stepwise, [edit], Limits())
    alphas = {original.node(e.node).outputs: e.value for e in edits if isinstance(e, SetAttribute)}
    for model in (together, stepwise):
        assert len(model.by_id) == len(model.nodes)
        assert len({(node.graph, node.name) for node in model.nodes}) == len(model.nodes)
        for before in original.nodes:
            after = model.node(before.id)
            assert (after.name, after.op) == (before.name, before.op)
            assert after.attribute("alpha") == alphas.get(before.outputs)
            assert before.op == "Split" or after.outputs == before.outputs
    assert original.proto == loaded().proto


def test_a_new_node_never_takes_the_name_or_the_id_of_an_old_one():
    model = loaded()
    gone = maker(model, "k")
    model = edited(model, [SetValue(None, "", "y", floats(2))], Limits())
    model = edited(model, [SetOperand(maker(model, "a").id, 0, floats(2))] * 9, Limits())
    assert maker(model, "a").name == "LeakyRelu#1"
    with pytest.raises(OnnxscopeError, match="not in the model"):
        model.node(gone.id)


def test_an_edit_of_a_node_that_an_earlier_one_removed_is_refused():
    model = loaded()
    edits = [SetValue(None, "", "y", floats(2)), SetAttribute(maker(model, "k").id, "alpha", 2)]
    with pytest.raises(OnnxscopeError, match="not in the model"):
        edited(model, edits, Limits())


def test_a_body_is_still_reached_after_an_edit_of_the_node_that_holds_it():
    model = loaded("""<ir_version: 10, opset_import: ["" : 18]>
        g (float[2, 1] x) => (float[2, 1] y) { y = Scan<num_scan_inputs = 1,
            body = b (float[1] row) => (float[1] out) { out = LeakyRelu(row) }>(x) }""")
    edits = [
        SetAttribute(maker(model, "y").id, "scan_input_directions", [1]),
        SetAttribute(maker(model, "out").id, "alpha", 3),
    ]
    result = session(edited(model, edits, Limits()).proto).run(None, {"x": -floats(2, 1)})
    np.testing.assert_equal(result, [[[-6], [-3]]])


def test_a_body_is_reached_under_a_node_that_takes_an_attribute_from_its_function():
    model = loaded("""<ir_version: 10, opset_import: ["" : 18, "local" : 1]>
        g (float[2, 1] x) => (float[2, 1] y) { y = local.F<n = 1>(x) }
        <domain: "local", opset_import: ["" : 18]>
        F <n> (p) => (q) { q = Scan<num_scan_inputs: int = @n,
            body = b (float[1] row) => (float[1] out) { out = LeakyRelu(row) }>(p) }""")
    changed = edited(model, [SetAttribute(maker(model, "out").id, "alpha", 3)], Limits())
    np.testing.assert_equal(session(changed.proto).run(None, {"x": -floats(2, 1)}), [[[-3], [-6]]])
