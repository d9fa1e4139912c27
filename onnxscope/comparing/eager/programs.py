"""A program from torch.export: how it takes its inputs, and which layer each of its lines came from."""

import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from types import CodeType, FrameType
from typing import Any

import torch
from torch.utils import _pytree as pytree

from onnxscope.comparing.eager import nesting, parts
from onnxscope.comparing.eager.forms import Form
from onnxscope.comparing.eager.parts import Nest, Part


def is_program(module: torch.nn.Module) -> bool:
    return isinstance(module, torch.fx.GraphModule) and any("val" in n.meta for n in _placeholders(module))


def _placeholders(module: Any) -> list[Any]:
    return [node for node in module.graph.nodes if node.op == "placeholder"]


def forms(module: Any, feeds: Sequence[str]) -> Iterator[Form]:
    """It has kept how its arguments were nested, and the values of those that were no tensors."""
    spec = getattr(module, "_in_spec", None)
    if spec is None:
        return
    values = {node.name: node.meta.get("val") for node in _placeholders(module)}
    slots = [
        nesting.Slot(n, torch.Tensor) for n, v in values.items() if isinstance(v, torch.Tensor | torch.SymInt)
    ]
    for share in nesting.shares(slots, [parts.entry_for(name, name) for name in feeds]):
        fed = {slot.name: entries[0].part for slot, entries in share.items() if len(entries) == 1}
        if len(fed) == len(feeds):
            args, kwargs = spec.children() if hasattr(spec, "children") else spec.children_specs
            flat = iter([_argument(value, fed.get(name)) for name, value in values.items()])
            positional, named = _nests(args, flat), _nests(kwargs, flat)
            yield Form(module, tuple(positional), dict(zip(kwargs.context, named, strict=True)))


def _argument(example: Any, feed: Part | None) -> Part:
    if feed and isinstance(example, torch.SymInt):
        return Nest(lambda values: int(values[0]), (feed,), str(feed))
    if feed is None and isinstance(example, torch.Tensor):  # tracing drops an input that nothing reads
        shape = [getattr(getattr(size, "node", None), "hint", size) for size in example.shape]
        return Nest(lambda _: torch.zeros(shape, dtype=example.dtype, device=example.device), (), "zeros")
    return feed or parts.constant(example)


def _nests(spec: Any, flat: Iterator[Part]) -> list[Part]:
    found: list[Part] = []
    for child in spec.children() if hasattr(spec, "children") else spec.children_specs:
        taken = tuple(next(flat) for _ in range(child.num_leaves))
        unflatten = partial(pytree.tree_unflatten, treespec=child)
        found.append(taken[0] if child.is_leaf() else Nest(unflatten, taken, str(parts.sequence(taken))))
    return found


@dataclass(frozen=True)
class Layer:
    """One call of a module that the program was made from."""

    key: str  # a second call has another one
    path: str
    kind: str  # the full name of its class

    @property
    def stand_in(self) -> torch.nn.Module:
        return _stand_in(self.path, self.kind)


@cache
def _stand_in(path: str, kind: str) -> torch.nn.Module:
    home, _, name = kind.rpartition(".")
    base = torch.nn.Sequential if name == "Sequential" else torch.nn.Module
    made: torch.nn.Module = type(name, (base,), {"__module__": home})()
    return made.eval()


@dataclass(frozen=True)
class Origin:
    layers: tuple[Layer, ...]  # from the outermost on
    line: tuple[str, int]


class Origins:
    """Where the lines of the programs in a module came from."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._lines: dict[CodeType, dict[int, Origin]] = {}
        prefix = None
        for path, part in module.named_modules():
            if isinstance(part, torch.fx.GraphModule):
                prefix = path if is_program(part) and hasattr(part, "_in_spec") else prefix
                if prefix is not None:  # the bodies of a program come right after it
                    self._lines[type(part).forward.__code__] = _lines_of(part, prefix)

    def of_this_line(self) -> Origin | None:
        frame: FrameType | None = sys._getframe() if self._lines else None
        while frame and frame.f_code not in self._lines:
            frame = frame.f_back
        return self._lines[frame.f_code].get(frame.f_lineno) if frame else None


def _lines_of(program: torch.fx.GraphModule, prefix: str) -> dict[int, Origin]:
    nodes = {node.name: node for node in program.graph.nodes if node.op == "call_function"}
    names = (line.strip().partition(" ")[0] for line in program.code.splitlines())
    return {at: _origin(nodes[name].meta, prefix) for at, name in enumerate(names, 1) if name in nodes}


def _origin(meta: dict[str, Any], prefix: str) -> Origin:
    stack = (meta.get("nn_module_stack") or {}).items()
    layers = [Layer(key, f"{prefix}.{path}".lstrip("."), str(kind)) for key, (path, kind) in stack if path]
    lines = re.findall(r'File "(.+)", line (\d+)', meta.get("stack_trace") or "")
    own = [(file, int(number)) for file, number in lines if not file.startswith(torch.__path__[0])]
    return Origin(tuple(layers), own[-1] if own else ("", 0))
