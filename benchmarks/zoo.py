"""Ask onnxscope about tiny architectures from MONAI and diffusers, and hold each answer against real runs.

usage: python -m benchmarks.zoo [--keep FOLDER] [NAME ...]

An answer is right, missing (it declined or could not tell) or false. With a false one, it exits with 1.
"""

import argparse
import contextlib
import importlib
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnxruntime
import torch

import onnxscope

Grade = Literal["right", "missing", "false"]
Shape = tuple[int, ...]
LIMITS = onnxscope.Limits(try_seconds=120)


@dataclass(frozen=True)
class Architecture:
    """Its one input is [batch, channels, *sizes]. Both exports are made with `size` for each of those."""

    maker: str
    options: dict[str, Any]
    channels: int = 1
    rank: int = 2
    size: int = 32
    extra: tuple[Any, ...] = field(default=())  # further arguments of a call

    def shape(self, batch: int, size: int) -> Shape:
        return (batch, self.channels, *[size] * self.rank)


def monai(name: str, rank: int = 2, size: int = 32, **options: Any) -> Architecture:
    return Architecture(f"monai.networks.nets.{name}", {"spatial_dims": rank, **options}, 1, rank, size)


ONE_TO_TWO: dict[str, Any] = {"in_channels": 1, "out_channels": 2}
LEVELS: dict[str, Any] = {**ONE_TO_TWO, "channels": (4, 8, 8), "strides": (2, 2)}
BLOCKS: dict[str, Any] = {"block_out_channels": (8, 8), "layers_per_block": 1, "norm_num_groups": 4}
DENSE: dict[str, Any] = {"init_features": 4, "growth_rate": 4, "block_config": (1, 1)}
DYNAMIC: dict[str, Any] = {"kernel_size": [3] * 3, "strides": [1, 2, 2], "upsample_kernel_size": [2, 2]}
ZOO = {
    "unet": monai("UNet", **LEVELS, num_res_units=1),
    "unet-1d": monai("UNet", 1, 64, **LEVELS),
    "attention-unet": monai("AttentionUnet", **LEVELS),
    "basic-unet": monai("BasicUNet", **ONE_TO_TWO, features=(4,) * 6),
    "dynunet": monai("DynUNet", **ONE_TO_TWO, **DYNAMIC, filters=[4, 8, 8]),
    "segresnet-3d": monai("SegResNet", 3, 8, **ONE_TO_TWO, blocks_down=(1, 1), blocks_up=(1,)),
    "highresnet": monai(
        "HighResNet",
        **ONE_TO_TWO,
        layer_params=[
            {"n_features": 4, "kernel_size": 3},
            {"n_features": 8, "kernels": (3, 3), "repeat": 1},
            {"n_features": 8, "kernel_size": 1},
            {"kernel_size": 1},
        ],
    ),
    "densenet": monai("DenseNet", **ONE_TO_TWO, **DENSE),
    "resnet": monai(
        "ResNet", block="basic", layers=[1] * 4, block_inplanes=[4] * 4, n_input_channels=1, num_classes=2
    ),
    "regunet": monai(
        "RegUNet", in_channels=1, num_channel_initial=4, depth=2, out_kernel_initializer="kaiming_uniform"
    ),
    "mednext": monai(
        "MedNeXt", **ONE_TO_TWO, init_filters=4, blocks_down=(1, 1), blocks_up=(1, 1), blocks_bottleneck=1
    ),
    "vit": monai(
        "ViT", in_channels=1, img_size=32, patch_size=8, hidden_size=16, mlp_dim=16, num_layers=1, num_heads=2
    ),
    "diffusion-unet": Architecture(
        "diffusers.UNet2DModel",
        {
            **ONE_TO_TWO,
            **BLOCKS,
            "down_block_types": ("DownBlock2D", "AttnDownBlock2D"),
            "up_block_types": ("AttnUpBlock2D", "UpBlock2D"),
            "attention_head_dim": 4,
        },
        size=16,
        extra=(10,),
    ),
    "kl-autoencoder": Architecture(
        "diffusers.AutoencoderKL",
        {
            **ONE_TO_TWO,
            **BLOCKS,
            "down_block_types": ("DownEncoderBlock2D",) * 2,
            "up_block_types": ("UpDecoderBlock2D",) * 2,
        },
        size=16,
    ),
    "vq-autoencoder": Architecture(
        "diffusers.VQModel",
        {**ONE_TO_TWO, "block_out_channels": (8,), "norm_num_groups": 4, "num_vq_embeddings": 8},
        size=8,
    ),
    "audio-autoencoder": Architecture(
        "diffusers.AutoencoderOobleck",
        {
            "encoder_hidden_size": 4,
            "downsampling_ratios": [2, 4],
            "channel_multiples": [1, 2],
            "decoder_channels": 4,
            "decoder_input_channels": 2,
            "audio_channels": 1,
        },
        rank=1,
        size=64,
    ),
}


class FirstResult(torch.nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        module, _, name = architecture.maker.rpartition(".")
        maker = getattr(importlib.import_module(module), name)
        torch.manual_seed(0)
        self.inner, self._extra = maker(**architecture.options), architecture.extra
        for weight in self.parameters():  # some layers start as 0, and would hide those before them
            weight.data += torch.randn_like(weight) / 20

    def forward(self, x: torch.Tensor) -> Any:
        result = self.inner(x, *self._extra)
        return result if isinstance(result, torch.Tensor) else result[0]


def sample(shape: Shape) -> dict[str, Any]:
    return {"x": np.random.default_rng(shape).normal(size=shape).astype(np.float32)}


def runner(path: Path) -> Callable[[Shape], Any]:
    """Its result is None where ONNX Runtime fails."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(path, options)

    def run(shape: Shape) -> Any:
        with contextlib.suppress(Exception):
            return session.run(None, sample(shape))[0]

    return run


class Specimen:
    """Each question gives a grade, or None where a dynamic export cannot do what is asked either."""

    def __init__(self, architecture: Architecture, folder: Path) -> None:
        self._size, self._shape = architecture.size, architecture.shape
        self._module, self._folder = FirstResult(architecture).eval(), folder
        free = {at: f"axis_{at}" for at in range(architecture.rank + 2) if at != 1}
        self._dynamic, self._static = self._exported("dynamic", 2, free), self._exported("static", 1, {})
        self._run = runner(self._dynamic)

    def _exported(self, name: str, batch: int, axes: dict[int, str]) -> Path:
        if not (path := self._folder / f"{name}.onnx").exists():
            example = (torch.from_numpy(sample(self._shape(batch, self._size))["x"]),)
            torch.onnx.export(
                self._module, example, path, input_names=["x"], dynamic_axes={"x": axes}, dynamo=False
            )
        return path

    def _truth(self, shape: Shape) -> Any:
        with contextlib.suppress(RuntimeError, ValueError), torch.no_grad():
            return self._module(torch.from_numpy(sample(shape)["x"])).numpy()

    def _is_true(self, run: Callable[[Shape], Any], shape: Shape) -> bool:
        ours, truth = run(shape), self._truth(shape)
        if ours is None or truth is None or ours.shape != truth.shape:
            return False
        return bool(np.allclose(ours, truth, 0, 1e-3 * np.abs(truth).max()))

    def healthy(self) -> Grade | None:
        if not self._is_true(self._run, shape := self._shape(2, self._size)):
            return None
        verdict = onnxscope.check(self._dynamic, sample(shape), limits=LIMITS).verdict
        return "right" if verdict == "healthy" else "false"

    def no_inputs(self) -> Grade:
        return "right" if onnxscope.check(self._dynamic, limits=LIMITS).verdict == "healthy" else "missing"

    def accepts(self) -> Grade:
        lengths = {1, 2, 3, 7, 12, *(self._size + step for step in (-1, 0, 1, 2, 4, self._size))}
        shapes = [self._shape(batch, length) for length in lengths for batch in (1, 3)]
        shapes += [(*self._shape(2, self._size)[:-1], length) for length in lengths]
        found = onnxscope.sizes(self._dynamic, limits=LIMITS)
        pairs = [(found.accepts({"x": shape}), self._run(shape) is not None) for shape in shapes]
        if any(said is not None and said != runs for said, runs in pairs):
            return "false"
        return "missing" if any(said is None for said, _ in pairs) else "right"

    def free_batch(self) -> Grade | None:
        return self._freed("batch", self._shape(3, self._size), self._shape(5, self._size))

    def free_size(self) -> Grade | None:
        return self._freed("size", self._shape(1, 2 * self._size), self._shape(1, 3 * self._size))

    def _freed(self, name: str, given: Shape, further: Shape) -> Grade | None:
        """Expected outputs are given only if it declines without. A model that is written must be right."""
        if not self._is_true(self._run, given):
            return None
        for reference in (None, [self._truth(given)]):
            result = onnxscope.fix(self._static, sample(given), reference, limits=LIMITS)
            if result.trusted:
                (path := self._folder / f"free-{name}.onnx").unlink(missing_ok=True)
                run = runner(result.save(path))
                shapes = [shape for shape in (given, further) if self._is_true(self._run, shape)]
                return "right" if all(self._is_true(run, shape) for shape in shapes) else "false"
        return "missing"


QUESTIONS: dict[str, Callable[[Specimen], Grade | None]] = {
    "healthy": Specimen.healthy,
    "no-inputs": Specimen.no_inputs,
    "accepts": Specimen.accepts,
    "free-batch": Specimen.free_batch,
    "free-size": Specimen.free_size,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a folder for the exports, which are then used again")
    parser.add_argument("names", nargs="*", default=list(ZOO))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    counts = {question: Counter[Grade]() for question in QUESTIONS}
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.names:
            (folder := Path(arguments.keep or scratch, name)).mkdir(parents=True, exist_ok=True)
            specimen = Specimen(ZOO[name], folder)
            grades = {question: grade for question, ask in QUESTIONS.items() if (grade := ask(specimen))}
            for question, grade in grades.items():
                counts[question][grade] += 1
            print(f"{name}: {', '.join(f'{asked} {grade}' for asked, grade in grades.items())}", flush=True)
    false = sum(count["false"] for count in counts.values())
    print(f"{false} false;", ", ".join(f"{q} {n['right']} of {n.total()}" for q, n in counts.items()))
    return int(false > 0)


if __name__ == "__main__":
    raise SystemExit(main())
