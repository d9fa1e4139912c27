"""Put notebooks into the user's folder, never over their edits, and open JupyterLab on one."""

import itertools
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from onnxscope.api.named import is_model
from onnxscope.base import system
from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.files import writing

TOUR = "00-tour.ipynb"


def copy_course(folder: Path) -> list[Path]:
    """Copy the notebooks that are not there yet, and return those."""
    package = Path(__file__).resolve().parents[1]
    places = (package / "notebooks", package.parent / "notebooks")
    source = next(place for place in places if (place / TOUR).is_file())
    copied = []
    for notebook in sorted(source.glob("*.ipynb")):
        if not os.path.lexists(target := folder / notebook.name):
            with writing(target) as file:
                file.write(notebook.read_bytes())
            copied.append(target)
    return copied


def trust(notebooks: Sequence[Path]) -> None:
    """Sign our own notebooks: JupyterLab shows saved pictures only in trusted ones."""
    import nbformat
    from nbformat.sign import NotebookNotary

    notary = NotebookNotary()  # type: ignore[no-untyped-call]
    for path in notebooks:
        notary.sign(nbformat.read(path, nbformat.NO_CONVERT))  # type: ignore[no-untyped-call]


def write_notebook(folder: Path, model: Path, arguments: Sequence[str], reference: str | None = None) -> Path:
    """A notebook that debugs a model.

    The arguments are Python source made with `repr`, so names stay text.
    """
    imports = "import onnxscope"
    if reference and is_model(reference):
        arguments = [*arguments, f"reference={reference!a}"]
    elif reference:
        imports += "\nfrom onnxscope.api.named import load_reference"
        arguments = [*arguments, f"reference=load_reference({reference!a})"]
    call = ",\n    ".join(arguments)
    sources = [f"{imports}\n\ndbg = onnxscope.debug(\n    {call},\n)\ndbg", "print(dbg.report)"]
    cells = [_cell("markdown", "title", "# Debug a model\n\nRun the next cell with Shift+Enter.")]
    cells += [_cell("code", f"code-{at}", source) for at, source in enumerate(sources)]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    notebook = {"cells": cells, "metadata": {"kernelspec": kernel}, "nbformat": 4, "nbformat_minor": 5}
    data = json.dumps(notebook, indent=1).encode()
    stem = "debug-" + "".join(c if c.isalnum() else "-" for c in model.stem)[:60]
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    for path in (folder / f"{name}.ipynb" for name in names):
        if not os.path.lexists(path):
            with writing(path) as file:
                file.write(data)
        if path.is_file() and path.read_bytes() == data:
            break
    return path


def _cell(kind: str, name: str, source: str) -> dict[str, object]:
    cell: dict[str, object] = {"cell_type": kind, "id": name, "metadata": {}, "source": source}
    return cell | {"outputs": [], "execution_count": None} if kind == "code" else cell


def split_arguments(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Tell the paths from JupyterLab's options, whose values may follow them as words of their own."""
    paths, options = [], []
    remaining = iter(arguments)
    for argument in remaining:
        if not argument.startswith("-"):
            paths.append(argument)
            continue
        options.append(argument)
        if "=" not in argument and argument.lstrip("-") not in _flags():
            value = next(remaining, None)
            if value is None:
                raise OnnxscopeError(f"{argument} needs a value, or is no option of onnxscope or JupyterLab.")
            options.append(value)
    return paths, options


def _flags() -> set[str]:
    """The names of JupyterLab's options that take no value."""
    from jupyterlab.labapp import LabApp

    names = {"help-all", "version"}
    for key in LabApp.flags:
        names.update([key] if isinstance(key, str) else key)
    return names


def open_lab(notebook: Path, arguments: Sequence[str]) -> NoReturn:
    """Become JupyterLab, in this Python."""
    command = [sys.executable, "-P", "-m", "jupyterlab", str(notebook.resolve())]
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # as in a container
        command.append("--allow-root")
    scripts = str(Path(sys.executable).parent)
    environment = os.environ | {
        "ORT_DISABLE_TELEMETRY": "1",
        "ONNXSCOPE_LINK_TO_NOTEBOOK": "1",  # for our server extension
        "PATH": scripts + os.pathsep + os.environ.get("PATH", ""),
    }
    sys.stdout.flush()
    try:
        system.become([*command, *arguments], environment)
    except OSError as error:
        raise OnnxscopeError(f"Cannot start JupyterLab: {error.strerror}.") from None
