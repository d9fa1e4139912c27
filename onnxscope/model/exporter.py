"""Tell which exporter wrote a model, as far as the file shows it."""

from typing import Literal

from onnxscope.model.graph import Model

Exporter = Literal["torchscript", "dynamo", ""]


def exporter_of(model: Model) -> Exporter:
    """One of PyTorch's two; empty for any other tool, and after a tool that has put its own name there."""
    entries = (entry for node in model.nodes[:100] for entry in node.proto.metadata_props)
    if any(str(entry.key).startswith("pkg.torch.") for entry in entries):
        return "dynamo"
    if model.proto.producer_name != "pytorch":
        return ""
    return "dynamo" if any(node.name.startswith("node_") for node in model.nodes[:100]) else "torchscript"
