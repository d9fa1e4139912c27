"""Run a module, and note each of its operations with the tensors that it read and made.

The hooks are PyTorch's global ones. Only a module with hooks of its own gets one more for the time of the
run, which tells when those are done.
"""

import sys
import threading
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import ExitStack, contextmanager
from itertools import filterfalse
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.nn.utils.parametrize import ParametrizationList
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from onnxscope.base.tensors import Array
from onnxscope.comparing.eager.operations import (
    FROM_OUTSIDE,
    Call,
    Made,
    Operation,
    is_plain,
    like,
    tensors_in,
    with_tensors,
)
from onnxscope.comparing.eager.programs import Layer, Origin, Origins
from onnxscope.comparing.kinds import HaltedError

NOT_THE_USERS = (str(Path(torch.__file__).parent), str(Path(__file__).parents[2]), threading.__file__)
_INTO_PYTHON = {"bool", "int", "float", "index", "item", "tolist", "numpy", "array", "is_nonzero", "equal"}


class Observer:
    """What a run is made for."""

    def before(self, operation: Operation, function: Callable[..., Any], arguments: Any) -> None:
        """`arguments` holds the positional and the named ones."""

    def made(self, made: Made, tensor: torch.Tensor) -> Array | None:
        """The numbers that the module is to go on with, if they are not the tensor's own."""
        return None


class Tape(TorchFunctionMode):
    def __init__(self, module: torch.nn.Module, observer: Observer, halt: threading.Event) -> None:
        self.operations: list[Operation] = []
        self.calls: list[Call] = [Call(module, "", None, 0, sys.maxsize)]
        self.tensors: list[Made] = []
        self.feeds: list[tuple[str, Made]] = []
        self.unwritten: set[int] = set()  # the tensors that could not be given the observer's numbers
        self.changed_buffers: set[str] = set()  # in place
        self._observer, self._halt = observer, halt
        self._paths, self._origins = _paths_in(module), Origins(module)
        self._layers: dict[Call, Layer] = {}  # the calls that a program has told of
        weights = [*module.named_parameters(), *module.named_buffers()]
        self._weights = {id(tensor): name for name, tensor in weights}
        self._weights_memory = {_memory(tensor) for _, tensor in weights if is_plain(tensor)}
        self._open: list[tuple[Call, list[Made]]] = [(self.calls[0], [])]
        # For each tensor, its record and the latest change in place that the record includes.
        self._known: MutableMapping[torch.Tensor, tuple[Made | None, Made | None]] = WeakIdKeyDictionary()
        self._writers: dict[int, Made] = {}  # by storage: the latest change in place
        self._thread, self._is_busy = threading.get_ident(), False

    def fed(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        """Note a feed, and return the tensor that the module is to get for it."""
        made = self._note(tensor, None)
        self._open[0][1].append(made)
        self.feeds.append((name, made))
        numbers = self._observer.made(made, tensor)
        if numbers is not None:
            tensor = like(numbers, tensor)
            self._remember(tensor, made)
        return tensor

    @contextmanager
    def recording(self) -> Iterator[None]:
        root = self.calls[0]
        root.is_in_hook = bool(root.module._forward_pre_hooks) and not _is_scripted(root.module)
        with ExitStack() as exits:
            for part in filterfalse(_is_scripted, root.module.modules()):  # TorchScript takes no more hooks
                if part._forward_pre_hooks:
                    exits.enter_context(part.register_forward_pre_hook(self._after_pre_hooks))
                if part._forward_hooks:
                    exits.enter_context(part.register_forward_hook(self._close))
            exits.enter_context(register_module_forward_pre_hook(self._enter))
            exits.enter_context(register_module_forward_hook(self._leave))
            exits.enter_context(self)
            yield

    @property
    def open_call(self) -> Call:
        return self._open[-1][0]

    def record_of(self, tensor: torch.Tensor) -> Made:
        """Its latest record. A tensor may have been changed through another view of its memory."""
        made, last_writer = self._known.get(tensor, (None, None))
        if made is None:
            call, inputs = self._open[-1]
            if _is_scripted(call.module):
                return self._opaque("compiled code", tensor, inputs)
            return self._opaque(FROM_OUTSIDE, tensor, [])
        writer = self._writers.get(_memory(tensor))
        if writer is None or writer is last_writer or writer is made or writer.operation is None:
            return made
        changed = self._opaque(f"{writer.operation.name} on a view", tensor, [made, writer])
        assert changed.operation
        changed.operation.call, changed.operation.line = writer.operation.call, writer.operation.line
        return changed

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        arguments = args, dict(kwargs or {})
        name = _name(func)
        if self._is_busy or name in ("shape", "size", "dim", "dtype", "device", "ndim", "len"):
            return func(*args, **arguments[1])
        if self._halt.is_set():
            raise HaltedError
        given = [tensor for tensor in tensors_in(arguments) if is_plain(tensor)]
        versions = list(map(_version, given))
        operation = self._operation(name, [self.record_of(t) for t in given if id(t) not in self._weights])
        operation.weights = {self._weights[id(t)]: t for t in given if id(t) in self._weights}
        if name in _INTO_PYTHON and any(operand.from_feeds for operand in operation.operands):
            operation.call.decisions.append(operation)
        self._observer.before(operation, func, arguments)
        result = func(*args, **arguments[1])
        changed = [each for each, version in zip(given, versions, strict=True) if _version(each) != version]
        for tensor in changed[:1]:
            if id(tensor) not in self._weights:
                self._writers[_memory(tensor)] = self._result(operation, tensor)
            elif not isinstance(tensor, torch.nn.Parameter):
                self.changed_buffers.add(self._weights[id(tensor)])
        return with_tensors(result, lambda tensor: self._new_result(operation, tensor, given))

    def _new_result(
        self, operation: Operation, tensor: torch.Tensor, given: list[torch.Tensor]
    ) -> torch.Tensor:
        if not is_plain(tensor) or any(tensor is operand for operand in given):
            return tensor
        is_view = any(_memory(tensor) == _memory(operand) for operand in given)
        made = self._note(tensor, operation, is_view)
        numbers = self._observer.made(made, tensor)
        if numbers is not None and (is_view or numbers.shape != made.shape):  # a view may be of a weight
            tensor = like(numbers, tensor)
            self._remember(tensor, made)
        elif numbers is not None:
            tensor.data.copy_(like(numbers, tensor))
        return tensor

    def _result(self, operation: Operation, tensor: torch.Tensor) -> Made:
        """Note a tensor that the module holds already. A weight, or one from outside, is never written to."""
        made = self._note(tensor, operation)
        numbers = self._observer.made(made, tensor)
        is_weight = _memory(tensor) in self._weights_memory
        is_ours = operation.operands and not is_weight and 0 not in tensor.stride()
        if numbers is not None and numbers.shape == made.shape and is_ours:
            tensor.data.copy_(like(numbers, tensor))
        elif numbers is not None:
            self.unwritten.add(made.index)
        return made

    def _opaque(self, name: str, tensor: torch.Tensor, operands: list[Made]) -> Made:
        operation = self._operation(name, operands)
        operation.is_opaque = True
        return self._result(operation, tensor)

    def _operation(self, name: str, operands: list[Made]) -> Operation:
        if origin := self._origins.of_this_line():
            self._move_into(origin)
        call, index, line = self.open_call, len(self.operations), origin.line if origin else _users_line()
        operation = Operation(index, name, call, line, operands, is_in_hook=call.is_in_hook)
        self.operations.append(operation)
        return operation

    def _move_into(self, origin: Origin) -> None:
        """A program calls no layers, and tells for each operation in which ones it was."""
        while self.open_call in self._layers and self._layers[self.open_call] not in origin.layers:
            self._open.pop()[0].end = len(self.operations)
        entered = [self._layers.get(call) for call, _ in self._open]
        for layer in (layer for layer in origin.layers if layer not in entered):
            call = Call(
                layer.stand_in, layer.path, self.open_call, len(self.operations), sys.maxsize, origin.line
            )
            self._layers[call] = layer
            self._begin(call, [])

    def _begin(self, call: Call, inputs: list[Made]) -> None:
        self.open_call.children.append(call)
        self.calls.append(call)
        self._open.append((call, inputs))

    def _note(self, tensor: torch.Tensor, operation: Operation | None, is_view: bool = False) -> Made:
        shape = (*tensor.shape, 2) if tensor.is_complex() else tuple(tensor.shape)
        from_feeds = operation is None or any(operand.from_feeds for operand in operation.operands)
        made = Made(len(self.tensors), operation, shape, is_view, from_feeds)
        self.tensors.append(made)
        if operation:
            operation.results.append(made)
        self._remember(tensor, made)
        return made

    def _remember(self, tensor: torch.Tensor, made: Made) -> None:
        self._known[tensor] = made, self._writers.get(_memory(tensor))

    def _enter(self, module: torch.nn.Module, args: tuple[Any, ...]) -> None:
        if not self._follows(module):
            return
        kwargs = sys._getframe(1).f_locals.get("kwargs")  # PyTorch gives a global hook only the others
        inputs = self._handed_over(module, (args, kwargs))
        call = Call(module, self._paths[id(module)], self.open_call, len(self.operations), line=_users_line())
        call.is_in_hook = self._after_pre_hooks in module._forward_pre_hooks.values()
        self._begin(call, inputs)

    def _after_pre_hooks(self, module: torch.nn.Module, args: tuple[Any, ...]) -> None:
        self._mark_hooks(module, are_running=False)

    def _leave(self, module: torch.nn.Module, args: tuple[Any, ...], result: Any) -> None:
        """A module's own hooks run after this one, and belong to its call."""
        if self._close in module._forward_hooks.values():
            self._mark_hooks(module, are_running=True)
        else:
            self._close(module, args, result)

    def _mark_hooks(self, module: torch.nn.Module, are_running: bool) -> None:
        call = self._open[-1][0]
        if threading.get_ident() == self._thread and call.module is module:
            call.is_in_hook = are_running

    def _close(self, module: torch.nn.Module, args: tuple[Any, ...], result: Any) -> None:
        if self._follows(module):
            self._handed_over(module, result)
            # A call that raised, and whose parent caught that, is still open.
            while self._open[1:]:
                call = self._open.pop()[0]
                call.end = len(self.operations)
                if call.module is module:
                    break

    def _follows(self, module: torch.nn.Module) -> bool:
        return threading.get_ident() == self._thread and bool(self._paths.get(id(module)))

    def _handed_over(self, module: torch.nn.Module, item: Any) -> list[Made]:
        """Note the unseen tensors that enter or leave a module, as the work of the call that hands them over.

        They come from NumPy, an attribute, or TorchScript, whose whole call counts as one operation.
        """
        found = tensors_in(item)
        if not _is_scripted(module):
            found = [t for t in found if t not in self._known and id(t) not in self._weights]
        self._is_busy = True
        try:
            return [self.record_of(tensor) for tensor in found if is_plain(tensor)]
        finally:
            self._is_busy = False


def _paths_in(module: torch.nn.Module) -> dict[int, str]:
    """A parametrization, such as weight_norm, is part of the layer whose weight it computes."""
    lists = [part for part in module.modules() if isinstance(part, ParametrizationList)]
    inner = {id(part) for each in lists for part in each.modules()}
    return {id(part): path for path, part in module.named_modules() if id(part) not in inner}


def _is_scripted(module: torch.nn.Module) -> bool:
    return isinstance(module, torch.jit.ScriptModule)


def _name(function: Any) -> str:
    name = getattr(getattr(function, "overloadpacket", function), "__name__", "an operation")
    if name == "__get__":  # a property, such as Tensor.T
        name = getattr(function.__self__, "__name__", name)
    return name.strip("_") if name.startswith("__") else name


def _version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _memory(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _users_line() -> tuple[str, int]:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_filename.startswith(NOT_THE_USERS):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else ("", 0)
