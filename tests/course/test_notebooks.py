"""Every notebook runs in a real kernel, its exercise tells right from wrong, and it reads well as saved."""

import re

import nbformat
import pytest

from onnxscope import pitfalls
from onnxscope.diagnosis.rules import RULES
from scripts.run_notebooks import MACHINE_PATH, NOTEBOOKS, STATIC, executed, is_static, keep_static

NAMES = [path.name for path in NOTEBOOKS]

# Right answers, then one wrong answer for each way in which the check can refuse.
ANSWERS = {
    "01-empty-crop.ipynb": ([[14, 15]], [[16, 15], [15, 14]]),
    "02-reshape-zero.ipynb": ([[1, -1, 8]], [[1, 0, 8], [-1, 1, 8]]),
    "03-empty-tensors.ipynb": ([4], [3, 5]),
    "04-frozen-by-tracing.ipynb": ([[-1, 64], [0, -1]], [[1, -1], [3, 64]]),
    "05-sizes-that-do-not-fit.ipynb": ([38], [37, 39]),
    "06-tables-and-loops.ipynb": ([112], [113, 128]),
    "07-nan-and-inf.ipynb": ([3], [2, 4, 2.5]),
    "08-other-runtimes.ipynb": ([-5], [-4, -6]),
}

# What the prose goes on to explain, so the cells must still show it.
SHOWN = {
    "00-tour.ipynb": ["Slice /Slice_1 → float32[1,8,0,0]", "[ -8, -12]", "healthy"],
    "01-empty-crop.ipynb": ["Invalid input shape: {0,0}", "-7 to -5, 0 to 15", "44:60? True", "6 of 6 work"],
    "02-reshape-zero.ipynb": [
        "requested shape:{1,8,8}",
        "target [1 0 8]",
        "(1, 1): they agree: True",
        "(tried, and",
    ],
    "03-empty-tensors.ipynb": ["[ inf  inf -inf -inf]", "ReduceMin", "3 empty tensors"],
    "04-frozen-by-tracing.ipynb": ["K: 192", "target [ 1 -1]", "4 of 4 work", "silence: [[nan nan]]"],
    "05-sizes-that-do-not-fit.ipynb": [
        "(tried: 34",
        "34 to 36",
        "24 to 33",
        "of 25 and 24",
        "22, 24, 26",
        "6 of 6 work",
    ],
    "06-tables-and-loops.ipynb": ["16 by 20", "chunks = 5", "((1, 1, 16), (1, 1, 0))", "6 of 6 work"],
    "07-nan-and-inf.ipynb": ["stepped: [[nan nan nan nan]]", "563.5", "unchanged: True"],
    "08-other-runtimes.ipynb": ["[4,2] against [0,2]", "[-9223372036854775807]", "values agree"],
    "09-your-own-model.ipynb": ["it shows the same fault"],
}


def read(path):
    return nbformat.read(path, as_version=4)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def text(outputs):
    return "\n".join(output.get("text") or output.data["text/plain"] for output in outputs)


def tagged(notebook, tag):
    return [cell for cell in notebook.cells if tag in cell.metadata.get("tags", [])]


def response(client, answer):
    """What the check prints after the reader has filled in the answer."""
    [blank], [check] = tagged(client.nb, "answer"), tagged(client.nb, "check")
    blank.source = f"answer = {answer!r}"
    for cell in (blank, check):
        client.execute_cell(cell, client.nb.cells.index(cell))
    return text(filter(is_static, check.outputs))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=NAMES)
def test_run_all_then_answer_the_exercise(path, monkeypatch):
    monkeypatch.delenv("PYTEST_CURRENT_TEST")  # with it, ipykernel leaves C++ logs out of the cells
    notebook = read(path)
    with executed(notebook) as client:
        keep_static(notebook)
        shown = text(outputs(notebook))
        assert [phrase for phrase in SHOWN[path.name] if phrase not in shown] == []
        assert [output.text for output in outputs(notebook) if output.get("name") == "stderr"] == []
        assert ("Not answered yet." in shown) == (path.name in ANSWERS)
        right, wrong = ANSWERS.get(path.name, ([], []))
        for answer in wrong:
            assert response(client, answer).startswith("Not yet: "), answer
        for answer in right:
            assert response(client, answer).startswith("Correct. "), answer


@pytest.mark.parametrize("path", NOTEBOOKS, ids=NAMES)
def test_it_is_saved_with_pictures_and_nothing_that_needs_a_kernel(path):
    notebook = read(path)
    nbformat.validate(notebook)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1)), "run scripts/run_notebooks.py"
    kinds = {kind for output in outputs(notebook) for kind in output.get("data", {})}
    assert {"image/svg+xml"} <= kinds <= set(STATIC)
    assert "widgets" not in notebook.metadata
    assert not MACHINE_PATH.search(path.read_text(encoding="utf-8"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=NAMES)
def test_its_links_lead_to_notebooks(path):
    prose = "\n".join(cell.source for cell in read(path).cells if cell.cell_type == "markdown")
    links = set(re.findall(r"\]\(([^)]+)\)", prose))
    assert links and links <= set(NAMES)
    if path.name == "00-tour.ipynb":
        assert links == set(NAMES[1:])


@pytest.mark.parametrize("path", NOTEBOOKS, ids=NAMES)
def test_telemetry_is_off_before_the_runtime_is_imported(path):
    code = "\n".join(cell.source for cell in read(path).cells if cell.cell_type == "code")
    before, imported, _ = code.partition("import onnxruntime")
    assert not imported or 'os.environ["ORT_DISABLE_TELEMETRY"] = "1"' in before


def test_each_pitfall_is_taught_in_its_lesson():
    code = {path.name: "\n".join(cell.source for cell in read(path).cells) for path in NOTEBOOKS}
    lessons = {name: pitfalls.load(name).lesson for name in pitfalls.names()}
    assert [name for name, lesson in lessons.items() if f'load("{name}")' not in code[lesson]] == []
    assert set(lessons.values()) == set(ANSWERS)


def test_each_rule_links_to_a_lesson_that_exists():
    assert {rule.lesson for rule in RULES.values() if rule.lesson} <= set(ANSWERS) <= set(NAMES)


def test_the_course_is_small():
    assert sum(path.stat().st_size for path in NOTEBOOKS) < 700_000
