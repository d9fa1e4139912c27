"""Small PyTorch modules and their exports. Import this only where PyTorch is required."""

import io
import warnings

import onnx
import torch
from torch import nn


class Own(nn.Module):
    """A layer whose forward is a function of the layer and its input."""

    def __init__(self, function, **children):
        super().__init__()
        self.function = function
        for name, child in children.items():
            self.add_module(name, child)

    def forward(self, x):
        return self.function(self, x)


class Block(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.first, self.middle, self.last = nn.Linear(6, 6), middle, nn.Linear(6, 6)

    def forward(self, x):
        return x + self.last(self.middle(self.first(x)))


def host(middle=None, blocks=3):
    """The given layer is `1.middle`."""
    return nn.Sequential(*(Block(middle if at == 1 and middle else nn.Tanh()) for at in range(blocks))).eval()


def frames(length=5):
    return torch.randn(2, length, 6)


def exported(module, *example, names=("x",)):
    """By tracing, with a free second axis, and without any name that tells of a module."""
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        axes = {name: {1: "length"} for name in names}
        torch.onnx.export(module, example, file, input_names=[*names], dynamic_axes=axes, dynamo=False)
    return anonymous(onnx.load_from_string(file.getvalue()))


def anonymous(model):
    graph = model.graph
    names = {value.name: value.name for value in (*graph.input, *graph.output)} | {"": ""}
    for node in graph.node:
        node.name = ""
        for values in (node.input, node.output):
            values[:] = [names.setdefault(name, f"t{len(names)}") for name in values]
    for tensor in graph.initializer:
        tensor.name = names[tensor.name]
    return model
