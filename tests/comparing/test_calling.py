"""A module is called as its author calls it, whatever the exporter has made of its arguments."""

import dataclasses
import io
import warnings
from typing import NamedTuple

import onnx
import pytest

import onnxscope

pytest.importorskip("torch")

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map

from tests.support.exports import Own, exported, frames, host


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Pair(NamedTuple):
    left: Tensor
    right: Tensor


@dataclasses.dataclass
class Batch:
    left: Tensor
    more: list[Tensor]


def net(forward):
    """`mix` tells its operands apart, and the layer `head` comes after it."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers, self.head = nn.ModuleList(nn.Linear(4, 4) for _ in range(4)), nn.Linear(4, 3)

        def mix(self, *tensors):
            return self.head(sum(layer(x).tanh() for layer, x in zip(self.layers, tensors, strict=False)))

    Net.forward = forward
    return Net().eval()


def one_list(self, xs: list[Tensor]):
    return self.mix(*xs)


def pairs(self, x, state: list[tuple[Tensor, Tensor]], y=None):
    return self.mix(x, *state[0], y)


def named(self, pair: Pair, extra: dict[str, Tensor]):
    left, right = pair  # tracing hands it over as a plain tuple
    return self.mix(right, left, extra["Extra-Key"])


def unpacked(self, x, state):
    hidden, cell = state
    return self.mix(x, hidden, cell)


def concatenated(self, xs, y):
    return self.mix(torch.cat(xs), y[:1])


T = ...  # stands for a tensor
NESTED = {
    "a list of one": (one_list, ([T],)),
    "a list": (one_list, ([T, T, T],)),
    "pairs": (pairs, (T, [(T, T)], T)),
    "a named tuple and a dict": (named, (Pair(T, T), {"Extra-Key": T})),
    "a bare list of one": (lambda s, xs: s.mix(xs[0]), ([T],)),
    "a bare list of a list": (lambda s, xs: s.mix(xs[0][0]), ([[T]],)),
    "a bare tuple": (unpacked, (T, (T, T))),
    "a bare named tuple": (unpacked, (T, Pair(T, T))),
    "a list before a tensor": (concatenated, ([T, T], T)),
    "a bare dict of one": (lambda s, d: s.mix(d["x"]), ({"x": T},)),
    "a dict in another order": (lambda s, d: s.mix(d["c"], d["a"], d["b"]), ({"a": T, "b": T, "c": T},)),
    "a dict of any keys": (lambda s, d: s.mix(*d.values()), ({"a": T, "b": T},)),
    "a list in a dict": (lambda s, d: s.mix(d["a"], *d["b_c"]), ({"a": T, "b_c": [T, T]},)),
    "dicts in a list": (lambda s, ds: s.mix(*(d[k] for d in ds for k in "uv")), ([{"u": T, "v": T}] * 2,)),
    "an item that is not read": (lambda s, xs: s.mix(xs[1]), ([T, T],)),
    "an argument that is not read": (lambda s, x, unread, y: s.mix(x, y), (T, T, T)),
    "star": (lambda s, x, *rest: s.mix(x, *rest), (T, T, T)),
    "only a star": (lambda s, *all: s.mix(all[0], *all[1]), (T, [T, T])),
    "an option that is passed over": (
        lambda s, x, a=None, b=None: s.mix(x, b if a is None else -a),
        (T, None, T),
    ),
}


def traced(module, args, names=None):
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module, (*args, {}), file, input_names=names, dynamo=False)
    return onnx.load_from_string(file.getvalue())


def renamed(model, names):
    new = dict(zip((declared.name for declared in model.graph.input), names, strict=True))
    for node in model.graph.node:
        node.input[:] = [new.get(name, name) for name in node.input]
    for declared in model.graph.input:
        declared.name = new[declared.name]
    return model


def feeds_for(model):
    return {declared.name: torch.randn(5, 4) for declared in model.graph.input}


def agrees_and_names_a_change(model, module, reference=None, path="head", feeds=None):
    feeds, reference = feeds or feeds_for(model), module if reference is None else reference
    report = onnxscope.check(model, feeds, reference=reference, tries=False)
    assert report.verdict == "healthy" and report.evidence.agreement.outputs, report
    module.head.weight.data *= 2
    report = onnxscope.check(model, feeds, reference=reference, tries=False)
    assert [finding.module for finding in report.findings] == [path], report
    return report.findings[0]


def example(shape):
    return tree_map(lambda leaf: torch.randn(5, 4) if leaf is T else leaf, shape)


@pytest.mark.parametrize("name", NESTED)
def test_what_tracing_took_apart_is_put_together(name):
    forward, shape = NESTED[name]
    module = net(forward)
    agrees_and_names_a_change(traced(module, example(shape)), module)


# The names that the dynamo exporter gives. It takes seconds, so a traced file gets them.
DYNAMO = {
    "a list of one": ["xs_0"],
    "pairs": ["x", "state_0_0", "state_0_1", "y"],
    "a named tuple and a dict": ["pair_left", "pair_right", "extra_extra_key"],
    "a bare list of a list": ["xs_0_0"],
    "a bare named tuple": ["x", "state_left", "state_right"],
    "a bare dict of one": ["d_x"],
    "a dict in another order": ["d_a", "d_b", "d_c"],
    "a list in a dict": ["d_a", "d_b_c_0", "d_b_c_1"],
    "dicts in a list": ["ds_0_u", "ds_0_v", "ds_1_u", "ds_1_v"],
    "star": ["x", "rest_0", "rest_1"],
}


@pytest.mark.parametrize("name", DYNAMO)
def test_names_tell_how_it_was_nested(name):
    forward, shape = NESTED[name]
    module = net(forward)
    agrees_and_names_a_change(renamed(traced(module, example(shape)), DYNAMO[name]), module)


def with_batch(self, batch: Batch, *, last):
    assert type(batch) is Batch
    return self.mix(batch.left, *batch.more, last)


@pytest.mark.parametrize("names", [["batch_left", "batch_more_0", "last"], ["a", "b", "c"]])
@pytest.mark.parametrize(
    "forward", [with_batch, lambda s, batch, *, last: s.mix(batch.left, batch.more[0], last)]
)
def test_a_dataclass_and_a_keyword_only_argument(forward, names):
    module = net(forward)
    flat = net(lambda s, a, b, c: s.inner(Batch(a, [b]), last=c))
    flat.inner = module
    agrees_and_names_a_change(traced(flat, example((T, T, T)), names), module)


def test_keys_that_the_names_tell_are_not_swapped_to_agree():
    module = net(lambda s, d: s.mix(d["a"], d["b"]))
    model = traced(module, example(({"a": T, "b": T},)), ["b", "a"])
    assert onnxscope.check(model, feeds_for(model), reference=module).verdict == "suspect"


def test_no_layer_is_blamed_for_an_argument_that_the_export_has_frozen():
    module = net(lambda s, x, has_head: s.mix(x) if has_head else s.layers[0](x).tanh()[:, :3])
    model = traced(Own(lambda s, x: s.net(x, True), net=module).eval(), example((T,)), ["x"])
    assert onnxscope.check(model, feeds_for(model), reference=module).verdict == "healthy"
    module.head.bias.data += 1
    (finding,) = onnxscope.check(model, feeds_for(model), reference=module).findings
    assert finding.module is None and "forward needs has_head" in finding.message


def test_a_program_is_called_with_its_own_nesting_and_names_its_layers():
    module = net(lambda s, d, times, *, y: s.mix(d["a"][0], y) * times)
    args, kwargs = ({"a": [torch.randn(5, 4)]}, 2), {"y": torch.randn(5, 4)}
    flat = net(lambda s, a, y: s.inner({"a": [a]}, 2, y=y))
    flat.inner = module
    model, program = traced(flat, tree_leaves((args[0], kwargs))), torch.export.export(module, args, kwargs)
    assert onnxscope.check(model, feeds_for(model), reference=program).verdict == "healthy"
    finding = agrees_and_names_a_change(model, module, program.module())
    assert finding.cause[0].startswith("head (Linear)") and "the weights differ" in str(finding)


@pytest.mark.parametrize(
    ("wrap", "path"),
    [
        (nn.DataParallel, "module.head"),
        (lambda module: torch.compile(nn.DataParallel(module), backend="eager"), "module.head"),
    ],
)
def test_a_wrapper_gets_the_arguments_of_what_it_wraps(wrap, path):
    module = net(lambda s, x, scale=None, bias=None: s.mix(x, bias if scale is None else scale * 2))
    model = traced(module, example((T, None, T)), ["x", "bias"])
    agrees_and_names_a_change(model, module, wrap(module), path)


def test_a_feed_that_the_module_never_used_is_the_finding():
    model = traced(module := net(lambda s, x, mask: s.mix(x * mask)), example((T, T)), ["x", "mask"])
    type(module).forward = lambda s, x, **others: s.mix(x)
    (finding,) = onnxscope.check(model, feeds_for(model), reference=module).findings
    assert (finding.rule, finding.inputs, finding.module) == ("unused-feed", ("mask",), None)
    assert finding.origin is None and "**kwargs" in str(finding)
    report = onnxscope.check(model, {"x": torch.randn(5, 4), "mask": torch.ones(5, 4)}, reference=module)
    assert report.verdict == "healthy" and "PyTorch never used mask" in str(report)


def test_a_feed_of_which_both_read_only_the_size_is_used():
    module = net(lambda s, x, like: s.mix(x[:, : like.shape[1]]))
    model = exported(module, *example((T, T)), names=("x", "like"))
    assert "never used" not in str(agrees_and_names_a_change(model, module))


def up_to_six(self, x):
    if x.shape[1] > 6:
        raise ValueError("six frames at most")
    return x


def test_inputs_that_only_pytorch_refuses_are_a_finding():
    model = exported(module := host(Own(up_to_six)), frames())
    report = onnxscope.check(model, frames(7), reference=module)
    (finding,) = report.findings
    assert (report.verdict, finding.rule, finding.help) == ("suspect", "reference-refuses", "")
    assert "ValueError: six frames at most" in finding.message and "1.middle (Own)" in finding.cause[0]
    assert (
        "raise ValueError" in finding.written
        and "six frames" in report.to_dict()["agreement"]["reference_error"]
    )
    assert not onnxscope.fix(model, frames(7), module).verified
    with onnxscope.debug(model, frames(7), reference=module) as debugger:
        assert debugger.report.findings[0].rule == "reference-refuses"
    swept = onnxscope.sweep(model, frames(), {"length": [6, 7]}, reference=module)
    assert swept.working == [6] and list(swept.groups) == ["only the reference fails"]


def test_a_layout_that_only_the_file_takes_is_told():
    module = nn.Conv2d(3, 2, 1)
    model = exported(Own(lambda s, x: s.net(x.permute(0, 3, 1, 2)), net=module), x := torch.rand(1, 5, 6, 3))
    (finding,) = onnxscope.check(model, x, reference=module).findings
    assert finding.rule == "reference-refuses" and "x.transpose(0, 3, 1, 2)" in finding.help


def test_a_difference_without_a_reason_has_no_advice():
    model = exported(module := host(), frames())
    module[1].middle = nn.Softsign()
    (finding,) = onnxscope.check(model, frames(), reference=module, tries=False).findings
    assert (finding.module, finding.help) == ("1.middle", "")


def mixed(self, x):
    with torch.autocast("cpu", torch.bfloat16, enabled=self.is_mixed):
        return self.net(x).float()


def test_autocast_is_no_fault_and_hides_none():
    module = Own(mixed, net=host())
    module.is_mixed = False
    model, x = exported(module, frames()), frames()
    module.is_mixed = True
    for reference in (module, lambda x: module(x)):
        report = onnxscope.check(model, x, reference=reference)
        assert report.verdict == "healthy" and "bfloat16 under autocast" in str(report)
    module.net[1].first.bias.data += 0.005  # less than bfloat16 rounds
    assert onnxscope.check(model, x, reference=module).findings[0].module == "net.1.first"


def test_autocast_around_the_check_stays_on():
    model, x = exported(module := host(), frames()), frames()
    with torch.autocast("cpu", torch.bfloat16):
        assert onnxscope.check(model, x, reference=module).verdict == "healthy"
        assert module[0].first(x).dtype == torch.bfloat16


def as_on_a_gpu(self, x):
    is_coarse = self.has_tensor_cores and torch.get_float32_matmul_precision() != "highest"
    return self.layer(x.half().float() if is_coarse else x)  # both keep 10 bits


def test_tf32_is_no_fault_hides_none_and_stays_allowed():
    module = host(layer := Own(as_on_a_gpu, layer=nn.Linear(6, 6)), blocks=2)
    layer.layer.weight.data *= 50
    layer.has_tensor_cores = False
    model, x = exported(module, frames()), frames()
    layer.has_tensor_cores = True
    torch.set_float32_matmul_precision("high")
    try:
        report = onnxscope.check(model, x, reference=module)
        assert report.verdict == "healthy" and "TF32" in str(report)
        module[1].last.weight.data *= 1.001
        assert onnxscope.check(model, x, reference=module).findings[0].module == "1.last"
        assert torch.get_float32_matmul_precision() == "high" and torch.backends.cudnn.allow_tf32
    finally:
        torch.set_float32_matmul_precision("highest")
