"""Rebuild tests/cases/exported: export each model, run it on ONNX Runtime and write down the answer.

usage: build.py [CASE_NAME ...]     (default: every case)
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import healthy
import integers
import mismatches
import non_finite
import numpy as np
import onnx
import torch
import zeros
from case import Case, Feeds
from export import export, nodes

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
TARGET = ROOT / "tests" / "cases" / "exported"
CASES = [*zeros.CASES, *mismatches.CASES, *integers.CASES, *non_finite.CASES, *healthy.CASES]
MAX_BYTES = 60_000

Json = dict[str, Any]


def measure(folder: Path, feeds: str, level: str) -> Json:
    command = [sys.executable, HERE / "measure.py", folder / "model.onnx", folder / feeds, level]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    if done.returncode < 0:
        return {"status": "crash"}
    done.check_returncode()
    return json.loads(done.stdout)


def failing_node(model: onnx.ModelProto, outcome: Json) -> str | None:
    """Name the innermost node that the runtime blames. A crash blames none: it is the recurrent node."""
    if outcome["status"] == "crash":
        (name,) = (node.name for node in nodes(model) if node.op_type in ("GRU", "LSTM"))
        return name
    blamed = re.findall(r"Name:'([^']*)'", outcome.get("message", ""))
    return blamed[-1] if blamed else None


def reason(outcome: Json) -> str | None:
    """Cut a message down to its last part, without the C++ file and signature."""
    if "message" not in outcome:
        return None
    text = outcome["message"].split("Status Message: ")[-1].split(" was false. ")[-1]
    return re.sub(r"^\S+\.(?:cc|h):\d+ (?:.*\[with .*?\]|\w+) ", "", text).strip()


def answer(case: Case, model: onnx.ModelProto, folder: Path) -> Json:
    optimized = measure(folder, "inputs.npz", "optimized")
    # The optimizer renames and fuses nodes, so names are taken from the run without it.
    unoptimized = measure(folder, "inputs.npz", "unoptimized")
    failing = failing_node(model, unoptimized)

    names = [node.name for node in nodes(model)]
    for name in filter(None, (failing, case.origin, *case.also)):
        if names.count(name) != 1:
            raise ValueError(f"{case.name}: {names.count(name)} nodes are named {name}")
    for feeds in ("good.npz", "inputs.npz") if case.kind == "healthy" else ("good.npz",):
        if not measure(folder, feeds, "optimized").get("sound"):
            raise ValueError(f"{case.name}: {feeds} does not give full and finite outputs")

    return {
        "title": case.title,
        "exporter": case.exporter,
        "kind": case.kind,
        "runtime": optimized["status"],
        "runtime_unoptimized": unoptimized["status"],
        "runtime_message": reason(unoptimized),
        "failing_node": failing,
        "origin_node": case.origin,
        "also_acceptable_origins": case.also,
        "depends_on_inputs": case.deciding,
        "explanation": case.explanation,
    }


def save_feeds(path: Path, feeds: Feeds) -> None:
    np.savez_compressed(path, **{name: value.numpy() for name, value in feeds.items()})


def build(case: Case) -> None:
    torch.manual_seed(0)
    recipe = case.make()
    model = export(recipe, case.exporter)
    data = model.SerializeToString()
    if any(str(path).encode() in data for path in (ROOT, Path(torch.__file__).parent)):
        raise ValueError(f"{case.name}: a local path is left in the model")

    folder = TARGET / case.name
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(data)
    save_feeds(folder / "inputs.npz", recipe.inputs)
    save_feeds(folder / "good.npz", recipe.good)
    (folder / "expected.json").write_text(json.dumps(answer(case, model, folder), indent=1) + "\n")
    if (size := sum(file.stat().st_size for file in folder.iterdir())) > MAX_BYTES:
        raise ValueError(f"{case.name}: {size} bytes is too large")


def main(names: list[str]) -> None:
    cases = {case.name: case for case in CASES}
    if unknown := sorted(set(names) - set(cases)):
        sys.exit(f"no such case: {', '.join(unknown)}")
    torch.set_num_threads(1)
    for name in names or cases:
        build(cases[name])
        print(name)


if __name__ == "__main__":
    main(sys.argv[1:])
