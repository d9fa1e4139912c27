"""Real models against their own exports: healthy as they are, and with a fault put into one inner layer.

    python -m benchmarks.reference [FOLDER]

It needs the extra `[export]` and transformers. The exports are kept in the folder, and used again.
"""

import copy
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

import onnxscope

Fault = Callable[[Any], object]


@dataclass(frozen=True)
class Subject:
    load: Callable[[], Any]
    feeds: Callable[[], dict[str, torch.Tensor]]
    faults: dict[str, Fault]  # by the path of the layer that each goes into


def nudge(name: str) -> Fault:
    """Move one tensor by about 2% of its typical size, as a little fine-tuning would."""

    def fault(layer: Any) -> None:
        tensor = getattr(layer, name).data
        tensor += 0.02 * tensor.std() * torch.randn_like(tensor)

    return fault


def setting(name: str, value: Any) -> Fault:
    return lambda layer: setattr(layer, name, value)


def text() -> dict[str, torch.Tensor]:
    mask = (torch.arange(128) < torch.tensor([[128], [90]])).long()
    return {"input_ids": torch.randint(1000, 20000, (2, 128)), "attention_mask": mask}


def pretrained(name: str, **options: Any) -> Any:
    return transformers.AutoModel.from_pretrained(name, use_kernels=False, **options).eval()


class WithoutCache(torch.nn.Module):
    """The tracer cannot call a decoder directly."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor) -> Any:
        return self.model(input_ids, use_cache=False).last_hidden_state


SUBJECTS = {
    "distilbert": Subject(
        lambda: pretrained("distilbert/distilbert-base-uncased"),
        text,
        {
            "transformer.layer.3.attention.k_lin": nudge("weight"),
            "transformer.layer.2.ffn.activation": setting("act", torch.nn.functional.silu),
        },
    ),
    "distilgpt2": Subject(
        lambda: WithoutCache(pretrained("distilbert/distilgpt2")).eval(),
        lambda: {"input_ids": torch.randint(1000, 20000, (1, 64))},
        {"model.h.3.mlp.c_fc": nudge("weight"), "model.h.2.ln_2": setting("eps", 1e-1)},
    ),
    "resnet-50": Subject(
        lambda: pretrained("microsoft/resnet-50"),
        lambda: {"pixel_values": torch.randn(1, 3, 224, 224)},
        {
            "encoder.stages.2.layers.1.layer.1.convolution": nudge("weight"),
            "encoder.stages.1.layers.2.layer.0.normalization": nudge("running_mean"),
        },
    ),
    "whisper-tiny": Subject(
        lambda: pretrained("openai/whisper-tiny").encoder,
        lambda: {"input_features": torch.randn(1, 80, 3000) / 2},
        {"layers.1.fc2": nudge("bias"), "layers.2.self_attn": setting("scaling", 0.1)},
    ),
}


def exported(module: Any, feeds: dict[str, torch.Tensor], path: Path, dynamo: bool) -> Any:
    options = {"verbose": False} if dynamo else {"opset_version": 18}
    return torch.onnx.export(
        module, (), path, kwargs=feeds, input_names=list(feeds), dynamo=dynamo, **options
    )


def score(name: str, subject: Subject, folder: Path) -> None:
    torch.manual_seed(0)
    module, feeds = subject.load(), subject.feeds()
    for exporter in ("torchscript", "dynamo"):
        path = folder / f"{name}-{exporter}.onnx"
        try:
            if not path.exists():
                exported(module, feeds, path, exporter == "dynamo")
        except Exception as error:
            print(f"{name}, {exporter}: cannot be exported ({type(error).__name__})")
            continue
        report = onnxscope.check(path, feeds, reference=module)
        print(f"{name}, {exporter}: {report.verdict}; {report.remarks[0]}", flush=True)
        for layer, fault in subject.faults.items():
            faulty = copy.deepcopy(module)
            fault(faulty.get_submodule(layer))
            start = time.perf_counter()
            findings = onnxscope.check(path, feeds, reference=faulty).findings
            named = next((found for found in findings if found.kind == "wrong-numbers"), None)
            outcome = "named" if named and named.module == layer else "MISSED"
            print(f"  {layer}: {outcome} in {time.perf_counter() - start:.1f} s\n{named}", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(sys.argv[1] if sys.argv[1:] else temporary)
        for name, subject in SUBJECTS.items():
            score(name, subject, folder)


if __name__ == "__main__":
    main()
