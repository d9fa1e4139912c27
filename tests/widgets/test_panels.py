"""The tabs beside the graph."""

import json

import numpy as np
import pytest

import onnxscope
from onnxscope.render import figures
from onnxscope.render.grid import Window
from onnxscope.widgets.commands.task import any_value
from tests.support.models import case, floats, model
from tests.support.views import Headless, text_of

TABS = ["node", "values", "plot", "variables", "timeline", "findings", "try", "netron"]


@pytest.mark.parametrize(
    "name",
    [
        "crash-gru-empty-sequence",
        "external-data-file-missing",
        "feed-channels-last",
        "fp16-residual-overflow",
        "function-second-call-crops-all",
        "loop-tile-by-zero-in-sequence",
        "unregistered-custom-op",
    ],
)
def test_every_tab_works_on_every_box(name):
    page = Headless(*case(name))
    page.do("view", name="modules")
    for box, *_ in page.view.scene["boxes"]:
        page.do("select", box=box)
        for tab in TABS:
            page.do("tab", name=tab)
            assert page.view.panel["tab"] == tab and page.view.cursor["notice"] == ""


def test_a_model_without_nodes_can_be_shown():
    page = Headless(model("g (float[2] x) => (float[2] x) {}"), {"x": floats(2)})
    for tab in TABS:
        page.do("tab", name=tab)
        page.do("move", name="step")
        assert page.view.cursor["notice"] == ""
    assert len(page.view.scene["boxes"]) == 1


def test_the_grid_pages_through_a_high_rank_and_sends_one_page():
    x = floats(2, 3, 40, 50)
    page = Headless(model("g (float[2,3,40,50] x) => (float[2,3,40,50] y) { y = Relu(x) }"), {"x": x})
    page.do("tab", name="values")
    for axis, index in enumerate((1, 2, 30, 999)):
        page.do("index", axis=axis, text=str(index))
    html = page.view.panel["html"]
    assert f'title="{float(x[1, 2, 30, 49])}" class="os-here"' in html and html.count("<td") <= 12 * 6


def test_any_axis_tells_why():
    page = Headless(*case("crop-window-empty"))
    page.do("why", value="/Pad_output_0", axis=3)
    assert "axis 3 of /Pad_output_0" in page.panel and "125 + 16 + 16 = 157" in page.panel


@pytest.mark.parametrize(
    ("query", "found"),
    [("fine conv", "/fine/Conv"), ("slice 2x0x157", "/Slice_1"), ("pad [157, 157]", "/Pad")],
)
def test_search_by_name_operator_and_shape(query, found):
    page = Headless(*case("crop-window-empty"))
    page.do("search", text=query, go=True)
    assert page.view.cursor["selected"] == page.box(found)


def test_a_repaired_feed_says_so_on_the_graph():
    page = Headless(*case("feed-channels-last"))
    assert "after repair" in page.view.scene["svg"] and "bad feed" in page.view.scene["svg"]
    assert page.view.panel["tab"] == "findings"


@pytest.mark.parametrize("kind", ["heatmap", "histogram", "line", "image"])
def test_a_large_tensor_is_cut_down_and_keeps_its_one_nan_and_inf(kind):
    array = np.random.default_rng(0).normal(size=(3, 700, 2001)).astype(np.float32)
    array[0, 0, 1003], array[0, 0, 7] = np.nan, np.inf
    written = figures.of_value(array, kind, Window()).to_json()
    assert len(written) < 300_000
    assert [trace["name"][-3:] for trace in json.loads(written)["data"][1:]] == ["NaN", "Inf"]


def test_the_timeline_marks_the_collapse_and_the_failures():
    page = Headless(*case("crop-window-empty"))
    page.do("tab", name="timeline")
    steps = {trace["name"]: trace["x"] for trace in page.figure["data"]}
    assert steps["origin"] == [page.dbg.current.index] and page.dbg.current.index in steps["empty"]
    assert steps["fails"] == [step.index for step in page.dbg.trace.failures]


def test_a_fix_is_judged_and_its_notice_ends_with_the_edit():
    page = Headless(*case("reshape-zero-beyond-rank"))
    page.do("fix", at=0)
    assert "only hides" in page.view.cursor["notice"] and 'data-verdict="suspect"' in page.view.banner
    page.dbg.undo()
    assert page.view.cursor["notice"] == "" and 'data-verdict="fails"' in page.view.banner


def test_a_bad_edit_is_refused_in_words_and_changes_nothing():
    page = Headless(*case("crop-window-empty"))
    page.do("set_value", name="pos", text="[1, oops")
    notice = text_of(page.view.cursor["notice"])
    assert "pos" in notice and "Error" not in notice
    assert page.view.cursor["edits"] == 0


def test_both_shapes_show_against_the_good_inputs_also_after_an_edit():
    source, good = case("crop-window-empty", "good.npz")
    page = Headless(source, case("crop-window-empty")[1], good=good)
    assert "1×2×0(61)×157" in text_of(page.view.scene["svg"]) and "good" in page.view.scene["legend"]
    page.do("set_value", name="pos", text="[-11, -11]")
    assert "1×2×0(61)×157" in text_of(page.view.scene["svg"])
    assert "Changed pos" in page.view.cursor["notice"]


def test_the_try_tab_sweeps_compares_and_saves(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = Headless(*case("unet-odd-size-skip-concat"))
    page.do("tab", name="try")
    page.do("sweep", name="image:3", first="39", last="41")
    assert "1 of 3 work" in page.panel
    assert {t["name"]: t["x"] for t in page.figure["data"] if t["x"]} == {"healthy": [40], "fails": [39, 41]}
    page.do("compare", runtime="reference")
    assert "reference" in page.panel
    for _ in range(2):
        page.do("save_repro")
    assert {path.name for path in tmp_path.iterdir()} == {"model-reproducer.zip", "model-reproducer-2.zip"}
    assert "1 of 3 work" in page.panel


def test_searching_again_goes_to_the_next_match_and_a_list_needs_no_brackets():
    graph = model("g (float[2,3] x) => (float[?,?] y) { t = Transpose<perm = [1, 0]>(x) y = Transpose(t) }")
    page = Headless(graph, {"x": floats(2, 3)})
    found = []
    for _ in range(3):
        page.do("search", text="transpose", go=True)
        found.append(page.view.cursor["selected"])
    assert found == ["n0", "n1", "n0"]
    assert [any_value(text) for text in ("0, 1", "(0, 1)", "2", "reflect")] == [
        [0, 1],
        [0, 1],
        2,
        "reflect",
    ]


def test_the_timeline_gives_no_height_to_what_has_none():
    report = onnxscope.check(*case("crop-window-empty"))
    sizes, *strip = figures.timeline(report.evidence.trace, "size", report).data
    assert min(sizes.y) >= 1
    assert [(marks.yaxis, *set(marks.y)) for marks in strip] == [
        ("y2", "empty"),
        ("y2", "fails"),
        ("y2", "origin"),
    ]
