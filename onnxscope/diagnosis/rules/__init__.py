"""The rules, one in each file, and the order in which their finders look at the evidence."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from importlib import import_module
from pkgutil import iter_modules

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families import browser, failures, feeds, mismatches, nan_and_inf, reference, zeros
from onnxscope.diagnosis.finding import Place
from onnxscope.diagnosis.like_symptoms import follow_the_first
from onnxscope.diagnosis.rule import Explained, Rule, Symptom
from onnxscope.diagnosis.rules import (
    blank_mask,
    broken_graph,
    browser_only,
    cache_shape,
    call_differs,
    call_raised,
    dropped_dimension,
    empty_reduction,
    external_constant,
    feed_swap,
    float16_overflow,
    grouped_convtranspose,
    head_count,
    int32_slice_bound,
    mask_length,
    missing_data,
    nan_constant,
    no_plain_run,
    node_fails,
    opset_too_new,
    optimizer_fault,
    output_shape,
    over_limit,
    page_limit,
    position_limit,
    rounded_to_zero,
    saturated_quantizer,
    shared_dimension_name,
    silent_mismatch,
    silent_size,
    stale_annotation,
    stale_mask,
    stretched_position,
    training_mode,
    unchecked_operand,
    undeclared_rank,
    unknown_category,
    unrepeatable_failure,
    unsorted_nodes,
    unusable_path,
    whole_model,
    wrong_opset,
)
from onnxscope.trace.steps import Step

_FOUND: list[Rule] = [import_module(f"{__name__}.{module.name}").word for module in iter_modules(__path__)]
RULES = {rule.name: rule for rule in _FOUND}
Finder = Callable[[Evidence, Explained], Iterable[Symptom]]
# A step belongs to the first finder that accounts for it, so a cause stands before its consequences.
PRIORITY: tuple[Finder, ...] = (
    broken_graph.find,
    shared_dimension_name.find,
    feeds.find,
    feed_swap.find,
    missing_data.find,
    opset_too_new.find,
    page_limit.find,
    external_constant.find,
    unrepeatable_failure.find,
    unusable_path.find,
    undeclared_rank.find,
    stale_annotation.find,
    browser.find,
    browser_only.find,
    failures.refused_nodes,
    wrong_opset.find,
    over_limit.find,
    head_count.find,
    mask_length.find,
    blank_mask.find,
    cache_shape.find,
    position_limit.find,
    unknown_category.find,
    zeros.find,
    mismatches.find,
    failures.broken_requirements,
    node_fails.find,
    unchecked_operand.find,
    silent_mismatch.find,
    stretched_position.find,
    stale_mask.find,
    dropped_dimension.find,
    silent_size.find,
    training_mode.find,
    nan_constant.find,
    saturated_quantizer.find,
    rounded_to_zero.find,
    nan_and_inf.find,
    float16_overflow.find_hidden,
    optimizer_fault.find,
    browser_only.find_silent,
    whole_model.find,
    reference.find,
    no_plain_run.find,
    call_raised.find,
    call_differs.find,
    empty_reduction.find,
    int32_slice_bound.find,
    grouped_convtranspose.find,
    unsorted_nodes.find,
    output_shape.find,
)


def classify(evidence: Evidence) -> list[Symptom]:
    symptoms: list[Symptom] = []
    unfollowed = _too_many_to_follow(evidence)
    explained = Explained(frozenset(step for later in unfollowed.values() for step in later))
    for finder in PRIORITY:
        found = list(finder(evidence, explained))
        symptoms += found
        explained = explained.after(found)
    return [_with_unfollowed(symptom, unfollowed) for symptom in symptoms]


def _with_unfollowed(symptom: Symptom, unfollowed: dict[Step, list[Step]]) -> Symptom:
    later = [Place.at(other) for step in symptom.steps if step for other in unfollowed.get(step, ())]
    return replace(symptom, unfollowed=(*symptom.unfollowed, *later))


def _too_many_to_follow(evidence: Evidence) -> dict[Step, list[Step]]:
    """The failures that are too many to follow back, each under the last like one that is followed."""

    def likeness(step: Step) -> tuple[object, ...]:
        is_blamed = bool(evidence.blamed and evidence.blamed.step is step)
        broken = tuple(conflict.kind for conflict in evidence.provenance.predict(step).conflicts)
        empty = tuple(value.is_empty for value in step.inputs)
        return step.spec.kind, step.stage, step.reason, broken, empty, is_blamed

    followed = follow_the_first(evidence.failures, likeness, lambda step: step)
    return {step: later for step, later in followed if later}
