"""The upload form, as HTML."""

from collections.abc import Sequence
from typing import NamedTuple

from onnxscope.base import words
from onnxscope.render.markup import Markup, button, join, tag

NEEDS_KERNEL = "The upload form needs a running kernel. Run this cell again for a new one."


class Listed(NamedTuple):
    role: str
    name: str
    size: int | None = None
    note: str = ""  # the inputs that it gives, or why it is not used
    actions: tuple[str, ...] = ()  # the commands that it has a button for


def frame(limit: int) -> Markup:
    """The parts that do not change. The script fills the last two."""
    hint = (
        "With its external data, and its inputs as .npz, .npy, .json or .pb. "
        f"Up to {words.size(limit)} in one upload."
    )
    zone = tag(
        "div",
        tag("div", tag("b", "Drop an ONNX model here"), tag("p", hint)),
        tag("button", "Choose files", type="button", cls="os-choose"),
        tag("button", "Clear", type="button", cls="os-clear"),
        tag("input", type="file", multiple=True, hidden=True),
        cls="os-zone",
    )
    bar = tag("progress", aria_label="Upload")
    progress = tag("div", bar, tag("span", role="status"), cls="os-sending", hidden=True)
    return join(zone, progress, tag("div", cls="os-held"))


def saved_output(key: str) -> Markup:
    """What a saved notebook shows of the form. While the kernel runs, the form covers it."""
    return tag("onnxscope-place", tag("p", NEEDS_KERNEL), data_key=key)


def held(files: Sequence[Listed], hint: str, error: str) -> Markup:
    """The files, and what the user should know about them."""
    listed = bool(files) and tag("ul", [_row(file) for file in files])
    return join(listed, hint and tag("p", hint), error and tag("p", error, role="alert"))


def _row(file: Listed) -> Markup:
    size = file.size is not None and words.size(file.size)
    buttons = [
        button(do.title(), do, attributes={"aria_label": f"{do.title()} {file.name}"}, name=file.name)
        for do in file.actions
    ]
    note = tag("span", file.note, cls="os-file-note", title=file.note or None)
    return tag("li", tag("span", file.role), tag("code", file.name), tag("span", size), note, buttons)
