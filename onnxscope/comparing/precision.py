"""Between a model and its conversion to another float type, tell the difference that matters from others.

A converter clamps a mask's -3.4e38 to what float16 holds, which changes nothing after the Softmax. Rounding
makes most values differ a little. Neither should hide an overflow.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onnxscope.base import tensors, words
from onnxscope.comparing.comparison import Difference, measured
from onnxscope.comparing.measure import GRAVE, MASKED, Allowance
from onnxscope.trace.content import Content
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace

_HUGE = -MASKED  # converters clamp a bound as they do a mask
# These take one of their operands or only look at it, so a huge one that is not in the result did no harm.
_SELECTING = {"Clip", "Max", "Min", "ReduceMax", "ReduceMin", "Shape", "Size", "Where"}
# For these, one very low number is as good as another.
_TAKING_MASKS = {"Attention", "Exp", "MultiHeadAttention", "Sigmoid", "Softmax"}


class Match(NamedTuple):
    """A value of the second trace, and how the first trace's value of that name compares with it."""

    other: Value
    entry: Difference


Matches = dict[Value, Match]


def is_converted(ours: Value, theirs: Value) -> bool:
    elements = {ours.content.element, theirs.content.element}
    return len(elements) == 2 and all(map(tensors.is_float, elements))


def without_clamped_masks(a: Trace, b: Trace, matches: Matches, allowance: Allowance) -> Matches:
    """New matches for the masks, in which the places that are huge in both runs are left out."""
    masks, found = _masks(a, matches), {}
    for value, (other, entry) in matches.items():
        if value.content in masks and entry.kind == "value":
            ours, theirs = (tensors.as_numbers(x).astype(np.float64) for x in (a.read(value), b.read(other)))
            clamped = (np.minimum(ours, theirs) >= _HUGE) | (np.maximum(ours, theirs) <= -_HUGE)
            ours, theirs = np.where(clamped, 0, ours), np.where(clamped, 0, theirs)
            found[value] = Match(other, measured(entry.step, value.name, ours, theirs, allowance))
    return found


def _masks(trace: Trace, matches: Matches) -> set[Content]:
    """The values whose huge numbers come from a constant or a feed, and end without an effect."""
    carriers = _carriers(trace)
    harmful = {value.content for value in trace.results if value}
    for step in reversed(trace.steps):
        for operand in step.inputs:
            if operand.content in carriers and not step.inner:
                onward = [value.content for value in step.outputs if value.content in carriers]
                if harmful.intersection(onward) or not (onward or _ends(trace, step, operand, matches)):
                    harmful.add(operand.content)
    return carriers - harmful


def _carriers(trace: Trace) -> set[Content]:
    """The huge numbers that were given, and the results that they went into."""
    found: set[Content] = set()
    for step in trace.steps:
        if huge := [value.content for value in step.outputs if _is_huge(trace, value)]:
            given = [v.content for v in step.inputs if v.role in ("weight", "input") and _is_huge(trace, v)]
            is_literal = step.op in ("Constant", "ConstantOfShape")
            if is_literal or given or any(value.content in found for value in step.inputs):
                found.update(huge, given)
    return found


def _is_huge(trace: Trace, value: Value) -> bool:
    if not (value.is_tensor and tensors.is_float(value.content.element)):
        return False
    summary = trace.summary(value)
    return bool(summary.posinf or summary.neginf) or max(-(summary.low or 0), summary.high or 0) >= _HUGE


def _ends(trace: Trace, step: Step, operand: Value, matches: Matches) -> bool:
    """Whether a step that takes huge numbers and gives none is indifferent to how huge they are."""
    summary = trace.summary(operand)
    is_only_low = not summary.posinf and (summary.high or 0) < _HUGE
    if step.op in _SELECTING or (step.op in _TAKING_MASKS and is_only_low):
        return True
    return all(value in matches and matches[value].entry.damage < GRAVE for value in step.outputs)


def worded_as_overflow(a: Trace, b: Trace, value: Value, match: Match) -> Difference:
    """Say so if a result is infinite in one run because the other's does not fit its type."""
    pairs = sorted([(a, value), (b, match.other)], key=lambda pair: pair[1].dtype.itemsize)
    (narrow_trace, narrow), (wide_trace, wide) = pairs
    if math.isfinite(match.entry.error) or narrow.dtype.kind != "f":
        return match.entry
    got, wanted = narrow_trace.summary(narrow), wide_trace.summary(wide)
    largest, places = max(-(wanted.low or 0), wanted.high or 0), got.posinf + got.neginf
    if not (places and wanted.finite and largest > float(np.finfo(narrow.dtype).max)):
        return match.entry
    message = (
        f"{value.name} overflows {narrow.dtype} in {words.count(places, 'place')}; "
        f"in {wide.dtype} it reaches {largest:.3g}"
    )
    return replace(match.entry, message=message)


def first_grave(trace: Trace, entries: dict[Value, Difference]) -> Difference | None:
    """The first grave difference from which grave ones lead to an output, or else the first of all."""
    grave = {value: entry for value, entry in entries.items() if entry.damage >= GRAVE}
    mild = {value.content for value in entries} - {value.content for value in grave}
    reaching = {value.content for value in trace.results if value} - mild
    for step in reversed(trace.steps):
        if any(value.content in reaching for value in step.outputs):
            reaching.update(value.content for value in step.inputs if value.content not in mild)
    leading = (entry for value, entry in grave.items() if value.content in reaching)
    return next(leading, None) or next(iter(grave.values()), None)
