"""Walking the graph by key and by mouse."""

from playwright.sync_api import expect


def test_arrows_links_and_history_move_the_selection(notebook):
    widget = notebook.debug("*case('crop-window-empty')")
    heading = widget.panel.locator("h3")
    expect(heading).to_have_text("Slice /Slice_1")
    widget.root.press("ArrowDown")
    expect(heading).to_have_text("Slice /Slice_2")
    widget.button("↓ Conv /fine/Conv").click()
    expect(heading).to_have_text("Conv /fine/Conv")
    widget.root.press("[")
    expect(heading).to_have_text("Slice /Slice_2")
    widget.button("Forward again (])").click()
    widget.root.press("ArrowUp")
    expect(heading).to_have_text("Slice /Slice_2")
    widget.is_at("/Slice_1")
