"""The source view: which text it shows, the shape on each line, and the moves and breakpoints by line."""

import importlib.util
import os
import re
import sys
import warnings

import numpy as np
import onnx
import pytest

import onnxscope
from onnxscope import OnnxscopeError, pitfalls
from onnxscope.api.texts import found_texts
from onnxscope.base.limits import Limits
from onnxscope.model.lines import Program
from onnxscope.model.listing import listings
from onnxscope.model.load import load
from onnxscope.render.markup import breakable
from tests.support.models import floats, model
from tests.support.sourced import CODE, net, note_as_dynamo, note_as_tracing
from tests.support.views import Headless, chain, source_rows, text_of

FILE = "/home/somebody/net.py"
either = pytest.mark.parametrize("note", [note_as_dynamo, note_as_tracing])


def opened(note, folder, code=CODE, name="net.py", **options):
    (folder / name).write_text(code)
    return Headless(*net(note), source=folder / name, tries=False, **options)


def shapes(page):
    return {number: shape for number, (_, shape, _) in source_rows(page).items() if shape}


def said(page, part):
    return text_of(page.view.source[part])


def test_a_look_at_a_later_line_leaves_a_loop_in_the_cursors_pass(tmp_path):
    page = opened(note_as_dynamo, tmp_path)
    page.dbg.goto(5)  # the first Relu
    page.do("source_line", file=FILE, line=15)
    assert shapes(page) == {11: "12", 13: "11", 14: "11"}
    assert re.findall(r'data-line="(\d+)"[^>]*data-cursor', page.view.source["rows"]) == ["14"]
    page.do("source_line", file=FILE, line=13)
    assert page.view._state.node.outputs[0] == "c0"


def test_a_long_line_breaks_between_names_and_stays_text():
    assert breakable("a.b(<c>).d() + 1.5") == "a<wbr/>.b(<wbr/>&lt;c&gt;)<wbr/>.d() + 1.5"


@either
def test_each_line_shows_the_shape_of_its_call_and_its_pass(note, tmp_path):
    page = opened(note, tmp_path, run=False)
    assert [code for code, _, _ in source_rows(page).values()][-2] == "x = x.relu()  "
    assert "# <b>" in said(page, "rows") and "<b>" not in page.view.source["rows"] and shapes(page) == {}
    walked = []
    for _ in range(9):
        page.do("step_line")
        walked.append((said(page, "stack").removeprefix("net.py forward"), shapes(page)))
    assert walked == [
        (" › blocks.0 › act", {4: "3"}),
        (" › blocks.0", {4: "3", 5: "6"}),
        (" › blocks.1 › act", {4: "6"}),
        (" › blocks.1", {4: "6", 5: "12"}),
        ("", {11: "12", 13: "11"}),
        ("", {11: "12", 13: "11", 14: "11"}),
        ("", {11: "12", 13: "10"}),
        ("", {11: "12", 13: "10", 14: "10"}),
        (" › head", {11: "12", 13: "10", 14: "10", 15: "10"}),
    ]


@either
def test_next_line_stays_in_its_function_and_a_breakpoint_shows_its_own(note, tmp_path):
    page = opened(note, tmp_path, run=False)
    page.do("next_line")
    assert shapes(page) == {11: "6"} and ">1/2<" in page.view.source["rows"]
    page.do("source_break", file=FILE, line=4)
    page.do("next_line")
    assert shapes(page) == {4: "6"} and list(source_rows(page)) == [2, 4, 5]
    page.do("source_frame", depth=0)
    assert shapes(page) == {11: "…"}
    page.do("source_frame", depth=1)
    page.do("next_line")
    assert shapes(page) == {4: "6", 5: "12"}
    page.do("next_line")
    assert shapes(page) == {11: "12"} and page.dbg.current.index == 3
    page.do("last_line")
    assert shapes(page) == {11: "6"}
    page.do("source_break", file=FILE, line=4)
    page.do("source_break", file=FILE, line=11)
    page.do("move", name="run")
    assert shapes(page) == {11: "12"} and "the line net.py:11" in page.view.cursor["crumbs"]


def test_a_line_leads_to_its_nodes_and_a_node_to_its_line(tmp_path):
    page = opened(note_as_tracing, tmp_path)
    page.do("source_line", file=FILE, line=11)
    assert "/blocks.1/b1" in page.panel and page.view.source["line"] == 11
    assert set(page.view.source["boxes"]) == {page.box("/blocks.1/act/a1"), page.box("/blocks.1/b1")}
    assert said(page, "foot") == "Line 11: TanhConcat" and page.dbg.current.node == "/head/y"
    page.do("select", box=page.box("/c0"))
    assert page.view.source["line"] == 13 and page.view.source["boxes"] == []
    assert shapes(page) == {11: "12", 13: "11", 14: "11", 15: "10"}


def test_python_breaks_on_a_line_and_steps_by_line():
    dbg = onnxscope.debug(*net(note_as_tracing), run=False, tries=False)
    assert repr(dbg.break_on(line=11)) == "<Breakpoint on the line net.py:11>"
    dbg.break_on(line="somebody/net.py:13", when=lambda step: step.outputs[0].shape == (10,))
    assert [dbg.run().outputs[0].name for _ in range(4)] == ["b0", "b1", "c1", "y"]
    dbg.set_value("x", np.ones(5, np.float32))
    dbg.goto(None)
    assert dbg.run().outputs[0].shape == (10,) and dbg.step_line().node == "/blocks.1/act/a1"
    mistakes = {12: "No node comes from net.py:12.*11, 13", "other.py:4": "no file other.py", "x": "a number"}
    for line, message in mistakes.items():
        with pytest.raises(OnnxscopeError, match=message):
            dbg.break_on(line=line)
    with pytest.raises(OnnxscopeError, match="verbose=True"):
        onnxscope.debug(*chain(2), tries=False).break_on(line=1)


def test_the_sliders_move_the_shapes_and_light_the_line():
    pitfall = pitfalls.load("short-input")
    page = Headless(pitfall.model, pitfall.good_inputs, tries=False)
    recorded = shapes(page)
    page.do("tab", name="sizes")
    name = next(name for name, size in page.view.sliders["point"].items() if size > 8)
    page.do("slide", sizes={name: pitfall.inputs["wave"].shape[-1]})
    rows = source_rows(page)
    assert rows[17][1] == "1×8×6" != recorded[17] and rows[18][1:] == ("1×8×0", "◆ would become 0")
    assert rows[20][1] == "not reached"
    page.do("end_forecast")
    assert shapes(page) == recorded


def test_the_line_where_the_zero_is_born_is_lit_in_its_iteration_only():
    pitfall = pitfalls.load("late-iteration")
    page = Headless(pitfall.model, pitfall.inputs, tries=False)
    assert source_rows(page)[16][1:] == ("1×1×0", "◆ zero is born")
    page.do("iteration", text="1")
    assert source_rows(page)[16][1:] == ("1×1×16", "")


@pytest.mark.parametrize("name", pitfalls.names())
def test_each_pitfall_comes_with_its_source(name):
    pitfall = pitfalls.load(name)
    for path, code in ((pitfall.model, pitfall.source), (pitfall.fixed_model, pitfall.fixed_source)):
        loaded = load(onnx.load(path), Limits())
        (listing,) = listings(Program(loaded), found_texts(loaded, None)).values()
        assert listing.text.content == code
    for path in pitfall.model.parent.glob("exercise.onnx"):
        assert found_texts(load(path, Limits()), None) == []


@either
def test_a_path_in_the_model_is_never_opened(note, tmp_path):
    (tmp_path / "net.py").write_text(CODE)
    page = Headless(*net(note, str(tmp_path / "net.py")), tries=False)
    assert page.view.source["open"] == (note is note_as_dynamo)
    if not page.view.source["open"]:
        page.do("source")
    assert list(source_rows(page)) == [11, 13, 14, 15] and shapes(page)[15] == "10"
    assert source_rows(page)[15][0] == ("return self.head(x)" if note is note_as_dynamo else "Neg")
    assert "source=" in said(page, "foot")


def test_without_lines_it_takes_no_room_and_says_how_to_export():
    page = Headless(*chain(2), tries=False)
    for command in ("source", "next_line"):
        page.do(command)
        assert not page.view.source["open"] and "verbose=True" in page.view.cursor["notice"]


CHANGES = {
    "a line above": "import os\n" + CODE,
    "a line less": CODE.replace('        """Twice as long."""\n', ""),
    "a line inside": CODE.replace("        return self.head", "        x = x + 1\n        return self.head"),
    "swapped": CODE.replace("y = self.act(x)", "x = torch.cat([x, x])").replace(
        "torch.cat([y, y])", "self.act(x)"
    ),
    "renamed": CODE.replace("forward", "run"),
    "broken": CODE.replace("block(x)", "block(x"),
}


@either
@pytest.mark.parametrize("change", CHANGES)
def test_a_file_that_has_changed_gets_no_shapes(note, change, tmp_path):
    if (note, change) == (note_as_dynamo, "renamed"):  # Each line that it quotes is still in its place.
        assert "def run" in said(opened(note, tmp_path, CHANGES[change]), "rows")
        return
    page = opened(note, tmp_path, CHANGES[change])
    assert "net.py has changed since the export" in said(page, "foot")
    assert list(source_rows(page)) == [11, 13, 14, 15]


MERGED = """\
def forward(x):
    a = x.sin().transpose(0, 1).contiguous()
    b = heads(a)
    c = b.transpose(0, 1) + a.view(1)
    d = heads(c)
    return d.split(1)
def heads(x):
    x = x.cos()
    return x.permute(1, 0)
"""


def test_a_shape_says_if_the_last_operation_of_its_line_is_in_another_node(tmp_path):
    made = model("""g (float[2,3] x) => (float[?,?] y, float[?,?] z) {
        a = Sin(x)  b = Cos(a)  c = Add(b, a)  d = Neg(c)  t = Transpose(d)
        y, z = Split<num_outputs=2>(t)
    }""")
    for node, lines in zip(made.graph.node, ([2], [3, 8], [4], [5], [6]), strict=False):
        note_as_dynamo(node, FILE, lines, code=MERGED)
    made.graph.node[4].metadata_props.add(key="pkg.onnxscript.rewriter.rule_name", value="TransposeTranspose")
    (tmp_path / "net.py").write_text(MERGED)
    page = Headless(made, {"x": floats(2, 3)}, source=tmp_path / "net.py", tries=False)
    assert shapes(page) == {
        2: "2×3 before .transpose",
        3: "2×3 before .permute",
        4: "2×3",
        5: "2×3 › Transpose",
        6: "3×2 › Split",
    }


def test_a_line_may_make_a_sequence_in_a_notebooks_cell():
    made = model(
        "g (float[2] x) => (float[4] y) { s = SequenceConstruct(x, x) y = ConcatFromSequence<axis=0>(s) }"
    )
    for number, node in enumerate(made.graph.node, 1):
        note_as_dynamo(node, "<ipython-input-3-ab>", [number], code="s = [x, x]\nreturn torch.cat(s)")
    assert shapes(Headless(made, {"x": floats(2)}, tries=False)) == {1: "sequence of 2", 2: "4"}


def test_a_file_of_another_name_counts_only_if_its_lines_are_quoted(tmp_path):
    assert 9 in source_rows(opened(note_as_dynamo, tmp_path, name="copy.py"))
    page = opened(note_as_tracing, tmp_path, name="copy.py")
    assert 9 not in source_rows(page) and "none of the files that the model names: net.py" in said(
        page, "foot"
    )


def test_a_source_that_cannot_be_read_is_refused(tmp_path):
    (tmp_path / "binary.py").write_bytes(b"\xff\xfe\x00")
    for source in (tmp_path / "missing.py", tmp_path, tmp_path / "binary.py", 3):
        with pytest.raises(OnnxscopeError, match=r"no file|not Python|source= takes"):
            onnxscope.debug(*chain(2), source=source)


REAL = """\
import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv1d(2, 2, 3), nn.BatchNorm1d(2)

    def forward(self, x):
        y = self.conv(x)
        y = self.norm(y)
        return torch.cat(
            [y.relu(), y.tanh()],
            dim=2,
        )


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([Block(), Block()])

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x.flatten(1)
"""


@pytest.mark.parametrize("dynamo", [False, True])
def test_the_reference_module_brings_its_source(dynamo, tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    (tmp_path / "real_net.py").write_text(REAL)
    spec = importlib.util.spec_from_file_location("real_net", tmp_path / "real_net.py")
    monkeypatch.setitem(sys.modules, "real_net", code := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(code)
    module, x, path = code.Net().eval(), torch.ones(1, 2, 10), tmp_path / "net.onnx"
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, (x,), os.fspath(path), dynamo=dynamo, verbose=not dynamo)
    page = Headless(path, [x.numpy()], reference=module, run=False, tries=False)
    page.dbg.break_on(line=13)
    page.do("move", name="run")
    page.do("move", name="run")
    assert said(page, "stack") == "real_net.py forward › blocks.1" and list(source_rows(page)) == [
        *range(10, 17)
    ]
    fused = 12 if dynamo else 11  # the one line that the Conv with its BatchNorm is given
    assert shapes(page) == {fused: "1×2×14", 13: "1×2×28", 14: "1×2×14, 1×2×14"}
