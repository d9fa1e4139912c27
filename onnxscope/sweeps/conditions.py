"""What the analysis of sizes adds to a sweep: dimensions that follow, and the rule behind the outcomes."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from onnxscope.inputs.feeds import Feeds
from onnxscope.inputs.resizing import differing_axes, size_of
from onnxscope.model.graph import Model
from onnxscope.sizing.analysis import Analysis
from onnxscope.sweeps.result import Run
from onnxscope.trials.sizing import sizes_of


class SweptSizes:
    """The analysis runs nothing, and is made only if it is asked for."""

    def __init__(self, model: Model, feeds: Feeds) -> None:
        self._model, self._feeds = model, feeds

    @cached_property
    def _analysis(self) -> Analysis:
        return sizes_of(self._model, self._feeds, None).analysis

    def _chosen(self, dims: Mapping[str, int]) -> dict[str, int]:
        named = ((self._analysis.dimensions.named(name), size) for name, size in dims.items())
        return {name: size for name, size in named if name}

    def with_followers(self, dims: Mapping[str, int]) -> dict[str, int]:
        """These sizes, and those of the dimensions that the model ties to them."""
        dimensions, chosen = self._analysis.dimensions, self._chosen(dims)
        links = self._analysis.links_led_by(chosen)
        point = links.point({name: dimensions.given[name] for name in links.free} | chosen)
        following = [name for name in links.of if chosen.keys() & links.free_in(links.of[name].size)]
        axes = ((axis, name) for name in following for axis in dimensions.axes[name])
        return {f"{axis.feed}:{axis.at}": point[name] for axis, name in axes} | dict(dims)

    def with_moved(self, guess: Feeds, dims: Mapping[str, int]) -> dict[str, int]:
        """These sizes, and the others in which the feeds that suit the model differ from the first guess."""
        feeds = self._feeds.values
        moved = {f"{a.feed}:{a.at}": size_of(feeds, a) for a in differing_axes(guess.values, feeds)}
        if not moved:
            return dict(dims)
        dimensions = self._analysis.dimensions
        chosen = dimensions.set_by(dims)
        return {key: size for key, size in moved.items() if dimensions.named(key) not in chosen} | dict(dims)

    def rules(self, settings: Sequence[Mapping[str, int]], runs: Sequence[Run]) -> tuple[str, ...]:
        """The conditions on the dimensions that were varied, if they account for every failure."""
        if not any(run.verdict in ("fails", "suspect") for run in runs):
            return ()
        analysis = self._analysis
        points = [analysis.dimensions.given | self._chosen(dims) for dims in settings]
        foreseen = [analysis.space.outcome(point) for point in points]
        pairs = list(zip(foreseen, runs, strict=True))
        if any(bool(outcome.failure) != (run.verdict == "fails") for outcome, run in pairs):
            return ()
        if any(run.rule == "wrong-numbers" and not analysis.knowledge.effect(seen) for seen, run in pairs):
            return ()
        varied = {name for name in points[0] if len({point[name] for point in points}) > 1}
        effects = {effect[0] for outcome in foreseen if (effect := analysis.knowledge.effect(outcome))}
        about = [c for c in analysis.conditions if varied & set(c.dimensions) and c.effect in effects]
        return tuple(condition.text for condition in about)
