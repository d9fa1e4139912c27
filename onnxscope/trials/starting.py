"""Begin a recording. Without inputs from the user, on generated ones of sizes that the model takes."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from onnxscope.base.errors import InputsError
from onnxscope.engine.plain import PlainRun
from onnxscope.engine.record import Options, Recorder, prepare
from onnxscope.inputs.feeds import Feeds, read_feeds
from onnxscope.inputs.resizing import free_axes
from onnxscope.model.graph import Model
from onnxscope.runtime.backend import INT32, Backend
from onnxscope.sizing.dimensions import Dimensions
from onnxscope.sizing.evaluation import Point
from onnxscope.sizing.space import FAILURES, FAULTS, Space, nearest
from onnxscope.trace.content import Outcome
from onnxscope.trials.budget import OutOfTriesError
from onnxscope.trials.change import Change
from onnxscope.trials.runner import Runner

_SMALL = 4  # a search near the guess may not get that far, if each size takes a way of its own
_USUAL_SIZES = (32, 16, 8, 128, 224, 256, 384, 512, 1024, 3000, 16_000)


def start(model: Any, inputs: Any, options: Options) -> Recorder:
    """A recorder with nothing recorded yet."""
    return prepare(model, inputs, options, suited)


def suited(model: Model, guess: Feeds, options: Options, backend: Backend) -> tuple[Feeds, Outcome | None]:
    """Generated feeds near the first guess, and their plain run if one was needed to choose them.

    The formulas choose. Only where they cannot tell is the model run. If nothing suits, the guess stays.
    """
    if not guess.generated or model.flaws or not free_axes(model, guess.values):
        return guess, None
    # The CPU chooses for a browser, or sizes that avoid a broken kernel would pass for suitable.
    search = _Search(model, guess, options, backend.native)
    point = search.by_formulas() if search.movable else None
    feeds = point and search.feeds_at(point)
    if not (point and feeds):
        return guess, None
    may_not_end = any(node.op == "Loop" for node in model.nodes)  # only stepping finds that out soon
    if search.is_foreseen(point) or may_not_end or backend.runtime == INT32:
        return feeds, None
    plain = PlainRun(model, feeds.given, backend.native).wait()
    is_refused = plain and plain.failed and plain.stage != "compile" and not plain.is_inconclusive
    found = search.by_runs(point) if is_refused else None
    return (found, None) if found else (feeds, None if backend.web else plain)


class _Search:
    """The sizes that the user chose stay as they are."""

    def __init__(self, model: Model, guess: Feeds, options: Options, backend: Backend) -> None:
        self._model, self._guess, self._seed, self._backend = model, guess, options.get("seed", 0), backend
        self._dims = dict(options.get("dims") or {})
        self._dimensions = Dimensions(model, guess.values, generated=True)
        self._space = Space(self._dimensions)
        self._chosen = self._dimensions.set_by(self._dims)
        self.movable = [name for name in self._dimensions.axes if name not in self._chosen]

    def by_formulas(self) -> Point | None:
        given = self._dimensions.given
        small = given | {name: min(given[name], _SMALL) for name in self.movable}
        searches = (nearest(self._space, start, FAULTS, self._chosen) for start in (given, small))
        found = next(filter(None, searches), None)
        if found and found != given:
            return self._with_room(found)
        return found or nearest(self._space, given, FAILURES, self._chosen)

    def _with_room(self, point: Point) -> Point:
        """The least size that a model takes leaves one frame or pixel inside, which has no variance."""
        raised = {name: size for name, size in point.items() if size > self._dimensions.given[name] > 1}
        above = {**point, **{name: size + 1 for name, size in raised.items()}}
        doubled = {**point, **{name: 2 * size for name, size in raised.items()}}
        has_room = not any(self._space.outcome(each).first(*FAULTS, "huge") for each in (above, doubled))
        return doubled if has_room else point

    def is_foreseen(self, point: Point) -> bool:
        outcome = self._space.outcome(point)
        return not (outcome.gap or outcome.first("doubt", "zero"))

    def feeds_at(self, point: Point) -> Feeds | None:
        """None if they would pass the limit for inputs."""
        if point == self._dimensions.given:
            return self._guess
        sizes = {f"{axis.feed}:{axis.at}": size for axis, size in self._dimensions.sizes_at(point).items()}
        with suppress(InputsError):
            return read_feeds(None, self._model, sizes | self._dims, self._seed, self._backend.limits)
        return None

    def by_runs(self, failing: Point) -> Feeds | None:
        runner = Runner(self._model, self._guess, self._backend)
        with runner.working(), suppress(OutOfTriesError):
            for feeds in filter(None, map(self.feeds_at, self._usual_points(failing))):
                if not runner.run(Change(feeds=feeds.given), "outcome").outcome.failed:
                    return feeds
        return None

    def _usual_points(self, failing: Point) -> Iterator[Point]:
        """With lengths that models often have, and with a second row."""
        lengths = [name for name in self.movable if self._dimensions.axes[name][0].at] or self.movable
        batches = [name for name in self.movable if name not in lengths]
        starts = [dict.fromkeys(batches, 2), *(dict.fromkeys(lengths, size) for size in _USUAL_SIZES)]
        seen = [failing]
        for sizes in starts:
            point = nearest(self._space, {**failing, **sizes}, FAULTS, self._chosen)
            is_small = point and self._dimensions.feeds_at(point) is not None
            if point and is_small and point not in seen and not self._space.outcome(point).first("huge"):
                seen.append(point)
                yield point
