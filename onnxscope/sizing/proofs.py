"""Tell what is true at every size from 1 on by the expressions alone, with no sample."""

import itertools
import math

from onnxscope.sizing import expressions as ex
from onnxscope.sizing.expressions import Expr, Size
from onnxscope.sizing.ledger import Check, Path

_MOST_TERMS = 16


class Prover:
    """Each dimension is written as 1 more than another, and the standard forms do the rest."""

    def __init__(self) -> None:
        self._shifted: dict[Expr, Size] = {}

    def always_holds(self, truth: Size) -> bool:
        if not isinstance(truth, Expr):
            return truth == 1
        shifted = self._shifted
        for expr in ex.parts_of([truth], without=shifted):
            args = [shifted[arg] if isinstance(arg, Expr) else arg for arg in expr.args]
            shifted[expr] = ex.add(ex.dimension(expr.name), 1) if expr.name else _multiplied_out(expr, args)
        return shifted[truth] == 1

    def open_checks(self, path: Path) -> list[Check]:
        """Those that some size may break. Memory is no matter of the model's."""
        return [check for check in path.checks if check.kind != "huge" and not self.always_holds(check.holds)]


def _multiplied_out(expr: Expr, args: list[Size]) -> Size:
    """Without brackets, the terms of `batch*length` and of `(batch - 1)*length + length` cancel."""
    sums = [arg.args if isinstance(arg, Expr) and arg.op == "sum" else (arg,) for arg in args]
    if expr.op != "product" or expr.is_float or math.prod(map(len, sums)) > _MOST_TERMS:
        return ex.rebuilt(expr, args)
    return ex.add(*itertools.starmap(ex.multiply, itertools.product(*sums)))
