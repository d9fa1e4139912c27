"""Every notebook runs in a real kernel, its exercise tells right from wrong, and it reads well as saved."""

import itertools
import re
from pathlib import Path

import nbformat
import pytest

from onnxscope import diagnosis, pitfalls
from onnxscope.pitfalls.exercises import QUESTIONS
from scripts.run_notebooks import MACHINE_PATH, NOTEBOOKS, STATIC, executed, keep_static, spoilers
from tests.support.exercises import ANSWERS

NAMES = [path.name for path in NOTEBOOKS]
LESSONS = [path for path in NOTEBOOKS if path.name not in ("00-tour.ipynb", "09-your-own-model.ipynb")]

# What the prose goes on to explain, so the cells must still show it.
SHOWN = {
    "00-tour.ipynb": ["Slice /Slice_1 → float32[1,8,0,0]", "[ -8, -12]", "healthy"],
    "01-empty-crop.ipynb": ["shape: {0,0}", "-7 to -5, 0 to 15", "6 of 6 work", "reference: heatmap"],
    "02-reshape-zero.ipynb": [
        "requested shape:{1,8,8}",
        "to [1,0,8]",
        "(1, 1): they agree: True",
        "cures it",
    ],
    "03-empty-tensors.ipynb": ["[ inf  inf -inf -inf]", "ReduceMin", "1 empty tensor is", "3 empty tensors"],
    "04-frozen-by-tracing.ipynb": ["K: 192", "target [1,-1]", "4 of 4 work", "faulty [[nan nan]]"],
    "05-sizes-that-do-not-fit.ipynb": [
        "(tried: 34",
        "34 to 36",
        "24 to 33",
        "of 25 and 24",
        "22, 24, 26",
        "6 of 6 work",
    ],
    "06-tables-and-loops.ipynb": ["16 by 20", "iteration 4) got an empty", "iteration 2) →", "6 of 6 work"],
    "07-nan-and-inf.ipynb": ["stepped: [[nan nan nan nan]]", "563.5", "unchanged: True"],
    "08-other-runtimes.ipynb": [
        "int32: <step 17: Pad",
        "cures it",
        "values agree",
        "were recorded",
        "[[11. 13. 15. 17.]",
    ],
    "09-your-own-model.ipynb": ["it shows the same fault"],
    "10-which-sizes-work.ipynb": ["16 False\n50 True\n56 True\n60 False", "divided by 8", "width ≥ 24"],
    "11-differs-from-pytorch.ipynb": ["wrong-numbers]", "in agreement with the reference", "works: 10\n"],
    "12-repair-a-frozen-export.ipynb": ["[1,4,4,2] → [1,sequence,4,2]", "verified: True", "at every size"],
    "13-decoding-loop.ipynb": [
        "3 by 4",
        "idx=12",
        "risen by 1 in each call",
        "same tokens: True",
        "[1 1 1]        [1 1 1] ",
        "(1, 2, 8)      (1, 3, 8)",
        "position_ids is [2], and the text so far needs [3]",
        "healthy: 7 calls",
    ],
    "14-quantization.ipynb": [
        "worst #1: MatMul /mix/MatMul",
        "mixed.onnx: 4",
        "smooth.onnx: 3",
        "in float)",
        "KL",
    ],
}
# A debugger that a later cell has cured would no longer show the fault that its lesson is about.
NO_DEBUGGER_IS_EDITED = """
shown = [value for value in Out.values() if isinstance(value, onnxscope.Debugger)]
assert shown or "form" in globals() or "calls" in globals()
assert not any("after your edits" in str(debugger.report) for debugger in shown)
print(*(debugger.report for debugger in shown))
"""


def read(path):
    return nbformat.read(path, as_version=4)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def text(outputs):
    return "\n".join(output.get("text") or output.data["text/plain"] for output in outputs)


def sources(path, kind):
    return "\n".join(cell.source for cell in read(path).cells if cell.cell_type == kind)


def exercises(notebook):
    """Each exercise's name, with the cell that takes its answer."""
    for cell in notebook.cells:
        if named := re.search(r'pitfalls.exercise\("(.*)"\)', cell.source):
            name = named[1]
        if "answer" in cell.metadata.get("tags", []):
            yield name, cell


def run(client, source):
    cell = nbformat.v4.new_code_cell(source)
    client.nb.cells.append(cell)
    return text(client.execute_cell(cell, len(client.nb.cells) - 1).outputs)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=NAMES)
def test_run_all_then_answer_the_exercises(path, monkeypatch):
    monkeypatch.delenv("PYTEST_CURRENT_TEST")  # with it, ipykernel leaves C++ logs out of the cells
    notebook = read(path)
    with executed(notebook) as client:
        keep_static(notebook)
        shown = text(outputs(notebook))
        told = shown + run(client, NO_DEBUGGER_IS_EDITED)  # with the diagnoses that are hidden
        assert [phrase for phrase in SHOWN[path.name] if phrase not in told] == []
        assert [output.text for output in outputs(notebook) if output.get("name") == "stderr"] == []
        assert ("Not answered yet." in shown) == (path in LESSONS)
        for name, cell in list(exercises(notebook)):
            right, *hints = (run(client, cell.source.replace("None", repr(x))) for x in ANSWERS[name][:3])
            assert right.startswith("Correct. ")
            assert len(set(hints)) == 2 and all(hint.startswith("Not yet. ") for hint in hints)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=NAMES)
def test_it_is_saved_with_nothing_that_needs_a_kernel(path):
    notebook = read(path)
    nbformat.validate(notebook)
    code, hidden = [cell for cell in notebook.cells if cell.cell_type == "code"], list(spoilers(notebook))
    counts = [None if cell in hidden else count for count, cell in enumerate(code, 1)]
    assert [cell.execution_count for cell in code] == counts, "run scripts/run_notebooks.py"
    kinds = {kind for output in outputs(notebook) for kind in output.get("data", {})}
    assert kinds <= {*STATIC, "text/html"}
    for data in (output.get("data", {}) for output in outputs(notebook)):  # an untrusted one shows no SVG
        assert ("image/svg+xml" in data) == ('<img src="data:' in data.get("text/html", ""))
    assert "image/svg+xml" in kinds or path in LESSONS  # there, a picture would show an answer
    assert "widgets" not in notebook.metadata
    assert not MACHINE_PATH.search(path.read_text(encoding="utf-8"))


@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.name)
def test_the_answer_to_each_prediction_and_exercise_is_hidden(path):
    notebook = read(path)
    _, *predictions = sources(path, "markdown").split("### Predict\n")
    assert predictions
    assert all("<details>\n<summary>" in prediction.split("\n## ")[0] for prediction in predictions)
    pairs = itertools.pairwise(notebook.cells)
    after = [below for cell, below in pairs if re.search("### Predict|## Exercise", cell.source)]
    assert all(cell.cell_type == "code" and not cell.outputs for cell in [*after, *spoilers(notebook)])


@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.name)
def test_a_lesson_that_names_the_button_hides_the_diagnosis(path):
    for cell, below in itertools.pairwise(read(path).cells):
        if "**Show the diagnosis**" in cell.source:
            assert "hide_diagnosis=True" in below.source


def test_each_lesson_has_an_exercise_in_the_debugger_and_each_exercise_a_lesson():
    for path in LESSONS:
        assert "## Exercise: look in the debugger" in sources(path, "markdown")
    assert [name for path in LESSONS for name, _ in exercises(read(path))] == list(QUESTIONS)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=NAMES)
def test_its_links_lead_to_notebooks(path):
    prose = sources(path, "markdown")
    links = set(re.findall(r"\]\(([^)]+)\)", prose))
    assert links and links <= set(NAMES)
    if path.name == "00-tour.ipynb":
        assert links == set(NAMES[1:])
    elif path != NOTEBOOKS[-1]:
        assert re.findall(r"Next: \[.*?\]\((.*?)\)", prose) == [NAMES[NAMES.index(path.name) + 1]]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=NAMES)
def test_telemetry_is_off_before_the_runtime_is_imported(path):
    before, *imported = re.split("(?:import|from) onnxruntime", sources(path, "code"))
    assert not imported or "pitfalls.session(" in before


def test_each_pitfall_is_taught_in_its_lesson():
    code = {path.name: sources(path, "code") for path in LESSONS}
    lessons = {name: pitfalls.load(name).lesson for name in pitfalls.names()}
    assert [name for name, lesson in lessons.items() if f'load("{name}")' not in code[lesson]] == []
    assert set(lessons.values()) == set(code)


def test_findings_link_to_every_lesson_and_to_nothing_else():
    files = Path(diagnosis.__file__).parent.rglob("*.py")
    linked = {name for file in files for name in re.findall(r'"([^"]*ipynb)"', file.read_text("utf-8"))}
    assert linked == {path.name for path in LESSONS}


def test_the_course_is_small():
    assert sum(path.stat().st_size for path in NOTEBOOKS) < 700_000
