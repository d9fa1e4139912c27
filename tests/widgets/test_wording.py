"""The banner, the inspector and the Try tab say plainly what is so."""

import json
import re

import pytest
from onnx import defs

from onnxscope.render import operators
from tests.support.models import case, floats, model
from tests.support.views import Headless, text_of

CAST = model("g (float[2] x) => (int64[2] y) { y = Cast<to = 7>(x) }")


def notice(page):
    return text_of(page.view.cursor["notice"])


def test_the_banner_names_its_model_and_leads_with_the_origin():
    page = Headless(*case("crop-window-empty"))
    lead = re.search("<b>(.*?)</b>", page.view.banner)[1]
    assert lead == "The fault begins at Slice /Slice_1: axis 2 went from 157 to 0."
    assert "model.onnx fails" in text_of(page.view.banner)


def test_choosing_a_note_leaves_the_red_banner():
    page = Headless(*case("crop-window-empty"))
    before = page.view.banner
    assert page.report.findings[1].severity == "note"
    page.do("finding", at=1)
    assert page.view.banner == before


def test_the_help_on_every_operator_is_whole_sentences_without_markdown():
    helps = {schema.name: operators.summary(schema.doc) for schema in defs.get_all_schemas() if schema.doc}
    assert helps["MatMul"] == "Matrix product that behaves like numpy.matmul."
    assert [name for name, text in helps.items() if re.search(r"`|\*\*\w|\]\(|…|:$", text)] == []
    assert operators.summary("It gives a*b*c, and **only** that.") == "It gives a*b*c, and only that."


def test_operands_have_one_name_in_every_tab():
    graph = model("""g (float[2] x) => (float[?] y) <int64[1] i = {0}> {
        a = Gather(x, i) y = Concat<axis = 0>(a, x) }""")
    page = Headless(graph, floats(2))
    for roles in (["inputs 0", "inputs 1", "concat_result"], ["data", "indices", "output"]):
        for tab in ("node", "values"):
            page.do("tab", name=tab)
            assert all(role in page.panel for role in roles)
        page.do("producer")


def test_a_type_is_shown_and_edited_by_its_name():
    page = Headless(CAST, floats(2))
    assert 'value="int64"' in page.view.panel["html"]
    page.do("set_attribute", node=0, name="to", text="flaot16")
    assert "float16" in notice(page) and page.view.cursor["edits"] == 0
    page.do("set_attribute", node=0, name="to", text="float16")
    assert page.dbg["y"].dtype == "float16"


def test_times_say_that_the_nodes_are_unfused():
    page = Headless(CAST, floats(2))
    assert "ms, unfused" in page.panel
    page.do("tab", name="timeline")
    page.do("measure", name="time")
    assert "unfused" in page.figure["layout"]["yaxis"]["title"]["text"] and "fuses" in page.panel


def test_the_sweep_form_begins_at_the_blamed_axis_and_keeps_its_fields():
    page = Headless(*case("function-second-call-crops-all"))
    page.do("tab", name="try")
    blamed = page.dbg.trace.model.required[0].dims[2]
    assert re.search(r'value="([^"]+)" selected', page.view.panel["html"])[1] == blamed
    other = page.dbg.trace.model.required[0].dims[3]
    page.do("sweep", name=other, first="15", last="16")
    form = page.view.panel["html"]
    assert (
        f'value="{other}" selected' in form and 'name="first" value="15"' in form and "0 of 2" in page.panel
    )


@pytest.mark.parametrize(
    ("command", "arguments", "said"),
    [
        ("sweep", {"name": "n", "first": "", "last": "3"}, "start of the range must be a whole number"),
        ("sweep", {"name": "n", "first": "1", "last": "2.5"}, "not “2.5”"),
        ("index", {"axis": 0, "text": "1e3"}, "An index must be a whole number"),
        ("set_value", {"name": "x", "text": " "}, "The field is empty"),
        ("set_value", {"name": "x", "text": "[1, [2]"}, "'x'"),
        ("set_attribute", {"node": 0, "name": "saturate", "text": "yes"}, "saturate"),
    ],
)
def test_an_odd_field_gets_a_plain_message(command, arguments, said):
    page = Headless(CAST, floats(2))
    page.do(command, **arguments)
    assert said in notice(page) and "Error" not in notice(page)


def test_numbers_that_are_both_wrong_are_swept_together():
    page = Headless(*case("crop-window-empty"))
    page.do("tab", name="try")
    assert 'value="pos[0],pos[1]" selected' in page.view.panel["html"]
    page.do("sweep", name="pos[0],pos[1]", first="-1", last="1")
    assert "works: 0, 1" in page.panel


def test_runs_that_agree_draw_no_chart():
    page = Headless(CAST, floats(2))
    page.do("tab", name="try")
    page.do("compare", runtime="reference")
    assert "nothing differs" in page.panel and not page.view.panel["plot"]


def test_the_html_report_has_a_button(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = Headless(*case("crop-window-empty"))
    page.do("tab", name="try")
    assert json.dumps({"do": "save_html"}).replace('"', "&quot;") in page.view.panel["html"]
    page.do("save_html")
    page.do("save_html")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model-report-2.html", "model-report.html"]
    assert "/Slice_1" in (tmp_path / "model-report.html").read_text(encoding="utf-8")
