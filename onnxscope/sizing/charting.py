"""The prospects at many sizes, for a plot: along one dimension, or over two."""

import math
from dataclasses import dataclass

import numpy as np

from onnxscope.base.tensors import Array
from onnxscope.sizing.analysis import Analysis
from onnxscope.sizing.evaluation import Point
from onnxscope.sizing.forecast import PROSPECTS, prospect_of

_MOST_ON_A_LINE, _MOST_ON_A_SIDE = 2048, 128
_SHORTEST, _FARTHEST = 16, 4096  # a slider goes further only for a given size that is as large


@dataclass(frozen=True, eq=False)
class Chart:
    sizes: dict[str, range]  # of the one or two dimensions that vary; the first runs across
    others: dict[str, int]  # the free dimensions that stay as they are
    prospects: Array  # positions in PROSPECTS, with a row for each size of the second dimension


def spans(analysis: Analysis) -> dict[str, range]:
    """For each dimension that follows no other, the sizes around the given one and its boundaries."""
    found = {}
    for name in analysis.links.free:
        given = analysis.dimensions.given[name]
        edges = [max(c.good[name], c.bad[name]) for c in analysis.conditions if name in c.dimensions]
        near = [edge for edge in (*edges, analysis.base[name]) if edge <= max(_FARTHEST, 4 * given)]
        top = max(2 * given, _SHORTEST, *(edge * 5 // 4 for edge in near))
        unit = 2 ** (top.bit_length() - 3)
        found[name] = range(min(given, 1), math.ceil(top / unit) * unit + 1)
    return found


def most_telling(analysis: Analysis) -> list[str]:
    """The two dimensions for a map: those with conditions, and any other rather than the batch."""
    bound = {name for condition in analysis.conditions for name in condition.dimensions}
    axes, free = analysis.dimensions.axes, analysis.links.free
    chosen = sorted(free, key=lambda name: (name not in bound, axes[name][0].at == 0))[:2]
    return [name for name in reversed(free) if name in chosen]


def chart(analysis: Analysis, varied: dict[str, range], point: Point, known: Chart | None) -> Chart:
    """`known` is the last such chart, which may still hold. Only the first one may cost new walks."""
    most = _MOST_ON_A_LINE if len(varied) == 1 else _MOST_ON_A_SIDE
    sizes = {name: _thinned(span, most) for name, span in varied.items()}
    others = {name: point[name] for name in analysis.links.free if name not in varied}
    if known and (list(known.sizes), known.others) == (list(sizes), others):
        return known
    grids = [grid.ravel() for grid in np.meshgrid(*map(np.array, sizes.values()))]
    points = dict(zip(sizes, grids, strict=True))
    points |= {name: np.full(grids[0].size, size) for name, size in others.items()}
    scan = analysis.space.scan(analysis.links.completed(points), explore=known is None)
    prospects = scan.each(PROSPECTS.index(prospect_of(analysis.knowledge, o)) for o in scan.outcomes)
    return Chart(sizes, others, prospects.reshape(-1, len(next(iter(sizes.values())))))


def _thinned(span: range, most: int) -> range:
    """With an odd step, which does not step over all the multiples of 8."""
    return span[:: math.ceil((len(span) - 1) / most) | 1]
