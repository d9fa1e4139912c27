"""Draw a scene. The same SVG serves the widget, static pictures and the HTML report.

Whatever depends on the cursor carries `data-at`, so a browser can step without a new picture.
"""

import itertools

from onnxscope.base import words
from onnxscope.render.index import repeats
from onnxscope.render.layout import BODY_MARGIN, BOX_HEIGHT, CHARACTER, OVERHANG, Box, Edge, Scene
from onnxscope.render.marks import Label, Marks, Roles
from onnxscope.render.markup import Markup, join, tag
from onnxscope.render.pairs import PairMark

MARGIN = 16


def draw(scene: Scene, marks: Marks, position: int, current: Box | None = None) -> Markup:
    width, height = scene.width + 2 * MARGIN, scene.height + 2 * MARGIN
    drawn = _Drawing(marks, position, current).scene(scene)
    moved = tag("g", drawn, transform=f"translate({MARGIN} {MARGIN})")
    size = {**_size(width, height), "viewBox": f"0 0 {width:g} {height:g}"}
    return tag("svg", moved, xmlns="http://www.w3.org/2000/svg", cls="os-graph", **size)


def _size(width: float, height: float) -> dict[str, str]:
    return {"width": f"{width:g}", "height": f"{height:g}"}


def label(box: Box, marks: Marks, position: int, timeless: bool = False) -> Markup:
    """The pill under a box. If `timeless`, the browser alone decides whether it shows yet."""
    made = marks.label(box, position)
    if made is None:
        return Markup()
    if timeless or made.at <= position:
        state = ""
    elif made.preview is not None and made.preview <= position:
        state = " os-preview"
    else:
        state = " os-later"
    return pill(made, box.width, box.height, state)


def pill(made: Label, box_width: float, box_height: float, state: str = "") -> Markup:
    letters = sum(len(text) for text, _ in made.pieces)
    has_names = any(kind == "formula" for _, kind in made.pieces)
    room = box_width + 2 * OVERHANG if has_names else box_width - 8
    width = min(room, letters * CHARACTER + 10)
    left = (box_width - width) / 2
    squeezed = {"textLength": f"{room - 8:g}", "lengthAdjust": "spacingAndGlyphs"} if width == room else {}
    spans = [tag("tspan", text, cls=f"os-{kind}") if kind else text for text, kind in made.pieces]
    return tag(
        "g",
        tag("title", made.tooltip),
        tag("rect", x=f"{left:.1f}", y=f"{box_height + 6:g}", width=f"{width:.1f}", height=16, rx=8),
        tag("text", spans, x=f"{box_width / 2:g}", y=f"{box_height + 18:g}", **squeezed),
        cls="os-label" + (" os-empty" if any(kind == "zero" for _, kind in made.pieces) else "") + state,
        data_at=made.at,
        data_preview=made.preview,
    )


def badges(box: Box, roles: Roles, note: str, mark: PairMark | None, position: int | None = None) -> Markup:
    """What stands on a box's upper edge. Without a position, the browser decides whether it shows yet."""
    made = []
    if roles.names:
        later = " os-later" if position is not None and roles.at > position else ""
        made.append(_badge(roles.text, -10, f"os-tag-{roles.names[-1]}{later}", roles.at))
    if note:
        made.append(_badge(note, box.width + 8 - _badge_width(note), "os-tag-note", None))
    if mark:
        made.append(_pair_badge(mark, box.width + 8 - (_badge_width(note) + 4 if note else 0)))
    return join(made)


def _pair_badge(mark: PairMark, right: float) -> Markup:
    badge = _badge(mark.text, right - _badge_width(mark.text), "", None)
    return tag("g", tag("title", mark.tooltip), badge, data_agreement=mark.state)


def light(box: Box, name: str, text: str) -> Markup:
    """A frame with a badge, for the box in which something is predicted to go wrong."""
    frame = tag("rect", **_size(box.width, box.height), rx=6)
    return tag("g", frame, _badge(text, -10, "", None), cls="os-light", data_light=name)


def _badge_width(text: str) -> float:
    return round(len(text) * 5.4) + 10


def _badge(text: str, left: float, cls: str, at: int | None) -> Markup:
    width = _badge_width(text)
    fitted = {"textLength": f"{width - 8:g}", "lengthAdjust": "spacingAndGlyphs"}
    ground = tag("rect", x=f"{left:g}", y=-10, **_size(width, 14), rx=3)
    written = tag("text", text, x=f"{left + width / 2:g}", y=1, **fitted)
    return tag("g", ground, written, cls=f"os-tag {cls}", data_at=at)


def marker(text: str, x: float, y: float, limit: float) -> Markup:
    """A flag for a cursor whose node has no box of its own. It begins at the point, if it ends by `limit`."""
    width = _badge_width(text) + 14
    if x + width > limit:
        x, y = limit - width, y - 5  # Further left, it must clear the box's badge.
    ground = tag("rect", **_size(width, 16), rx=8)
    written = tag(
        "text", text, x=f"{width / 2:g}", y=12, textLength=width - 12, lengthAdjust="spacingAndGlyphs"
    )
    return tag("g", ground, written, cls="os-marker", transform=f"translate({x:.0f} {y:.0f})")


class _Drawing:
    def __init__(self, marks: Marks, position: int, current: Box | None) -> None:
        self.marks, self.position, self.current = marks, position, current

    def scene(self, scene: Scene) -> Markup:
        guilty = {box for box in scene.boxes if self.marks.on_path(box, self.position)}
        loud = {e for e in scene.edges if e.source in guilty and e.target in guilty and self._carries(e)}
        edges = sorted(scene.edges, key=lambda edge: edge in loud)
        return join([_edge(edge, edge in loud) for edge in edges], [self._box(box) for box in scene.boxes])

    def _carries(self, edge: Edge) -> bool:
        source = edge.source
        return not source.steps or (
            source.value in self.marks.route and source.steps[-1].index >= self.marks.rest
        )

    def _box(self, box: Box) -> Markup:
        roles = self.marks.roles(box, self.position)
        note, mark = self.marks.note(box, self.position), self.marks.pair_mark(box, self.position)
        marked = badges(box, roles, note, mark, self.position)
        changes = bool(box.inner) or repeats(box.graph)  # The browser may give it other badges and roles.
        node = box.nodes[0] if box.kind == "node" else None
        unfolds = box.kind == "group" or bool(node and node.bodies and not box.steps)
        letters = int((box.width - 16) / CHARACTER)
        title = _title(box, unfolds, int(letters / 1.12) - 3 * unfolds)
        subtitle = words.shorten(box.subtitle, letters + 2) if node else _cut(box.subtitle, letters + 2)
        if box.kind == "input" and not box.graph.owner and box.title in self.marks.repaired:
            subtitle = "input, after repair"
        dot = tag("title", "Set or clear a breakpoint" if node else "A breakpoint is inside")
        sign = "−" if box.inner else "+"
        return tag(
            "g",
            tag("title", f"{box.title} {box.subtitle}"),
            _outline(box, has_ring="origin" in roles.names or changes),
            tag("text", title, cls="os-title", x=f"{box.width / 2 - 7 * unfolds:g}", y=17),
            tag("text", subtitle, cls="os-name", x=f"{box.width / 2:g}", y=30),
            node and tag("path", cls="os-pointer", d=f"M{box.width + 2:g} 19l10-7v14z"),
            box.kind != "input" and tag("circle", dot, cls="os-break", cx=0, cy=BOX_HEIGHT / 2, r=5),
            unfolds and tag("text", sign, cls="os-toggle", x=f"{box.width - 12:g}", y=18),
            (bool(marked) or changes) and tag("g", marked, cls="os-badges"),
            box.inner and self._body(box.inner, (box.width - box.inner.width) / 2),
            tag("g", label(box, self.marks, self.position), cls="os-slot"),
            cls=f"os-box os-{box.kind}" + (" os-open" if box.inner else ""),
            transform=f"translate({box.x - box.width / 2:g} {box.y:.0f})",
            data_box=box.id,
            data_node=node and node.name,
            data_role=" ".join([*roles.names, *["current"] * (box is self.current)]) or None,
        )

    def _body(self, scene: Scene, left: float) -> Markup:
        return tag("g", self.scene(scene), transform=f"translate({left:g} {BOX_HEIGHT + BODY_MARGIN})")


def _outline(box: Box, has_ring: bool) -> Markup:
    outer, inner = (19, 16) if box.kind == "input" else (6, 4)
    return join(
        box.kind == "group" and tag("rect", cls="os-stack", x=3, y=3, **_size(box.width, BOX_HEIGHT), rx=6),
        tag("rect", cls="os-shape", **_size(box.width, box.height), rx=outer),
        has_ring and tag("rect", cls="os-ring", x=3, y=3, **_size(box.width - 6, box.height - 6), rx=inner),
    )


def _title(box: Box, unfolds: bool, letters: int) -> str:
    if box.kind == "group" and ", " in box.title:
        return _cut(box.title, letters)
    return _without_prefix(box.title, letters) if unfolds else words.shorten(box.title, letters)


def _cut(text: str, letters: int) -> str:
    """Shorten a list by whole items."""
    if len(text) <= letters:
        return text
    whole = text[:letters].rpartition(", ")[0]
    return f"{whole} …" if whole else text[: letters - 1] + "…"


def _edge(edge: Edge, guilty: bool) -> Markup:
    x, y = edge.points[0]
    path = f"M{x:g} {y:.0f}"
    for (x0, y0), (x, y) in itertools.pairwise(edge.points):
        middle = (y0 + y) / 2
        path += f"V{y:.0f}" if x == x0 else f"C{x0:g} {middle:.0f} {x:g} {middle:.0f} {x:g} {y:.0f}"
    kind = " os-indirect" if edge.indirect else ""
    if guilty:
        kind += " os-guilty"
    ends = f'data-from="{edge.source.id}" data-to="{edge.target.id}"'
    tooltip = "<title>Through shape arithmetic that is not drawn</title>" if edge.indirect else ""
    return Markup(f'<path class="os-edge{kind}" {ends} d="{path}m-3.5-5l3.5 5 3.5-5">{tooltip}</path>')


def _without_prefix(title: str, width: int) -> str:
    """Shorten a module's path from the front, and then in its last part, so that a layer's number stays."""
    parts = title.split("/")
    numbered = max((at for at, part in enumerate(parts[:-1]) if part[-1:].isdigit()), default=len(parts) - 1)
    while len("/".join(parts)) > width and numbered:
        parts, numbered = parts[1:], numbered - 1
    if len(parts) == 1 or len("/".join(parts)) <= width or len(parts[0]) + 6 > width:
        return words.shorten("/".join(parts), width)
    return f"{parts[0]}/…{title[len(parts[0]) + 2 - width :]}"
