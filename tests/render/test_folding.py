import graphlib

import pytest
from onnx import helper

import onnxscope
from onnxscope.render.folding import BUDGET
from onnxscope.render.picture import Picture
from tests.support.models import case, floats, model
from tests.support.views import chain, tangle


def pictured(source, feeds):
    with onnxscope.record(source, feeds) as trace:
        return Picture(trace)


def assert_sound(picture):
    """Every node is in exactly one box, and the model's own edges make no cycle between the boxes."""
    graph, boxes = picture.trace.model.graph, picture.scene.boxes
    held = [node.id for box in boxes for node in (*box.nodes, *box.hidden)]
    assert sorted(held) == sorted(node.id for node in graph.nodes)
    box_of = {node: box for box in boxes for node in box.nodes}
    order = graphlib.TopologicalSorter()
    for node, box in box_of.items():
        order.add(box, *{box_of.get(graph.producers.get(name)) for name in node.reads} - {box, None})
    order.prepare()
    assert all(edge.source.y < edge.target.y for edge in picture.scene.edges)


@pytest.mark.parametrize("named", [True, False], ids=["named", "unnamed"])
@pytest.mark.parametrize(("seed", "size"), list(enumerate([30, 60, 150, 400, 900, 3000])))
def test_folding_is_acyclic_and_within_the_budget(seed, size, named):
    picture = pictured(*tangle(seed, size, named))
    assert 3 <= sum(box.kind != "input" for box in picture.scene.boxes) <= BUDGET
    assert_sound(picture)
    for node in picture.trace.model.nodes[:: size // 4]:
        before = len(picture.scene.boxes)
        picture.reveal(node)
        assert picture.is_drawn(node) or node.op == "Shape"
        assert len(picture.scene.boxes) - before <= 2 * BUDGET
        assert_sound(picture)


def test_modules_keep_their_names_among_many_loose_nodes():
    source, feeds = chain(640)
    for at, node in enumerate(source.graph.node):
        scope = "/encoder" if at < 200 else "" if at < 240 else "/flow" if at < 440 else "/decoder"
        node.name = f"{scope}/Relu_{at}"
    picture = pictured(source, feeds)
    assert {"encoder", "flow", "decoder"} <= {box.title.partition(" ")[0] for box in picture.scene.boxes}


def test_exporter_metadata_names_the_modules_of_flat_names():
    source, feeds = chain(400)
    for at, node in enumerate(source.graph.node):
        scopes = ["", "layers", f"layers.{at // 20}", "relu"]
        helper.set_metadata_props(node, {"pkg.torch.onnx.name_scopes": repr(scopes)})
    titles = [box.title for box in pictured(source, feeds).scene.boxes if box.kind == "group"]
    assert titles == [f"layers/{at}" for at in range(20)]


def test_constants_and_shape_arithmetic_fold_into_their_readers():
    picture = pictured(*case("crop-window-empty"))
    assert not {"Constant", "Shape", "Unsqueeze"} & {box.title for box in picture.scene.boxes}
    picture.show("all")
    titles = {box.title for box in picture.scene.boxes}
    assert {"Shape", "Unsqueeze"} <= titles and "Constant" not in titles


def test_the_cause_shows_the_counter_that_an_index_is_computed_from():
    graph = model("""g (int64 n, float[?] x) => (float[?] y) <int64 two = {2}> {
        y = Loop(n, "") <body = b (int64 i, bool go) => (bool go, float one) {
            at = Mul(i, two) one = Gather(x, at) }> }""")
    debugger = onnxscope.debug(graph, {"n": 5, "x": floats(6)})
    picture = Picture(debugger.trace)
    picture.set_report(debugger.report)
    assert [(edge.source.title, edge.target.title) for edge in picture.scene.edges][:3] == [
        ("n", "i"), ("i", "Mul"), ("Mul", "Gather"),
    ]  # fmt: skip
    assert "the Loop's trip count is the input n, which is 5" in picture.finding.cause
