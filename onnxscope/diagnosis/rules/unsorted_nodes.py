"""A node is listed before the node that makes its input.

ONNX requires a topological order. ONNX Runtime sorts the nodes itself, but `onnx.checker` and other tools
refuse the file. It happens when a script appends nodes, such as Casts, at the end.
"""

from collections.abc import Iterator

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Fix, Place
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.model.edit import SortNodes


@rule("portability", "sort the nodes topologically")
def find(self: Rule, evidence: Evidence) -> Iterator[Finding]:
    graphs = dict.fromkeys(node.graph for node in evidence.model.nodes)
    for reader, producer in [graph.early_read for graph in graphs if graph.early_read][:1]:
        yield self.finding(
            f"{reader} is listed before {producer}, whose result it reads",
            "note",
            symptom=Place(reader),
            origin=Place(producer, value=next(name for name in producer.outputs if name in reader.reads)),
            fix=Fix("sort the nodes", (SortNodes(),)),
        )
