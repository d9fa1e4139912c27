"""A node is listed in the file before the node that makes its operand.

ONNX requires the nodes to be listed in an order in which they can run, which is called a topological order.
ONNX Runtime sorts them itself, but `onnx.checker` and other tools refuse the file. This happens when a
script appends new nodes, such as Casts, at the end of the list.
"""

from collections.abc import Iterator

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.fix import Fix
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.model.edit import SortNodes
from onnxscope.model.graph import Node


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    early_reads = (node.graph.early_read for node in evidence.model.nodes)
    if early_read := next(filter(None, early_reads), None):
        yield Symptom("unsorted-nodes", early_read)


@rule("portability", "sort the nodes topologically")
def word(self: Rule, evidence: Evidence, early_read: tuple[Node, Node]) -> Finding:
    reader, producer = early_read
    return self.finding(
        f"{reader} is listed before {producer}, whose result it reads",
        "note",
        symptom=Place(reader),
        origin=Place(producer, value=next(name for name in producer.outputs if name in reader.reads)),
        fix=Fix("sort the nodes", (SortNodes(),), promise="form"),
    )
