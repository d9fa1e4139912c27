"""Export a recipe with either of PyTorch's exporters, leaving no path of the machine in the file."""

import contextlib
import io
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import onnx
import torch
from case import Recipe

OWN_FILES = {path.name for path in Path(__file__).parent.glob("*.py")} - {"build.py", "export.py"}
FOLDER = re.compile(r"(?:/[^/\s\"']+)+/(?=[^/\s\"']+\.py)")


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Drop standard output, also what C++ writes to it."""
    sys.stdout.flush()
    saved = os.dup(1)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 1)
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def with_torchscript(recipe: Recipe) -> onnx.ModelProto:
    file = io.BytesIO()
    # Only a verbose export records source lines.
    with silenced():
        torch.onnx.export(
            recipe.model.eval(),
            tuple(recipe.good.values()),
            file,
            dynamo=False,
            verbose=True,
            opset_version=17,
            input_names=list(recipe.good),
            output_names=["output"],
            dynamic_axes=recipe.dynamic,
            export_modules_as_functions=set(recipe.functions) or False,
        )
    return onnx.load_from_string(file.getvalue())


def with_dynamo(recipe: Recipe) -> onnx.ModelProto:
    shapes = tuple(recipe.dynamic.get(name, {}) for name in recipe.good)
    program = torch.onnx.export(
        recipe.model.eval(),
        tuple(recipe.good.values()),
        dynamo=True,
        verbose=False,
        opset_version=18,
        input_names=list(recipe.good),
        output_names=["output"],
        dynamic_shapes=shapes if recipe.dynamic and not recipe.relabel_axes else None,
    )
    model = program.model_proto
    if recipe.relabel_axes:
        del model.graph.value_info[:]
        for value in model.graph.input:
            for axis, name in recipe.dynamic.get(value.name, {}).items():
                value.type.tensor_type.shape.dim[axis].dim_param = name
    return model


def nodes(owner: onnx.ModelProto | onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.NodeProto]:
    """Yield every node, also those of bodies and local functions."""
    if isinstance(owner, onnx.ModelProto):
        for part in (owner.graph, *owner.functions):
            yield from nodes(part)
        return
    for node in owner.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nodes(attribute.g)


def own_frames(stack: str) -> str:
    """Keep those frames of a TorchScript stack that are in the models' files."""
    frames = [FOLDER.sub("", line) for line in stack.splitlines()]
    return "".join(f"{frame}\n" for frame in frames if any(name in frame for name in OWN_FILES))


def export(recipe: Recipe, exporter: str) -> onnx.ModelProto:
    model = with_dynamo(recipe) if exporter == "torch-dynamo" else with_torchscript(recipe)
    for node in nodes(model):
        if node.doc_string:
            node.doc_string = own_frames(node.doc_string)
        for entry in node.metadata_props:
            entry.value = FOLDER.sub("", entry.value)
    return model
