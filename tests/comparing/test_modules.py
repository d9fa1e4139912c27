"""With a PyTorch module as the reference, the report names the call in which the file parts from it."""

import random
import warnings

import numpy as np
import onnx
import pytest

import onnxscope
from tests.support.models import python

pytest.importorskip("torch")

import torch
from torch import nn
from torch.nn import functional

from tests.support.exports import Own, exported, frames, host


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def difference(model, x, module, **options):
    report = onnxscope.check(model, {"x": x}, reference=module, tries=False, **options)
    assert report.verdict == "suspect"
    return next(finding for finding in report.findings if finding.kind == "wrong-numbers")


def looped(self, x):
    for _ in range(x.shape[1] // 2):
        x = self.cell(x).tanh()
    return x


def written_through_a_view(self, x):
    x = x * 3
    x.narrow(2, 0, 2).tanh_()
    return x


def host_with(module, middle):
    module[1].middle = middle
    return module.eval()


def linear():
    return nn.Linear(6, 6)


# For each: the layer, the example's length and scale, those of the check, and what the report must say.
TRACED = {
    "a branch that the file lacks": (
        lambda: Own(lambda _, x: x / x.max() if x.max() > 20 else x), (5, 1), (5, 100), "has no If here"),
    "a branch that only the file takes": (
        lambda: Own(lambda _, x: x / x.max() if x.max() > 20 else x), (5, 100), (5, 1), "has no If here"),
    "another child": (
        lambda: Own(lambda s, x: s.a(x) if x.shape[1] < 7 else s.b(x), a=linear(), b=linear()),
        (5, 1), (9, 1), "the file runs 1.middle.a here, where PyTorch runs 1.middle.b"),
    "a child that the file lacks": (
        lambda: Own(lambda s, x: x if x.shape[1] < 7 else s.b(x), b=linear()), (5, 1), (9, 1),
        "leaves out what PyTorch does here: 1.middle.b"),
    "more iterations": (
        lambda: Own(looped, cell=linear()), (4, 1), (8, 1), "4 times, and the file stops after 2"),
    "fewer iterations": (lambda: Own(looped, cell=linear()), (8, 1), (4, 1), "the file runs it more often"),
    "a frozen length": (
        lambda: Own(lambda _, x: x / len(x[0])), (5, 1), (9, 1),
        "has 9 here, and gives the file's result with 5"),
    "a frozen index": (
        lambda: Own(lambda _, x: x + x[:, int(x.shape[1]) - 1, None]), (5, 1), (9, 1), "has 8 here"),
    "a frozen slice": (
        lambda: Own(lambda _, x: x[:, : int(x.shape[1])].mean(1, keepdim=True)), (5, 1), (9, 1),
        "has the shape"),
    "a frozen value": (
        lambda: Own(lambda _, x: x * x.max().item()), (5, 1), (5, 2), "takes a tensor's value into Python"),
    "a lost write": (lambda: Own(written_through_a_view), (5, 1), (5, 1), "tanh_ on a view"),
    "noise": (lambda: Own(lambda _, x: x + torch.randn_like(x)), (5, 1), (5, 1), "draws random numbers"),
}  # fmt: skip


@pytest.mark.parametrize("name", TRACED)
def test_what_tracing_got_wrong_is_named_with_its_reason(name):
    layer, example, given, said = TRACED[name]
    module = host(layer())
    model = exported(module, frames(example[0]) * example[1])
    finding = difference(model, frames(given[0]) * given[1], module)
    assert finding.module == "1.middle" and said in "\n".join(finding.cause), finding


CHANGED = {
    "training": (nn.Dropout, lambda layer: layer.train(), "1.middle is in training mode in PyTorch"),
    "a weight": (linear, lambda layer: layer.weight.data.mul_(-1).add_(0.1), "the file's 1.middle.weight is"),
    "a bias": (linear, lambda layer: layer.bias.data.add_(0.1), "the file's 1.middle.bias is"),
    "an epsilon": (lambda: nn.LayerNorm(6), lambda layer: setattr(layer, "eps", 0.5), "eps=0.5 here"),
    "an option": (nn.GELU, lambda layer: setattr(layer, "approximate", "tanh"), "approximate='none'"),
}


@pytest.mark.parametrize("name", CHANGED)
def test_what_has_changed_since_the_export_is_named_with_its_reason(name):
    layer, change, said = CHANGED[name]
    module = host(layer())
    module[1].last.weight.data *= 8
    model = exported(module, frames())
    change(module[1].middle)
    finding = difference(model, frames() * 3, module)
    assert finding.module == "1.middle" and said in "\n".join(finding.cause), finding


@pytest.mark.parametrize("seed", range(6))
def test_any_layer_with_other_weights_is_named_in_any_memory(seed):
    chance, module = random.Random(seed), host(blocks=5)
    model = exported(module, frames())
    path = f"{chance.randrange(5)}.{chance.choice(['first', 'last'])}"
    tensor = chance.choice(list(module.get_submodule(path).parameters())).data
    tensor += 0.05 * torch.randn_like(tensor)
    assert difference(model, frames(7), module, memory=chance.choice([1, "1GB"])).module == path


@pytest.mark.parametrize(("path", "tensor"), [("0", "weight"), ("1", "running_mean"), ("1", "weight")])
def test_a_folded_batch_norm_is_told_from_its_convolution(path, tensor):
    module = nn.Sequential(
        nn.Conv1d(5, 4, 3), nn.BatchNorm1d(4), nn.ReLU(inplace=True), nn.Conv1d(4, 2, 1)
    ).eval()
    model = exported(module, frames())
    assert "BatchNormalization" not in [node.op_type for node in model.graph.node]
    numbers = getattr(module.get_submodule(path), tensor).data
    numbers += 0.2 * torch.randn_like(numbers)
    finding = difference(model, frames(), module)
    assert finding.module == path and "running_mean" not in str(finding)


def test_inputs_that_were_folded_away_are_not_said_to_agree():
    module = nn.Sequential(nn.Conv1d(5, 4, 3), nn.BatchNorm1d(4), nn.Tanh(), nn.Conv1d(4, 2, 1)).eval()
    module[1].running_var.uniform_(2, 3)
    model = exported(module, frames())
    module[1].running_mean += 0.3
    finding = difference(model, frames(), module)
    assert finding.module == "1" and "its inputs agree" not in str(finding)
    assert "no value of the file was seen to agree between this and 0" in str(finding)


def test_the_inputs_of_a_folded_table_are_not_said_to_agree():
    layer = Own(lambda s, x: x + s.table(torch.full([1], 3.0).mul(s.step).long()), table=nn.Embedding(9, 6))
    module, layer.step = host(layer), 1
    row = layer.table.weight[3].detach()
    model = exported(host_with(module, Own(lambda _, x: x + row[None])), frames())
    layer.step = 2
    finding = difference(model, frames(), host_with(module, layer))
    assert finding.module.startswith("1.middle") and "its inputs agree" not in str(finding)


def test_a_shared_layer_whose_weights_are_scaled_is_named():
    module = Own(lambda s, x: (s.shared(x.sin()) + s.shared(x.cos())).tanh(), shared=linear())
    model = exported(module, frames())
    module.shared.weight.data *= 1.5
    assert difference(model, frames(), module).module == "shared"


def test_rearranged_weights_are_not_said_to_differ():
    module = host(Own(lambda s, x: s.rnn(x)[0], rnn=nn.LSTM(6, 6, batch_first=True)))
    model = exported(module, frames())
    module[1].middle.rnn.weight_hh_l0.data *= 1.5
    finding = difference(model, frames(), module)
    assert finding.module == "1.middle.rnn"
    assert "weight_hh_l0" in str(finding) and "weight_ih_l0" not in str(finding)


def test_the_finding_has_the_class_the_call_the_line_the_nodes_and_the_place():
    def shifted(self, x):
        return x + x[..., :1].clamp(min=50).sub(50) * self.shift * torch.tensor([0, 0, 0, 0, 1, 1])

    layer = Own(shifted)
    layer.shift = 2.0
    module = host(Own(lambda s, x: s.twice(s.twice(x) + 100), twice=layer))
    model = exported(module, frames())
    layer.shift = 3.0
    finding = difference(model, frames(), module)
    assert (
        finding.cause[0].startswith("1.middle.twice (Own), in its call 2 of 2") and finding.origin.op == "Mul"
    )
    assert "test_modules.py" in finding.written and "self.shift" in finding.written
    assert "10 of its 10 values differ" in str(finding) and finding.to_dict()["module"] == "1.middle.twice"


def test_the_roots_own_arithmetic_is_named_by_the_empty_path():
    module = Own(lambda s, x: s.b(s.a(x) * s.scale), a=linear(), b=linear())
    module.scale = 2.0
    model = exported(module, frames())
    module.scale = 3.0
    finding = difference(model, frames(), module)
    assert (finding.module, finding.origin.op) == ("", "Mul")


def test_a_scripted_layer_counts_as_one_operation():
    module = host(nn.Sequential(linear(), nn.Tanh()))
    model = exported(module, frames())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        module[1].middle = torch.jit.script(module[1].middle)
    assert onnxscope.check(model, {"x": frames()}, reference=module).verdict == "healthy"
    next(module[1].middle.parameters()).data *= 2
    assert difference(model, frames(), module).module == "1.middle"


@pytest.mark.parametrize("is_frozen", [False, True])
def test_the_layers_of_a_script_are_not_taken_for_unused(is_frozen):
    model = exported(module := host(blocks=2), frames())
    module[1].middle = nn.ReLU()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        script = torch.jit.freeze(torch.jit.script(module)) if is_frozen else torch.jit.script(module)
    finding = difference(model, frames(), script)
    assert finding.module == "" and "where PyTorch runs" not in str(finding)


def test_a_compiled_layer_is_looked_into():
    model = exported(module := host(), frames())
    module[1].middle = nn.ReLU()
    module[1] = torch.compile(module[1], backend="eager")
    assert difference(model, frames(), module).module == "1._orig_mod.middle"


HOOKS = {
    "clamp": lambda layer: layer.register_forward_hook(lambda _, args, y: y.clamp(-0.2, 0.2)),
    "sin": lambda layer: layer.register_forward_pre_hook(lambda _, args: (args[0].sin(),)),
}


@pytest.mark.parametrize("operation", HOOKS)
def test_a_hook_belongs_to_the_layer_that_has_it(operation):
    module = host(layer := linear())
    model = exported(module, frames())
    HOOKS[operation](layer)
    finding = difference(model, frames(), module)
    assert finding.module == "1.middle" and "hook" in finding.help
    assert f"the file leaves out what PyTorch does here: {operation} in a hook of 1.middle" in finding.cause
    assert finding.cause[-1].startswith("the file goes on at")
    assert len(layer._forward_hooks) + len(layer._forward_pre_hooks) == 1
    assert onnxscope.check(exported(module, frames()), {"x": frames()}, reference=module).verdict == "healthy"


def test_a_parametrization_belongs_to_its_layer():
    module = host(layer := nn.utils.parametrizations.weight_norm(linear()))
    model = exported(module, frames())
    layer.parametrizations.weight.original0.data *= 1.5
    finding = difference(model, frames(), module)
    assert finding.module == "1.middle" and "the weights differ" in str(finding)
    assert "original0" in str(finding) and "original1" not in str(finding)


def through_numpy(x):
    return torch.from_numpy(np.tanh(x.detach().numpy()))


@pytest.mark.parametrize(
    "forward",
    [
        lambda s, x: through_numpy(x),
        lambda s, x: s.next(through_numpy(x)),
        lambda s, x: s.next(input=through_numpy(x)),
    ],
)
def test_a_tensor_from_numpy_belongs_to_the_layer_that_hands_it_on(forward):
    module = host(Own(forward, next=linear()))
    finding = difference(exported(module, frames()), frames(), module)
    assert finding.module == "1.middle" and "still differ" not in str(finding)


def test_state_in_an_attribute_belongs_to_the_layer_that_keeps_it():
    module = host(layer := Own(lambda s, x: s.rnn(x, s.state)[0], rnn=nn.GRU(6, 6, batch_first=True)))
    layer.state = None
    model = exported(module, frames())
    layer.state = torch.randn(1, 2, 6)
    finding = difference(model, frames(), module)
    assert finding.module == "1.middle" and "state from an earlier call" in str(finding)


def test_state_in_a_buffer_is_not_called_a_weight():
    module = host(layer := Own(lambda s, x: x - s.total.add_(x.mean((0, 1)))))
    layer.register_buffer("total", torch.zeros(6))
    model = exported(module, frames())
    layer.total += torch.randn(6)
    finding = difference(model, frames(), module)
    assert "PyTorch changes 1.middle.total as it runs" in str(finding) and "weights" not in finding.help


def test_eval_is_not_advised_for_a_dropout_that_ignores_it():
    module = host(Own(lambda _, x: functional.dropout(x, 0.5)))
    finding = difference(exported(module, frames()), frames(), module)
    assert "training=self.training" in finding.help and "eval()" not in finding.help


@pytest.mark.parametrize("prepare", [lambda x: x / 255, lambda x: x.flip(2), lambda x: x[:, 1:]])
def test_a_wrapper_that_only_the_file_has_is_the_only_difference(prepare):
    wrapper = Own(lambda s, x: s.net(prepare(x)), net=nn.Sequential(linear(), nn.Tanh(), linear()))
    finding = difference(exported(wrapper, frames()), frames(), wrapper.net.eval())
    assert finding.module == "" and "wrapper" in finding.help
    assert "given the file's value here, PyTorch agrees with all that follows" in str(finding)


@pytest.mark.parametrize(
    ("layer", "said"), [(lambda: nn.LazyLinear(6), "is lazy"), (lambda: linear().to("meta"), "meta device")]
)
def test_a_module_without_numbers_is_refused(layer, said):
    with pytest.raises(onnxscope.OnnxscopeError, match=f"weight .*{said}"):
        onnxscope.check(exported(linear(), frames()), {"x": frames()}, reference=layer())


def unless_followed(self, x):
    if nn.modules.module._global_forward_hooks:
        raise RuntimeError("no hooks, please")
    return self.layer(x)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize(
    "forward",
    [
        lambda s, x: torch.vmap(s.layer)(x),
        lambda s, x: s.layer(x).to_sparse(),
        lambda s, x: torch.nested.nested_tensor(list(s.layer(x))),
        unless_followed,
    ],
)
def test_what_cannot_be_followed_is_still_compared(forward):
    module = Own(forward, layer=linear())
    model = exported(module.layer, frames())
    assert onnxscope.check(model, {"x": frames()}, reference=module).verdict == "healthy"
    module.layer.bias.data += 1
    assert "PyTorch fails" not in str(difference(model, frames(), module))


def test_feeds_go_by_name_and_nested_results_are_found():
    class Two(nn.Module):
        def forward(self, a, b):
            return {"both": (a - b, [a * b]), "none": None}

    model = exported(Two(), frames(), frames(), names=("a", "b"))
    model.graph.input.reverse()
    report = onnxscope.check(model, {"b": frames(), "a": frames()}, reference=Two())
    assert report.verdict == "healthy" and len(report.evidence.agreement.outputs) == 2


def test_a_deep_float16_model_is_healthy_and_the_agreement_is_stated():
    module = host(blocks=100)
    for block in module:
        block.last.weight.data /= 4
    model = exported(module.half(), frames().half())
    report = onnxscope.check(model, {"x": frames().half()}, reference=module.float())
    assert report.verdict == "healthy" and "where float16 over 600 steps allows" in str(report)
    assert "whether the numbers are right" not in str(report)


def test_a_tie_in_a_top_k_is_no_fault():
    module = host(Own(lambda _, x: x * (x * 0).repeat(1, 1, 3).topk(3)[1].sum(-1, keepdim=True)))
    report = onnxscope.check(exported(module, frames()), {"x": frames()}, reference=module)
    assert report.verdict == "healthy"
    assert [(found.rule, found.module) for found in report.findings] == [("rounding-flip", "1.middle")]


def test_a_constant_that_float16_has_clipped_is_named():
    from onnxruntime.transformers.float16 import convert_float_to_float16

    module = host(Own(lambda s, x: s.norm(x * 300), norm=nn.BatchNorm1d(5)))
    module[1].middle.norm.running_var.uniform_(2e5, 3e5)
    model = convert_float_to_float16(exported(module, frames()), keep_io_types=True)
    finding = difference(onnx.load_from_string(model.SerializeToString()), frames(), module)
    assert finding.module == "1.middle.norm" and "has clipped 1.middle.norm.running_var" in str(finding)


class Restless(nn.Module):
    """It changes all that it can."""

    def __init__(self):
        super().__init__()
        self.norm, self.layer, self.calls, self.seen = nn.BatchNorm1d(5), linear(), 0, []
        self.refuses = False

    def forward(self, x):
        self.calls += 1
        self.seen.append(random.random() + np.random.rand())
        self.cache = x = functional.dropout(self.layer(self.norm(x)), training=self.training)
        if self.refuses:
            raise ValueError("not today")
        return x.mul_(2)


@pytest.mark.parametrize("refuses", [False, True])
def test_the_module_and_the_random_state_are_left_as_they_were(refuses):
    def state():
        numbers = [tensor.tolist() for tensor in (*module.state_dict().values(), torch.get_rng_state(), x)]
        own = module.training, module.calls, len(module.seen), hasattr(module, "cache")
        return numbers, own, random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]

    module, x = Restless().eval(), frames()
    model = exported(module, x)
    del module.cache
    module.train().refuses = refuses
    before = state()
    if refuses:
        (finding,) = onnxscope.check(model, {"x": x}, reference=module).findings
        assert "PyTorch refuses these inputs: ValueError: not today" in finding.message
    else:
        assert difference(model, x, module).module == "norm"
    assert state() == before
    assert not (nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks)


def test_a_model_that_fails_is_told_whether_pytorch_does_too():
    module = host(Own(lambda _, x: x.reshape(2, int(x.shape[1]), 6)))
    report = onnxscope.check(exported(module, frames()), {"x": frames(7)}, reference=module)
    assert report.verdict == "fails" and "PyTorch takes these inputs" in str(report)


def test_pytorch_is_imported_only_for_a_module():
    printed = python("""
        import sys, onnxscope
        from tests.support.models import floats, model
        negation = model("g (float[2] x) => (float[2] y) { y = Neg(x) }")
        report = onnxscope.check(negation, {"x": floats(2)}, reference=lambda x: -x)
        print(report.verdict, "torch" in sys.modules)
    """)
    assert printed.split() == ["healthy", "False"]


@pytest.mark.parametrize("given", [nn.Linear, nn.Linear(2, 2).state_dict()], ids=["class", "state_dict"])
def test_what_is_not_the_module_itself_is_told_so(given):
    crop = onnxscope.pitfalls.load("empty-crop")
    with pytest.raises(onnxscope.OnnxscopeError, match="Pass the module itself"):
        onnxscope.check(crop.model, crop.good_inputs, reference=given)
