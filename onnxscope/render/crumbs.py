"""Show where the cursor is: the line with its loops and breakpoints, and its marker in the graph."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Protocol

from onnxscope.base import words
from onnxscope.model.graph import Graph, Node
from onnxscope.render import svg
from onnxscope.render.index import holds, is_loop
from onnxscope.render.layout import PILL_ROOM, Box
from onnxscope.render.markup import Markup, button, join, tag
from onnxscope.render.picture import Picture
from onnxscope.trace.steps import Frame, Step

_ONWARD = "Run to this node in the next iteration of the innermost loop (i)"
_NARROWEST_STAGE = 400  # A narrow graph has room beside it.


class Breakpoint(Protocol):
    @property
    def description(self) -> str: ...

    @property
    def node(self) -> str | None: ...


def crumbs(
    picture: Picture, step: Step | None, searching: bool, breakpoints: Sequence[Breakpoint], picks: int
) -> Markup:
    """`searching` says that the cursor has no place yet, because the report is still to come.

    A change of `picks` makes the page write the line again, over what was typed into a picker.
    """
    around = step.frame.chain if step else []
    if step is None:
        here = tag("span", "Looking for a fault…" if searching else "Before the first node", cls="os-dim")
    else:
        here = join([_frame(picture, frame) for frame in around], _step(picture, step))
    entered = {frame.graph for frame in around}
    others = [
        tag("span", _link(box.nodes[0]), picker)
        for box in picture.open_boxes
        if box.body and box.body not in entered and (picker := _picker(picture, box.nodes[0], box.body))
    ]
    is_in_loop = any(frame.iteration is not None for frame in around)
    onward = is_in_loop and button("Next iteration", "next_iteration", "os-onward", _ONWARD)
    line = tag("div", onward, tag("span", here, cls="os-here"), others, cls="os-where", data_picks=picks)
    return join(line, _chips(picture, breakpoints))


def _link(node: Node) -> Markup:
    return button(words.shorten(node.name, 32), "reveal", cls="os-link", title=node.name, node=node.id)


def _frame(picture: Picture, frame: Frame) -> Markup:
    """One If, Loop, Scan or call around the cursor."""
    owner = frame.graph.owner
    assert owner
    branches = [f" {name}" for name, body in owner.bodies.items() if body is frame.graph]
    picker = _picker(picture, owner, frame.graph)
    return join(_link(owner), len(owner.bodies) > 1 and branches[:1], picker, " › ")


def _picker(picture: Picture, loop: Node, body: Graph) -> Markup | None:
    index, position = picture.index, picture.position
    if not is_loop(loop):
        return None
    frames, frame = index.frames(body, position), index.frame(body, position)
    if frame is None:
        step = index.step(loop, position)
        return tag("span", " ran 0 times") if step and index.ran_zero_times(step) else None
    last = len(frames) - 1
    numbers = {"min": 0, "max": last, "value": frame.iteration}
    command = {"do": "iteration", "node": loop.id}
    field = tag("input", type="number", **numbers, data_do=command, aria_label="Iteration")
    return join(" iteration ", field, f" of 0…{last}", _way_to_fault(picture, frame))


def _way_to_fault(picture: Picture, shown: Frame) -> Markup | None:
    """Other iterations have no badges, so say in which one the finding begins, or else shows."""
    finding = picture.finding
    for word, place in (("origin", finding.origin), ("symptom", finding.symptom)) if finding else ():
        if not (place and place.step) or holds(shown, place.step):
            continue
        for frame in place.step.frame.chain:
            if frame.graph is shown.graph and frame.parent is shown.parent:
                link = button(f"{word} in {frame.iteration}", "goto", cls="os-link", step=place.step.index)
                return join(" (", link, ")")
    return None


def _step(picture: Picture, step: Step) -> Markup:
    """The cursor's step, and where to find it if the graph does not draw it."""
    title = f"▶ {step.op} {step.node}" + (" ran 0 times" if picture.index.ran_zero_times(step) else "")
    if picture.is_drawn(step):
        return tag("span", title)
    here = tag("span", title, data_node=step.node, data_role="current")
    where = "is off this path"
    if picture.box_for(step):
        where = "is inside the dashed box"
    elif picture.box_for(step.spec):
        where = "is drawn in another iteration or call"
    link = button("show it", "show_cursor", cls="os-link")
    return join(here, tag("span", f" {where}: ", cls="os-dim"), link)


def _chips(picture: Picture, breakpoints: Sequence[Breakpoint]) -> Markup | None:
    chips = []
    for at, point in enumerate(breakpoints):
        nodes = picture.trace.model.by_name.get(point.node or "", ())
        description = words.plain(point.description)
        spoken = {"aria_label": f"Remove the breakpoint on {description}"}
        remove = button("×", "remove_breakpoint", "os-link", "Remove", spoken, description=description, at=at)
        name = _link(nodes[0]) if nodes else tag("span", words.shorten(description, 60))
        chips.append(tag("span", name, remove, cls="os-chip"))
    return tag("div", tag("span", "Breakpoints", cls="os-dim"), chips, cls="os-chips") if chips else None


def marker(picture: Picture, step: Step | None) -> Markup:
    """A flag on the box that holds the cursor. Off the path of the Cause view, it is by the nearest box."""
    if step is None or picture.is_drawn(step):
        return Markup()
    if holder := picture.box_for(step):
        return _flag(picture, holder, f"▶ {_name(step)}, inside")
    drawn = [(other.index, box) for box in picture.boxes.values() for other in box.steps]
    if not drawn:
        return Markup()
    ahead = [place for place in drawn if place[0] > step.index]
    at, box = min(ahead or drawn, key=lambda place: abs(place[0] - step.index))
    stops = picture.index.stops
    distance = words.count(max(1, abs(bisect_left(stops, at) - bisect_left(stops, step.index))), "step")
    return _flag(picture, box, f"▶ {_name(step)}, {distance} {'earlier' if ahead else 'later'}", not ahead)


def _name(step: Step) -> str:
    last = step.node.rpartition("/")[2]
    return words.shorten(last if step.op.lower() in last.lower() else f"{step.op} {last}", 20)


def _flag(picture: Picture, box: Box, text: str, below: bool = False) -> Markup:
    left, top = picture.corners[box]
    y = top + (box.height + PILL_ROOM if below else -19)
    limit = max(picture.scene.width + svg.MARGIN, picture.scene.width / 2 + _NARROWEST_STAGE / 2)
    return svg.marker(text, left + box.width / 2 + 10, y, limit)
