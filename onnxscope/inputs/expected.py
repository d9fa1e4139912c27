"""Read the outputs that a model is expected to give."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from onnxscope import words
from onnxscope.errors import InputsError
from onnxscope.inputs.convert import convert
from onnxscope.inputs.files import Positional, read_file
from onnxscope.limits import Limits
from onnxscope.model.graph import Declared, Model
from onnxscope.tensors import Array


def read_expected(given: Any, model: Model, limits: Limits) -> dict[str, Array]:
    """From a file, a dict by name, or values in the order of the outputs. Some outputs may be left out."""
    outputs = model.graph.outputs
    names = [declared.name for declared in outputs]
    if isinstance(given, str | os.PathLike):
        given = read_file(Path(given).expanduser(), outputs, limits)
    if not isinstance(given, Mapping):
        values = list(given) if isinstance(given, Positional | tuple) else [given]
        if len(values) > len(names):
            raise InputsError(
                f"There are {len(values)} expected values, and the model has {len(names)} outputs."
            )
        given = dict(zip(names, values, strict=False))
    if unknown := [str(name) for name in given if name not in names]:
        raise InputsError(
            f"The expected values have {words.listing(unknown)}, "
            f"and the model's outputs are {words.listing(names)}."
        )
    if not given:
        raise InputsError("There are no expected values.")
    return {name: np.asarray(convert(value, Declared(name))) for name, value in given.items()}
