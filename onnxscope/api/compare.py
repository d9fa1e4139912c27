"""The public `compare`, whose result a notebook can draw."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from onnxscope.comparing import traces
from onnxscope.comparing.comparison import Comparison
from onnxscope.comparing.measure import COMPARED, Allowance
from onnxscope.render.static_pages import ranked_output
from onnxscope.runtime.backend import PathLike


class RankedComparison(Comparison):
    """The comparison of a float model with a quantized one."""

    def _repr_html_(self) -> str | None:
        return ranked_output(self)


def compare(
    a: Any,
    b: Any = None,
    *,
    runtime: str | None = None,
    python: PathLike | None = None,
    providers: Sequence[Any] | None = None,
    rtol: float = COMPARED.rtol,
    atol: float = COMPARED.atol,
) -> Comparison:
    """Hold two traces (or debuggers) against each other, or one against another runtime or provider.

    The other runtime gets, for each node, the operands that the trace had, so that errors do not pile up.
    """
    allowance = Allowance(rtol, atol)
    made = traces.compare(a, b, runtime=runtime, python=python, providers=providers, allowance=allowance)
    if made.ranking is None:
        return made
    return RankedComparison(**{field.name: getattr(made, field.name) for field in fields(made)})
