"""The attention mask and the token ids seem to have changed places.

The input that is called a mask holds many different numbers, which would fit the embedding table. The input
that is looked up in that table holds only 0 and 1. No node raises an error, but the results are NaN or
meaningless.
"""

from collections.abc import Iterator

import numpy as np

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.inputs.resizing import could_be_swapped
from onnxscope.operators.terms import Ref
from onnxscope.trace.steps import Value


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    """A mask takes any numbers, so this shows only as NaN, or not at all."""
    if pair := _swapped_mask(evidence):
        spoiled = [found.origin for found in evidence.non_finite]
        yield Symptom("feed-swap", pair, tuple(spoiled))


def swapped_with(evidence: Evidence, feed: Value, rows: int) -> str | None:
    """The feed whose values would fit this one's table, and whose own table would take this one's values.

    A few ids beyond a table have other causes, so most of them must be.
    """
    feeds = evidence.trace.feeds.values
    ids = feeds.get(feed.name)
    if not isinstance(ids, np.ndarray) or not ids.size or 2 * (ids >= rows).sum() <= np.count_nonzero(ids):
        return None
    for name, table_rows in _tables(evidence).items():
        other = feeds[name]
        alike = could_be_swapped(feeds, feed.name, name) and other.shape == ids.shape
        if alike and other.min() >= 0 and other.max() < rows and ids.max() < table_rows:
            return name
    return None


def _swapped_mask(evidence: Evidence) -> tuple[str, str] | None:
    """A feed that is called a mask and holds ids, and one that is looked up in a table and holds a mask."""
    feeds = evidence.trace.feeds.values
    masks = [name for name, feed in feeds.items() if "mask" in name.lower() and _holds_ids(feed)]
    for name, rows in _tables(evidence).items() if masks else ():
        ids, mask = feeds[name], feeds[masks[0]]
        alike = could_be_swapped(feeds, masks[0], name) and ids.shape == mask.shape
        if alike and ids.any() and np.isin(ids, (0, 1)).all() and mask.max() < rows:
            return masks[0], name
    return None


def _holds_ids(feed: object) -> bool:
    return (
        isinstance(feed, np.ndarray)
        and feed.dtype.kind in "iu"
        and feed.ndim > 1
        and len(np.unique(feed)) > 2
    )


def _tables(evidence: Evidence) -> dict[str, int]:
    """The feeds that are looked up in a table of the model, each with that table's number of rows."""
    found = {}
    for step in evidence.steps_of("Gather com.microsoft::GatherBlockQuantized"):
        if len(step.inputs) > 1 and step.inputs[0].shape and not step.inputs[1].is_empty:
            root = evidence.provenance.root(Ref("element", step.inputs[1], 0)).value
            if root.role == "input" and root.is_tensor and not step.spec.attribute("axis", 0):
                found[root.name] = step.inputs[0].shape[0]
    return found


@rule("bad-feed", "check the order in which the feeds are passed")
def word(self: Rule, evidence: Evidence, pair: tuple[str, str]) -> Finding:
    mask, ids = pair
    values = evidence.trace.feeds.values[mask]
    return self.finding(
        f"The feeds {mask} and {ids} seem to be swapped",
        "warning",
        inputs=pair,
        cause=f"{mask} runs from {values.min()} to {values.max()}, and {ids} holds only 0 and 1",
        also=tuple(found.message for found in evidence.non_finite[:1]),
    )
