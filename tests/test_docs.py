"""Every code sample in the README and the docs runs, and what they list is what there is."""

import dataclasses
import re
import shlex
import shutil
from pathlib import Path

import pytest

import onnxscope
from onnxscope import cli, launch
from scripts import rules_page

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PUBLIC = [
    *("Debugger", "Finding", "Limits", "OnnxscopeError", "Report", "Step", "Trace"),
    *("check", "compare", "debug", "pitfalls", "record", "sizes", "sweep", "upload", "watch"),
]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
    )


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A folder with the files that the samples name."""
    gallery = onnxscope.pitfalls.load("empty-crop").model.parent
    for name in ("model.onnx", "inputs.npz", "good.npz"):
        shutil.copy(gallery / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / ".jupyter"))
    monkeypatch.setattr(launch, "open_lab", lambda notebook, arguments: None)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_python_samples_run(page, folder):
    names = {"__name__": __name__}
    for sample in blocks(page, "python"):
        exec(compile(sample, page.name, "exec"), names)
    assert len(names) > 2


COMMANDS = [
    line
    for page in PAGES
    for block in blocks(page, "sh")
    for line in block.splitlines()
    if line.startswith("onnxscope ")
]


@pytest.mark.parametrize("line", COMMANDS)
def test_commands_run(line, folder, capsys):
    assert cli.cli(shlex.split(line)[1:], standalone_mode=False) in (None, 0, 1)
    assert capsys.readouterr().out


def test_the_readme_shows_a_real_report(folder, capsys):
    cli.cli(["check", "model.onnx", "inputs.npz"], standalone_mode=False)
    assert capsys.readouterr().out.startswith(blocks(PAGES[0], "text")[0])


def test_ci_runs_the_readmes_test_command():
    assert blocks(PAGES[0], "sh")[0].strip().endswith("/pytest -n 2")
    assert "\npytest -n 2\n" in (ROOT / ".ci/run").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!http)([^)#]*)(?:#([^)]+))?\)", page.read_text(encoding="utf-8")
    ):
        linked = page.parent / target if target else page
        assert linked.exists()
        assert not anchor or re.search(
            rf"(?im)^#+ {anchor.replace('-', '[- ]')}$", linked.read_text(encoding="utf-8")
        )


def test_the_rules_page_is_current():
    assert rules_page.PAGE.read_text(encoding="utf-8") == rules_page.page()


def test_the_public_names_are_these_and_are_documented():
    assert onnxscope.__all__ == PUBLIC
    api = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    members = [name for name in vars(onnxscope.Debugger) if not name.startswith("_")]
    assert [name for name in (*PUBLIC, *members) if not re.search(rf"`{name}\b|## {name}", api)] == []
    limits = (ROOT / "docs/limits.md").read_text(encoding="utf-8")
    assert all(f"| `{limit.name}` |" in limits for limit in dataclasses.fields(onnxscope.Limits))


@pytest.mark.parametrize("name", ["Trace", "Step", "Report", "Finding"])
def test_documented_members_exist(name):
    crop = onnxscope.pitfalls.load("empty-crop")
    debugger = onnxscope.debug(crop.model, crop.inputs)
    instance = {
        "Trace": debugger.trace,
        "Step": debugger.current,
        "Report": debugger.report,
        "Finding": debugger.report.findings[0],
    }[name]
    section = (
        (ROOT / "docs/api.md").read_text(encoding="utf-8").partition(f"## {name}\n")[2].partition("\n## ")[0]
    )
    members = [
        member
        for cell in re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
        for member in re.findall(r"`(\w+)(?:\(\))?`", cell)
    ]
    assert members
    assert [member for member in members if not hasattr(instance, member)] == []
