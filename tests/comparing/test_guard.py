"""A module is as it was after each run, whatever its forward does to it."""

import logging
import pickle
import random
from collections import Counter, OrderedDict, deque
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import onnxscope
from tests.support.models import floats, model

pytest.importorskip("torch")

import torch
from torch import nn

from onnxscope.comparing.eager import guard


@dataclass(slots=True)
class Slotted:
    past: object


class Stateful(nn.Module):
    shared = [0]  # noqa: RUF012
    count = 0

    def __init__(self):
        super().__init__()
        self.layer, self.norm = nn.Linear(4, 4), nn.BatchNorm1d(4)
        self.table = nn.Embedding(3, 4, max_norm=0.1)
        self.layer.bias.grad = torch.ones(4)
        self.caches = {"keys": [torch.zeros(2), (torch.zeros(2),)], "seen": Counter(a=1)}
        self.nested = SimpleNamespace(inner=Slotted(torch.zeros(3)), array=np.zeros(2), me=self)
        self.recent, self.order, self.names = deque([1], 2), OrderedDict(a=1, b=2), {"a"}
        self.noise = np.random.default_rng(0), random.Random(0), torch.Generator()
        self.unlisted = [nn.LazyLinear(2)]
        self.register_buffer("sparse", torch.eye(2).to_sparse())


CHANGES = [
    "m.layer.weight.data.mul_(2)",
    "m.layer.weight.add_(1)",
    "m.layer.weight[0] = 7",
    "torch.add(m.layer.bias, 1, out=m.layer.bias)",
    "torch._foreach_zero_([m.layer.weight])",
    "m.layer.weight.data = torch.zeros(1)",
    "m.layer.bias = nn.Parameter(torch.zeros(4))",
    "m.layer.bias.grad.zero_()",
    "m.zero_grad()",
    "m.layer.weight.grad = torch.ones(4, 4)",
    "m.requires_grad_(False)",
    "m.layer.double()",
    "m.eval()",
    "m.norm(torch.rand(3, 4))",
    "m.table(torch.tensor([1]))",
    "m.layer.register_forward_hook(print)",
    "m.layer.weight.register_hook(print)",
    "nn.utils.parametrizations.weight_norm(m.layer)",
    "m.caches['keys'][0].resize_(9).fill_(1)",
    "m.caches['keys'][1][0].add_(1)",
    "m.caches['keys'].pop()",
    "m.caches['seen'].update('ab')",
    "m.nested.inner.past.add_(1); del m.nested.inner.past",
    "m.nested.array += 1",
    "m.recent.extend([2, 3]); m.order.move_to_end('a'); m.names.add('b')",
    "m.noise[0].random(); m.noise[1].random(); torch.rand(1, generator=m.noise[2])",
    "m.unlisted[0](torch.ones(3))",
    "m.sparse.mul_(2)",
    "m.new = nn.ReLU(); del m.norm",
    "m.shared.append(1); type(m).count += 1",
    "torch.set_default_dtype(torch.float64); torch.rand(1); random.random(); np.random.rand()",
]


def state(m):
    weights = [
        (
            name,
            id(it),
            it.tolist(),
            it.dtype,
            it.requires_grad,
            it._version,
            str(it.grad),
            bool(it._backward_hooks),
        )
        for name, it in m.named_parameters()
    ]
    parts = [(type(part), part.training, list(vars(part)), len(part._forward_hooks)) for part in m.modules()]
    held = m.caches, m.nested.inner, m.nested.array, m.recent, m.order, m.names, m.shared, m.count, m.unlisted
    noise = pickle.dumps((m.noise[:2], random.getstate(), np.random.get_state()))
    seeds = m.noise[2].get_state().tolist(), torch.get_rng_state().tolist(), torch.get_default_dtype()
    return weights, parts, repr((held, list(m.buffers()), type(m.unlisted[0].weight))), noise, seeds


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_undone_also_after_an_interrupt(change, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr(guard, "_COPIED_AHEAD", 0)
        monkeypatch.setattr(guard, "_SMALL", 16)
    module = Stateful()
    before = state(module)
    with pytest.raises(KeyboardInterrupt), guard.left_as_it_was(module), torch.no_grad():
        exec(change, globals(), {"m": module})
        raise KeyboardInterrupt
    assert state(module) == before


def test_large_weights_that_are_only_read_are_not_copied(monkeypatch):
    monkeypatch.setattr(guard, "_COPIED_AHEAD", 0)
    layer = nn.Linear(256, 256)
    memory = guard._State(layer).memory
    with memory, torch.no_grad():
        layer(torch.ones(256)).relu_()
    assert [storage.data_ptr() for storage in memory.uncopied.values()] == [layer.weight.data_ptr()]


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls, self.past = 0, torch.zeros(2)
        self.bias = nn.Parameter(torch.zeros(2))

    def forward(self, x):
        y = x + self.calls + self.past + self.bias
        self.calls += 1
        self.past = self.past + 1
        self.bias.add_(1)
        return y


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize(
    "form", [lambda it: it, torch.jit.script, lambda it: it.forward, lambda it: lambda x: it(x)]
)
def test_each_run_starts_from_the_same_state(form):
    module = Counting().requires_grad_(False)
    same, reference = model("g (float[2] x) => (float[2] y) { y = Identity(x) }"), form(module)
    for _ in range(2):
        assert onnxscope.check(same, floats(2), reference=reference).verdict == "healthy"
    assert (module.calls, module.past.tolist(), module.bias.tolist()) == (0, [0, 0], [0, 0])


def test_a_logger_that_the_module_refers_to_is_not_set_back():
    module = nn.Identity()
    module.log = logging.getLogger("guarded")
    with guard.left_as_it_was(module):
        module.log.setLevel(logging.ERROR)
    assert module.log.level == logging.ERROR
