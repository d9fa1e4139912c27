"""Find what went wrong, and decide once which rule words it. All of this only reads the evidence."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Place
from onnxscope.diagnosis.symptoms import (
    categories,
    decoder,
    dimensions,
    failures,
    feeds,
    file,
    mismatches,
    non_finite,
    notes,
    reference,
    rounding,
    saturation,
    silent,
    tables,
    training,
    whole_run,
    zeros,
)
from onnxscope.diagnosis.symptoms.symptom import Explained, Symptom
from onnxscope.trace.steps import Step

Finder = Callable[[Evidence, Explained], Iterable[Symptom]]

# A step belongs to the first finder that accounts for it, so a cause stands before its consequences.
PRIORITY: tuple[Finder, ...] = (
    feeds.bad_feeds,
    feeds.swapped_masks,
    file.unreadable_weights,
    file.refused_file,
    failures.refused_nodes,
    failures.over_limits,
    decoder.refused_feeds,
    categories.unknown_categories,
    zeros.harmful_zeros,
    mismatches.mismatches,
    failures.broken_requirements,
    failures.unexplained,
    failures.unchecked_operands,
    silent.stretched_rows,
    silent.changed_batches,
    tables.stretched_positions,
    decoder.accepted_feeds,
    dimensions.dropped_dimensions,
    training.training_mode,
    saturation.saturated_quantizers,
    rounding.rounded_to_zero,
    non_finite.non_finite_outputs,
    non_finite.hidden_overflows,
    whole_run.optimizer_faults,
    whole_run.differences_from_stepping,
    reference.differences,
    whole_run.missing_plain_run,
    notes.empty_reductions,
    notes.int32_bounds,
    notes.grouped_transposed_convolutions,
    notes.unsorted_nodes,
    notes.misdeclared_outputs,
)


def classify(evidence: Evidence) -> list[Symptom]:
    symptoms: list[Symptom] = []
    crowds = failures.crowds(evidence)
    explained = Explained(frozenset(step for later in crowds.values() for step in later))
    for finder in PRIORITY:
        found = list(finder(evidence, explained))
        symptoms += found
        explained = explained.after(found)
    return [_with_crowds(symptom, crowds) for symptom in symptoms]


def _with_crowds(symptom: Symptom, crowds: dict[Step, list[Step]]) -> Symptom:
    later = [Place.at(other) for step in symptom.steps if step for other in crowds.get(step, ())]
    return replace(symptom, unfollowed=(*symptom.unfollowed, *later))
