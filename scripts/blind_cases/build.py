"""Rebuild tests/cases/blind: make each model, run it on plain ONNX Runtime and write down the answer.

usage: build.py [CASE_NAME ...]     (default: every case)
Needs torch, onnxscript, scikit-learn and skl2onnx. It never imports onnxscope.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import classical
import fused
import numpy as np
import onnx
import quantized
import standard
import torch
from case import Case

HERE = Path(__file__).resolve().parent
TARGET = HERE.parents[1] / "tests" / "cases" / "blind"
CASES = {case.name: case for family in (classical, quantized, fused, standard) for case in family.CASES}
Json = dict[str, Any]


def measure(folder: Path, feeds: str, level: str = "optimized") -> Json:
    command = [sys.executable, str(HERE / "measure.py"), "model.onnx", feeds, level]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120, check=False)
    if done.returncode < 0:
        return {"runtime": "crash", "message": None}
    done.check_returncode()
    return json.loads(done.stdout.splitlines()[-1])


def reason(message: str | None) -> str | None:
    """Cut a message down to its last part, without the runtime's prefixes, source paths and signatures."""
    if message is None:
        return None
    return re.split(r"Status Message: | was false\. |\[with .*?\] | failed:|^.*? : \d+ : \w+ : ", message)[
        -1
    ].strip()


def failing_node(message: str) -> str | None:
    """The optimizer adds a suffix to the name of a node that it replaces."""
    match = re.search(r"Name:'(.*?)(_token_\d+)?'", message)
    return match[1] if match else None


def disagreements(case: Case, model: onnx.ModelProto, folder: Path, seen: Json) -> list[str]:
    """Say where the labels contradict the graph or the runtime."""
    found = []
    names = {node.name for node in model.graph.node}
    if unknown := {case.failing, case.origin, *case.other_origins} - {None, *names}:
        found.append(f"no nodes {sorted(unknown)} among {sorted(names)}")
    if seen["runtime"] != case.runtime:
        found.append(f"the outcome is {seen}")
    elif case.runtime == "ok" and seen["finite"] == (case.kind == "non-finite"):
        found.append(f"the outputs are {'finite' if seen['finite'] else 'not finite'}")
    elif case.runtime == "run-error" and case.failing != failing_node(seen["message"]):
        found.append(f"another node fails: {seen['message']}")
    if (folder / "good.npz").exists() and not (good := measure(folder, "good.npz")).get("finite"):
        found.append(f"the good feeds give {good}")
    return found


def answer(case: Case, model: onnx.ModelProto, seen: Json, unoptimized: Json) -> Json:
    values = {node.name: node.output[0] for node in model.graph.node}
    return {
        "title": case.title,
        **({"source": case.source} if case.source else {}),
        "exporter": case.exporter,
        "kind": case.kind,
        "runtime": seen["runtime"],
        "runtime_unoptimized": unoptimized["runtime"],
        "runtime_message": reason(seen["message"]),
        "failing_node": case.failing,
        "origin_node": case.origin,
        "origin_value": values.get(case.origin),
        "origin_axes": None,
        "origin_shape": None,
        "also_acceptable_origins": case.other_origins,
        "depends_on_inputs": case.inputs,
        "harmless_empty_values": [],
        "explanation": case.explanation,
        "says": case.says,
        "never_says": case.never_says,
    }


def build(case: Case) -> list[str]:
    torch.manual_seed(0)
    built = case.build()
    folder = TARGET / case.name
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(built.model, folder / "model.onnx")
    np.savez_compressed(folder / "inputs.npz", **built.inputs)
    if built.good:
        np.savez_compressed(folder / "good.npz", **built.good)
    seen = measure(folder, "inputs.npz")
    expected = answer(case, built.model, seen, measure(folder, "inputs.npz", "unoptimized"))
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n", encoding="utf-8")
    return disagreements(case, built.model, folder, seen)


def main(names: list[str]) -> int:
    if unknown := sorted(set(names) - set(CASES)):
        sys.exit(f"There is no case named {', '.join(unknown)}.")
    status = 0
    for name in names or CASES:
        found = build(CASES[name])
        print(f"{name}: {'; '.join(found) or 'as labelled'}", flush=True)
        status |= bool(found)
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
