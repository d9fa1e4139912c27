"""Programs on other people's libraries, each with a fault in a late call. The tests run them as scripts."""

import contextlib
import sys
import tempfile


def decode():
    """A GPT-2 with room for 16 positions is asked for 30 tokens, and the error is caught."""
    import torch
    import transformers
    from optimum.onnxruntime import ORTModelForCausalLM

    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=64, n_positions=16, n_embd=16, n_layer=2, n_head=2)
    with tempfile.TemporaryDirectory() as folder:
        transformers.GPT2LMHeadModel(config).save_pretrained(folder)
        model = ORTModelForCausalLM.from_pretrained(folder, export=True)
    prompt = torch.tensor([[1, 2, 3, 4]])
    with contextlib.suppress(Exception):
        model.generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=30, do_sample=False)


def read_text():
    """RapidOCR detects, turns and reads. Its reader is set to a height that it was not trained for."""
    import cv2
    import numpy as np
    from rapidocr_onnxruntime import RapidOCR

    page = np.full((120, 420, 3), 255, np.uint8)
    cv2.putText(page, "onnxscope", (20, 80), cv2.FONT_HERSHEY_SIMPLEX, 2, (0, 0, 0), 4)
    with contextlib.suppress(Exception):
        RapidOCR(rec_img_shape=[3, 96, 320])(page)


if __name__ == "__main__":
    {"decode": decode, "read_text": read_text}[sys.argv[1]]()
    print("done")
