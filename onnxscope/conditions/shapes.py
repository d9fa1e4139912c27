"""The shape of each value: as formulas for all accepted sizes, and as numbers at one size."""

from functools import cached_property

import numpy as np

from onnxscope.conditions import formulas
from onnxscope.conditions.analysis import Analysis
from onnxscope.conditions.checks import Path
from onnxscope.conditions.evaluation import Arrays
from onnxscope.conditions.expressions import Expr, Size, is_known
from onnxscope.conditions.space import count_of
from onnxscope.conditions.symbolic import Dims
from onnxscope.model.graph import Graph
from onnxscope.tensors import Array

Formula = int | str | None  # None for what the data, or an operator without a rule, decides


class Shapes:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._space = analysis, analysis.space
        self._written: dict[Size, Formula] = {}

    @cached_property
    def _accepted(self) -> dict[Path, dict[str, Array]]:
        """For each path, the surveyed sizes that it takes to its end."""
        analysis, found = self._analysis, dict[Path, list[dict[str, Array]]]()
        found[analysis.path] = [{name: np.array([size]) for name, size in analysis.base.items()}]
        for points, scan in analysis.survey.scans:
            accepted = scan.each(outcome.is_covered and not outcome.failure for outcome in scan.outcomes)
            for path in dict.fromkeys(outcome.path for outcome in scan.outcomes):
                chosen = accepted & scan.each(outcome.path is path for outcome in scan.outcomes)
                if chosen.any():
                    found.setdefault(path, []).append({name: sizes[chosen] for name, sizes in points.items()})
        return {
            path: {name: np.concatenate([part[name] for part in parts]) for name in analysis.base}
            for path, parts in found.items()
        }

    @cached_property
    def _usual(self) -> Path:
        """The path that most sizes take. That of a batch of 1, for one, may have formulas of its own."""
        return max(self._accepted, key=lambda path: max(map(len, self._accepted[path].values()), default=1))

    @cached_property
    def _simplify(self) -> formulas.Simplifier:
        dimensions, links = self._analysis.dimensions, self._analysis.links
        declared: list[Size] = [
            dimensions.symbols[name] for name in dimensions.axes if name in dimensions.declared
        ]
        defined = [link.size for name, link in links.of.items() if name not in dimensions.declared]
        sample = {
            name: np.concatenate([part[name] for part in self._accepted.values()]) for name in links.base
        }
        return formulas.Simplifier(sample, [*declared, *defined, *dimensions.symbols.values()])

    def formulas(self, graph: Graph, name: str) -> tuple[Formula, ...] | None:
        """None if not even the rank is known. Inside a Loop, these are the last iteration's."""
        dims = _dims(self._usual, graph, name)
        if dims is None:
            return None
        simple = [self._simplify(size) for size in dims]
        return tuple(
            self._write(size) if self._holds_elsewhere(size, graph, name, at, len(dims)) else None
            for at, size in enumerate(simple)
        )

    def _write(self, size: Size) -> Formula:
        if size not in self._written:
            self._written[size] = formulas.written(size) if isinstance(size, Expr) else int(size)
        return self._written[size]

    @cached_property
    def _elsewhere(self) -> list[tuple[Path, Arrays]]:
        others = [(path, points) for path, points in self._accepted.items() if path is not self._usual]
        return [(path, Arrays(points, count_of(points))) for path, points in others]

    def _holds_elsewhere(self, size: Size, graph: Graph, name: str, axis: int, rank: int) -> bool:
        for path, arrays in self._elsewhere if is_known(size) else ():
            dims = _dims(path, graph, name)
            is_comparable = dims is not None and len(dims) == rank and is_known(dims[axis])
            if dims and is_comparable and size != dims[axis] and (arrays(size) != arrays(dims[axis])).any():
                return False
        return True


def _dims(path: Path, graph: Graph, name: str) -> Dims | None:
    value = path.values.get((graph, name))
    return value.dims if value else None
