"""A model's weights and constants as symbolic tensors. Only short ones and integers are read."""

import math

import numpy as np
from onnx import SparseTensorProto, TensorProto

from onnxscope.model.graph import Model, Node
from onnxscope.model.weights import UnreadableError
from onnxscope.sizing.symbolic import Symbolic, is_tracked, of_array

_MOST_READ = 2**22  # elements


class Literals:
    """Each is read once, for all walks."""

    def __init__(self, model: Model) -> None:
        self._weights = model.weights
        self._read: dict[object, Symbolic] = {}

    def of_weight(self, key: object, tensor: TensorProto | SparseTensorProto) -> Symbolic:
        if key not in self._read:
            self._read[key] = self._tensor(tensor)
        return self._read[key]

    def of_constant(self, node: Node) -> Symbolic:
        if node not in self._read:
            self._read[node] = self._constant(node)
        return self._read[node]

    def _constant(self, node: Node) -> Symbolic:
        attribute = next(iter(node.proto.attribute), None)
        if attribute is None:
            return Symbolic(None)
        if attribute.HasField("t") or attribute.HasField("sparse_tensor"):
            return self._tensor(attribute.t if attribute.HasField("t") else attribute.sparse_tensor)
        array = np.array(node.attribute(attribute.name))
        if array.dtype.kind not in "if":
            return Symbolic(array.shape, TensorProto.STRING, is_literal=True)
        return of_array(array.astype(np.float32 if "float" in attribute.name else np.int64))

    def _tensor(self, tensor: TensorProto | SparseTensorProto) -> Symbolic:
        dims = tuple(tensor.dims)
        if isinstance(tensor, SparseTensorProto):
            return Symbolic(dims, tensor.values.data_type, is_literal=True)
        if is_tracked(tensor.data_type, math.prod(dims)) and math.prod(dims) <= _MOST_READ:
            try:
                return of_array(self._weights.array(tensor))
            except UnreadableError:
                pass  # the confirming run says so
        return Symbolic(dims, tensor.data_type, is_literal=True)
