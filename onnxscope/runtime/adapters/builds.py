"""Tell that ONNX Runtime is missing, or that one build has overwritten another. This imports no runtime.

onnxruntime, onnxruntime-gpu, onnxruntime-directml and others all install the package `onnxruntime`.
Installers do not object, so the last one wins, and removing one takes the others' files with it.
"""

from __future__ import annotations

import csv
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

_EXTENSION_MODULE = "onnxruntime/capi/onnxruntime_pybind11_state."
_CPU_BUILD = "onnxruntime"


class Build(NamedTuple):
    name: str
    version: str
    installer: str
    is_in_place: bool  # whether the extension module on the disk is this build's

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


def installation_fault(site: Path) -> str:
    """What has become of a build in the folder `site`, and how to mend it; empty if nothing has."""
    builds = [build for folder in sorted(site.glob("onnxruntime*.dist-info")) if (build := _read(folder))]
    winner = next((build for build in builds if build.is_in_place), None)
    # Nothing is lost with the CPU build, since every build has the CPU provider.
    lost = next((build for build in builds if not build.is_in_place and build.name != _CPU_BUILD), None)
    if lost and winner and winner.name != lost.name:
        return f"{winner} has overwritten {lost}, whose providers are gone. {_remedy(lost)}"
    if lost and not any(site.glob(f"{_EXTENSION_MODULE}*")):
        return f"files of {lost} are missing, as they are after another build is removed. {_remedy(lost)}"
    return ""


def not_installed(python: str) -> str:
    return (
        f"{python} has no ONNX Runtime. Install the build that you deploy, such as onnxruntime for the CPU "
        "or onnxruntime-gpu for CUDA: pip install onnxruntime"
    )


def _read(folder: Path) -> Build | None:
    """The build that a dist-info folder describes; None for another package, such as the extensions.

    importlib.metadata would leave out the files that are missing, and slow down the start of each worker.
    """
    try:
        with (folder / "RECORD").open(encoding="utf-8", errors="replace", newline="") as record:
            rows = [row for row in csv.reader(record) if row and row[0].startswith(_EXTENSION_MODULE)]
    except (OSError, csv.Error):  # a system's package manager keeps no such record
        return None
    if not rows:
        return None
    module = folder.parent / rows[0][0]
    is_in_place = module.is_file() and str(module.stat().st_size) == rows[0][-1]
    name, _, version = folder.stem.partition("-")
    note = folder / "INSTALLER"
    installer = note.read_text(encoding="utf-8", errors="replace").strip() if note.is_file() else ""
    return Build(name.replace("_", "-"), version, installer, is_in_place)


def _remedy(build: Build) -> str:
    """The CPU build stays on record, so that no later install finds it missing and brings it back."""
    if build.installer == "uv":  # its environments have no pip
        command = ["uv", "pip", "install", "--python", sys.executable, "--reinstall"]
    else:
        command = [sys.executable, "-m", "pip", "install", "--force-reinstall"]
    command += ["--no-deps", f"{build.name}=={build.version}"]
    return f"To mend it, run: {subprocess.list2cmdline(command) if os.name == 'nt' else shlex.join(command)}"
