"""The commands that show shapes as names, predict them at other sizes, and run such a size."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.jobs import Stopped
from onnxscope.engine.record import Recorder
from onnxscope.render.picture import Picture
from onnxscope.session import editing
from onnxscope.sizing.evaluation import in_words
from onnxscope.widgets.commands.graph import reveal
from onnxscope.widgets.commands.task import Task, by_name, whole_number
from onnxscope.widgets.live import Live, Request, outlook_for
from onnxscope.widgets.state import ViewState

_LARGEST = 2**31
_turns = itertools.count()  # `is_working` makes the jobs take turns, so each has a lane of its own


def names(state: ViewState) -> None:
    """Switch the graph between numbers and names."""
    state.shows_names = not state.shows_names
    state.live.is_stopped = False
    state.live.end_forecast()


def slide(state: ViewState, sizes: dict[str, str | int]) -> Task | None:
    """Move some sliders. The page may name dimensions that an edit has taken away."""
    live, outlook = state.live, state.live.outlook
    if outlook is None or not sizes.keys() <= outlook.spans.keys():
        return None
    moved = {name: whole_number(size, name) for name, size in sizes.items()}
    for name, size in moved.items():
        if not 0 <= size <= _LARGEST:
            raise OnnxscopeError(f"{name} must be from 0 to {_LARGEST:,}, not {size:,}.")
    given = {name: outlook.sizes.analysis.dimensions.given[name] for name in outlook.spans}
    pair = live.request.pair or tuple(outlook.plane.sizes if outlook.plane else ())
    if pair and moved.keys().isdisjoint(pair):
        pair = (*pair, *moved)[-2:]
    live.is_stopped = False
    live.request = Request((live.request.sizes or given) | moved, pair)
    return work_out(state)


def next_size(state: ViewState, name: str, direction: int) -> Task | None:
    """Move a slider up (1) or down (-1) to the next size that is predicted to work."""
    live = state.live
    if live.outlook is None or name not in live.outlook.spans:
        return None
    live.is_stopped = False
    live.request = replace(live.request, seek=(name, 1 if direction > 0 else -1))
    return work_out(state)


def end_forecast(state: ViewState) -> None:
    state.live.end_forecast()


def show_node(state: ViewState, node: int) -> None:
    """Bring a node into sight, and stay on this tab."""
    tab = state.tab
    reveal(state, node)
    state.tab = tab


def is_behind(state: ViewState) -> bool:
    """Whether the page waits for something that nobody is working out."""
    return _next_job(state) is not None


def _next_job(state: ViewState) -> Callable[[], None] | None:
    live, picture = state.live, state.picture
    if live.is_working or live.is_stopped or live.trouble or not state.has_ended:
        return None
    if (state.shows_names or live.wants_formulas) and picture.naming is None:
        return partial(_find_names, state, live, picture)
    is_wanted = (state.tab == "sizes" and not picture.is_hidden) or live.request.sizes is not None
    if is_wanted and (live.outlook is None or live.outlook.request != live.request):
        return partial(_look_ahead, state, live, picture, live.request)
    return None


def work_out(state: ViewState) -> Task | None:
    """One job at a time. The repaint after it starts the next, so a drag skips the sizes that it has left."""
    live, job = state.live, _next_job(state)
    if job is None:
        return None
    live.is_working = True

    def work() -> None:
        trouble = ""
        try:
            job()
        except Exception as error:  # There is no cell to show it in, and the job must not be started again.
            trouble = str(error) if isinstance(error, OnnxscopeError) else f"{type(error).__name__}: {error}"
        except Stopped:
            live.is_stopped = True
            raise
        finally:
            with state.session.lock:
                live.is_working, live.trouble = False, trouble

    return Task(work, "Working out the sizes", f"sizes {next(_turns)}", is_quiet=True)


def resume_sizes(state: ViewState) -> None:
    state.live.is_stopped = False


def _find_names(state: ViewState, live: Live, picture: Picture) -> None:
    naming = live.sizing.naming()
    with state.session.lock:
        picture.naming = naming


def _look_ahead(state: ViewState, live: Live, picture: Picture, request: Request) -> None:
    outlook = outlook_for(live.sizing, request, live.outlook)
    with state.session.lock:
        live.outlook = outlook
        if request.seek and live.request is request:
            live.request = outlook.request
            if outlook.request.sizes == request.sizes:
                name, direction = request.seek
                told, side = (
                    outlook.sizes.analysis.dimensions.explained[name],
                    "above" if direction > 0 else "below",
                )
                state.say(f"No size of {told} was found {side} {outlook.point[name]} that is known to work.")
        lit = [check.node for check in live.forecast.checks if check.node] if live.forecast else []
        if lit:
            picture.expose(lit[0])
            live.lights += 1


def run_size(state: ViewState) -> Task | None:
    """Run the sizes that the sliders are at, as an edit of the feeds."""
    outlook, sizes, trace = state.live.outlook, state.live.request.sizes, state.picture.trace
    if outlook is None or sizes is None:
        return None
    analysis = outlook.sizes.analysis
    point = analysis.links.point(sizes)
    changed = [name for name, size in point.items() if size != analysis.dimensions.given[name]]
    where = in_words(point, changed or point)

    def fork(recorder: Recorder) -> editing.Fork:
        if recorder.trace is not trace:
            raise OnnxscopeError("An edit has replaced the run that these sizes were for.")
        feeds = analysis.feeds_at(point)
        if feeds is None:
            raise OnnxscopeError(
                f"At {where}, the inputs would be far larger than yours. "
                "To run that size, pass such inputs to onnxscope.debug."
            )
        return editing.fork(recorder, f"set {where}", given=feeds)

    def work() -> None:
        state.session.edit(fork)
        verdict = state.session.wait_for_diagnosis().verdict
        done = f"Ran it at {where}, with the inputs cut or repeated."
        state.say_verdict(done, verdict, verdict)

    return Task(work, f"Running {where}")


COMMANDS = by_name(names, slide, next_size, end_forecast, show_node, work_out, run_size, resume_sizes)
