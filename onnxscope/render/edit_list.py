"""The list of edits above the graph, with Undo and Redo beside the edits that they act on."""

from collections.abc import Sequence
from typing import Protocol

from onnxscope.base import words
from onnxscope.render.markup import Markup, button, join, tag


class Listed(Protocol):
    @property
    def description(self) -> str: ...

    @property
    def remarks(self) -> list[str]: ...


def edit_list(made: Sequence[Listed], undone: Sequence[Listed]) -> Markup:
    """Both are in the order in which they were made. The list has the latest first, and one undone edit."""
    rows = []
    if undone:
        more = f", with {words.count(len(undone) - 1, 'later edit')}" if undone[1:] else ""
        text = [tag("s", undone[0].description), f" is undone{more}"]
        rows.append(_row(len(made) + 1, text, button("Redo", "redo", title="Make it again (U)"), "os-dim"))
    for number, edit in reversed(list(enumerate(made, 1))):
        remarks = [[" ", tag("span", remark, cls="os-reach")] for remark in edit.remarks]
        undo = button("Undo", "undo", title="Take it back (u)") if number == len(made) else None
        rows.append(_row(number, [f"{edit.description}.", remarks], undo))
    return tag("ol", rows, aria_label="Edits") if rows else join()


def _row(number: int, text: object, control: Markup | None, cls: str | None = None) -> Markup:
    return tag("li", tag("span", f"Edit {number}", cls="os-dim"), tag("div", text), control, cls=cls)
