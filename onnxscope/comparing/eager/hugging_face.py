"""Call one of Hugging Face's models with a cache of its own class, and take the cache that it returns apart.

transformers is never imported here. Whoever has such a model has imported it.
"""

import itertools
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch

from onnxscope.base import words
from onnxscope.comparing.eager import parts
from onnxscope.comparing.eager.forms import Form, Signature
from onnxscope.comparing.eager.parts import Nest, Part
from onnxscope.comparing.kinds import parameters_of
from onnxscope.comparing.records import leaves
from onnxscope.inputs.decoder import OF_ENCODER

_PASTS = ("past_key_values", "cache", "past_key_value", "past")  # as releases have called it
_STATES = "encoder_hidden_states"
_BRANCH = "use_cache_branch"  # of Optimum's merged decoders, which ignore their cache if it is false
# The decoder's own names, which Optimum gives to its file, and those of the whole model.
_OF_DECODER = {
    "input_ids": "decoder_input_ids",
    "inputs_embeds": "decoder_inputs_embeds",
    "attention_mask": "decoder_attention_mask",
    "position_ids": "decoder_position_ids",
    "encoder_attention_mask": "attention_mask",
}


class Place(NamedTuple):
    """Where a tensor belongs in a cache."""

    layer: int
    is_cross: bool  # whether it is of the attention to the encoder
    half: int | None  # 0 for the keys, 1 for the values, and None for both, stacked


Layout = dict[str, Place]  # by the names of feeds or outputs


def is_their_model(module: torch.nn.Module) -> bool:
    return any(kind.__module__.startswith("transformers.") for kind in type(module).__mro__)


def forms(module: torch.nn.Module, feeds: Mapping[str, Any], outputs: Sequence[str]) -> Iterator[Form]:
    """For such a model, or a module that may hand its arguments on to one."""
    inner = next(filter(is_their_model, module.modules()), None)
    if inner is None:
        return
    config, parameters = getattr(inner, "config", None), parameters_of(module.forward)
    names = [one.name for one in parameters]
    if any(one.kind is one.VAR_KEYWORD for one in parameters):
        names += [one.name for one in parameters_of(inner.forward)]
    takes_cache = any(name in _PASTS for name in names)
    cached = [
        name for name in feeds if takes_cache and name not in names and _may_be_cached(name, feeds[name])
    ]
    if not cached and inner is not module:
        return
    has_encoder = bool(getattr(config, "is_encoder_decoder", False) or _STATES in feeds)
    streams = []
    for layout in _layouts(cached, feeds, has_encoder):
        for past in _pasts(layout, config, has_encoder):
            given, others = _arguments(layout, past, feeds, names, config)
            if "use_cache" in names and (layout or any(map(_place, outputs))):
                given["use_cache"] = parts.constant(True)
            apart = partial(_leaves, outputs=outputs, layout=layout, is_merged=_BRANCH in feeds)
            streams.append(map(partial(replace, leaves=apart), Signature(module, given).forms(others)))
    for found in itertools.zip_longest(*streams):
        yield from filter(None, found)


def encoder_of(module: torch.nn.Module, feeds: Mapping[str, Any]) -> torch.nn.Module | None:
    """The part of an encoder-decoder that a file without any input for the decoder may hold."""
    is_whole = is_their_model(module) and getattr(getattr(module, "config", 0), "is_encoder_decoder", False)
    if not is_whole or any(re.search("decoder|past|encoder_", name) for name in feeds):
        return None
    return module.get_encoder() if hasattr(module, "get_encoder") else None  # type: ignore[operator]


def _may_be_cached(name: str, feed: Any) -> bool:
    shape = getattr(feed, "shape", ())
    return len(shape) in (4, 5) or (len(shape) == 3 and _place(name) is not None)


def _place(name: str) -> Place | None:
    """What a name such as past_key_values.3.encoder.key or present_v3 says."""
    label = re.sub(r"key_?values?|keys_values", "", parts.label_of(name))
    numbers, letters = re.findall(r"\d+", label), set(re.findall("[a-z]+", label))
    halves = [at for at, half in enumerate(("key", "value")) if letters & {half, f"{half}s", half[0]}]
    if not numbers or not (halves or letters & {"past", "present", "cache", "kv"}):
        return None
    if numbers[1:] and not halves:  # as in a tuple of tuples
        return Place(int(numbers[0]), int(numbers[1]) > 1, int(numbers[1]) % 2)
    return Place(int(numbers[0]), bool(OF_ENCODER.search(label)), halves[0] if halves else None)


def _layouts(names: list[str], feeds: Mapping[str, Any], has_encoder: bool) -> Iterator[Layout]:
    """By the names if they tell all, and otherwise in each of the usual orders."""
    named = {name: place for name in names if (place := _place(name))}
    layers = sorted({place.layer for place in named.values()})
    named = {name: place._replace(layer=layers.index(place.layer)) for name, place in named.items()}
    is_told = all(p.half is not None or feeds[name].ndim == 5 for name, p in named.items())
    if not names or (named and is_told and len(set(named.values())) == len(named)):
        yield named
    elif all(feeds[name].ndim == 5 for name in names):
        yield {name: Place(at, False, None) for at, name in enumerate(names)}
    else:
        sides = [False, True] if has_encoder and len(names) % 4 == 0 else [False]
        count = len(names) // (2 * len(sides))
        places = [Place(layer, side, half) for layer in range(count) for side in sides for half in (0, 1)]
        orders = [places, sorted(places, key=lambda p: p[1:]), sorted(places, key=lambda p: p.is_cross)]
        for order in dict.fromkeys(map(tuple, orders)):
            yield dict(zip(names, order, strict=False))


def _pasts(layout: Layout, config: Any, has_encoder: bool) -> Iterator[Nest | None]:
    """A cache that keeps every token, one that keeps the model's window, and the tuples of old releases."""
    library = sys.modules.get("transformers")
    if not layout:
        yield None
        return
    places, names, text = list(layout.values()), tuple(layout), words.listing(list(layout), 2)
    if library and hasattr(library, "DynamicCache"):
        has_window = getattr(config, "sliding_window", None)
        for options in [{}, {"config": config}] if has_window else [{}]:
            new = partial(library.DynamicCache, **options)
            both = getattr(library, "EncoderDecoderCache", None) if has_encoder else None
            yield Nest(partial(_cache, places, new, both), names, f"a cache of {text}")
    yield Nest(lambda tensors: tuple(map(tuple, _layers(places, tensors))), names, f"tuples of {text}")


def _layers(places: list[Place], tensors: list[torch.Tensor]) -> list[list[torch.Tensor]]:
    """For each layer its keys and values, and then those of its attention to the encoder."""
    layers: dict[int, list[torch.Tensor]] = {}
    for place, tensor in sorted(zip(places, tensors, strict=True), key=lambda pair: pair[0]):
        layers.setdefault(place.layer, []).extend(tensor.unbind() if place.half is None else [tensor])
    return list(layers.values())


def _cache(places: list[Place], new: Any, both: Any, tensors: list[torch.Tensor]) -> Any:
    own, cross = new(), new()
    for at, layer in enumerate(_layers(places, tensors)):
        own.update(*layer[:2], at)
        if layer[2:] and layer[2].numel():
            cross.update(*layer[2:], at)
    return both(own, cross) if both else own


def _arguments(
    layout: Layout, past: Nest | None, feeds: Mapping[str, Any], names: list[str], config: Any
) -> tuple[dict[str, Part], dict[str, str]]:
    """The arguments that are settled, and the other feeds under the names that the model has for them."""
    if past and _BRANCH in feeds:
        past = Nest(lambda values: values[1] if values[0].any() else None, (_BRANCH, past), past.text)
    given: dict[str, Part] = {next(name for name in names if name in _PASTS): past} if past else {}
    others = {name: name for name in feeds if name not in layout and name != _BRANCH}
    cross = next((name for name, place in layout.items() if place.is_cross), None)
    states: Part | None = _STATES if _STATES in feeds else None
    if cross and not states:
        states = Nest(partial(_blank_states, config), (cross,), "zeros")
    if states and _STATES in names:
        given[_STATES] = states
    elif states and "encoder_outputs" in names:
        outputs = sys.modules["transformers.modeling_outputs"].BaseModelOutput
        given["encoder_outputs"] = parts.instance(outputs, {"last_hidden_state": states})
        if "decoder_input_ids" not in feeds:
            others = {_OF_DECODER.get(name, name): name for name in others}
    else:
        return given, others
    return given, {name: feed for name, feed in others.items() if feed != _STATES}


def _blank_states(config: Any, tensors: list[torch.Tensor]) -> torch.Tensor:
    """A layer attends to the encoder only if it gets its states, and then reads the cache in their place."""
    keys = tensors[0]
    width = getattr(getattr(config, "encoder", config), "hidden_size", keys.shape[-3] * keys.shape[-1])
    return torch.zeros(keys.shape[-4], keys.shape[-2], width, dtype=keys.dtype, device=keys.device)


def _leaves(
    result: Any, outputs: Sequence[str], layout: Layout, is_merged: bool
) -> Iterator[tuple[str, Any]]:
    """A tensor of the cache gets the name of the output for its place, or else the order of the feeds."""
    if not (isinstance(result, Mapping) or type(result) is tuple):
        yield from leaves(result)
        return
    items = result.items() if isinstance(result, Mapping) else [("", each) for each in result]
    names = {_place(name): name for name in outputs}
    for key, item in items:
        found = _by_place(item) if key in _PASTS or hasattr(item, "get_seq_length") else {}
        if not found:
            yield from leaves({key: item})
        elif any(place and place.half is None for place in (*layout.values(), *names)):
            found = _stacked(found) if names.keys().isdisjoint(found) else found
        order = [place for place in layout.values() if place in found]
        for place in order if len(order) == len(found) else found:
            if not (is_merged and place.is_cross):  # such a file may give a placeholder for these
                yield names.get(place, ""), found[place]


def _by_place(cache: Any) -> dict[Place, torch.Tensor]:
    """Empty for a cache of another kind, such as the state of a recurrent model."""
    try:
        if hasattr(cache, "cross_attention_cache"):
            own, cross = (
                [*map(list, each)] for each in (cache.self_attention_cache, cache.cross_attention_cache)
            )
            layers = [layer[:2] + (cross[at][:2] if cross[at:] else []) for at, layer in enumerate(own)]
        else:
            layers = [list(layer) if type(cache) is tuple else list(layer)[:2] for layer in cache]
    except (TypeError, AttributeError):
        return {}
    return {
        Place(at, index > 1, index % 2): tensor
        for at, layer in enumerate(layers)
        for index, tensor in enumerate(layer)
        if isinstance(tensor, torch.Tensor)
    }


def _stacked(found: dict[Place, torch.Tensor]) -> dict[Place, torch.Tensor]:
    pairs = {
        place: (keys, found.get(place._replace(half=1))) for place, keys in found.items() if not place.half
    }
    return {
        place._replace(half=None): torch.stack([keys, values])
        for place, (keys, values) in pairs.items()
        if values is not None and keys.shape == values.shape
    } or found
