"""Tell whether two feeds of ids have changed places."""

import numpy as np

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.provenance.terms import Ref
from onnxscope.trace.steps import Value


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
        alike = name != feed.name and (other.shape, other.dtype) == (ids.shape, ids.dtype)
        if alike and other.min() >= 0 and other.max() < rows and ids.max() < table_rows:
            return name
    return None


def _tables(evidence: Evidence) -> dict[str, int]:
    """The feeds that are looked up in a table of the model, each with that table's number of rows."""
    found = {}
    for step in evidence.steps_of("Gather com.microsoft::GatherBlockQuantized"):
        if len(step.inputs) > 1 and step.inputs[0].shape and not step.inputs[1].is_empty:
            root = evidence.provenance.root(Ref("element", step.inputs[1], 0)).value
            if root.role == "input" and root.is_tensor and not step.spec.attribute("axis", 0):
                found[root.name] = step.inputs[0].shape[0]
    return found
