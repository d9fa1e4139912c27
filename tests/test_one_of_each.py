"""What the architecture says is done in one place is done nowhere else."""

import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "onnxscope"


@pytest.mark.parametrize(
    ("pattern", "home"),
    [
        (r"\b[Tt]ried\b", "base/claims.py"),
        (r"(?<!class )\bBudget\(", "trials/runner.py"),
        (r"(?<!class )\bObservation\(", "trials/runner.py"),
        (r"(?<!class )\bJudgement\(", "trials/judge.py"),
    ],
)
def test_it_is_written_in_one_module(pattern, home):
    files = [path for path in PACKAGE.rglob("*") if path.suffix in (".py", ".js")]
    found = [path for path in files if re.search(pattern, path.read_text("utf-8"))]
    assert [path.relative_to(PACKAGE).as_posix() for path in found] == [home]
