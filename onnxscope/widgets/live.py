"""One run's symbolic shapes in one widget: what has been asked for, and what has been worked out."""

from dataclasses import dataclass, replace

from onnxscope.render import sizes_panel
from onnxscope.session.run import Sizing
from onnxscope.sizing.forecast import (
    Chart,
    Forecast,
    chart,
    close_up,
    forecast,
    is_long,
    lattice,
    most_telling,
    next_working,
    spans,
)
from onnxscope.sizing.sizes import Sizes


@dataclass(frozen=True)
class Request:
    sizes: dict[str, int] | None = None  # where the sliders are; None if they have not been moved
    pair: tuple[str, ...] = ()  # the dimensions of the map, if the user has moved one that it lacked
    seek: tuple[str, int] | None = None  # a dimension to move on to a size that works, and 1 or -1


@dataclass(frozen=True, eq=False)
class Outlook:
    """All that the Sizes tab shows. It is made in the background, so showing it never waits."""

    sizes: Sizes
    conditions: str  # markup
    spans: dict[str, range]
    request: Request
    point: dict[str, int]
    forecast: Forecast | None
    lines: dict[str, Chart]
    plane: Chart | None
    close_ups: dict[str, Chart]  # of the long spans
    lattices: dict[str, range]  # the sizes that the map has


@dataclass(eq=False)
class Live:
    """The session's lock guards it."""

    sizing: Sizing
    request: Request = Request()
    outlook: Outlook | None = None
    wants_formulas: bool = False
    is_working: bool = False
    is_stopped: bool = False  # nothing is worked out until the user asks again
    trouble: str = ""  # why the analysis could not be made
    lights: int = 0  # goes up when the lit node should be brought into sight

    @property
    def forecast(self) -> Forecast | None:
        return self.outlook.forecast if self.outlook and self.request.sizes is not None else None

    def end_forecast(self) -> None:
        self.request = replace(self.request, sizes=None, seek=None)


def outlook_for(sizing: Sizing, request: Request, last: Outlook | None) -> Outlook:
    """The first one waits for the analysis. Later ones reuse what they can of the `last`."""
    sizes = last.sizes if last else sizing.sizes()
    analysis = sizes.analysis
    ranges = spans(analysis)
    given = {name: analysis.dimensions.given[name] for name in ranges}
    if request.seek:
        found = next_working(analysis, request.sizes or given, *request.seek)
        request = Request(found or request.sizes, request.pair)
    point = analysis.links.point(request.sizes or given)
    predicted = None if request.sizes is None else forecast(analysis, point)
    lines = {
        name: chart(analysis, {name: span}, point, last.lines[name] if last else None)
        for name, span in ranges.items()
    }
    long = {name: span for name, span in ranges.items() if is_long(span)}
    close_ups = {name: close_up(analysis, name, point) for name in long}
    lattices = last.lattices if last else {name: lattice(analysis, name, span) for name, span in long.items()}
    pair = {name: lattices.get(name, ranges[name]) for name in request.pair or most_telling(analysis)}
    plane = chart(analysis, pair, point, last.plane if last else None) if len(pair) == 2 else None
    conditions = last.conditions if last else sizes_panel.conditions(sizes, analysis.dimensions.model)
    return Outlook(sizes, conditions, ranges, request, point, predicted, lines, plane, close_ups, lattices)
