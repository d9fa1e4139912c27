"""The line that says where the cursor is, with a picker for each iteration, as HTML."""

from onnxscope.render.index import Index
from onnxscope.render.markup import Markup, button, join, tag
from onnxscope.render.picture import Picture
from onnxscope.trace.steps import Frame, Step


def crumbs(picture: Picture, step: Step | None, searching: bool) -> Markup:
    """`searching` says that the cursor has no place yet, because the report is still to come."""
    if step is None:
        return tag("span", "Looking for a fault…" if searching else "Before the first node", cls="os-dim")
    return join([[_frame(picture.index, frame) for frame in step.frame.chain], _step(picture, step)])


def _frame(index: Index, frame: Frame) -> Markup:
    """One If, Loop, Scan or call around the cursor."""
    owner = frame.graph.owner
    assert owner
    branches = [f" {name}" for name, body in owner.bodies.items() if body is frame.graph]
    return join(
        [
            button(owner.name, "reveal", cls="os-link", node=owner.id),
            len(owner.bodies) > 1 and branches[:1],
            frame.iteration is not None and _iteration_picker(index, frame),
            " › ",
        ]
    )


def _iteration_picker(index: Index, frame: Frame) -> Markup:
    last = len(index.iterations(frame)) - 1
    picker = tag(
        "input",
        type="number",
        min=0,
        max=last,
        value=frame.iteration,
        data_do={"do": "iteration", "depth": frame.depth},
        aria_label="Iteration",
    )
    return join([" iteration ", picker, f" of 0…{last}"])


def _step(picture: Picture, step: Step) -> Markup:
    """The cursor's step, and where to find it if the graph does not draw it."""
    title = f"▶ {step.op} {step.node}"
    if picture.is_drawn(step):
        return tag("span", title)
    here = tag("span", title, data_node=step.node, data_role="current")
    if picture.box_for(step) is not None:
        return join([here, tag("span", " (inside the dashed box)", cls="os-dim")])
    where = "is drawn in another iteration or call" if picture.box_for(step.spec) else "is off this path"
    link = button("show it", "show_cursor", cls="os-link")
    return join([here, tag("span", f" {where}: ", cls="os-dim"), link])
