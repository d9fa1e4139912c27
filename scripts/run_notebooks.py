"""Run the notebooks of the course, and save them with the outputs that read well without a kernel.

    python scripts/run_notebooks.py [NOTEBOOK ...]

Use this instead of saving from JupyterLab, which keeps references to widgets that are gone on reopening.
The outputs that would show the answer to a prediction or to an exercise are not saved.
"""

import argparse
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbformat import NotebookNode

ROOT = Path(__file__).resolve().parents[1]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
WIDGET = "application/vnd.jupyter.widget-view+json"
STATIC = ("image/svg+xml", "text/markdown", "text/plain")
METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}
MACHINE_PATH = re.compile(
    "|".join(["site-packages", r"/(?:home|Users|tmp)/", re.escape(f"{ROOT}/"), re.escape(f"{Path.home()}/")])
)
# A debugger is first shown with its untried advice, and only a browser asks for the final report.
WAIT_FOR_REPORTS = """
get_ipython().display_formatter.ipython_display_formatter.for_type_by_name(
    "onnxscope.api.debugger", "Debugger", lambda debugger: (debugger.report, debugger._ipython_display_())
)
"""


@contextmanager
def executed(notebook: NotebookNode) -> Iterator[NotebookClient]:
    """Run every cell in a new kernel and an empty folder, and keep that kernel until the block ends."""
    with tempfile.TemporaryDirectory() as folder:
        client = NotebookClient(
            notebook,
            timeout=180,
            record_timing=False,
            coalesce_streams=True,
            resources={"metadata": {"path": folder}},
        )
        with client.setup_kernel():
            assert client.kc
            client.wait_for_reply(client.kc.execute(WAIT_FOR_REPORTS, silent=True))
            for index, cell in enumerate(notebook.cells):
                client.execute_cell(cell, index, execution_count=client.code_cells_executed + 1)
            yield client


def is_static(output: NotebookNode) -> bool:
    """The debugger's widget comes with a picture. Other widgets, and progress bars, leave nothing to read."""
    if "data" not in output:
        return True
    if WIDGET in output.data:
        return "image/svg+xml" in output.data
    return bool(output.data.get("text/plain", "").strip())


def static_data(data: dict[str, str]) -> dict[str, str]:
    """A fresh clone's notebooks are untrusted, so Jupyter shows a picture there only as HTML."""
    kept = {kind: data[kind] for kind in STATIC if kind in data}
    if "image/svg+xml" in kept:
        kept["text/html"] = re.sub(r"</?onnxscope-place[^>]*>", "", data["text/html"])
    return kept


def keep_static(notebook: NotebookNode) -> None:
    notebook.metadata = nbformat.from_dict(METADATA)  # type: ignore[no-untyped-call]
    for cell in notebook.cells:
        cell.metadata = {"tags": cell.metadata.tags} if cell.metadata.get("tags") else {}
        if cell.cell_type == "code":
            cell.outputs = list(filter(is_static, cell.outputs))
            for output in cell.outputs:
                if "data" in output:
                    output.data = static_data(output.data)


def spoilers(notebook: NotebookNode) -> Iterator[NotebookNode]:
    """The code cells from a heading "Predict" or "Exercise" to the next heading of the second level."""
    is_asking = False
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            for heading in re.findall(r"^(?:## .*|### Predict)$", cell.source, re.MULTILINE):
                is_asking = heading.startswith(("### Predict", "## Exercise"))
        elif is_asking:
            yield cell


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("paths", nargs="*", type=Path, metavar="NOTEBOOK", help="default: all")
    for path in parser.parse_args().paths or NOTEBOOKS:
        notebook = nbformat.read(path, as_version=4)  # type: ignore[no-untyped-call]
        with executed(notebook):
            keep_static(notebook)
        for cell in spoilers(notebook):
            cell.outputs, cell.execution_count = [], None
        text = nbformat.writes(notebook) + "\n"  # type: ignore[no-untyped-call]
        if found := MACHINE_PATH.search(text):
            sys.exit(f"{path.name} was not saved: it shows a path of this machine, {found[0]}")
        path.write_text(text, encoding="utf-8")
        print(f"{path.name}: {path.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
