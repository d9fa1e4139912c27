"""Seeded arrays, and models from ONNX text or from PyTorch's two exporters."""

import io

import numpy as np
import onnx
import onnx.parser
import torch
from case import Feeds


def normal(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def uniform(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng([seed, *shape]).random(shape, dtype=np.float32)


def tokens(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).integers(1, 40, shape)


def parse(text: str, weights: Feeds, opset: int = 17) -> onnx.ModelProto:
    """Build a model from ONNX text, with `weights` as its initializers."""
    contrib = ', "com.microsoft" : 1' if "com.microsoft" in text else ""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}{contrib}]>\n{text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, name) for name, v in weights.items())
    return model


def trace(
    module: torch.nn.Module, feeds: Feeds, axes: dict[str, dict[int, str]], output: str, opset: int = 17
) -> onnx.ModelProto:
    """Export with the TorchScript exporter."""
    file = io.BytesIO()
    torch.onnx.export(
        module.eval(),
        tuple(map(torch.from_numpy, feeds.values())),
        file,
        input_names=list(feeds),
        output_names=[output],
        dynamic_axes=axes,
        opset_version=opset,
        dynamo=False,
    )
    return onnx.load_from_string(file.getvalue())


def dynamo(
    module: torch.nn.Module, feeds: Feeds, axes: dict[str, dict[int, str]], output: str
) -> onnx.ModelProto:
    """Export with the torch.export exporter, less the stack traces, which hold local paths."""
    program = torch.onnx.export(
        module.eval(),
        tuple(map(torch.from_numpy, feeds.values())),
        input_names=list(feeds),
        output_names=[output],
        dynamic_shapes=axes,
        dynamo=True,
        verbose=False,
    )
    model = program.model_proto
    for node in model.graph.node:
        kept = [entry for entry in node.metadata_props if not entry.key.endswith("stack_trace")]
        del node.metadata_props[:]
        node.metadata_props.extend(kept)
    return model
