"""What a picture of a graph is made of, before and after layout."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, final

from onnxscope.model.graph import Graph, Node
from onnxscope.trace.steps import Step, Value

# Sizes in pixels. A box has a pill under it for its shape, whose room is kept even while it is empty.
BOX_HEIGHT, PILL_ROOM, NARROWEST, WIDEST = 38, 24, 148, 220
CHARACTER, BODY_MARGIN = 6.6, 14
OVERHANG = 8  # of a pill with names in it, on each side of its box


@final
@dataclass(eq=False, slots=True, repr=False)
class Box:
    id: str
    kind: Literal["node", "group", "input"]
    title: str
    subtitle: str
    graph: Graph
    nodes: list[Node] = field(default_factory=list)  # those that it stands for
    hidden: list[Node] = field(default_factory=list)  # the constants and shape arithmetic inside it
    shows: list[str] = field(default_factory=list)  # the names of the values on its outgoing edges
    steps: list[Step] = field(default_factory=list)  # in the Cause view, a box stands for certain steps
    value: Value | None = None  # and shows a certain value
    body: Graph | None = None  # an open body
    inner: Scene | None = None  # and its scene
    weight: float = 1  # the heaviest path runs straight
    x: float = 0  # of its centre
    y: float = 0  # of its top
    width: float = NARROWEST
    height: float = BOX_HEIGHT


@dataclass(eq=False, slots=True)
class Edge:
    source: Box
    target: Box
    indirect: bool = False  # it passes through nodes that are folded away
    points: list[tuple[float, float]] = field(default_factory=list)


@dataclass(eq=False, repr=False)
class Scene:
    """Boxes in topological order, and at most one edge between any two."""

    boxes: list[Box] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)
    width: float = 0
    height: float = 0

    def walk(self, left: float = 0, top: float = 0) -> list[tuple[Box, float, float]]:
        """Every box, those of open bodies too, with the place of its top left corner in the whole picture."""
        found = []
        for box in self.boxes:
            x, y = left + box.x - box.width / 2, top + box.y
            found.append((box, x, y))
            if box.inner:
                found += box.inner.walk(x + (box.width - box.inner.width) / 2, y + BOX_HEIGHT + BODY_MARGIN)
        return found
