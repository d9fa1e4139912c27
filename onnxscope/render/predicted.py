"""What a forecast lays over the graph: a predicted shape for each box, the lights, and a bar that says so."""

from functools import cache
from typing import Any

from onnxscope.model.graph import Graph
from onnxscope.render import svg
from onnxscope.render.index import repeats
from onnxscope.render.layout import Box
from onnxscope.render.marks import Label, Piece
from onnxscope.render.markup import Markup, button, join, tag
from onnxscope.render.picture import Picture
from onnxscope.sizing.evaluation import in_words
from onnxscope.sizing.forecast import Forecast, Predicted
from onnxscope.sizing.ledger import Check

# For each kind of check: the name of its light, and its words.
LIGHTS = {
    "zero": ("zero", "◆ would become 0"),
    "empty": ("zero", "◆ would become 0"),
    "fails": ("fails", "✖ would not fit"),
    "claim": ("fails", "✖ would not fit"),
    "silent": ("silent", "▲ silently wrong"),
}


def overlay(picture: Picture, forecast: Forecast, names: dict[str, str]) -> dict[str, Any]:
    """Many boxes get the same markup, so `boxes` holds positions in `labels`."""
    lit: dict[Box, Check] = {}
    for check in forecast.checks:
        if check.node and (box := picture.box_for(check.node)):
            lit[box] = check
    pill = cache(_pill)
    labels: dict[str, int] = {}
    boxes = {}
    for box in picture.boxes.values():
        markup = pill(*_label(box, forecast), box.width, box.height)
        if box in lit:
            markup = join(svg.light(box, *LIGHTS[lit[box].kind]), markup)
        boxes[box.id] = labels.setdefault(str(markup), len(labels))
    return {
        "labels": list(labels),
        "boxes": boxes,
        "lit": [box.id for box in lit],
        "bar": str(bar(forecast, names)),
    }


def _pill(pieces: tuple[Piece, ...], tooltip: str, width: float, height: float) -> Markup:
    return svg.pill(Label(list(pieces), tooltip, -1, None), width, height)


def _shown(box: Box) -> list[tuple[Graph, str]]:
    if box.value:
        return [(box.value.frame.graph, box.value.name)]
    if box.steps:
        return [(box.steps[-1].spec.graph, name) for name in box.steps[-1].spec.outputs[:1]]
    return [(box.graph, name) for name in box.shows[:6]]


def _label(box: Box, forecast: Forecast) -> tuple[tuple[Piece, ...], str]:
    """The pieces of a box's pill, and its tooltip."""
    shown = _shown(box)
    shapes = [forecast.shape(*key) for key in shown]
    if not shapes or shapes[0] is None:
        if shown and forecast.is_behind_failure(*shown[0]):
            return (("not reached", "quiet"),), "No shape is predicted at or behind a failure."
        return (("?", "quiet"),), "No shape is predicted for this."
    pieces = pieces_of(shapes[0])
    if len(set(shapes)) > 1:
        pieces.append((f"  +{len(box.shows) - 1}", "quiet"))
    written = ("".join(text for text, _ in pieces_of(shape)) for shape in shapes if shape is not None)
    when = " for the last iteration" if repeats(shown[0][0]) else ""
    return tuple(pieces), f"Predicted{when}: {' · '.join(written)}"


def pieces_of(shape: Predicted) -> list[Piece]:
    pieces: list[Piece] = []
    for size in shape:
        piece = ("?", "quiet") if size is None else (str(size), "" if size else "zero")
        pieces += [("×", "quiet"), piece]
    return pieces[1:] or [("scalar", "")]


def bar(forecast: Forecast, names: dict[str, str]) -> Markup:
    """It has room for two lines, so the axes of the names are in its tooltip."""
    point = forecast.point
    explained = {names[name]: size for name, size in point.items()}
    return join(
        tag(
            "span",
            tag("b", "Predicted shapes"),
            f", not run: {in_words(point, point)}",
            title=in_words(explained, explained),
        ),
        button("Run this size", "run_size", title="Run the model at these sizes. Undo takes it back."),
        button("×", "end_forecast", title="Show the recorded shapes again"),
    )
