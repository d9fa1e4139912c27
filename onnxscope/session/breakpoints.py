"""Make the predicates that the cursor stops on."""

from collections.abc import Callable
from functools import lru_cache

from onnxscope.base.errors import OnnxscopeError, not_found
from onnxscope.diagnosis.finding import Place
from onnxscope.diagnosis.numerics import is_finite
from onnxscope.provenance.links import Provenance
from onnxscope.provenance.zeros import Zeros
from onnxscope.session.cursor import Breakpoint, Predicate
from onnxscope.trace.steps import Iteration, Step
from onnxscope.trace.trace import Trace


def on(
    trace: Callable[[], Trace],
    node: str | Step | Place | Predicate | None,
    op: str | None = None,
    zero: bool = False,
    nan: bool = False,
    when: Predicate | None = None,
    iteration: Iteration | None = None,
) -> Breakpoint:
    """`trace` gives the current trace, so that a breakpoint outlasts edits."""
    model = trace().model
    operators = {candidate.op for candidate in model.nodes}
    if when is not None and not callable(when):
        raise OnnxscopeError("when= takes a function of the step, such as lambda step: step.seconds > 0.1.")
    node = node.node if isinstance(node, Step | Place) else node
    if not (callable(node) or isinstance(node, str | None)) or not isinstance(op, str | None):
        raise OnnxscopeError(
            "A breakpoint takes one node or operator, by name. For several, add one for each."
        )
    if callable(node):
        node, when = None, node
    elif node is not None and node not in model.by_name:  # the first argument may say any of the others, too
        if node in operators:
            node, op = None, node
        elif node in ("zero", "nan", "inf"):
            node, zero, nan = None, zero or node == "zero", nan or node != "zero"
        else:
            raise not_found("node or operator", node, [*operators, *model.by_name])
    if op is not None and op not in operators:
        raise not_found("node with the operator", op, operators)
    zeros = lru_cache(1)(lambda current: Zeros(Provenance(current)))
    conditions: list[tuple[object, str, Predicate]] = [
        (node, f"the node {node}", lambda step: step.node == node),
        (op, f"the operator {op}", lambda step: step.op == op),
        (iteration is not None, f"iteration {iteration}", lambda step: step.frame.is_in(iteration)),
        (zero, "the birth of a zero", lambda step: zeros(trace()).births(step)),
        (nan, "the birth of NaN or Inf", lambda step: _makes_non_finite(trace(), step)),
        (when, getattr(when, "__name__", "a predicate"), lambda step: when and when(step)),
    ]
    chosen = [(words, holds) for given, words, holds in conditions if given]
    if not chosen:
        raise OnnxscopeError("Say what to stop on: a node, op=, zero=True, nan=True, when= or iteration=.")
    only_node = node if len(chosen) == 1 and isinstance(node, str) else None
    return Breakpoint(
        ", ".join(words for words, _ in chosen),
        lambda step: all(holds(step) for _, holds in chosen),
        only_node,
    )


def _makes_non_finite(trace: Trace, step: Step) -> bool:
    """Whether a step makes NaN or Inf from numbers, or NaN from Inf.

    A constant's Inf counts where it is first used.
    """
    results = [value for value in step.outputs if value.role == "result" and not is_finite(trace, value)]
    if not results:
        return False
    operands = [
        value
        for value in step.inputs
        if not (value.is_literal or value.role == "input" or is_finite(trace, value))
    ]
    if not operands:
        return True
    gives_nan = any(trace.summary(value).nan for value in results)
    return gives_nan and not any(trace.summary(value).nan for value in operands)
