"""One of Hugging Face's models gets a cache of its own class, under any of the usual names of its feeds."""

import io
import warnings

import pytest
import torch
import transformers

import onnxscope

SMALL = {"vocab_size": 30, "attn_implementation": "eager"}
LAYERS = range(2)
OPTIMUM = [f"{{}}.{layer}.{half}" for layer in LAYERS for half in ("key", "value")]


class Flat(torch.nn.Module):
    def __init__(self, model, function):
        super().__init__()
        self.model, self.function = model, function

    def forward(self, *tensors):
        return self.function(self.model, *tensors)


def filled(tensors):
    cache = transformers.DynamicCache()
    for layer in LAYERS:
        cache.update(*tensors[2 * layer : 2 * layer + 2], layer)
    return cache


def emptied(cache):
    return [tensor for layer in cache for tensor in layer[:2]]


def traced(model, function, feeds, outputs, axes=None):
    file, flat = io.BytesIO(), Flat(model, function).eval()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        names = {"input_names": [*feeds], "output_names": outputs, "dynamic_axes": axes}
        torch.onnx.export(flat, tuple(feeds.values()), file, dynamo=False, **names)
    return file.getvalue()


def agrees_and_names_a_change(file, feeds, model, path, outputs):
    report = onnxscope.check(file, feeds, reference=model, tries=False)
    assert report.verdict == "healthy" and "never used" not in str(report), str(report)
    assert len(report.evidence.agreement.outputs) == outputs
    weight = model.get_submodule(path).weight.data
    weight *= 2
    report = onnxscope.check(file, feeds, reference=model, tries=False)
    weight /= 2
    assert [finding.module for finding in report.findings] == [path], str(report)


def llama():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlamaConfig(**sizes, **SMALL, initializer_range=0.3)
    return transformers.LlamaForCausalLM(config).eval()


def step(model, ids, positions, mask, *past):
    seen = (mask.cumsum(1)[:, None] <= positions[..., None] + 1) & (mask[:, None] > 0)
    mask = (~seen)[:, None] * torch.finfo().min  # tracing fails on the way in which transformers 4 makes it
    result = model(ids, mask, positions, filled(past), use_cache=True)
    return result.logits, *emptied(result.past_key_values)


def keys_first(model, ids, positions, mask, *past):
    logits, *present = step(model, ids, positions, mask, past[0], past[2], past[1], past[3])
    return logits, *present[::2], *present[1::2]


def stacked(model, ids, positions, mask, *past):
    logits, *present = step(model, ids, positions, mask, *past[0].unbind(), *past[1].unbind())
    return logits, torch.stack(present[:2]), torch.stack(present[2:])


def tokens(past):
    return {
        "input_ids": torch.tensor([[3, 4]]),
        "position_ids": torch.tensor([[past, past + 1]]),
        "attention_mask": torch.ones(1, past + 2, dtype=torch.long),
    }


@pytest.mark.parametrize(
    ("function", "names", "shape"),
    [
        (step, OPTIMUM, ()),
        (keys_first, [f"{{}}_{half}_cache_{layer}" for half in ("key", "value") for layer in LAYERS], ()),
        (keys_first, [f"{{}}{letter}" for letter in "ABCD"], ()),
        (stacked, ["{}_0", "{}_1"], (2,)),
    ],
)
def test_a_decoder_gets_its_cache(function, names, shape):
    model, inputs = llama(), [name.format("past_key_values") for name in names]
    feeds = tokens(3) | {name: torch.randn(*shape, 1, 2, 3, 8) for name in inputs}
    axes = {name: {len(shape) + 2: "past"} for name in inputs} | {"attention_mask": {1: "total"}}
    file = traced(model, function, feeds, ["logits", *(name.format("present") for name in names)], axes)
    agrees_and_names_a_change(file, feeds, model, "model.layers.1.self_attn.k_proj", len(names) + 1)
    if names is OPTIMUM:
        feeds = tokens(0) | {name: torch.zeros(1, 2, 0, 8) for name in inputs}
        agrees_and_names_a_change(file, feeds, model, "model.layers.0.mlp.up_proj", 5)


def decoding(model, ids, mask, *past):
    cache = transformers.EncoderDecoderCache(filled(past[:2] + past[4:6]), filled(past[2:4] + past[6:]))
    states = (torch.zeros(1, 5, 16),)
    result = model(attention_mask=mask, decoder_input_ids=ids, encoder_outputs=states, past_key_values=cache)
    return result.logits, *emptied(result.past_key_values.self_attention_cache)


def test_the_files_of_an_encoder_decoder_are_held_against_the_whole_model():
    torch.manual_seed(0)
    config = transformers.T5Config(d_model=16, d_kv=8, d_ff=16, num_layers=2, num_heads=2, **SMALL)
    model = transformers.T5ForConditionalGeneration(config).eval()
    feeds = {"input_ids": torch.tensor([[3]]), "encoder_attention_mask": torch.tensor([[1, 1, 1, 1, 0]])}
    for layer in LAYERS:
        for side, length in (("decoder", 3), ("encoder", 5)):
            names = (f"past_key_values.{layer}.{side}.{half}" for half in ("key", "value"))
            feeds |= {name: torch.randn(1, 2, length, 8) for name in names}
    present = [f"present.{layer}.decoder.{half}" for layer in LAYERS for half in ("key", "value")]
    file = traced(model, decoding, feeds, ["logits", *present])
    agrees_and_names_a_change(file, feeds, model, "decoder.block.1.layer.1.EncDecAttention.o", 5)
    feeds = {"input_ids": torch.tensor([[3, 4, 5]])}
    file = traced(model, lambda model, ids: model.encoder(ids)[0], feeds, ["last_hidden_state"])
    agrees_and_names_a_change(file, feeds, model, "encoder.block.1.layer.0.SelfAttention.o", 1)
