"""The commands that move the selection along the edges of the graph, and through its history.

The cursor stays where it is, unless a move leads into another iteration.
"""

from onnxscope.model.graph import Node
from onnxscope.render import search
from onnxscope.render.search import Target, place_of
from onnxscope.trace.steps import Step
from onnxscope.widgets.commands.graph import reveal, reveal_input
from onnxscope.widgets.commands.task import by_name
from onnxscope.widgets.state import ViewState


def producer(state: ViewState, slot: int | None = None) -> None:
    """Go to what made an operand, by default the first that is no constant."""
    if slot is None:
        _walk(state, next(iter(_upwards(state, state.selected)), None))
    elif state.selected:
        _walk(state, search.sources(state.picture.index, state.selected, state.picture.position)[slot])


def consumer(state: ViewState, slot: int | None = None, at: int = 0) -> None:
    """Go to one of the nodes that read a result, by default the first."""
    if slot is None:
        _walk(state, next(iter(_downwards(state, state.selected)), None))
    elif state.selected:
        _walk(state, search.readers(state.picture.index, state.selected, state.picture.position)[slot][at])


def sibling(state: ViewState) -> None:
    """In place of the last move, take the next one in the same direction."""
    if not (state.walked_from and state.selected):
        return
    for choices in (_upwards(state, state.walked_from), _downwards(state, state.walked_from)):
        places = [place_of(choice) for choice in choices]
        if place_of(state.selected) in places:
            _show(state, choices[(places.index(place_of(state.selected)) + 1) % len(choices)])
            return


def backward(state: ViewState) -> None:
    _turn(state, back=True)


def forward(state: ViewState) -> None:
    _turn(state, back=False)


def _turn(state: ViewState, back: bool) -> None:
    picture = state.picture
    if (mark := state.history.turn(back, picture)) and (target := mark.step(picture) or mark.target(picture)):
        _show(state, target)
        state.return_to(mark)
        state.history.shown = state.bookmark()


def _upwards(state: ViewState, target: Target | None) -> list[Target]:
    found = search.sources(state.picture.index, target, state.picture.position) if target else []
    return sorted(dict.fromkeys(filter(None, found)), key=_is_constant)


def _is_constant(target: Target) -> bool:
    place = place_of(target)
    return isinstance(place, Node) and place.is_constant


def _downwards(state: ViewState, target: Target | None) -> list[Target]:
    found = search.readers(state.picture.index, target, state.picture.position) if target else []
    return list(dict.fromkeys(reader for readers in found for reader in readers))


def _walk(state: ViewState, target: Target | None) -> None:
    if target:
        state.walked_from = state.selected
        _show(state, target)


def _show(state: ViewState, target: Target) -> None:
    """The Values and Plot tabs stay open, to follow numbers through the graph."""
    tab = state.tab if state.tab in ("values", "plot") else "node"
    if isinstance(target, tuple):
        reveal_input(state, *target)
    elif isinstance(target, Step):
        reveal(state, target.spec.id, target.index)
    else:
        reveal(state, target.id)
    state.tab = tab


COMMANDS = by_name(producer, consumer, sibling, backward, forward)
