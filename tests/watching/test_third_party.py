"""A fault in a late call inside other people's code is traced to its cause."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.models import require


def diagnosis_of(program):
    libraries = os.environ.get("ONNXSCOPE_THIRD_PARTY")
    require(libraries, "ONNXSCOPE_THIRD_PARTY names no folder with the libraries of .ci/third-party.txt")
    paths = os.pathsep.join(filter(None, [libraries, os.environ.get("PYTHONPATH")]))
    line = [sys.executable, "-m", "onnxscope", "run", Path(__file__).with_name("third_party.py"), program]
    done = subprocess.run(
        line, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True, check=False
    )
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr[-3000:]
    return done.stderr.partition("onnxscope: ")[2]


def test_optimum_generates_past_the_position_table():
    said = diagnosis_of("decode")
    assert said.startswith("call 13, of model.onnx, failed")  # after 4 tokens at once, and 12 one by one
    assert "error[position-limit]" in said and "transformer.wpe.weight has 16" in said
    assert "position_ids reaches 16 because it has risen by 1 in each call since call 1" in said


def test_rapidocr_gives_its_third_model_a_line_that_is_too_high():
    said = diagnosis_of("read_text")
    assert said.startswith("call 2, of ch_PP-OCRv4_rec_infer.onnx, failed")
    assert "origin  Reshape p2o.Reshape.64: axis 2 is 2 × " in said
