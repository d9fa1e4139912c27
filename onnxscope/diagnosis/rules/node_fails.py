"""A node fails for a reason that no other rule explains.

onnxscope does not know the cause, so it gives you the facts: the runtime's own message, the node's
attributes, and where each operand comes from. The numbers of small operands are shown too. To look at a
large one, step to the node in the debugger. If the message asks for a rank or an axis, or names an
operand or a size, the finding says which operand that is.
"""

import re
from collections.abc import Iterator

from onnxscope.base import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families.failures import attributes_of, operands_of
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.trace.steps import Step, Value

_RANK = r"(?:\brank|NumDimensions\(\)|number of dimensions|tensor dimension)"
_AT_LEAST = r"(?:at least|>=|greater than or equal to) (\d)\b"
# How runtimes ask for a rank. The first that matches counts, and None stands for what is not understood.
_DEMANDS = {
    rf"{_RANK}[^.,\d]{{0,25}}{_AT_LEAST}": "at least ",
    r"at least (\d)[- ]?(?:D\b|dim)": "at least ",
    r"\|\||\bor\b|\bthan\b|at most": None,
    rf"{_RANK} (?:==|must be|should be|is not|of) (\d)\b": "",
    r"(?:must|should|expect|requir|only support)\D{0,40}\b(\d)[- ]?(?:D\b|dim)": "",
}
_AXIS = re.compile(r"axis (-?\d+) is not in valid range \[-?\d+, ?(-?\d{1,3})\]")
_MOST_SIZES = 3


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    for step in explained.others(evidence.failures):
        yield Symptom("node-fails", step, (step,))


def _named_operands(step: Step) -> list[Value]:
    """Those that the message calls by their own names, or by their names in the operator's definition."""
    formals = [formal.name for formal in step.spec.schema.inputs] if step.spec.schema else []
    said = set(re.findall(r"[\w/.:]*\w", step.error or ""))
    pairs = [
        (value, {value.name, *formals[slot : slot + 1]}) for slot, value in enumerate(step.operands) if value
    ]
    return [value for value, names in pairs if not said.isdisjoint(names - {"input", "data"})]


def _wrong_rank(step: Step) -> str:
    """Empty unless the message asks for a rank, and only one operand can be the one that lacks it."""
    message = step.error or ""
    matches = ((re.search(pattern, message, re.IGNORECASE), how) for pattern, how in _DEMANDS.items())
    demand, how = next((match for match in matches if match[0]), (None, None))
    if demand is None or how is None:
        return ""
    rank, got = int(demand[1]), re.search(r"\bgot:? (\d)\b", message[demand.end() :])
    ranks = {value: len(value.shape) for value in _named_operands(step) or step.inputs}
    suspects = [value for value, own in ranks.items() if own < rank or (own > rank and not how)]
    suspects = [value for value in suspects if not got or ranks[value] == int(got[1])]
    if len(suspects) != 1:
        return ""
    axes = words.count(rank, "axis", "axes")
    return f"the message asks for {how}{axes}, and {suspects[0].name} is {suspects[0].label}"


def _sizes_in_message(step: Step) -> list[str]:
    """Where the operands have the numbers that the message gives. Small ones are too common to tell."""
    numbers = dict.fromkeys(map(int, re.findall(r"(?<![\w.])\d{1,12}(?![\w]|\.\d)", step.error or "")))
    lines = []
    for number in (number for number in numbers if number > 4):
        axes = [
            f"axis {at} of {v.name}" for v in step.inputs for at, size in enumerate(v.shape) if size == number
        ]
        lines += [f"the message's {number} is the size of {words.listing(axes)}"] if axes else []
    return lines[:_MOST_SIZES]


def _wrong_axis(step: Step) -> str:
    demand = _AXIS.search(step.error or "")
    rank = int(demand[2]) + 1 if demand else None
    operand = next((value for value in step.inputs if len(value.shape) == rank), None)
    return f"{operand.name} is {operand.label}, so it has no axis {demand[1]}" if demand and operand else ""


def _advice(evidence: Evidence, step: Step) -> list[str]:
    named = words.listing([value.name for value in _named_operands(step)])
    held = _wrong_rank(step) or _wrong_axis(step) or (named and f"the message is about {named}")
    if evidence.provenance.predict(step).outcome == "no-rule":
        reason = f"it has no rule for {step.spec.kind}"
    else:
        reason = f"its rule for {step.spec.kind} finds nothing wrong"
    return [held, f"onnxscope cannot tell {'more' if held else 'the cause'}, since {reason}"]


@rule("other")
def word(self: Rule, evidence: Evidence, step: Step) -> Finding:
    verb = {"compile": "is refused", "crash": "kills the runtime"}.get(step.stage or "", "fails")
    return self.finding(
        f"{step.title} {verb}: {words.shorten(step.error or '', 400)}",
        kind="load-error" if step.stage == "compile" else self.kind,
        help=_advice(evidence, step),
        place=Place.at(step),
        inputs=evidence.inputs(evidence.involved(step)) if step.stage != "compile" else (),
        cause=(*attributes_of(step), *operands_of(evidence, step), *_sizes_in_message(step)),
        roots=tuple(evidence.involved(step)),
    )
