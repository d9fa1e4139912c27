"""Find the free dimensions that a session has fixed, by holding its inputs against the file's."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from onnxscope.model.graph import Model, text


@dataclass(frozen=True)
class Override:
    input: str
    axis: int
    size: int
    name: str  # a dimension is fixed by its name, or else by its denotation
    denotation: str


def overrides(model: Model, shapes: Mapping[str, list[Any]]) -> list[Override]:
    """`shapes` are those that the session reports for its inputs."""
    found = []
    for info in model.proto.graph.input:
        name, dims = text(info.name), info.type.tensor_type.shape.dim
        for axis, (dim, size) in enumerate(zip(dims, shapes.get(name, ()), strict=False)):
            if isinstance(size, int) and not dim.HasField("dim_value") and (dim.dim_param or dim.denotation):
                found.append(Override(name, axis, size, text(dim.dim_param), text(dim.denotation)))
    return found


def with_overrides(model: Model, shapes: Mapping[str, list[Any]]) -> Model:
    """Declare the inputs as the session does, so that feeds are made and checked for it.

    The model's records are changed in place. Its proto, which a save writes, is not.
    """
    sizes = {(override.input, override.axis): override.size for override in overrides(model, shapes)}
    if not sizes:
        return model
    for at, declared in enumerate(model.graph.inputs):
        if declared.dims:
            dims = tuple(sizes.get((declared.name, axis), dim) for axis, dim in enumerate(declared.dims))
            axes = tuple(axis for name, axis in sizes if name == declared.name)
            model.graph.inputs[at] = replace(declared, dims=dims, overridden=axes)
    return replace(model)  # without what it had cached
