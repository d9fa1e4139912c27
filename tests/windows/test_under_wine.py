"""Run the tests in native/ on the Windows builds of Python, onnx and ONNX Runtime, in one Wine process."""

import os
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.models import require

ROOT = Path(__file__).parents[2]


@pytest.mark.timeout(660)
def test_the_native_tests_pass_under_wine(tmp_path):
    folder = os.environ.get("ONNXSCOPE_WINE")
    require(folder, "set ONNXSCOPE_WINE to a folder that .ci/wine has made")
    results = tmp_path / "results.xml"
    command = [f"{folder}/python", "-m", "pytest", "tests/windows", f"--junitxml=Z:{results}"]
    command += ["-p", "no:cacheprovider", "--durations=5"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYT")}
    try:
        done = subprocess.run(
            command, cwd=ROOT, env=environment, input=b"", stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
            timeout=600, check=False,
        )  # fmt: skip
    finally:
        subprocess.run([f"{folder}/stop"], check=True)
    print(done.stdout.decode("cp1252", "replace"))
    assert done.returncode == 0
    (suite,) = ElementTree.parse(results).getroot()
    assert suite.get("skipped") == "0"
    files = {case.get("classname").rpartition(".")[2] for case in suite.iter("testcase")}
    assert files == {path.stem for path in (ROOT / "tests/windows/native").glob("test_*.py")}
