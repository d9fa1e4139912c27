"""Small real architectures with random weights, exported by both exporters and kept in a folder."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx

Feeds = dict[str, np.ndarray]
EXPORTERS = ("script", "dynamo")
POSITIONS = 40  # the longest text that BERT's table of positions allows
WORDS = 50


def text(batch: int, length: int) -> Feeds:
    ids = np.random.default_rng(0).integers(1, WORDS, (batch, length))
    return {"ids": ids, "mask": np.ones_like(ids)}


def noise(*shape: int) -> Feeds:
    return {"x": np.random.default_rng(0).standard_normal(shape).astype(np.float32)}


# The feeds of the export, and those of the benchmark.
FEEDS = {
    "bert": (text(2, 9), text(3, 7)),
    "llama": (text(2, 9), text(3, 7)),
    "unet": (noise(2, 3, 16, 24), noise(2, 3, 20, 28)),
    "conformer": (noise(2, 10, 31), noise(3, 10, 25)),
}


def _language_model(name: str) -> Any:
    import torch
    import transformers

    sizes: dict[str, Any] = {
        "vocab_size": WORDS,
        "hidden_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 4,
        "intermediate_size": 48,
        "max_position_embeddings": POSITIONS,
        "attn_implementation": "eager",
    }
    if name == "llama":
        sizes |= {"num_key_value_heads": 2, "use_cache": False}

    class Text(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            config = transformers.AutoConfig.for_model(name, **sizes)
            self.model = transformers.AutoModel.from_config(config)

        def forward(self, ids: Any, mask: Any) -> Any:
            return self.model(input_ids=ids, attention_mask=mask).last_hidden_state

    return Text()


def _unet(_: str) -> Any:
    import torch
    from torch import nn

    class UNet(nn.Module):
        """With a squeeze-and-excitation gate, and a head that lists its anchors as a detector does."""

        def __init__(self) -> None:
            super().__init__()
            self.stem, self.down = nn.Conv2d(3, 6, 3, padding=1), nn.Conv2d(6, 12, 3, 2, 1)
            self.middle, self.up = nn.Conv2d(12, 12, 3, padding=1), nn.ConvTranspose2d(12, 6, 2, 2)
            self.gate = nn.Sequential(nn.Linear(12, 5), nn.ReLU(), nn.Linear(5, 12), nn.Sigmoid())
            self.head = nn.Conv2d(12, 14, 3, padding=1)
            self.score = nn.Linear(3, 1)

        def forward(self, x: Any) -> Any:
            skip = self.stem(x).relu()
            low = self.down(skip).relu()
            low = low + self.middle(low) * self.gate(low.mean((2, 3)))[:, :, None, None]
            found = self.head(torch.cat([self.up(low), skip], 1))
            boxes, classes = found.permute(0, 2, 3, 1).reshape(x.shape[0], -1, 7).split([4, 3], 2)
            return torch.cat([boxes, self.score(classes)], 2)

    return UNet()


def _conformer(_: str) -> Any:
    import torch
    from torch import nn

    class Conformer(nn.Module):
        """One block of a speech encoder, with a classifier over its first and its mean frame."""

        def __init__(self) -> None:
            super().__init__()
            self.subsample = nn.Conv1d(10, 24, 5, 2)
            self.qkv, self.out = nn.Linear(24, 72), nn.Linear(24, 24)
            self.widen, self.depthwise = nn.Conv1d(24, 48, 1), nn.Conv1d(24, 24, 5, padding=2, groups=24)
            self.classify = nn.Linear(48, 5)

        def forward(self, x: Any) -> Any:
            x = self.subsample(x).transpose(1, 2)
            x = x - x.mean(-1, keepdim=True)
            batch, length, _ = x.shape
            q, k, v = (
                part.reshape(batch, length, 4, 6).transpose(1, 2) for part in self.qkv(x).split(24, -1)
            )
            heard = (q @ k.transpose(2, 3)).softmax(-1) @ v
            x = x + self.out(heard.transpose(1, 2).reshape(batch, length, 24))
            x = x + self.depthwise(nn.functional.glu(self.widen(x.transpose(1, 2)), 1)).transpose(1, 2)
            return self.classify(torch.cat([x[:, 0], x.mean(1)], 1))

    return Conformer()


_MODULES: dict[str, tuple[Callable[[str], Any], dict[int, str]]] = {
    "bert": (_language_model, {0: "batch", 1: "length"}),
    "llama": (_language_model, {0: "batch", 1: "length"}),
    "unet": (_unet, {0: "batch", 2: "height", 3: "width"}),
    "conformer": (_conformer, {0: "batch", 2: "frames"}),
}


def exported(name: str, exporter: str, folder: Path) -> onnx.ModelProto:
    path = folder / f"{name}-{exporter}.onnx"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        _export(name, exporter, path)
    return onnx.load(path)


def _export(name: str, exporter: str, path: Path) -> None:
    import torch

    torch.manual_seed(0)
    (build, axes), feeds = _MODULES[name], FEEDS[name][0]
    options: dict[str, Any] = {
        "dynamo": False,
        "dynamic_axes": dict.fromkeys(feeds, axes),
        "opset_version": 17,
    }
    if exporter == "dynamo":
        options = {"dynamo": True, "dynamic_shapes": [axes] * len(feeds), "external_data": False}
    example = tuple(map(torch.from_numpy, feeds.values()))
    torch.onnx.export(build(name).eval(), example, path, input_names=list(feeds), verbose=False, **options)
