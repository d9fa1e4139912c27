"""How many of the stored faults `onnxscope fix` cures, given only the model and the failing inputs.

usage: python -m benchmarks.cures
"""

import contextlib
import io
import json
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import onnxscope
from onnxscope.cli import cli

CASES = Path(__file__).parents[1] / "tests" / "cases"


def fixed(case: Path) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()) as printed:
        files = [case / "model.onnx", case / "inputs.npz", "-o", Path(folder, "fixed.onnx")]
        cli(
            ["fix", *map(str, files), "--save-inputs", f"{folder}/inputs.npz", "--json"],
            standalone_mode=False,
        )
    document: dict[str, Any] = json.loads(printed.getvalue())
    return document


def outcome(document: dict[str, Any]) -> str:
    if document["changes"] and document["verdict"] == "healthy" and not document["input_changes"]:
        return f"healthy with a repaired model, which {'is' if document['trusted'] else 'is not'} trusted"
    if document["saved_inputs"] and document["trials"][-1]["verdict"] == "healthy":
        return "healthy with changed inputs"
    return "not cured"


def main() -> None:
    outcomes: Counter[str] = Counter()
    for case in sorted(model.parent for model in CASES.glob("*/*/model.onnx")):
        try:
            report = onnxscope.check(case / "model.onnx", case / "inputs.npz", tries=False)
        except onnxscope.OnnxscopeError:
            continue  # no model, so nothing to repair
        if report.verdict != "healthy":
            document = fixed(case)
            outcomes[outcome(document)] += 1
            cures = "; ".join(trial["fix"] for trial in document["trials"] if trial["outcome"] == "cures")
            print(f"{case.name} [{report.findings[0].rule}]: {outcome(document)}. {cures}", flush=True)
    for name, count in outcomes.most_common():
        print(f"{count} of {outcomes.total()} ({count / outcomes.total():.0%}): {name}")


if __name__ == "__main__":
    main()
