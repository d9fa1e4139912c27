"""An output holds NaN or Inf.

The origin is the node that first made them from finite numbers, among those whose NaN or Inf reaches the
output: a logarithm of 0, a root of a negative number, 0 / 0, an exponential that overflows. Infinities that a
later node removes, such as a mask before a Softmax, are harmless and not reported.
"""

from collections.abc import Iterator

from onnxscope.diagnosis import numerics
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.engine.steps import Step
from onnxscope.engine.trace import Trace
from onnxscope.provenance import story
from onnxscope.provenance.terms import Ref

_KNOWN = {
    "Div": ("it divides by 0", "add a small epsilon to the divisor, or clamp it"),
    "Reciprocal": ("it divides by 0", "add a small epsilon to the divisor, or clamp it"),
    "Log": (
        "the logarithm of 0 is -Inf, and that of a negative number NaN",
        "clamp the argument to a small positive number",
    ),
    "Sqrt": ("the root of a negative number is NaN", "clamp the argument to 0 or more"),
    "BatchNormalization": (
        "it takes the root of its variance",
        "check the running variance, which must be above 0",
    ),
    "Pow": ("the power is undefined or too large", "clamp the base"),
    "Exp": ("the exponential overflows", "subtract the largest value first, or clamp the argument"),
    **dict.fromkeys(
        ("Acos", "Asin", "Atanh"), ("the argument must lie between -1 and 1", "clamp the argument")
    ),
}


def _told(trace: Trace, spoiled: numerics.Spoiled) -> tuple[tuple[str, ...], str]:
    """The cause and the advice."""
    birth, step = spoiled.route[0], spoiled.origin
    held = numerics.oddities(trace.summary(birth))
    if birth.role == "input":
        return (
            f"the input {birth.name} already has {held}",
        ), f"find what puts them into {birth.name}, or replace them with np.nan_to_num"
    if birth.is_literal or not step:
        return (
            f"the constant {birth.name} has {held}",
        ), "check the weights that the model was exported with"
    if any(not numerics.is_finite(trace, value) for value in step.inputs):
        why, advice = (
            "0 × Inf and Inf - Inf are NaN",
            "use a large finite number in place of the infinity, or choose with Where",
        )
    else:
        why, advice = _KNOWN.get(step.op, ("", ""))
    if birth.type == "tensor(float16)" and advice:
        advice += (
            "; float16 holds nothing beyond 65504 or below 6e-8, so use 1e4 for large and 1e-4 for small"
        )
    return (
        f"{step.title}: it made {held}" + (f"; {why}" if why else ""),
        numerics.ranges(trace, step),
    ), advice


def _zero_divisor(evidence: Evidence, step: Step | None) -> tuple[str, ...]:
    """Where the 0 comes from that a node divides by."""
    if not step or step.op not in ("Div", "Reciprocal"):
        return ()
    tracer, divisor = evidence.tracer, step.inputs[-1]
    zero = tracer.read(divisor) == 0
    root = tracer.root(Ref("element", divisor, int(zero.argmax()))) if zero.any() else None
    if root is None or root.value.role == "input" or root.value.is_literal:
        return ()
    return tuple("; ".join((entry.head, *entry.details)) for entry in story.tell(tracer, [root])[:2])


@rule("non-finite", "keep this node's operands in the range where it is defined", "07-nan-and-inf.ipynb")
def find(self: Rule, evidence: Evidence) -> Iterator[Finding]:
    trace = evidence.trace
    for spoiled in evidence.shared(numerics.non_finite_outputs):
        output, step = spoiled.output, spoiled.origin
        taken = numerics.is_masked_softmax(trace, spoiled) or numerics.overflowed(trace, spoiled.route[0])
        if taken or (
            step and output.step in evidence.explained and any(value.is_empty for value in step.inputs)
        ):
            continue
        cause, advice = _told(trace, spoiled)
        roots = numerics.behind(step) if step else [Ref("data", spoiled.route[0])]
        cause += _zero_divisor(evidence, step)
        hidden = "a plain run has finite outputs; the values shown are stepped, each rounded to its own type"
        yield self.finding(
            spoiled.message,
            "note" if spoiled.deliberate else "warning",
            help="nothing, if the caller expects a mask of infinities here" if spoiled.deliberate else advice,
            symptom=output.step and Place.at(output.step, output),
            origin=step and Place.at(step),
            inputs=evidence.inputs(roots),
            cause=tuple(filter(None, cause)),
            also=(hidden,)
            if numerics.plain_is_finite(evidence) and not numerics.is_finite(trace, output)
            else (),
            routes=(spoiled.route,),
            roots=tuple(roots),
        )
