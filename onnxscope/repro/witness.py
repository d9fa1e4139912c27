"""Run a reproducer's run.py, and write what came of it as JSON: witness.py RESULT SCRIPT [ARGUMENTS].

This runs in a process of its own, perhaps in another Python, so it imports nothing of onnxscope.
"""

from __future__ import annotations

import json
import runpy
import sys
from pathlib import Path
from typing import Any

import numpy as np


def describe(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, np.ndarray):
        return {"name": name}
    facts = {"name": name, "shape": value.shape}
    if value.size == 0 or value.dtype.kind not in "fiub":
        return facts
    finite = bool(np.isfinite(value).all())
    return facts | {"finite": finite, "low": float(value.min()), "high": float(value.max())}


def main() -> None:
    result, sys.argv = Path(sys.argv[1]), sys.argv[2:]
    try:
        outputs = runpy.run_path(sys.argv[0], run_name="__main__")["outputs"]
    except Exception as error:  # whatever the recipient would see
        result.write_text(json.dumps({"error": str(error) or type(error).__name__}))
    else:
        result.write_text(json.dumps({"outputs": [describe(*item) for item in outputs.items()]}))


if __name__ == "__main__":
    main()
