"""The cases of hugging_face_cases.py, in a process that has transformers."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.models import require


def test_their_models_get_a_cache():
    libraries = os.environ.get("ONNXSCOPE_THIRD_PARTY")
    require(libraries, "ONNXSCOPE_THIRD_PARTY names no folder with the libraries of .ci/third-party.txt")
    paths = os.pathsep.join(filter(None, [libraries, os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-o",
            "addopts=",
            Path(__file__).with_name("hugging_face_cases.py"),
        ],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONPATH": paths, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
