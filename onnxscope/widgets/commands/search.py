"""The commands of the search field."""

from onnxscope.render import search
from onnxscope.widgets.commands.graph import reveal
from onnxscope.widgets.commands.task import Command
from onnxscope.widgets.state import ViewState


def find(state: ViewState, text: str, go: bool = False) -> None:
    """List the nodes that match. With `go`, go to the first, or to the next if the text is the same."""
    picture, node = state.picture, state.node
    if go and (found := search.matches(picture.index, text, picture.position)):
        after = found.index(node) + 1 if node and node in found and text == state.last_search else 0
        state.last_search = text
        reveal(state, found[after % len(found)].id)
    else:
        state.matches = search.results(picture.index, text, picture.position)


COMMANDS: dict[str, Command] = {"search": find}
