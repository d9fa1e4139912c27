"""Every sample in the README and the docs runs and prints what is quoted, and every link leads somewhere.

tests/support/samples.py says how to write a sample.
"""

import dataclasses
import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import onnxscope
from onnxscope.api import launch
from scripts import rules_page
from tests.support import samples, web
from tests.support.models import require

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RECIPE = ROOT / "docs/recipe.md"
OPTIONAL = ("torch", "skl2onnx", "PIL", "soundfile")
PUBLIC = [
    *("Debugger", "Finding", "Limits", "OnnxscopeError", "Report", "Step", "Trace"),
    *("check", "compare", "debug", "fix", "pitfalls", "record", "sizes", "sweep", "upload", "watch"),
]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A folder with the files that a sample may name without making them."""
    gallery = onnxscope.pitfalls.load("empty-crop").model.parent
    for name in ("model.onnx", "inputs.npz", "good.npz"):
        shutil.copy(gallery / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / ".jupyter"))
    monkeypatch.setattr(launch, "open_lab", lambda notebook, arguments: None)


def each_page(pages):
    return pytest.mark.parametrize("page", list(pages), ids=lambda page: page.name)


@each_page(page for page in PAGES if page != RECIPE and any(block.runs for block in samples.blocks(page)))
def test_samples_run_and_print_what_is_quoted(page, folder, capfd, request):
    if page.name == "browser.md":
        install_web(web.OLD)  # the release with the fault that the page shows
    follow(page, capfd, request)


def install_web(version):
    Path("node_modules").mkdir()
    Path("node_modules/onnxruntime-web").symlink_to(web.bundle(version=version).parents[1])


def test_the_recipe_runs_on_a_real_model(folder, capfd, request):
    """It starts itself again with transformers on its path, whose libraries must not reach other tests."""
    require(os.environ.get("ONNXSCOPE_REAL_MODELS"), "set ONNXSCOPE_REAL_MODELS=1, for a download of 90 MB")
    libraries = os.environ.get("ONNXSCOPE_THIRD_PARTY")
    require(libraries, "ONNXSCOPE_THIRD_PARTY names no folder with the libraries of .ci/third-party.txt")
    require(importlib.util.find_spec("onnxscript"), "the extra [export] is not installed")
    install_web(web.NEW)
    paths = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    if libraries in paths:
        follow(RECIPE, capfd, request)
        return
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-o", "addopts=", f"{__file__}::{request.node.originalname}"],
        cwd=ROOT,
        env=os.environ
        | {
            "PYTHONPATH": os.pathsep.join(filter(None, [libraries, *paths])),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        },
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0 and "1 passed" in done.stdout, done.stdout[-4000:] + done.stderr[-2000:]


def follow(page, capfd, request):
    names = {"__name__": __name__}
    for sample, quotes in samples.with_quotes(page):
        if not (sample and sample.runs):
            continue
        for library in OPTIONAL:
            if re.search(rf"^(import|from) {library}\b", sample.text, re.MULTILINE):
                pytest.importorskip(library)
        if sample.file_name:
            module = Path(sample.file_name).stem
            request.addfinalizer(lambda module=module: sys.modules.pop(module, None))
        samples.run(sample, names)
        printed = "".join(capfd.readouterr())
        if sample.text.startswith("onnxscope ") and sample.language in samples.SHELL:
            assert printed, f"{sample.place} prints nothing"
        for quote in quotes:
            assert samples.is_quote_of(quote.text, printed), f"{quote.place} should quote:\n{printed}"


@each_page(PAGES)
def test_no_sample_or_output_escapes_the_test(page):
    known = {"text", "json", "toml", "yaml", "diff"}
    assert [
        block.place for block in samples.blocks(page) if not block.is_sample and block.language not in known
    ] == []
    loose = [text for sample, texts in samples.with_quotes(page) if not sample for text in texts]
    ours = re.compile(r"^((\$ )?onnxscope[ .]|(error|warning|note)\[|Tried to )", re.MULTILINE)
    unchecked = [text.place for text in loose if ours.search(text.text)]
    assert not unchecked, "a command belongs in an sh block, and its output after it under the same heading"


def test_few_samples_are_marked_as_not_run():
    found = [block for page in PAGES for block in samples.blocks(page) if block.is_sample]
    assert sum(block.marked for block in found) <= len(found) // 5


@pytest.mark.parametrize(
    ("quote", "holds"),
    [
        ("a: 12 on 1.32.0\nb 0.5 at 53 dB\nc\n", True),
        ("a: 12 on 1.23.1\nb 0.501 at 54 dB\n", True),
        ("a: ...\n  ...\nc\n", True),
        ("...\nc\n", True),
        ("a: 13 on 1.32.0\n", False),
        ("a: 12 on 1.32.0\nb 0.6 at 53 dB\n", False),
        ("a: 12 on 1.32.0\nb 0.5 at 40 dB\n", False),
        ("a: 12 on 1.32.0\nc\n", False),
        ("a: 12\n", False),
        ("c\n", False),
    ],
)
def test_a_quote_must_be_what_was_printed(quote, holds):
    assert samples.is_quote_of(quote, "a: 12 on 1.32.0\nb 0.5 at 53 dB\nc\n") is holds


def test_the_readme_shows_a_real_report():
    quotes = [
        quote for sample, texts in samples.with_quotes(PAGES[0]) if sample and sample.runs for quote in texts
    ]
    assert any(quote.text.startswith("error[") for quote in quotes)


def test_ci_runs_the_readmes_test_command():
    first = next(block for block in samples.blocks(PAGES[0]) if block.language == "sh")
    assert first.text.strip().endswith("/pytest -n 2")
    assert "\npytest -n 2\n" in (ROOT / ".ci/run").read_text()


def leads_somewhere(link, page):
    target, _, anchor = link.partition("#")
    linked = page.parent / target if target else page
    return linked.exists() and (not anchor or anchor in samples.anchors(linked))


@each_page(PAGES)
def test_links_lead_somewhere(page):
    inner = [link for link in samples.links(page) if not link.startswith("http")]
    assert [link for link in inner if not leads_somewhere(link, page)] == []


def test_the_pages_that_code_and_notebooks_name_exist():
    files = [*ROOT.glob("onnxscope/**/*.py"), *ROOT.glob("notebooks/*.ipynb")]
    named = {
        link
        for file in files
        for link in re.findall(r"(?<![\w/])docs/[\w-]+\.md(?:#[\w-]+)?", file.read_text(encoding="utf-8"))
    }
    assert named
    assert [link for link in named if not leads_somewhere(link, PAGES[0])] == []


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
