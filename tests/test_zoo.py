"""On architectures from another project, each answer holds against ONNX Runtime and PyTorch."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.models import require


def test_every_answer_on_three_architectures_is_right():
    libraries = os.environ.get("ONNXSCOPE_THIRD_PARTY")
    has_monai = libraries and Path(libraries, "monai").is_dir()
    require(has_monai, "ONNXSCOPE_THIRD_PARTY names no folder with the libraries of .ci/third-party.txt")
    paths = os.pathsep.join(filter(None, [libraries, os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.zoo", "unet-1d", "densenet", "regunet"],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"PYTHONPATH": paths},
        capture_output=True,
        text=True,
        check=False,
    )
    questions = ("healthy", "no-inputs", "accepts", "free-batch", "free-size")
    score = "0 false; " + ", ".join(f"{question} 3 of 3" for question in questions)
    assert done.stdout.splitlines()[-1:] == [score], done.stdout + done.stderr[-3000:]
