"""What each tab beside the graph shows."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

from onnxscope.comparing.comparison import Comparison
from onnxscope.operators.terms import Ref, empty_axes
from onnxscope.provenance import story
from onnxscope.render import (
    banner,
    figures,
    grid,
    inspector,
    notices,
    pair_figures,
    seeking,
    sizes_panel,
    trying,
    value_heading,
)
from onnxscope.render.grid import Window
from onnxscope.render.pair_figures import coverage, error_over_steps
from onnxscope.trace.steps import Value
from onnxscope.widgets.state import ViewState


@dataclass(frozen=True)
class Plot:
    """A Plotly figure that is made and sent only when its key has changed."""

    key: Hashable
    make: Callable[[], Any]


@dataclass(frozen=True)
class Panel:
    html: str
    plot: Plot | None = None


_NO_VALUE = Panel(notices.hint("Select a node that has run."))
_RECORDING = Panel(notices.paragraph("Still recording."))
_HIDDEN = Panel(notices.hint("This tab is hidden with the diagnosis."))
_TELLING = ("findings", "sizes", "try")


def panel(state: ViewState, scene_key: Hashable) -> Panel:
    """The open tab. `scene_key` changes whenever the graph is drawn again, and the timeline follows it."""
    if state.picture.is_hidden and state.tab in _TELLING:
        return _HIDDEN
    if state.tab == "timeline":
        return _timeline(state, scene_key)
    return _TABS[state.tab](state)


def _node(state: ViewState) -> Panel:
    index, position, pairs = state.picture.index, state.picture.position, state.picture.marks.pairs
    axis = state.axis or _axis_in_question(state)
    why = _why(state, axis) if axis else None
    if state.node:
        html = inspector.node_panel(index, state.node, state.step, position, why, pairs=pairs)
    elif isinstance(state.selected, tuple):
        html = inspector.input_panel(index, *state.selected, position, why)
    else:
        html = inspector.why_panel(why) if why else notices.hint("Press Step, or click a node.")
    return Panel(inspector.with_history(html, bool(state.history.behind), bool(state.history.ahead)))


def _why(state: ViewState, axis: Ref) -> story.Why:
    """Its formula is worked out in the background, and follows."""
    told, naming = story.why(state.picture.index.provenance, axis), state.picture.naming
    if not told.inputs:
        return told
    state.live.wants_formulas = True
    return replace(told, formula=naming.sentence(axis)) if naming else told


def _axis_in_question(state: ViewState) -> Ref | None:
    """The axis that the finding blames on the selected step, or else its first empty one."""
    step, finding = state.step, state.picture.finding
    if step is None or state.picture.is_hidden:
        return None
    origin = finding.origin if finding else None
    if origin and origin.step is step and origin.axes:
        blamed = (Ref("axis", value, origin.axes[0]) for value in step.outputs if value.name == origin.value)
        return next(blamed, None)
    return next((ref for value in step.outputs or step.inputs for ref in empty_axes(value)), None)


def _values(state: ViewState) -> Panel:
    value = state.shown_value()
    if value is None:
        return _NO_VALUE
    pairs, window, both = state.picture.marks.pairs, state.shown_window(), state.shown_tensors()
    array = both[0] if both else grid.tensor_in(state.picture.index, value, window)
    if pairs and both:
        table = pair_figures.table(pairs.name, *both, window, state.room.rows)
    else:
        table = grid.grid(value, array, window, state.room)
    return Panel(grid.panel(state.step, value, _heading(state, value, array, window, both), table))


def _heading(
    state: ViewState, value: Value, array: Any, window: Window, both: seeking.Both, whole: int = 0
) -> list[str | None]:
    """`whole` counts the last axes that a plot shows whole, and that need no index."""
    picture = state.picture
    targets = seeking.targets(picture.index, value, both)
    return [
        value_heading.facts(picture.index, value, array, window),
        value_heading.whereabouts(value, state.current, picture.position),
        grid.remark(picture.marks.pairs, value, state.shows_both),
        value_heading.pickers(value, array, window, whole, state.picks),
        value_heading.spot(array, window, targets, window.is_found or not whole),
    ]


def _plot(state: ViewState) -> Panel:
    index, value, window = state.picture.index, state.shown_value(), state.shown_window()
    if value is None:
        return _NO_VALUE
    pairs, both = state.picture.marks.pairs, state.shown_tensors()
    array = both[0] if both else grid.tensor_in(index, value, window)
    kinds = pair_figures.kinds(*both) if both else figures.kinds(array)
    kind = state.plot_kind if state.plot_kind in kinds else next(iter(kinds), "")
    heading = _heading(state, value, array, window, both, figures.axes_shown(array, kind))
    html = grid.panel(state.step, value, heading, grid.plot_kinds(kinds, kind))
    if not kind:
        return Panel(html)
    if pairs and both:
        key = (value, kind, window, pairs.agreement)
        return Panel(html, Plot(key, lambda: pair_figures.side_by_side(pairs.name, *both, kind, window)))
    return Panel(html, Plot((value, kind, window), lambda: figures.of_value(array, kind, window)))


def _variables(state: ViewState) -> Panel:
    picture, step = state.picture, state.session.cursor.current
    frame = step.frame if step else picture.trace.root
    query, page = state.variables_filter, state.variables_page
    return Panel(inspector.variables(picture.index, frame, picture.position, query, page))


def _timeline(state: ViewState, scene_key: Hashable) -> Panel:
    picture, pairs = state.picture, state.picture.marks.pairs
    measures = ["error", *figures.MEASURES] if pairs else [*figures.MEASURES]
    measure = state.timeline_measure if state.timeline_measure in measures else measures[0]
    if pairs and measure == "error":
        plot = Plot((scene_key, measure), lambda: error_over_steps(pairs, len(picture.trace.steps)))
        return Panel(grid.timeline(measures, measure, coverage(pairs)), plot)
    plot = Plot((scene_key, measure), lambda: figures.timeline(picture.trace, measure, picture.report))
    return Panel(grid.timeline(measures, measure), plot)


def _findings(state: ViewState) -> Panel:
    report = state.picture.report
    return Panel(banner.findings(report, state.picture.finding)) if report else _RECORDING


def _sizes(state: ViewState) -> Panel:
    live, seen = state.live, state.live.outlook
    if live.trouble:
        return Panel(notices.error(f"The sizes could not be worked out. {live.trouble}"))
    if state.picture.report is None:
        return _RECORDING
    if seen is None and live.is_stopped:
        return Panel(sizes_panel.stopped())
    if seen is None:
        return Panel(notices.hint("Working out which sizes the model accepts…"))
    dimensions = seen.sizes.analysis.dimensions
    periodic = [name for name, sizes in seen.lattices.items() if sizes.step > 1]
    plane = sizes_panel.plane(seen.plane, seen.point, dimensions, periodic) if seen.plane else None
    keys = sizes_panel.legend(seen.lines.values(), [*seen.close_ups.values(), *filter(None, [seen.plane])])
    return Panel(
        sizes_panel.panel(seen.conditions, live.forecast, seen.point, dimensions, seen.lines, keys, plane)
    )


def _try(state: ViewState) -> Panel:
    session, report, experiment = state.session, state.picture.report, state.experiment
    if report is None:
        return _RECORDING
    results = [each for each in (state.other_experiment, experiment) if each is not None]
    done = trying.Done(session.fixes, session.last_fix, session.model_edited, results, state.saved)
    html = trying.panel(report, done, state.sweep_form)
    if experiment is None or (isinstance(experiment, Comparison) and not experiment.differences):
        return Panel(html)
    return Panel(html, Plot(id(experiment), experiment.plot))


_TABS: dict[str, Callable[[ViewState], Panel]] = {
    "node": _node,
    "values": _values,
    "plot": _plot,
    "variables": _variables,
    "findings": _findings,
    "sizes": _sizes,
    "try": _try,
    "netron": lambda state: Panel(""),  # The browser fills this one.
}
