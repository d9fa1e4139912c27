"""The mutations of `benchmarks.mutations`: each kind spoils one node of a sound model, in place."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper


class DoesNotApply(Exception):
    pass


def need(condition: object) -> None:
    if not condition:
        raise DoesNotApply


@dataclass
class Site:
    """One node of a copy of the model."""

    graph: onnx.GraphProto
    node: NodeProto
    values: dict[str, np.ndarray]  # of the sound model's run
    random: Random

    def pick(self, choices: Sequence[Any]) -> Any:
        need(choices)
        return self.random.choice(choices)

    def operand(self, index: int) -> np.ndarray:
        need(index < len(self.node.input) and self.node.input[index])
        return self.values[self.node.input[index]]

    def maker(self, name: str) -> NodeProto | None:
        return next((node for node in self.graph.node if name in node.output), None)

    def readers(self, name: str) -> list[NodeProto]:
        return [node for node in self.graph.node if name in node.input]

    def is_constant(self, name: str) -> bool:
        maker = self.maker(name)
        return maker.op_type == "Constant" if maker else any(t.name == name for t in self.graph.initializer)

    def attribute(self, name: str, default: Any = None) -> Any:
        return next((helper.get_attribute_value(a) for a in self.node.attribute if a.name == name), default)

    def set(self, name: str, value: Any) -> None:
        kept = [attribute for attribute in self.node.attribute if attribute.name != name]
        del self.node.attribute[:]
        self.node.attribute.extend([*kept, helper.make_attribute(name, value)])

    def give(self, index: int, array: np.ndarray, node: NodeProto | None = None) -> None:
        """Other readers of the old operand keep it."""
        node = node or self.node
        node.input[index] += "_1x"
        self.graph.initializer.append(numpy_helper.from_array(array, node.input[index]))

    def rewire(self, old: str, new: str) -> None:
        for node in self.readers(old):
            node.input[:] = [new if name == old else name for name in node.input]

    def other_axis(self, axis: int, rank: int) -> int:
        return int(self.pick([other for other in range(rank) if other != axis % rank]))

    def swapped(self, entries: Sequence[Any]) -> list[Any]:
        need(len(entries) > 1)
        result, (a, b) = list(entries), self.random.sample(range(len(entries)), 2)
        result[a], result[b] = result[b], result[a]
        return result


# A mutation returns the further nodes that are as right an origin as its own, if there are any.
Mutation = Callable[[Site], list[NodeProto] | None]


def _perm(site: Site) -> None:
    site.set("perm", site.swapped(site.attribute("perm", [])))


def _axis(site: Site) -> None:
    site.set("axis", site.other_axis(site.attribute("axis", 0), site.operand(0).ndim))


def _axes(site: Site) -> None:
    need(site.operand(0).ndim)
    rank = site.operand(0).ndim
    axes = site.attribute("axes") or site.operand(1).ravel().tolist()
    rank += len(axes) * (site.node.op_type == "Unsqueeze")
    axes[0] = site.pick([axis for axis in range(rank) if axis not in [taken % rank for taken in axes]])
    if site.attribute("axes"):
        site.set("axes", axes)
    else:
        site.give(1, np.array(axes))


def _keepdims(site: Site) -> None:
    site.set("keepdims", 1 - site.attribute("keepdims", 1))


def _list_of_sizes(site: Site) -> NodeProto | None:
    """The Concat that builds the target for this node alone, or None if the target is a constant."""
    target = site.node.input[1]
    if site.is_constant(target):
        return None
    maker = site.maker(target)
    need(maker and maker.op_type == "Concat" and len(site.readers(target)) == 1)
    return maker


def _shape_constant(site: Site) -> list[NodeProto]:
    concat = _list_of_sizes(site)
    index = site.pick([i for i, name in enumerate(concat.input) if site.is_constant(name)]) if concat else 1
    sizes = site.values[(concat or site.node).input[index]].copy()
    entry = site.pick(np.flatnonzero(sizes > 1).tolist())
    sizes[entry] = site.pick([sizes[entry] * 2, sizes[entry] // 2, sizes[entry] + 1])
    site.give(index, sizes, concat)
    return [concat] if concat else []


def _swapped_sizes(site: Site) -> list[NodeProto]:
    if concat := _list_of_sizes(site):
        concat.input[:] = site.swapped(concat.input)
        return [concat]
    site.give(1, np.array(site.swapped(site.operand(1).tolist())))
    return []


def _frozen_target(site: Site) -> None:
    """As if the target had been traced with a batch that is smaller by one."""
    need(not site.is_constant(site.node.input[1]))
    shape = site.values[site.node.output[0]].shape
    need(len(shape) > 1 and shape[0] == len(site.values[site.graph.input[0].name]))
    site.give(1, np.array([shape[0] - 1, *shape[1:]]))


def _weight(site: Site) -> int:
    names = site.node.input
    return int(site.pick([i for i, n in enumerate(names) if site.is_constant(n) and site.values[n].size > 4]))


def _operand_rank(site: Site) -> None:
    index = _weight(site)
    site.give(index, site.operand(index)[..., None])


def _transposed_weight(site: Site) -> None:
    index = _weight(site)
    need(site.operand(index).ndim > 1)
    site.give(index, site.operand(index).swapaxes(0, 1))


def _type(site: Site) -> None:
    if site.node.op_type == "Cast":
        site.set("to", site.pick([onnx.TensorProto.INT32, onnx.TensorProto.DOUBLE]))
    else:
        index = _weight(site)
        site.give(index, site.operand(index).astype(site.pick([np.float16, np.float64])))


def _undeclared_input(site: Site) -> list[NodeProto]:
    declared = site.pick([value for value in site.graph.input if value.name in site.node.input])
    readers = site.readers(declared.name)
    site.graph.input.remove(declared)
    return readers


def _name_twice(site: Site) -> list[NodeProto]:
    earlier = site.maker(site.node.input[0])
    need(earlier and site.readers(site.node.output[0]))
    site.rewire(site.node.output[0], site.node.input[0])
    site.node.output[0] = site.node.input[0]
    return [earlier] if earlier else []


def _swapped_operands(site: Site) -> None:
    site.node.input[:2] = site.node.input[1::-1]


def _window(site: Site) -> None:
    pads, strides = site.attribute("pads", []), site.attribute("strides", [])
    if any(pads) and site.random.random() < 0.5:
        site.set("pads", [0] * len(pads))
    else:
        need(strides)
        site.set("strides", [3 - stride for stride in strides])


def _dropped_node(site: Site) -> list[NodeProto]:
    readers = site.readers(site.node.output[0])
    need(readers and site.operand(0).ndim)
    site.rewire(site.node.output[0], site.node.input[0])
    site.graph.node.remove(site.node)
    return readers


_LAYERS = "MatMul Gemm Conv ConvTranspose"
KINDS: dict[str, tuple[str, Mutation]] = {  # with the operators that each is for; "" is any
    "permutation": ("Transpose", _perm),
    "concat-axis": ("Concat", _axis),
    "gather-axis": ("Gather", _axis),
    "split-axis": ("Split", _axis),
    "unsqueeze-axis": ("Unsqueeze", _axes),
    "reduce-axis": ("ReduceMean", _axes),
    "keepdims": ("ReduceMean", _keepdims),
    "shape-constant": ("Reshape", _shape_constant),
    "swapped-sizes": ("Reshape", _swapped_sizes),
    "frozen-target": ("Reshape", _frozen_target),
    "operand-rank": ("Add Mul", _operand_rank),
    "transposed-weight": (_LAYERS, _transposed_weight),
    "type": (f"Cast Add {_LAYERS}", _type),
    "undeclared-input": ("", _undeclared_input),
    "name-twice": ("Add Relu Softmax Mul", _name_twice),
    "swapped-operands": ("MatMul Gemm", _swapped_operands),
    "window": ("Conv ConvTranspose", _window),
    "dropped-node": ("Transpose Unsqueeze", _dropped_node),
}
