"""The releases of onnxruntime-web that the tests run in Chromium."""

import os
import shutil
from pathlib import Path

from tests.support.models import require

OLD, NEW = "1.23.2", "1.31.1"


def bundle(name="ort.all.min.js", version=NEW):
    path = Path(os.environ.get("ONNXSCOPE_WEB", ""), version, "package", "dist", name)
    require(path.is_file(), "onnxruntime-web is absent: see ONNXSCOPE_WEB in docs/architecture.md")
    require(shutil.which("chromium"), "Chromium is not on PATH")
    return path


def patched(folder, script, name="ort.all.min.js"):
    """The real bundle, with some JavaScript after it."""
    real = bundle(name)
    for file in real.parent.glob("ort-wasm*"):
        (folder / file.name).symlink_to(file.resolve())
    (folder / name).write_text(f"{real.read_text()}\n;{script}")
    return folder / name
