"""The tabs beside the graph."""

import pytest
from playwright.sync_api import expect

from tests.support.lab import set_theme

pytestmark = pytest.mark.xdist_group("browser")


def test_a_portability_note_unfolds_on_a_click(notebook):
    widget = notebook.debug("*case('crop-window-empty')")
    widget.tab("Findings")
    note = widget.panel.get_by_text("TensorFlow.js")
    line = widget.panel.get_by_text("1 portability note (int32-slice-bound)")
    expect(line).to_be_visible()
    expect(note).to_be_hidden()
    line.click()
    expect(note).to_be_visible()


def test_a_node_its_axes_its_values_and_the_findings(notebook):
    widget = notebook.debug("*case('crop-window-empty')")
    widget.node("/Pad").click()
    expect(widget.panel.locator("h3")).to_have_text("Pad /Pad")
    expect(widget.panel).to_contain_text("float32[1,2,125,125] -2 to 2")
    expect(widget.panel).to_contain_text("Given a tensor containing the data to be padded")
    widget.panel.get_by_title("Why is axis 3 157?").click()
    expect(widget.panel).to_contain_text("125 + 16 + 16 = 157")
    widget.tab("Values")
    widget.button("↓ Rows").click()
    expect(widget.panel.get_by_label("axis 2")).to_have_value("12")
    for axis, index in ((1, "1"), (2, "20"), (3, "30")):
        field = widget.panel.get_by_label(f"axis {axis}", exact=True)
        field.fill(index)
        field.press("Enter")
        expect(field).to_have_attribute("value", index)
    wanted = notebook.python("print(float(dbg['/Pad_output_0'][0, 1, 20, 30]))")
    expect(widget.panel.locator("td").first).to_have_attribute("title", wanted)
    widget.tab("Variables")
    expect(widget.panel.locator("tr").first).to_contain_text("/Slice_1_output_0")
    widget.tab("Findings")
    widget.button("Symptom: /fine/Conv").click()
    expect(widget.panel).to_contain_text("Invalid input shape")


def test_plots_mark_nan_and_the_timeline_moves_the_cursor(notebook):
    widget = notebook.debug("*case('left-padding-fully-masked-softmax')")
    expect(widget.panel.locator(".os-source")).to_contain_text("build.py:31")
    plot = widget.root.locator(".os-plot")
    widget.tab("Plot")
    expect(plot.locator(".hm image")).to_be_visible()
    widget.button("Histogram").click()
    expect(plot.locator(".legend")).to_have_text("12 NaN")
    notebook.python("dbg.goto(None)")
    widget.tab("Timeline")
    expect(plot.locator(".y2tick").last).to_have_text("origin")
    plot.locator(".scatterlayer .trace").last.locator(".point").click(force=True)
    widget.is_at("node_softmax")


def test_the_fix_button_an_edited_attribute_and_undo(notebook):
    widget = notebook.debug("*case('reshape-zero-beyond-rank')")
    widget.button("Try the fix").click()
    expect(widget.root.locator(".os-notice")).to_contain_text("only hides the fault")
    expect(widget.verdict).to_have_attribute("data-verdict", "suspect")
    widget.button("Undo").click()
    expect(widget.root.locator(".os-notice")).to_contain_text("Took the last edit back")
    expect(widget.verdict).to_have_attribute("data-verdict", "fails")
    widget.node("/Reshape_1").click()
    widget.panel.get_by_label("allowzero").fill("1")
    widget.panel.get_by_label("allowzero").press("Enter")
    expect(widget.verdict).to_have_attribute("data-verdict", "suspect")
    assert notebook.python("print(dbg.report.verdict)") == "suspect"


def test_good_inputs_show_both_shapes_and_an_edited_feed_cures_the_model(notebook):
    widget = notebook.debug("*case('crop-window-empty'), good=case('crop-window-empty', 'good.npz')[1]")
    expect(widget.label("/Slice_1")).to_have_text("1×2×0(61)×157")
    widget.tab("Try")
    expect(widget.panel).to_contain_text("against the good inputs")
    expect(widget.root.locator(".os-plot .point").first).to_be_attached()
    widget.stage.locator(".os-input").click()
    widget.tab("Values")
    widget.panel.get_by_label("Change to").fill("[3, 3]")
    widget.panel.get_by_label("Change to").press("Enter")
    expect(widget.verdict).to_have_attribute("data-verdict", "healthy")


def test_both_themes_keep_text_and_plots_readable(notebook):
    widget = notebook.debug("*case('crop-window-empty')")
    widget.tab("Timeline")
    for theme, ink, paper in [("Dark", "255, 255, 255", "17, 17, 17"), ("Light", "0, 0, 0", "255, 255, 255")]:
        set_theme(notebook.page, theme)
        expect(widget.root).to_have_css("background-color", f"rgb({paper})")
        expect(widget.node("/Pad").locator(".os-title")).to_have_css("fill", f"rgba({ink}, 0.87)")
        expect(widget.root.locator(".xtitle")).to_have_css("fill", f"rgb({ink})")


def test_markup_in_a_model_stays_text(notebook):
    widget = notebook.debug("*hostile()")
    expect(widget.verdict).to_contain_text("<img src=x")
    for tab in ("Values", "Variables", "Findings", "Try", "Timeline"):
        widget.tab(tab)
        expect(widget.root.locator("img, script")).to_have_count(0)
    widget.root.locator(".scatterlayer .point").first.hover(force=True)
    expect(widget.root.locator(".hovertext")).to_contain_text("<img src=x")
    assert notebook.page.evaluate("window.hacked") is None


def test_an_unverified_repair_is_not_green(notebook):
    widget = notebook.debug("*case('lstm-state-frozen-batch')")
    widget.button("Try the fix").click()
    expect(widget.verdict).to_contain_text("Repaired, but not verified")
    expect(widget.verdict).to_have_attribute("data-verdict", "suspect")


def test_a_repair_shows_its_changes_as_a_list_and_on_the_graph(notebook):
    name = "'lstm-state-frozen-batch'"
    widget = notebook.debug(f"*case({name}), good=case({name}, 'good.npz')[1]")
    widget.button("Try the fix").click()
    expect(widget.verdict).to_have_attribute("data-verdict", "healthy")
    expect(widget.panel.locator(".os-applied")).to_contain_text("same bits as the original")
    expect(widget.role("changed").first).to_contain_text("changed")
    widget.button("Undo").first.click()
    expect(widget.verdict).to_have_attribute("data-verdict", "fails")
    expect(widget.role("changed")).to_have_count(0)
