"""Two axes have the same name and different sizes, and ONNX Runtime trusts the name.

Nothing is wrong with the nodes or with your inputs. A decoder's tokens and an encoder's states, for
example, may well differ in length. But if the export calls both lengths `sequence`, the runtime plans its
memory as if they were equal, and reuses a buffer of the wrong size. This is reported only if the model runs
once the axes have different names.
"""

from collections.abc import Iterator

from onnxscope.base import words
from onnxscope.base.claims import observed
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.fix import Fix
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.inputs.validate import FeedFault
from onnxscope.model.edit import ClearAnnotations
from onnxscope.model.graph import Model
from onnxscope.model.rewiring import DeclareShape, SeparateDimensions


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    if evidence.finishes("renamed"):  # then the feeds have no other kind of fault
        yield Symptom("shared-dimension-name", evidence.trace.feeds.faults, explains_plain_run=True)


@rule("shape-mismatch", "give the axes different names in dynamic_axes or dynamic_shapes, and export again")
def word(self: Rule, evidence: Evidence, faults: list[FeedFault]) -> Finding:
    names = tuple(fault.dimension for fault in faults)
    cause = "every node works on these feeds, but the runtime sizes its buffers by the name"
    return self.finding(
        f"One name stands for two lengths: {faults[0].message}",
        symptom=evidence.blamed,
        inputs=tuple(dict.fromkeys(name for fault in faults for name in fault.names)),
        cause=observed(cause, evidence.reruns["renamed"], shown="it runs once the names differ"),
        also=tuple(fault.message for fault in faults[1:]),
        fix=Fix(
            f"give {words.listing(names)} a name of its own in each input",
            (SeparateDimensions(names), ClearAnnotations(), *_sound_outputs(evidence.model, names)),
            promise="form",
        ),
    )


def _sound_outputs(model: Model, disputed: tuple[str, ...]) -> Iterator[DeclareShape]:
    """Outputs keep their fixed sizes and the inputs' other names. Any other may stem from a disputed one."""
    sound = {dim for declared in model.graph.inputs for dim in declared.dims or ()} - set(disputed)
    for output in model.graph.outputs:
        if output.dims and output.name not in model.feedable:
            dims = tuple(dim if isinstance(dim, int) or dim in sound else None for dim in output.dims)
            yield DeclareShape(output.name, dims)
