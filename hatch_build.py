"""Add ONNX Runtime to the requirements, unless that would disturb a runtime that is installed.

All builds install the same Python package, and a requirement cannot say "any of them". So this hook finds the
command that started the build, and looks into the environment that the command is for.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

_CPU_BUILD = "onnxruntime"
_INSTALLERS = {"pip", "uv", "poetry", "pdm", "pixi"}
_A_BUILD = re.compile(r"(?im)^\s*(?:\S*[/\\])?onnxruntime(?![-_](?:extensions|genai|tools|ep))(?![a-z])")
_STAMP = ".uv-stamp"  # one of uv's cache-keys in pyproject.toml
_FIRST_FOR_NUMPY_2 = (1, 19)
# It imports no runtime. A folder without __init__.py is what an uninstalled one leaves behind.
_LOOK = """
import importlib.metadata, importlib.util, json
found = {"builds": {}, "needs": [], "numpy": ""}
for package in importlib.metadata.distributions():
    name = (package.metadata["Name"] or "").lower().replace("_", "-")
    if name == "numpy":
        found["numpy"] = found["numpy"] or package.version
    elif name.startswith(("onnxruntime", "ort-")):
        if any(file.parts[:2] == ("onnxruntime", "capi") for file in package.files or ()):
            found["builds"].setdefault(name, package.version)
            found["needs"] += package.requires or []
spec = importlib.util.find_spec("onnxruntime")
print(json.dumps(found if found["builds"] or (spec and spec.origin) else None))
"""


class Command(NamedTuple):
    """What started the build."""

    installer: str  # empty for a tool that only builds
    words: Sequence[str]
    folder: Path
    environment: Mapping[str, str]

    def values_of(self, *flags: str) -> list[str]:
        words = [part for word in self.words for part in (word.split("=", 1) if word[:2] == "--" else [word])]
        return [words[at + 1] for at, word in enumerate(words[:-1]) if word in flags]

    def output_of(self, program: str, *arguments: str) -> str:
        """Run a program as this command would. Raises OSError or CalledProcessError."""
        path = (
            shutil.which(program, path=self.environment.get("PATH")) if Path(program).name == program else ""
        )
        line = [path or self.folder / program, *arguments]
        return subprocess.check_output(line, cwd=self.folder, env=self.environment, text=True).strip()


class Runtime(NamedTuple):
    builds: dict[str, str]  # their versions by name; none for a runtime that no installer has on record
    needs: list[str]
    numpy: str


def runtime_requirements(command: Command, source: Path) -> list[str]:
    """Where the environment cannot be seen, nothing is required: a missing runtime is the lesser harm."""
    verb = next((word for word in command.words if word in ("install", "add", "run", "wheel", "build")), "")
    try:
        _keep_out_of_pips_cache(source)
        if not command.installer or verb in ("wheel", "build"):
            return _for_a_wheel(_runtime_in(sys.executable, command))
        if _names_a_build(command):
            return []
        if command.installer == "pip":
            return _for_an_environment(_runtime_beside_pip(command))
        return _for_uv(command, source) if command.installer == "uv" else []
    except (OSError, ValueError, subprocess.CalledProcessError):
        return []


def _for_a_wheel(found: Runtime | None) -> list[str]:
    """It may be installed here or elsewhere, so it requires this environment's build, in any version."""
    return [max(found.builds, key=len)] if found and found.builds else [] if found else [_CPU_BUILD]


def _for_an_environment(found: Runtime | None) -> list[str]:
    """A runtime that is there is not named, or --force-reinstall would replace it. Its bounds are kept."""
    if found is None:
        return [_CPU_BUILD]
    for name, version in found.builds.items():
        if found.numpy.startswith("1.") and tuple(map(int, version.split(".")[:2])) < _FIRST_FOR_NUMPY_2:
            raise SystemExit(
                f"onnxscope needs NumPy 2, which would break {name} {version}. Install onnxscope in an "
                "environment of its own, and pass this one as python= or --python."
            )
    return [need for need in found.needs if re.match(r"(numpy|protobuf|sympy)\b[^;]*(<|==|~=)[^;]*$", need)]


def _for_uv(command: Command, source: Path) -> list[str]:
    """uv builds in an environment of its own, so it is asked which one the command is for."""
    uv = command.words[0]
    caches = command.values_of("--cache-dir") or [command.output_of(uv, "cache", "dir")]
    if source.is_relative_to((command.folder / caches[0]).resolve()):
        return []  # it keeps what it builds from a URL, and installs that into any environment
    (source / _STAMP).touch()  # for a folder, this ends the life of what it keeps
    if "pip" not in command.words:  # a tool gets a new environment, and a project names its own runtime
        return [_CPU_BUILD] if "tool" in command.words or command.folder.is_relative_to(source) else []
    asked = command.values_of("--python", "-p") or [*filter(None, [command.environment.get("UV_PYTHON")])]
    system = ["--system"] if "--system" in command.words else []
    python = command.output_of(uv, "python", "find", "--no-project", *system, *asked[-1:])
    found = _runtime_in(python, command)
    is_exact = {"sync", "--exact", "compile"} & set(command.words)  # what is not required is removed
    return _for_a_wheel(found) if is_exact else _for_an_environment(found)


def _keep_out_of_pips_cache(source: Path) -> None:
    """pip would install a commit's wheel into other environments too, unless a tag has that commit's name."""
    is_pips_clone = source.name.startswith("pip-req-build-") or source.parent.name.startswith("pip-install-")
    if is_pips_clone and (source / ".git").is_dir():
        commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=source, text=True).strip()
        subprocess.run(["git", "update-ref", f"refs/tags/{commit}", "HEAD"], cwd=source, check=True)


def _names_a_build(command: Command) -> bool:
    """As in `pip install . onnxruntime-gpu`, where ours would be installed along with it."""
    files = [command.folder / name for name in command.values_of("-r", "--requirement", "--requirements")]
    texts = [file.read_text(errors="replace") for file in files if file.is_file()]
    words = [word for word in command.words[1:] if word.endswith(".whl") or Path(word).name == word]
    return any(map(_A_BUILD.search, [*words, *texts]))


def _runtime_beside_pip(command: Command) -> Runtime | None:
    """pip builds with the environment's own Python, unless it has made a virtual environment for that."""
    is_isolated = Path(psutil.__file__).is_relative_to(sys.prefix)
    found = _runtime_in(sys.executable, command)
    return found or (_runtime_in(command.words[0], command) if is_isolated else None)


def _runtime_in(python: str, command: Command) -> Runtime | None:
    found = json.loads(command.output_of(python, "-P", "-c", _LOOK).rpartition("\n")[2])
    return Runtime(**found) if found else None


def installer_in(words: Sequence[str]) -> str:
    """The installer that a command line starts, as a program, a script or a module."""
    for word in words[:4]:
        name = re.sub(r"[\d.]*(\.exe|\.pyz?)?$", "", Path(word).name.lower())
        if (name := {"__pip-runner__": "pip", "-mpip": "pip"}.get(name, name)) in _INSTALLERS:
            return name
    return ""


def _command() -> Command:
    """An installer hides the environment from a build, so its own variables are read. It is close above."""
    with suppress(psutil.Error):
        for parent in psutil.Process().parents()[: 2 if os.name == "nt" else 1]:  # Windows has a launcher
            if installer := installer_in(parent.cmdline()):
                return Command(installer, parent.cmdline(), Path(parent.cwd()), parent.environ())
    hiding = ("PYTHONPATH", "PYTHONNOUSERSITE")
    environment = {name: value for name, value in os.environ.items() if name not in hiding}
    is_pip = "PIP_BUILD_TRACKER" in environment  # called from Python, or out of sight
    return Command("pip" if is_pip else "", [sys.executable], Path.cwd(), environment)


def get_metadata_hook() -> type:
    from hatchling.metadata.plugin.interface import MetadataHookInterface

    class Requirements(MetadataHookInterface):
        def update(self, metadata: dict[str, Any]) -> None:
            runtime = runtime_requirements(_command(), Path(self.root).resolve())
            metadata["dependencies"] = [*self.config["dependencies"], *runtime]

    return Requirements
