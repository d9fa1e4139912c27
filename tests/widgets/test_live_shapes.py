"""Shapes in names, and shapes that are predicted at other sizes. Both are held against real runs."""

import re

import numpy as np
import onnx
import pytest

import onnxscope
from onnxscope.render.marks import fitted
from tests.support.models import case, floats, model, session
from tests.support.views import Headless, hostile, loop, text_of

CROP = """g (float[batch_size,frames] x) => (float[?,?] y)
    <int64[1] four = {4}, int64[1] end = {9223372036854775807}, int64[1] one = {1}, int64[1] k = {1}> {
    r = Relu(x)
    cut = Slice(r, four, end, one)
    best, at = TopK(cut, k)
    y = Neg(best)
}"""
SELECT = """g (float[n] x) => (float[?,?] y) {
    found = NonZero(x)
    y = Cast<to=1>(found)
}"""


@pytest.fixture
def crop():
    return Headless(model(CROP), {"x": floats(2, 10)})


def label(page, node):
    """The text of the pill under a node, and its markup."""
    pill = re.search(f'data-node="{node}".*?class="os-slot">(.*?)</g>', page.view.scene["svg"])[1]
    return text_of(pill.partition("</title>")[2]), pill


def predicted(page, node):
    forecast = page.view.forecast
    return text_of(forecast["labels"][forecast["boxes"][page.box(node)]].rpartition("</title>")[2])


def slide(page, **sizes):
    page.do("tab", name="sizes")
    page.do("slide", sizes=sizes)


def test_the_graph_switches_between_numbers_and_names(crop):
    assert label(crop, "CUT")[0] == "2×6"
    crop.do("names")
    assert label(crop, "R")[0] == "batch_size×frames"
    assert label(crop, "CUT")[0] == "batch_size×(frames-4)"
    crop.do("names")
    assert label(crop, "CUT")[0] == "2×6"


def test_a_long_formula_is_shortened_and_whole_on_hover():
    text = "g (float[batch_size,sequence_length,384] x) => (float[?,?,?] y) { y = Relu(x) }"
    page = Headless(model(text), {"x": floats(1, 3, 384)})
    page.do("names")
    shown, markup = label(page, "Y")
    assert shown == "batch×sequence×384" and "[batch_size, sequence_length, 384]</title>" in markup
    halves = [("(height//2)", "formula"), ("×", "quiet"), ("(width//2)", "formula")]
    assert "".join(text for text, _ in fitted(halves, 17, ["height", "width"])) == "(he…//2)×(wi…//2)"


def test_a_size_that_the_data_decides_stays_a_number_and_is_not_predicted():
    page = Headless(model(SELECT), {"x": floats(6) - 1})
    page.do("names")
    assert '<tspan class="os-measured">5</tspan>' in label(page, "Y")[1]
    assert page.dbg.why("y", 1).formula == ""
    slide(page, n=9)
    assert predicted(page, "Y") == "1×?"


def test_no_formula_rests_on_what_the_feeds_happen_to_contain(tmp_path):
    with onnxscope.debug(model(SELECT), {"x": floats(5)}) as dbg:
        assert dbg.why("y", 1).formula == ""
        path = dbg.save_model(tmp_path / "named.onnx", shapes="symbolic")
    count = onnx.load(path).graph.output[0].type.tensor_type.shape.dim[1]
    assert count.WhichOneof("value") is None


def test_why_ends_in_the_formula(crop):
    ending = "as a formula: frames - 4, which is 6 at frames = 10"
    assert str(crop.dbg.why("cut", 1)).endswith(ending)
    crop.do("why", value="cut", axis=1)
    assert ending in crop.panel


def test_a_formula_that_does_not_give_the_recorded_size_is_not_shown():
    """`frames - 4` holds at the sizes that work, and would be -1 here."""
    with onnxscope.debug(model(CROP), {"x": floats(2, 3)}) as dbg:
        assert dbg.sizes.shape("cut")[1] == "frames - 4"
        assert (dbg.why("cut", 1).size, dbg.why("cut", 1).formula) == (0, "")


def test_the_last_iterations_shape_is_not_given_to_the_others():
    growing, feeds = loop(3)
    del growing.graph.input[0]
    growing.graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop("n"), "n"))
    with onnxscope.debug(growing, feeds) as dbg:
        rows = dbg.trace.find(("v0", 2))
        assert dbg._session.sizing.naming().of(rows) == (None, 2)


def test_nothing_is_analysed_until_it_is_asked_for(crop):
    assert crop.view._state.live.outlook is None and crop.view._state.picture.naming is None
    crop.do("tab", name="sizes")
    assert "frames ≥ 5" in crop.panel and "tried: works at 5, fails at 4" in crop.panel
    assert "show_node" in crop.view.panel["html"]
    assert crop.view.sliders["point"] == {"batch_size": 2, "frames": 10} and crop.view.forecast == {}


def test_the_strip_and_the_map_show_where_it_fails(crop):
    crop.do("tab", name="sizes")
    assert 'd="M0 0h4v1h-4z" class="os-would-fails"' in crop.view.sliders["strips"]["frames"]
    assert "os-would-fails" not in crop.view.sliders["strips"]["batch_size"]
    assert 'd="M0 0h4v16h-4z" class="os-would-fails"' in crop.view.panel["html"]


def test_a_slider_predicts_without_a_run_and_lights_the_zero(crop):
    trace = crop.dbg.trace
    slide(crop, frames=17, batch_size=3)
    assert [predicted(crop, node) for node in ("R", "CUT", "Y")] == ["3×17", "3×13", "3×1"]
    assert crop.view.forecast["lit"] == [] and "it would run." in crop.panel
    slide(crop, frames=4)
    assert [predicted(crop, node) for node in ("CUT", "BEST", "Y")] == ["3×0", "not reached", "not reached"]
    assert crop.view.forecast["lit"] == [crop.box("CUT"), crop.box("BEST")]
    assert "It would fail." in crop.panel and "not run" in crop.view.forecast["bar"]
    assert crop.dbg.trace is trace
    crop.do("move", name="back")
    assert crop.view.forecast == {}


def test_running_a_size_is_an_edit_after_which_the_analysis_is_new(crop):
    before = crop.dbg.sizes
    slide(crop, frames=4)
    crop.do("run_size")
    assert crop.dbg.trace.find("x").shape == (2, 4) and crop.dbg.report.verdict == "fails"
    assert crop.view.forecast == {} and crop.view.sliders["point"]["frames"] == 4
    crop.do("undo")
    assert crop.dbg.report.verdict == "healthy" and crop.dbg.sizes is before
    crop.dbg.set_value("four", np.array([2]))
    assert [condition.text for condition in crop.dbg.sizes.conditions] == ["frames ≥ 3"]


@pytest.mark.parametrize(("size", "said"), [("-1", "must be from 0 to"), ("1.5", "must be a whole number")])
def test_a_size_that_makes_no_sense_is_refused(crop, size, said):
    slide(crop, frames=size)
    assert said in crop.view.cursor["notice"] and crop.view.forecast == {}


def test_a_size_that_is_far_too_large_is_predicted_and_not_run(crop):
    slide(crop, frames=10**8)
    assert predicted(crop, "CUT") == f"2×{10**8 - 4}"
    crop.do("run_size")
    assert "far larger" in crop.view.cursor["notice"] and crop.view.cursor["edits"] == 0


@pytest.mark.parametrize("name", ["unet-odd-size-skip-concat", "kv-mask-not-extended"])
def test_each_predicted_shape_is_that_of_the_real_run(name):
    page = Headless(*case(name), tries=False)
    page.do("tab", name="sizes")
    for dimension in page.view.sliders["strips"]:
        page.do("slide", sizes={dimension: page.view.sliders["point"][dimension] + 3})
    forecast = page.view._state.live.forecast
    page.do("run_size")
    trace = page.dbg.trace
    shapes = {name: shape for (_, name), shape in forecast.shapes.items() if None not in shape}
    assert len(shapes) > 10 and shapes == {name: trace.find(name).shape for name in shapes}


def test_a_mask_follows_the_sliders_of_its_cache():
    page = Headless(*case("kv-mask-not-extended"), tries=False)
    slide(page, past_sequence_length=10, sequence_length=3)
    assert "= 13 (6 in this run)" in page.panel and "it would run." in page.panel


def test_a_silent_broadcast_is_told_from_a_failure():
    text = """g (float[n] x) => (float[3] y) <float[3] table = {1, 2, 3}> { y = Add(x, table) }"""
    page = Headless(model(text), {"x": floats(3)})
    slide(page, n=1)
    assert "It would be silently wrong." in page.panel and page.view.forecast["lit"] == [page.box("Y")]
    assert 'd="M0 0h1v1h-1z" class="os-would-silent"' in page.view.sliders["strips"]["n"]


def test_text_from_the_model_stays_text():
    page = Headless(*hostile())
    page.do("names")
    page.do("tab", name="sizes")
    page.do("slide", sizes=dict.fromkeys(page.view.sliders["point"], 0))
    sent = str([page.view.scene, page.view.panel, page.view.sliders, page.view.forecast])
    assert "&lt;img" in page.view.panel["html"] and "<img" not in sent and "<script" not in sent


def test_a_model_that_is_saved_with_formulas_runs_at_other_sizes(crop, tmp_path):
    path = crop.dbg.save_model(tmp_path / "named.onnx", shapes="symbolic")
    written = {info.name: info.type.tensor_type.shape.dim for info in onnx.load(path).graph.value_info}
    assert [dim.dim_param for dim in written["cut"]] == ["batch_size", "frames - 4"]
    for shape in ((1, 5), (7, 40)):
        (result,) = session(path).run(None, {"x": floats(*shape)})
        assert np.array_equal(result, -floats(*shape)[:, -1:])
    with pytest.raises(onnxscope.OnnxscopeError, match="'symbolic'"):
        crop.dbg.save_model(tmp_path / "other.onnx", shapes="names")
