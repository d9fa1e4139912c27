"""How each pitfall is exported, and the feeds that go with it. Read by build_pitfalls.py."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch

Feeds = dict[str, np.ndarray]


@dataclass(frozen=True)
class Recipe:
    class_name: str
    exporter: Literal["trace", "script", "dynamo"]
    inputs: Feeds
    good_inputs: Feeds | None
    outputs: list[str]
    dynamic: dict[str, dict[int, str]] = field(default_factory=dict)
    set_weights: Callable[[torch.nn.Module], None] | None = None  # where random weights will not do
    fixed_dynamic: dict[str, dict[int, str]] | None = None  # where the fix is another call of the exporter
    exercise_inputs: Feeds | None = None  # where the exercise has feeds of its own
    keeps_outputs: bool = False  # whether to save what PyTorch returns
    keeps_activations: bool = False  # whether to save what each of its layers returns

    @property
    def example(self) -> Feeds:
        """The feeds that the exporter sees: as in real life, ones on which all is well."""
        return self.good_inputs or self.inputs


def coarse(values: np.ndarray) -> np.ndarray:
    """Round to a few levels, so that the feeds compress well."""
    return (np.round(values * 64) / 64).astype(np.float32)


def picture(height: int, width: int, *spots: tuple[int, int]) -> np.ndarray:
    """A batch of one dim RGB gradient, with a bright spot at each (row, column)."""
    rows, columns = np.mgrid[:height, :width]
    image = 0.2 * np.stack([rows / height, columns / width, 1 - rows / height])
    for row, column in spots:
        image += 0.8 * np.exp(-((rows - row) ** 2 + (columns - column) ** 2) / 32)
    return coarse(image[None])


def tone(samples: int, amplitude: float = 1.0) -> np.ndarray:
    """A batch of one mono clip that swells to `amplitude`."""
    time = np.arange(samples)
    return coarse(amplitude * np.linspace(0.1, 1, samples) * np.sin(time / 3))[None, None]


def noise(*shape: int) -> np.ndarray:
    return coarse(np.random.default_rng(0).standard_normal(shape))


def words(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).integers(1, 32, shape, dtype=np.int64)


def sentences(*lengths: int) -> Feeds:
    """A batch padded to six tokens."""
    mask = (np.arange(6) < np.array(lengths)[:, None]).astype(np.int64)
    return {"tokens": words(*mask.shape) * mask, "mask": mask}


def frames(count: int, loudness: float = 1.0) -> np.ndarray:
    return coarse(loudness * (noise(count, 6) + 1))


def with_dropout(clip: np.ndarray, start: int, end: int) -> np.ndarray:
    clip[..., start:end] = 0
    return clip


def decoding(position: int) -> Feeds:
    """One new token after `position` cached ones."""
    return {
        "input_ids": words(1, 1),
        "position_ids": np.array([[position]], np.int64),
        "attention_mask": np.ones((1, position + 1), np.int64),
        "past": noise(1, position, 8),
    }


def add_outlier(module: torch.nn.Module) -> None:
    """Make one channel large, as training does in transformers, and leave the float result as it is."""
    module.norm.weight[11] *= 150
    module.mix.weight[:, 11] /= 150


def score_by_brightness(module: torch.nn.Module) -> None:
    module.score[0].weight.fill_(4.0)
    module.score[0].bias.fill_(-5.0)


RECIPES = {
    "empty-crop": Recipe(
        "Tracker",
        "trace",
        inputs={"image": picture(64, 64, (3, 2)), "pos": np.array([-2, -3], np.int64)},
        good_inputs={"image": picture(64, 64, (28, 36)), "pos": np.array([5, 7], np.int64)},
        outputs=["heatmap"],
        exercise_inputs={"image": picture(64, 64, (20, 2)), "pos": np.array([3, -9], np.int64)},
    ),
    "reshape-zero": Recipe(
        "NextWord",
        "trace",
        inputs={"tokens": words(1, 1)},
        good_inputs={"tokens": words(1, 5)},
        outputs=["logits"],
        dynamic={"tokens": {1: "length"}},
    ),
    "no-detections": Recipe(
        "AutoFrame",
        "trace",
        inputs={"image": picture(32, 32)},
        good_inputs={"image": picture(32, 32, (12, 12), (20, 20))},
        outputs=["frame"],
        set_weights=score_by_brightness,
        exercise_inputs={"image": 0.5 * picture(32, 32, (20, 12))},
    ),
    "harmless-empties": Recipe(
        "DecoderStep",
        "dynamo",
        inputs={"token": words(1, 1), "cache": noise(1, 0, 8)},
        good_inputs={"token": words(1, 1), "cache": noise(1, 6, 8)},
        outputs=["logits", "new_cache"],
        dynamic={"cache": {1: "past"}},
    ),
    "frozen-batch": Recipe(
        "Classifier",
        "trace",
        inputs={"images": np.concatenate([picture(16, 16, (at, at)) for at in (4, 8, 12)])},
        good_inputs={"images": picture(16, 16, (4, 4))},
        outputs=["probabilities"],
        dynamic={"images": {0: "batch"}, "probabilities": {0: "batch"}},
        exercise_inputs={"images": np.concatenate([gain * picture(16, 16, (8, 8)) for gain in (1, 8, 3)])},
    ),
    "frozen-branch": Recipe(
        "VoiceDetector",
        "trace",
        inputs={"wave": np.zeros((1, 1, 128), np.float32)},
        good_inputs={"wave": tone(128, amplitude=0.5)},
        outputs=["logits"],
    ),
    "short-input": Recipe(
        "KeywordSpotter",
        "dynamo",
        inputs={"wave": tone(22)},
        good_inputs={"wave": tone(100)},
        outputs=["logits"],
        dynamic={"wave": {2: "samples"}},
        exercise_inputs={"wave": tone(108)},
    ),
    "odd-skip": Recipe(
        "UNet",
        "dynamo",
        inputs={"image": picture(16, 25, (8, 12))},
        good_inputs={"image": picture(16, 24, (8, 12))},
        outputs=["mask"],
        dynamic={"image": {2: "height", 3: "width"}},
    ),
    "position-table": Recipe(
        "TextClassifier",
        "trace",
        inputs={"tokens": words(1, 20)},
        good_inputs={"tokens": words(1, 12)},
        outputs=["logits"],
        dynamic={"tokens": {1: "length"}},
    ),
    "late-iteration": Recipe(
        "Streamer",
        "script",
        inputs={"wave": tone(64)},
        good_inputs={"wave": tone(70)},
        outputs=["logits"],
        dynamic={"wave": {2: "samples"}},
        exercise_inputs={"wave": with_dropout(tone(150), 96, 112)},
    ),
    "float16-overflow": Recipe(
        "SoundTagger",
        "trace",
        inputs={"wave": tone(128, amplitude=1000).astype(np.float16)},
        good_inputs={"wave": tone(128, amplitude=10).astype(np.float16)},
        outputs=["logits"],
        exercise_inputs={"wave": tone(128, amplitude=480).astype(np.float16)},
    ),
    "masked-softmax": Recipe(
        "AttentionPool",
        "dynamo",
        inputs=sentences(6, 0, 4),
        good_inputs=sentences(6, 2, 4),
        outputs=["logits"],
        dynamic={"tokens": {0: "batch", 1: "length"}, "mask": {0: "batch", 1: "length"}},
    ),
    "grouped-convtranspose": Recipe(
        "Upscaler",
        "trace",
        inputs={"image": picture(16, 16, (8, 8))},
        good_inputs=None,
        outputs=["upscaled"],
    ),
    "pad-int32": Recipe(
        "CausalDenoiser",
        "trace",
        inputs={"spectrogram": np.abs(noise(1, 1, 12, 20))},
        good_inputs=None,
        outputs=["clean"],
        dynamic={"spectrogram": {3: "frames"}, "clean": {3: "frames"}},
    ),
    "patch-windows": Recipe(
        "WindowMixer",
        "trace",
        inputs={"image": picture(48, 60, (24, 30))},
        good_inputs={"image": picture(48, 48, (24, 24))},
        outputs=["logits"],
        dynamic={"image": {2: "height", 3: "width"}},
        exercise_inputs={"image": picture(48, 48, (24, 24))},
    ),
    "frozen-divisor": Recipe(
        "SpeakerEncoder",
        "trace",
        inputs={"frames": frames(25)},
        good_inputs={"frames": frames(10)},
        outputs=["embedding"],
        dynamic={"frames": {0: "time"}},
        exercise_inputs={"frames": frames(10, loudness=2)},
        keeps_outputs=True,
        keeps_activations=True,
    ),
    "static-export": Recipe(
        "Tagger",
        "dynamo",
        inputs={"tokens": words(1, 7)},
        good_inputs={"tokens": words(1, 4)},
        outputs=["tags"],
        fixed_dynamic={"tokens": {1: "length"}},
        keeps_outputs=True,
    ),
    "decoder-cache": Recipe(
        "Decoder",
        "trace",
        inputs=decoding(12),
        good_inputs=decoding(3),
        outputs=["logits", "present"],
        dynamic={
            **{name: {1: "new"} for name in ("input_ids", "position_ids", "logits")},
            "attention_mask": {1: "total"},
            "past": {1: "cached"},
            "present": {1: "cached + new"},
        },
        keeps_outputs=True,
    ),
    "outlier-channel": Recipe(
        "FeedForward",
        "trace",
        inputs={"features": noise(1, 24, 16)},
        good_inputs=None,
        outputs=["scores"],
        set_weights=add_outlier,
        keeps_outputs=True,
    ),
}
