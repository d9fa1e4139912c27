"""The commands of the search field."""

from onnxscope.model.graph import Graph
from onnxscope.render import search
from onnxscope.widgets.commands.graph import reveal
from onnxscope.widgets.commands.task import by_name
from onnxscope.widgets.state import ViewState


def find(state: ViewState, text: str, go: bool = False) -> None:
    """List what matches. With `go`, go to the first, or to the next if the text is the same."""
    picture = state.picture
    found = search.matches(picture.index, text, picture.position) if go else []
    if not found:
        state.matches = search.results(picture.index, text, picture.position)
        return
    shown = [at for at, match in enumerate(found) if _is_selected(state, match)]
    match = found[(shown[0] + 1) % len(found) if shown and text == state.last_search else 0]
    state.last_search = text
    if match.node:
        reveal(state, match.node.id)
    else:
        _show_value(state, match.name, match.graph)


def _is_selected(state: ViewState, match: search.Match) -> bool:
    if match.kind == "weight" and state.value:
        return state.value.name == match.name
    if match.node:
        return state.node is match.node and state.value is None
    return state.selected == (match.name, match.graph)


def reveal_value(state: ViewState, name: str, owner: int | None, body: str) -> None:
    """Show an input or a weight of the main graph, or of a body of the node `owner`."""
    model = state.picture.trace.model
    _show_value(state, name, model.graph if owner is None else model.node(owner).bodies[body])


def _show_value(state: ViewState, name: str, graph: Graph) -> None:
    """Select an input's box. A weight has none, so its numbers are shown at the first node that reads it."""
    picture, state.matches = state.picture, ""
    readers = graph.consumers.get(name)
    if name in graph.initializers and readers:
        reveal(state, readers[0].id)
        operands = state.step.inputs if state.step else ()
        if weight := next((value for value in operands if value and value.name == name), None):
            state.value, state.tab = weight, "values"
    elif name in graph.initializers:
        state.say(f"No node reads the weight {name}.")
    else:
        if not any(box.kind == "input" and box.title == name for box in picture.scene.boxes):
            picture.show("modules")
        state.select((name, graph))
        state.tab = "node"
        state.scroll_requests += 1


COMMANDS = by_name(reveal_value, search=find)
