"""The commands that fold the graph, and select in it."""

from onnxscope.model.graph import Graph
from onnxscope.widgets.commands.task import by_name
from onnxscope.widgets.state import ViewState


def view(state: ViewState, name: str) -> None:
    state.picture.show(name)
    if state.node and (state.selected_by_user or state.picture.finding):
        state.picture.reveal(state.node)


def select(state: ViewState, box: str) -> None:
    """Show a box in the inspector. A folded module opens instead."""
    chosen = state.picture.box(box)
    if chosen is None:
        return
    if chosen.kind == "group":
        toggle(state, box)
        return
    if chosen.kind == "input":
        state.select((chosen.title, chosen.graph))
    else:
        state.select((chosen.steps or chosen.nodes)[0])
    if state.tab not in ("values", "plot"):
        state.tab = "node"


def toggle(state: ViewState, box: str) -> None:
    if state.picture.box(box):
        state.anchor = box
        state.picture.toggle(box)


def fold(state: ViewState) -> None:
    """Fold the module around the selected node; with none to fold, fold everything as it was at first."""
    picture, node = state.picture, state.node
    around = picture.folds.around(node) if node and picture.view == "modules" else []
    if opened := [module for module in around if module.id in picture.folds.opened]:
        picture.toggle(opened[-1].id)
        state.scroll_requests += 1
    else:
        picture.refold()


def reveal(state: ViewState, node: int, step: int | None = None) -> None:
    """Select a node or one of its steps, and bring it into sight, in another view if need be.

    The graph shows the cursor's iteration, so the cursor goes to a step that lies in another.
    """
    state.catch_up()
    picture = state.picture
    spec = picture.trace.model.node(node)
    # After an edit, the page may name a step that the new run does not have.
    named = [] if step is None else picture.trace.steps[step : step + 1]
    shown = picture.index.step(spec, picture.position)
    chosen = next((other for other in named if other.spec is spec), None)
    if chosen and chosen is not shown:
        state.session.place_cursor(chosen.index)
        state.catch_up()
    elif chosen is None and picture.view == "cause":
        chosen = shown
    picture.expose(chosen or spec)
    state.select(chosen or spec)
    state.tab = "node"
    state.matches = ""
    state.scroll_requests += 1


def reveal_input(state: ViewState, name: str, graph: Graph) -> None:
    """Select an input of a graph or a body, and bring it into sight, in another view if need be."""
    picture = state.picture
    if picture.input_box(name, graph) is None:
        picture.show("modules" if picture.view == "cause" else picture.view)
        for reader in graph.consumers.get(name, ())[:1] if graph.owner else ():
            picture.expose(reader)
    state.select((name, graph))
    state.scroll_requests += 1


def show_cursor(state: ViewState) -> None:
    if step := state.current:
        reveal(state, step.spec.id, step.index)


def show_finding(state: ViewState, at: int | None = None) -> None:
    """Choose a finding, by default the chosen one again, and go to its origin."""
    picture = state.picture
    findings = picture.report.findings if picture.report else ()
    finding = findings[at] if at is not None and at < len(findings) else picture.finding
    picture.focus(finding)
    if place := finding and (finding.origin or finding.symptom):
        if place.step:
            state.session.place_cursor(place.step.index)
        reveal(state, place.spec.id, place.step and place.step.index)


def show_diagnosis(state: ViewState) -> None:
    state.session.reveal()


COMMANDS = by_name(view, select, toggle, fold, reveal, show_cursor, show_diagnosis, finding=show_finding)
