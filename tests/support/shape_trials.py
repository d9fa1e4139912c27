"""Hold `sizes` against real runs at many shapes. Run `python -m tests.support.shape_trials` for a table."""

import math
import sys
import threading
from collections import Counter
from contextlib import closing

import numpy as np
import onnx

import onnxscope
from onnxscope.engine.plain import PlainSession
from onnxscope.engine.record import load_for
from onnxscope.runtime.backend import Backend
from onnxscope.runtime.failure import Failure
from onnxscope.runtime.process import StoppedError

PATIENCE = 60  # seconds for one run


def points_around(found, count, seed=0, largest=96):
    """Both sides of every boundary, then sizes that are near them, small, round or anything. None twice."""
    random, base, links = np.random.default_rng(seed), found.dimensions, found.analysis.links
    points = [side for condition in found.conditions for side in (condition.good, condition.bad)]
    near = {name: [size, *(point[name] for point in points)] for name, size in base.items()}

    def some_size(name):
        choices = [
            base[name],
            random.choice(near[name]) + random.integers(-3, 4),
            random.integers(1, 6),
            8 * random.integers(1, 6),
            random.integers(1, largest),
        ]
        return int(max(0, random.choice(choices, p=[0.35, 0.2, 0.15, 0.1, 0.2])))

    seen = []
    for at in range(40 * count):
        names = list(base) if random.random() < 0.25 else links.free
        point = points[at] if at < len(points) else links.point({name: some_size(name) for name in names})
        if point in seen:
            largest += at % 8 == 0  # one dimension alone soon runs out of small sizes
        else:
            seen.append(point)
            yield point


def trial(found, count=100, inner=10, most=math.inf, **keywords):
    """How many answers were right, wrong and left open, and the shapes of the wrong ones.

    The runs are plain ONNX Runtime's, in a process of their own because some sizes kill it. At the first
    `inner` sizes that may run, the formulas of all values are compared, and at the others the outputs'.
    Sizes whose product is above `most` are left out.
    """
    dimensions, tally, wrong = found.analysis.dimensions, Counter(), []
    backend = Backend.choose("onnxruntime", None, None, None, onnxscope.Limits())
    outputs, compared = [declared.name for declared in dimensions.model.graph.outputs], []
    with closing(PlainSession(dimensions.model, backend)) as runs:
        for point in points_around(found, count, **keywords):
            if tally.total() >= count:
                break
            feeds = dimensions.feeds_at(point)
            if feeds is None or math.prod(point.values()) > most:
                continue
            answer = found.accepts({name: f.shape for name, f in feeds.items() if hasattr(f, "shape")})
            if answer is not False and len(compared) < inner:
                compared.append(point)
            if answer is None:
                tally["open"] += 1
                continue
            failure, shapes = _run(runs, feeds)
            if answer != (failure is None):
                fault = failure.message if failure else "it runs"
            else:
                fault = None if failure else _wrong_formula(found, point, zip(outputs, shapes, strict=True))
            tally["wrong" if fault else "right"] += 1
            wrong += [(point, answer, fault)] if fault else []
    return tally, wrong + list(_wrong_inner_formulas(found, compared, backend))


def _run(runs, feeds):
    """Some kernels never return from an empty operand."""
    timer = threading.Timer(PATIENCE, runs.worker.interrupt)
    timer.start()
    try:
        outcome, _ = runs.results(feeds, None)
        return outcome.failure, [output.shape for output in outcome.outputs]
    except StoppedError:
        return Failure("run", "it does not finish"), []
    finally:
        timer.cancel()


class Totals:
    """The trials of many models."""

    def __init__(self):
        self.tally, self.without_data, self.wrong = Counter(), Counter(), []

    def add(self, name, found, count=100, **keywords):
        if found.dimensions:
            tally, wrong = trial(found, count, **keywords)
            self.tally += tally + Counter(models=1)
            self.wrong += [(name, *fault) for fault in wrong[:2]]
            if not any("the data decides" in gap.reason for gap in found.analysis.path.gaps):
                self.without_data += tally

    def hold(self):
        """No answer is wrong, and 90% are decided in the models where no operator depends on data."""
        decided = 1 - self.without_data["open"] / self.without_data.total()
        print(dict(self.tally), f"{decided:.1%} of {self.without_data.total()} decided without data")
        assert self.wrong == []
        assert decided >= 0.9


def _wrong_inner_formulas(found, points, backend):
    dimensions = found.analysis.dimensions
    if not points:
        return
    names = [name for node in dimensions.model.graph.nodes for name in node.outputs if name]
    with closing(PlainSession(showing(dimensions.model, names, backend), backend)) as runs:
        for point in points:
            failure, shapes = _run(runs, dimensions.feeds_at(point))
            if not failure and (fault := _wrong_formula(found, point, zip(names, shapes, strict=True))):
                yield point, None, fault


def showing(model, names, backend):
    """The model with these values as its outputs."""
    whole = onnx.load(model.path) if model.path else onnx.load_from_string(model.weights.embedded)
    del whole.graph.output[:]
    whole.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return load_for(whole, backend)


def _wrong_formula(found, point, shapes):
    """Formulas do not speak of an empty input unless a run has shown that it gives a result."""
    graph = found.analysis.dimensions.model.graph
    outcome = found.analysis.space.outcome(point)
    if not all(point.values()) and (outcome.first("empty") or not found.analysis.knowledge.finishes(outcome)):
        return None
    for name, shape in shapes:
        if (formulas := found.shapes.formulas(graph, name)) is not None:
            sizes = [_evaluated(formula, point) for formula in formulas]
            if len(sizes) != len(shape) or any(a not in (None, b) for a, b in zip(sizes, shape, strict=True)):
                return f"{name} is {shape}, and its formulas {formulas} give {sizes}"
    return None


def _evaluated(formula, point):
    try:
        return eval(formula, {}, point) if isinstance(formula, str) else formula
    except ZeroDivisionError:
        return "a division by 0"


def main(folders):
    for folder in folders:
        found = onnxscope.sizes(folder / "model.onnx", folder / "inputs.npz")
        if found.dimensions:
            tally, wrong = trial(found)
            print(folder.name, dict(tally), *wrong[:2], *found.unknown[:1], flush=True)


if __name__ == "__main__":
    from pathlib import Path

    from tests.support.models import CASES

    main([Path(name) for name in sys.argv[1:]] or CASES.values())
