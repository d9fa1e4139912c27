"""The parts of the widget agree with each other, and with the model."""

import re

import numpy as np

from onnxscope.render import figures
from onnxscope.render.grid import Window
from onnxscope.render.picture import Picture
from tests.support.models import case, model
from tests.support.views import Headless, chain, text_of


def test_a_bad_feed_is_wired_only_to_the_node_that_reads_it():
    made = model("g (float[2] x) => (float[2] y) { a = Neg(x)\n y = Abs(a) }")
    report = Headless(made, {"x": np.float32([1, np.nan])}).report
    picture = Picture(report.evidence.trace)
    picture.set_report(report)
    assert picture.view == "cause"
    edges = {(edge.source.title, edge.target.title) for edge in picture.scene.edges}
    assert edges == {("x", "Neg"), ("Neg", "Abs")}


def test_a_saved_output_leads_with_the_origin_as_the_banner_does():
    page = Headless(*case("crop-window-empty"))
    live, saved = (
        re.search("<b>(.*?)</b>", markup)[1] for markup in (page.view.banner, page.view.bundle()["text/html"])
    )
    assert saved == live and saved.startswith("The fault begins at Slice /Slice_1")
    assert page.report.findings[0].message in text_of(page.view.bundle()["text/html"])


def test_the_working_shapes_can_be_shown_again_after_another_comparison():
    page = Headless(*case("clip-shorter-than-conv-stack"))
    page.do("compare_working")
    page.do("compare", runtime="int32")
    assert "Show working shapes" in page.view.banner


def test_the_timeline_numbers_steps_as_the_node_tab_and_python_do():
    page = Headless(*chain(3))
    page.do("goto", step=2)
    assert "step 2" in page.panel and repr(page.dbg.current).startswith("<step 2:")
    page.do("tab", name="timeline")
    layout = page.figure["layout"]
    assert page.figure["data"][0]["x"] == [0, 1, 2] and layout["xaxis"]["dtick"] == 1
    assert layout["yaxis"].get("type") != "log"  # All sizes are alike.


def test_the_note_on_a_reduced_plot_fits_a_narrow_inspector():
    for kind in ("heatmap", "line"):
        title = figures.of_value(np.ones((384, 2000), np.float32), kind, Window()).layout.xaxis.title.text
        assert "reduced" in title and max(map(len, title.split("<br>"))) <= 40
