"""The public `compare`, whose result a notebook can draw."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import fields
from typing import Any

from onnxscope.api.record import record
from onnxscope.base.errors import OnnxscopeError
from onnxscope.comparing import traces
from onnxscope.comparing.comparison import Comparison
from onnxscope.comparing.files.borders import feeds_for_other
from onnxscope.comparing.measure import COMPARED, Allowance
from onnxscope.engine.record import Options, backend_for, load_for
from onnxscope.model.graph import Model
from onnxscope.render.static_pages import ranked_output
from onnxscope.repro.narrowing import narrowed
from onnxscope.runtime.backend import PathLike
from onnxscope.trace.trace import Trace


class RankedComparison(Comparison):
    """The comparison of a float model with a quantized one."""

    def _repr_html_(self) -> str | None:
        return ranked_output(self)


def compare(
    a: Any,
    b: Any = None,
    inputs: Any = None,
    *,
    runtime: str | None = None,
    python: PathLike | None = None,
    providers: Sequence[Any] | None = None,
    web: PathLike | None = None,
    browser: PathLike | None = None,
    rtol: float = COMPARED.rtol,
    atol: float = COMPARED.atol,
    output: str | None = None,
    logits: bool | None = None,
) -> Comparison:
    """Hold two models, traces or debuggers against each other, or one against another runtime or provider.

    A model is recorded on `inputs`, on those of the other side's trace, or else on generated ones.
    The other runtime gets, for each node, the operands that the trace had, so that errors do not pile up.
    A quantized model's layers are ranked by one `output`, and `logits` says whether that holds logits.
    """
    allowance = Allowance(rtol, atol)
    with ExitStack() as stack:
        a, b = recorded(stack, a, b, inputs, {}, {})
        made = traces.compare(
            a,
            b,
            runtime=runtime,
            python=python,
            providers=providers,
            web=web,
            browser=browser,
            allowance=allowance,
        )
        made = narrowed(a, made)
        if made.ranking:  # it reads the traces when it is asked
            stack.pop_all()
    if output is not None or logits is not None:
        if made.ranking is None:
            raise OnnxscopeError("An output can only be chosen for a float model against its quantized one.")
        made.ranking.judge_on(output, logits)
    if made.ranking is None:
        return made
    return RankedComparison(**{field.name: getattr(made, field.name) for field in fields(made)})


def recorded(
    stack: ExitStack, a: Any, b: Any, inputs: Any, first: Options, second: Options
) -> tuple[Trace, Trace | None]:
    """A trace of each, on the same numbers. The stack closes those that are made here."""
    sides, options = [getattr(each, "trace", each) for each in (a, b) if each is not None], (first, second)
    if not sides:
        raise OnnxscopeError("compare takes models, or what record or debug returns, not None.")
    made = {at: side for at, side in enumerate(sides) if isinstance(side, Trace)}
    if inputs is not None and made:
        raise OnnxscopeError("A trace has its own inputs. Give inputs only with models that are to be run.")
    models = {
        at: load_for(side, backend_for(side, options[at])) for at, side in enumerate(sides) if at not in made
    }
    if not made:  # What suits a model of fixed sizes suits one of free sizes too.
        at = min(models, key=lambda at: _freedom(models[at])) if inputs is None else 0
        made[at] = stack.enter_context(record(sides[at], inputs, **options[at]))
    for at in models.keys() - made.keys():
        feeds = made[1 - at].feeds
        given = feeds_for_other(feeds.given | feeds.values, models[at], models[at].name)
        resized: Options = {**options[at], "dims": None}  # the feeds have their sizes already
        made[at] = stack.enter_context(record(sides[at], given, **resized))
    return made[0], made.get(1)


def _freedom(model: Model) -> tuple[int, int]:
    dims = [dim for declared in model.required for dim in declared.dims or ()]
    return -len(model.required), sum(not isinstance(dim, int) for dim in dims)
