"""Put a module back as it was before a run, with all that it holds."""

import operator
import random
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, partial
from types import MemberDescriptorType, MethodType
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from onnxscope.comparing.eager.operations import tensors_in

Undo = Callable[[], object]
_COPIED_AHEAD = 64 * 2**20  # bytes. The rest is copied only when an operation is about to write to it
_SMALL = 2**16  # always copied, since batch_norm writes its statistics without declaring it
_ATOMS = {type(None), bool, int, float, complex, str, bytes}
_RECORDS = {"SimpleNamespace", "Namespace", "UserDict", "UserList", "ChainMap"}
# Loggers, queues, threads and the notebook live their own life, also if a module refers to them.
_LIVE = (sys.stdlib_module_names - {"__main__"}) | {"IPython", "ipykernel", "ipywidgets", "onnxscope", "tqdm"}
_GENERATORS: list[tuple[type, Callable[[Any], Any], Callable[[Any, Any], object]]] = [
    (torch.Generator, torch.Generator.get_state, torch.Generator.set_state),
    (np.random.RandomState, lambda it: it.get_state(legacy=False), np.random.RandomState.set_state),
    (
        np.random.Generator,
        lambda it: it.bit_generator.state,
        lambda it, state: setattr(it.bit_generator, "state", state),
    ),
    (random.Random, random.Random.getstate, random.Random.setstate),
]


@contextmanager
def left_as_it_was(*modules: torch.nn.Module) -> Iterator[None]:
    """Also put back the global random numbers, and the default type of a tensor."""
    state = _State(*modules)
    devices = sorted(
        {tensor.get_device() for part in modules for tensor in part.parameters() if tensor.is_cuda}
    )
    try:
        with torch.random.fork_rng(devices), state.memory if state.memory.uncopied else nullcontext():
            yield
    finally:
        try:
            state.restore()
        except BaseException:  # an interrupt must not leave it half done
            state.restore()
            raise


class _Memory(TorchDispatchMode):
    """The bytes of tensors. While it is entered, it copies those that are about to be written."""

    supports_higher_order_operators = True

    def __init__(self, tensors: Iterable[torch.Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.uncopied = {tensor.untyped_storage()._cdata: tensor.untyped_storage() for tensor in tensors}
        self._copies: list[tuple[torch.UntypedStorage, torch.Tensor]] = []
        room = _COPIED_AHEAD
        for storage in sorted(self.uncopied.values(), key=torch.UntypedStorage.nbytes):
            room -= storage.nbytes()
            if room >= 0 or storage.nbytes() <= _SMALL:
                self._copy(storage._cdata)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or PyTorch would import its compiler, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for at, name in _written_by(func):
            for tensor in filter(_has_bytes, tensors_in(args[at] if at < len(args) else kwargs.get(name))):
                self._copy(tensor.untyped_storage()._cdata)
        return func(*args, **kwargs)

    def _copy(self, key: int) -> None:
        if (storage := self.uncopied.pop(key, None)) is not None:
            self._copies.append((storage, _bytes(storage).clone()))

    def restore(self) -> None:
        for storage, saved in self._copies:
            if storage.nbytes() < len(saved):
                storage.resize_(len(saved))
            now = _bytes(storage)[: len(saved)]
            words = torch.int64 if len(saved) % 8 == 0 and len(saved) else torch.uint8  # quicker to compare
            if not torch.equal(now.view(words), saved.view(words)):  # a mapped file may be read-only
                now.copy_(saved)


@cache
def _written_by(operation: Any) -> list[tuple[int, str]]:
    arguments = operation._schema.arguments if hasattr(operation, "_schema") else []
    return [(at, it.name) for at, it in enumerate(arguments) if it.alias_info and it.alias_info.is_write]


def _bytes(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _has_bytes(tensor: torch.Tensor) -> bool:
    """A subclass that dispatches by itself keeps its numbers in tensors among its attributes."""
    is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    if is_wrapper or torch.nn.parameter.is_lazy(tensor):
        return False
    return tensor.layout == torch.strided and not (tensor.is_meta or tensor.is_nested)


class _State:
    """All that can be reached from a module. Each object is put back in place, so it keeps its identity."""

    def __init__(self, *modules: torch.nn.Module) -> None:
        self._undo: list[Undo] = [
            partial(random.setstate, random.getstate()),
            partial(np.random.set_state, np.random.get_state(legacy=False)),
            partial(torch.set_default_dtype, torch.get_default_dtype()),
        ]
        self._tensors: list[torch.Tensor] = []
        seen: dict[int, Any] = {}
        waiting: list[Any] = list(modules)
        while waiting:
            item = waiting.pop()
            if type(item) not in _ATOMS and id(item) not in seen:
                seen[id(item)] = item
                waiting += self._note_content(item)
                waiting += self._note_attributes(item)
        self.memory = _Memory(self._tensors)

    def restore(self) -> None:
        self.memory.restore()
        for undo in self._undo:
            undo()

    def _note_content(self, item: Any) -> Iterable[Any]:
        """This and the next return what the item refers to. A proxy's `__class__` is not believed."""
        kind = type(item)
        if issubclass(kind, dict):
            base = OrderedDict if issubclass(kind, OrderedDict) else dict
            pairs = dict(base.items(item))
            self._undo.append(partial(_restore_dict, item, base, pairs))
            return pairs.values()
        if issubclass(kind, list | set | deque | bytearray):
            self._undo.append(partial(_restore_items, item, items := list(item)))
            return items
        if issubclass(kind, tuple | frozenset):
            return list(item)
        if issubclass(kind, torch.Tensor):
            return self._note_tensor(item)
        if issubclass(kind, np.ndarray):
            if item.flags.writeable and kind is not np.memmap:
                self._undo.append(partial(_restore_array, item, item.copy()))
            return item.ravel().tolist() if item.dtype == object else ()
        return self._note_hidden(item)

    def _note_hidden(self, item: Any) -> Iterable[Any]:
        """State that is no attribute: of a generator of random numbers, of TorchScript, and of a hook."""
        for kind, read, write in _GENERATORS:
            if issubclass(type(item), kind) and type(item) is not random.SystemRandom:
                self._undo.append(partial(write, item, read(item)))
        if type(item) is torch._C.ScriptModule:
            found = torch._C._jit_debug_module_iterators(item)["named_attributes"]  # type: ignore[attr-defined]
            for name, value in found:
                self._undo.append(partial(_restore_scripted, item, name, value))
            return [value for _, value in found]
        return [item.__self__] if type(item) is MethodType else ()

    def _note_attributes(self, item: Any) -> Iterable[Any]:
        kind = type(item)
        if issubclass(kind, type):
            if _is_live(item) or item.__module__.startswith(("torch.", "numpy")) or item is torch.Tensor:
                return ()
            shared = _class_attributes(item)
            self._undo.append(partial(_restore_class, item, shared))
            return [*shared.values(), *item.__bases__]
        if _is_live(kind):
            return ()
        slots = {slot: _in_slot(item, slot) for slot in _slots_of(kind)}
        self._undo.append(partial(_restore_object, item, kind, slots))
        with suppress(AttributeError):
            return [kind, *slots.values(), object.__getattribute__(item, "__dict__")]
        return [kind, *slots.values()]

    def _note_tensor(self, tensor: torch.Tensor) -> Iterable[Any]:
        if _has_bytes(tensor):
            self._tensors.append(tensor.data)
            self._undo.append(partial(_restore_view, tensor, tensor.data))
        elif torch.nn.parameter.is_lazy(tensor) or tensor.is_sparse:
            data = tensor.data.clone()
            self._undo.append(partial(setattr, tensor, "data", data))
        if not tensor.is_leaf or torch.nn.parameter.is_lazy(tensor):
            return ()
        gradient, hooks = tensor.grad, tensor._backward_hooks
        version = None if tensor.is_inference() else tensor._version
        self._undo.append(partial(_restore_autograd, tensor, tensor.requires_grad, gradient, version, hooks))
        return gradient, hooks


def _is_live(kind: type) -> bool:
    return str(kind.__module__).partition(".")[0] in _LIVE and kind.__name__ not in _RECORDS


def _same(now: Iterable[Any], before: Iterable[Any]) -> bool:
    now, before = list(now), list(before)
    return len(now) == len(before) and all(map(operator.is_, now, before))


def _restore_dict(holder: Any, base: Any, pairs: dict[Any, Any]) -> None:
    """A key that both have stays while it can, since another thread may be reading it."""
    if not (pairs or base.__len__(holder)) or (
        _same(base.keys(holder), pairs) and _same(base.values(holder), pairs.values())
    ):
        return
    for key in base.keys(holder) - pairs.keys():
        base.__delitem__(holder, key)
    if list(base.keys(holder)) != list(pairs)[: base.__len__(holder)]:
        base.clear(holder)
    for key, value in pairs.items():
        base.__setitem__(holder, key, value)


def _restore_items(holder: Any, items: list[Any]) -> None:
    if _same(holder, items):
        return
    if isinstance(holder, list | bytearray):
        holder[:] = items
    else:
        holder.clear()
        holder.update(items) if isinstance(holder, set) else holder.extend(items)


def _restore_array(array: Any, saved: Any) -> None:
    if array.shape == saved.shape and array.flags.writeable:
        array[...] = saved


def _restore_scripted(module: Any, name: str, value: Any) -> None:
    with suppress(RuntimeError):  # of a type that Python cannot hand back
        if not isinstance(value, torch._C.ScriptModule | torch._C.ScriptObject):
            module.setattr(name, value)


def _class_attributes(kind: type) -> dict[str, Any]:
    return {name: value for name, value in vars(kind).items() if not name.startswith(("__", "_abc_"))}


def _restore_class(kind: type, before: dict[str, Any]) -> None:
    now = _class_attributes(kind)
    for name in now.keys() - before.keys():
        delattr(kind, name)
    for name, value in before.items():
        if name not in now or now[name] is not value:
            setattr(kind, name, value)


def _slots_of(kind: type) -> list[MemberDescriptorType]:
    slotted = [vars(base) for base in kind.__mro__ if vars(base).get("__slots__")]
    return [slot for members in slotted for slot in members.values() if type(slot) is MemberDescriptorType]


def _in_slot(item: Any, slot: MemberDescriptorType) -> tuple[Any, ...]:
    """Its value, or nothing."""
    try:
        return (slot.__get__(item),)
    except AttributeError:
        return ()


def _restore_object(item: Any, kind: type, slots: dict[MemberDescriptorType, tuple[Any, ...]]) -> None:
    if type(item) is not kind:  # a lazy module changes its class, and so does a parametrization
        object.__setattr__(item, "__class__", kind)
    for slot, value in slots.items():
        if not _same(_in_slot(item, slot), value):
            slot.__set__(item, *value) if value else slot.__delete__(item)


def _restore_view(tensor: torch.Tensor, before: torch.Tensor) -> None:
    if _place(tensor) != _place(before):
        tensor.data = before


def _place(tensor: torch.Tensor) -> tuple[Any, ...]:
    return (
        tensor.untyped_storage()._cdata,
        tensor.storage_offset(),
        tensor.shape,
        tensor.stride(),
        tensor.dtype,
    )


def _restore_autograd(
    tensor: torch.Tensor, is_trained: bool, gradient: torch.Tensor | None, version: int | None, hooks: Any
) -> None:
    """A backward pass that is still to come refuses a tensor whose version has gone up."""
    if tensor.requires_grad != is_trained and tensor.is_leaf:
        tensor.requires_grad = is_trained
    if tensor.is_leaf and tensor.grad is not gradient:
        tensor.grad = gradient
    if hooks is None and tensor._backward_hooks:
        tensor._backward_hooks.clear()
    if version is not None and tensor._version != version:
        with suppress(AttributeError, TypeError):  # older releases of PyTorch cannot set it
            torch._C._autograd._unsafe_set_version_counter((tensor,), (version,))
