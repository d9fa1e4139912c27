"""A debugger that hides its diagnosis gives nothing away, until the button or Python asks."""

import json
import re

import pytest

from onnxscope import pitfalls
from tests.support.views import Headless, source_rows, text_of

TABS = ("node", "values", "plot", "variables", "timeline", "findings", "sizes", "try")
TELLING = re.compile(
    r"origin|◆|✖|[Vv]erdict is|fault begins|is born|harmless zero|differs|agrees|suspect|healthy|empty-slice"
)


def opened(name, **options):
    pitfall = pitfalls.load(name)
    given = {"reference": pitfall.expected, "good": pitfall.good_inputs, "tries": False}
    return Headless(pitfall.model, pitfall.inputs, hide_diagnosis=True, **given, **options)


def everything(page):
    """What the page is sent, and what a notebook saves."""
    view = page.view
    traits = [getattr(view, name) for name in ("banner", "scene", "labels", "source", "panel", "cursor")]
    saved = [view.bundle(), repr(page.dbg), re.sub("(?s)<style>.*</style>", "", page.dbg.snapshot().svg)]
    return json.dumps([traits, saved], ensure_ascii=False)


@pytest.mark.parametrize("name", ["empty-crop", "late-iteration", "masked-softmax", "frozen-divisor"])
def test_nothing_tells_the_cause_at_the_start_or_at_the_end(name):
    page = opened(name)
    assert page.report.verdict != "healthy"
    assert page.dbg.current is None and page.view.cursor["position"] == -1
    for _ in range(2):
        for tab in TABS:
            page.do("tab", name=tab)
            assert TELLING.findall(everything(page)) == [], tab
        page.do("finding")
        page.do("view", name="cause")
        assert (page.view.scene["view"], page.view.scene["hasCause"]) == ("modules", False)
        page.dbg.run()


def test_the_key_for_the_origin_and_an_edit_leave_it_hidden():
    page = opened("empty-crop")
    page.do("finding")
    assert page.dbg.current is None
    page.dbg.set_value("pos", [-1, -1])
    assert page.dbg.report.verdict == "fails" and page.dbg.current is None
    page.do("undo")
    assert TELLING.findall(everything(page)) == [] and page.dbg.current is None


def test_the_run_itself_can_be_read():
    page = opened("empty-crop")
    assert page.dbg.run().op == "Conv"
    assert "Invalid input shape" in page.panel and "/Slice" not in page.panel
    assert page.view.source["open"]
    page.do("names")
    assert page.view.cursor["names"] and "Working out" not in page.view.cursor["namingNote"]


@pytest.mark.parametrize("reveal", [lambda page: page.do("show_diagnosis"), lambda page: page.dbg.reveal()])
def test_the_button_and_the_call_bring_it_all_back(reveal):
    page = opened("empty-crop")
    assert "show_diagnosis" in page.view.banner
    reveal(page)
    assert "The fault begins at Slice /Slice" in text_of(page.view.banner)
    assert page.view.scene["hasCause"] and "◆ zero is born" in page.view.scene["svg"]
    assert "empty-slice" in page.view.bundle()["text/plain"]
    page.do("finding")
    assert page.dbg.current.node == "/Slice" and "◆" in page.view.source["rows"]
    page.do("tab", name="findings")
    assert "empty-slice" in page.panel
    page.do("view", name="all")  # The second Slice's zero reaches the Conv too.
    assert "harmless zero" not in page.view.scene["svg"]


@pytest.mark.parametrize(
    ("name", "lines", "shape"),
    [
        ("empty-crop", [18, 19, 20, 21], "1×8×0×0"),
        ("frozen-batch", [11, 12], "1×192"),
        ("frozen-branch", [11, 13], "1×1×128 NaN"),
        ("short-input", [17, 18], "1×8×0"),
        ("float16-overflow", [13, 14], "1×8 Inf"),
        ("masked-softmax", [12, 13, 14, 15], "3×6 NaN"),
    ],
)
def test_next_line_leads_to_the_shape_that_the_lesson_asks_for(name, lines, shape):
    page = opened(name)
    for line in lines:
        page.do("next_line")
        assert page.view.source["line"] == line
    assert source_rows(page)[line][1] == shape
