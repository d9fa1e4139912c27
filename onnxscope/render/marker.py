"""Show where the cursor is while its node has no box of its own, so that every step changes the picture."""

from bisect import bisect_left

from onnxscope.base import words
from onnxscope.render import svg
from onnxscope.render.markup import Markup
from onnxscope.render.picture import Picture
from onnxscope.render.scene import PILL_ROOM, Box
from onnxscope.trace.steps import Step

_NARROWEST_STAGE = 400  # A narrow graph has room beside it.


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
