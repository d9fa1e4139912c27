"""The public `compare`, whose result a notebook can draw."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from onnxscope.base.errors import OnnxscopeError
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
    output: str | None = None,
    logits: bool | None = None,
) -> Comparison:
    """Hold two traces (or debuggers) against each other, or one against another runtime or provider.

    The other runtime gets, for each node, the operands that the trace had, so that errors do not pile up.
    A quantized model's layers are ranked by one `output`, and `logits` says whether that holds logits.
    """
    allowance = Allowance(rtol, atol)
    made = traces.compare(a, b, runtime=runtime, python=python, providers=providers, allowance=allowance)
    if output is not None or logits is not None:
        if made.ranking is None:
            raise OnnxscopeError("An output can only be chosen for a float model against its quantized one.")
        made.ranking.judge_on(output, logits)
    if made.ranking is None:
        return made
    return RankedComparison(**{field.name: getattr(made, field.name) for field in fields(made)})
