"""Which call the source view shows, and the trait that the page is sent for it."""

from typing import Any

from onnxscope.base import words
from onnxscope.model.graph import Node
from onnxscope.model.lines import Line, Visit
from onnxscope.render import source_view
from onnxscope.render.source_view import Showing
from onnxscope.session.lines import NO_LINES, LineBreakpoint, calls_around
from onnxscope.widgets.state import ViewState

_MOST_LIT = 200  # nodes


def is_open(state: ViewState) -> bool:
    """By itself it opens only if there is text to read, or if a file that was offered does not fit."""
    code = state.session.code
    if not code.program.lines:
        return False
    if state.source.is_open is not None:
        return state.source.is_open
    is_offered = any(text.is_named for text in code.texts)
    return is_offered or any(each.has_text or each.misfit for each in code.listings.values())


def showing(state: ViewState) -> Showing | None:
    """The call around the selected node; while sizes are predicted, around the one that would go wrong."""
    code, forecast = state.session.code, state.live.forecast
    program, cursor = code.program, state.current and state.current.spec
    selected = _lit_node(state) or state.node
    anchor = program.near(selected or cursor)
    if anchor is None:
        return None
    breaks = {point.line for point in state.session.breakpoints if isinstance(point, LineBreakpoint)}
    visit = _visit(state, anchor, breaks) if selected or cursor else program.visits[anchor][0]
    return Showing(state.picture, program, code.listings, anchor, visit, cursor, selected, breaks, forecast)


def _lit_node(state: ViewState) -> Node | None:
    chosen, live = state.source, state.live
    if chosen.light[0] != live.lights:
        chosen.light, chosen.follows_light = (live.lights, state.selected), True
    if not (live.forecast and chosen.follows_light and chosen.light[1] is state.selected):
        return None
    return next((check.node for check in live.forecast.checks if check.node), None)


def _visit(state: ViewState, anchor: Node, breaks: set[Line]) -> Visit:
    """The user's choice, a line whose breakpoint the cursor has just met, or the innermost with text."""
    code, chosen = state.session.code, state.source
    visits = code.program.visits[anchor][::-1]
    stops = [v for v in visits if v.line in breaks and v.nodes[-1] is anchor and not chosen.is_picked(anchor)]
    kept = [
        visit
        for visit in visits
        if chosen.call and chosen.is_picked(anchor) and visit.call in calls_around(chosen.call)
    ]
    readable = [visit for visit in visits if code.listings[visit.call.file].has_text]
    return (stops or kept or readable or visits[::-1])[0]


def trait(state: ViewState) -> dict[str, Any]:
    shown = showing(state) if is_open(state) else None
    if shown is None:
        return {"open": False, "why": "" if state.session.code.program.lines else NO_LINES}
    lit = shown.visit.nodes[:_MOST_LIT] if state.source.is_picked(shown.anchor) else []
    return {
        "open": True,
        "stack": str(source_view.stack(shown)),
        "rows": str(source_view.rows(shown)),
        "foot": str(source_view.foot(shown, _strays(state))),
        "line": shown.visit.site.line,
        "place": f"{id(shown.visit)} {state.moves} {state.scroll_requests}",
        "boxes": list({box.id: None for node in lit if (box := state.picture.box_for(node))}),
    }


def _strays(state: ViewState) -> str:
    """Say so if the model names none of the files that the user has named."""
    code = state.session.code
    named = [text for text in code.texts if text.is_named]
    if not named or any(each.misfit or each.text for each in code.listings.values()):
        return ""
    names = words.listing([each.name for each in code.listings.values()])
    return f"What was given as the source is none of the files that the model names: {names}."
