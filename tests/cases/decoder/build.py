"""Build two tiny Llama decoders with random weights, with the model builder of onnxruntime-genai.

Needs torch, transformers, onnx-ir and onnxruntime-genai. Nothing is downloaded.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
import torch
from tokenizers import Tokenizer, models
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

CONFIG = LlamaConfig(
    vocab_size=32,
    hidden_size=32,
    intermediate_size=32,
    num_hidden_layers=2,
    num_attention_heads=2,
    num_key_value_heads=1,
    max_position_embeddings=16,
)


def save_checkpoint(folder: Path) -> None:
    torch.manual_seed(0)
    LlamaForCausalLM(CONFIG).save_pretrained(folder)
    vocabulary = models.WordLevel({str(n): n for n in range(CONFIG.vocab_size)}, unk_token="0")
    PreTrainedTokenizerFast(tokenizer_object=Tokenizer(vocabulary)).save_pretrained(folder)


def build(checkpoint: Path, precision: str) -> None:
    built = checkpoint.parent / precision
    command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-i", checkpoint, "-o", built]
    command += ["-p", precision, "-e", "cpu", "-c", checkpoint.parent / "cache"]
    subprocess.run([*command, "--extra_options", "hf_token=false"], check=True)
    onnx.save(onnx.load(built / "model.onnx"), Path(__file__).with_name(f"{precision}.onnx"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        save_checkpoint(Path(scratch, "checkpoint"))
        for precision in ("fp32", "int4"):
            build(Path(scratch, "checkpoint"), precision)
