"""Hold `sizes` against real runs at many shapes. Run `python -m tests.support.shape_trials` for a table."""

import sys
from collections import Counter
from contextlib import closing

import numpy as np

import onnxscope
from onnxscope.engine.session import PlainSession
from onnxscope.inputs.resizing import with_sizes
from onnxscope.runtime.backend import Backend


def points_around(found, count, seed=0, largest=96):
    """Both sides of every boundary, then sizes that are near them, small, round or anything."""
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

    while len(points) < count:
        names = list(base) if random.random() < 0.25 else links.free
        points.append(links.point({name: some_size(name) for name in names}))
    return points


def trial(found, count=100, **keywords):
    """How many answers were right, wrong and left open, and the shapes of the wrong ones.

    The runs are plain ONNX Runtime's, in a process of their own because some sizes kill it.
    """
    dimensions, tally, wrong = found.analysis.dimensions, Counter(), []
    with closing(
        PlainSession(dimensions.model, Backend.choose("onnxruntime", None, None, None, onnxscope.Limits()))
    ) as runs:
        for point in points_around(found, count * 3, **keywords):
            feeds = with_sizes(dimensions.feeds, dimensions.sizes_at(point))
            if feeds is None or tally.total() >= count:
                continue
            shapes = {name: feed.shape for name, feed in feeds.items() if hasattr(feed, "shape")}
            answer = found.accepts(shapes)
            if answer is None:
                tally["open"] += 1
                continue
            failure, outputs = runs.shapes(feeds)
            is_right = answer == (failure is None) and (failure or _fits_the_formulas(found, point, outputs))
            tally["right" if is_right else "wrong"] += 1
            wrong += [] if is_right else [(point, answer, failure.message if failure else outputs)]
    return tally, wrong


def _fits_the_formulas(found, point, outputs):
    for declared, shape in zip(found.analysis.dimensions.model.graph.outputs, outputs, strict=True):
        formulas = found.shapes.formulas(found.analysis.dimensions.model.graph, declared.name)
        if formulas is not None and len(formulas) == len(shape) and all(point.values()):
            expected = [
                size if f is None else eval(str(f), {}, point)
                for f, size in zip(formulas, shape, strict=True)
            ]
            if expected != list(shape):
                return False
    return True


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
