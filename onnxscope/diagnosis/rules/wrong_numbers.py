"""The model runs, but an output differs from the reference by more than rounding explains.

The reference is what you passed as `reference=` or `--expected`. If it is a PyTorch module, the origin is
the first call of a submodule whose inputs agree with the file's values and whose result does not. Tensors
are matched by their numbers, so the file needs no names. A reason is given only if it was observed, mostly
by running PyTorch's operation again with the setting that the file has.

If it is another ONNX file, the origin is the first node whose inputs agree with that file's values and whose
result does not. The finding says what differs there: the operator, an attribute or a weight.

With the runtime `web` or `webgpu`, the same model on the CPU is a second opinion, also without a reference.
The origin is then the first node that gives other numbers than the CPU on the same operands.

With any reference, onnxscope also tries to undo the usual mistakes: a wrong channel order or layout,
swapped inputs or outputs, a transposed output, a factor of 255, and a softmax or sigmoid that is missing or
applied twice. It reports one only if the two sides then agree.
"""

from onnxscope.base import words
from onnxscope.base.claims import possible
from onnxscope.comparing.records import Agreement, Parting
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families import browser, reference
from onnxscope.diagnosis.families.reference import way_to_output
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.trace.steps import Value

_MOST_STEPS = 24  # at the origin, that the Cause view draws
_OPTIMIZER = "lower graph_optimization_level in the session's options, and report it to the runtime's makers"
_SEEN = "its inputs agree with the file's values, and its result does not"
_LIKELY = "the likeliest place between the last values that agree and the first that differs"


def _routes(agreement: Agreement, parting: Parting) -> tuple[tuple[Value, ...], ...]:
    """The way from the origin to the output, and then each edge into the file's nodes at the origin."""
    results = [result for step in parting.steps for result in step.outputs[:1]]
    if parting.pair and parting.is_left_out:
        return (way_to_output(agreement, (parting.pair.value, *results)),)
    origin = [parting.pair.value] if parting.pair and parting.pair.value.step else results[:1]
    steps = parting.steps[-_MOST_STEPS:]
    edges = [
        (operand, result)
        for step in steps
        for result in step.outputs[:1]
        for operand in step.inputs
        if operand.step in steps or operand.role == "input" or operand in agreement.by_value
    ]
    return (way_to_output(agreement, tuple(origin)), (), (), *edges)


@rule("wrong-numbers", lesson="11-differs-from-pytorch.ipynb")
def word(self: Rule, evidence: Evidence, agreement: Agreement | browser.Deviation) -> Finding:
    if isinstance(agreement, browser.Deviation):
        return browser.wrong_numbers(self, evidence, agreement)
    if agreement.departure:
        return reference.at_departure(self, agreement, agreement.departure)
    if (seen := agreement.slip or agreement.elsewhere) and not agreement.parting:
        advice = seen.help or "compare the run on these inputs with the run on those"
        return reference.finding(self, agreement, cause=seen.said, help=advice)
    if agreement.stepping_agrees:
        cause = f"node by node it agrees with {agreement.who}, so the runtime's optimizations change it"
        return reference.finding(self, agreement, cause=cause, help=_OPTIMIZER, lesson="")
    if parting := agreement.parting:
        return _with_origin(self, agreement, parting)
    return reference.finding(self, agreement, cause=agreement.unplaced.said, help=agreement.unplaced.help)


def _with_origin(self: Rule, agreement: Agreement, parting: Parting) -> Finding:
    pair, steps = parting.pair, parting.steps
    where = f"{parting.title}: {_SEEN}" if parting.inputs_agree else possible(f"{parting.title}: {_LIKELY}")
    slips = [agreement.slip] if agreement.slip else []
    step = (pair and pair.value.step) or next(iter(steps), None)
    value = pair.value if pair and pair.value.step else None
    return reference.finding(
        self,
        agreement,
        origin=step and Place.at(step, value),
        cause=(where, *(reason.said for reason in (*slips, *parting.reasons)), *_in_the_file(parting)),
        help="; ".join(dict.fromkeys(reason.help for reason in slips or parting.reasons if reason.help)),
        also=parting.remarks,
        module=parting.module,
        written=reference.written(parting.operation, parting.source),
        routes=_routes(agreement, parting),
    )


def _in_the_file(parting: Parting) -> list[str]:
    """Where the file leaves work out, neither the value nor its reader is to blame."""
    pair, lines = parting.pair, []
    if pair and pair.text and parting.is_left_out:
        lines.append(f"in place of that result the file goes on with {pair.value.name}, which {pair.text}")
    elif pair and pair.text:
        lines.append(f"the file's {pair.value.name} {pair.text}")
    if nodes := words.listing([step.title for step in parting.steps], 5):
        lines.append(
            f"the file goes on at {nodes}" if parting.is_left_out else f"the file's nodes there: {nodes}"
        )
    return lines
