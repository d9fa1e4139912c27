"""Run an operator's rule, and tell a rule that declines from a rule with a bug."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar

from onnx import defs

from onnxscope.base.errors import OnnxscopeError
from onnxscope.operators.terms import DeclinedError
from onnxscope.trace.steps import Step

# The tests turn this on. For users, a bug in one rule must not cost the whole report.
RAISE_BUGS = False

RuleEnding = Literal["answered", "no-rule", "declined", "bug"]
T = TypeVar("T")


def run_rule(step: Step, rule: Callable[[], T]) -> tuple[T | None, RuleEnding]:
    """The rule's answer, or None and the reason why there is none."""
    try:
        if step.error and is_malformed(step):
            return None, "declined"
        return rule(), "answered"
    except DeclinedError:
        return None, "declined"
    except OnnxscopeError:
        raise  # a value could not be read, which is not the rule's fault
    except Exception as error:
        if RAISE_BUGS:
            error.add_note(f"in the rule for {step.title}")
            raise
        return None, "bug"


def excuse(step: Step, outcome: RuleEnding) -> str:
    """Why a number that this step made has no formula."""
    kind = step.spec.kind
    reasons = {
        "no-rule": f"onnxscope has no rule for {kind} here",
        "declined": f"onnxscope's rule for {kind} does not cover these operands",
        "answered": f"onnxscope's rule for {kind} does not give what the runtime gave",
        "bug": f"onnxscope's rule for {kind} failed, which is a bug in onnxscope and not in the model",
    }
    return reasons[outcome]


def is_malformed(step: Step) -> bool:
    """Whether a node breaks its operator's schema. Rules may then rely on counts and types."""
    schema = step.spec.schema
    if schema is None:
        return defs.has(step.op, step.spec.domain)  # the operator exists, but not in this opset
    return not (
        schema.min_input <= len(step.operands) <= schema.max_input
        and schema.min_output <= len(step.spec.outputs) <= schema.max_output
        and _operands_fit(step, schema)
        and _attributes_fit(step, schema)
    )


def _operands_fit(step: Step, schema: Any) -> bool:
    formals = schema.inputs
    for slot, value in enumerate(step.operands):
        formal = formals[min(slot, len(formals) - 1)]
        if value is None:
            if formal.option != defs.OpSchema.FormalParameterOption.Optional:
                return False
        elif value.type not in formal.types:
            return False
    return True


def _attributes_fit(step: Step, schema: Any) -> bool:
    known = schema.attributes
    for attribute in step.spec.proto.attribute:
        if attribute.name not in known or attribute.type != int(known[attribute.name].type):
            return False
    return all(step.spec.attribute(name) is not None for name, formal in known.items() if formal.required)
