"""What the widget and the static pages show of a reference."""

import base64
import re
from dataclasses import replace

import numpy as np
import pytest

from onnxscope.render import grid
from onnxscope.render.pairs import Pairs
from tests.support.models import floats, model
from tests.support.views import HOSTILE, Headless, text_of

NEGATION = "g (float[R,C] x) => (float[R,C] y) { r = Relu(x)\n y = Neg(r) }"


@pytest.fixture
def nets():
    return pytest.importorskip("tests.support.references")


def marks(svg):
    """The agreement on each box that has one, by the box's title."""
    boxes = re.findall(r'class="os-box.*?<title>(.*?)</title>(.*?)class="os-slot"', svg, flags=re.DOTALL)
    found = {title: re.search(r"data-agreement=.*?<text.*?>(.*?)<", rest) for title, rest in boxes}
    return {title: mark[1] for title, mark in found.items() if mark}


def rows(page):
    lines = re.findall("<tr.*?</tr>", page.view.panel["html"].replace("<wbr>", ""))
    return [re.findall("<t[hd][^>]*>(.*?)<", line) for line in lines]


def traces(page):
    return {trace["name"]: trace for trace in page.figure["data"]}


def cells(trace):
    z = trace["z"]
    if isinstance(z, dict):  # Plotly 6 packs an array.
        return np.frombuffer(base64.b64decode(z["bdata"]), z["dtype"]).reshape(
            *map(int, z["shape"].split(","))
        )
    return np.array(z)


def test_the_graph_shows_where_agreement_ends_and_nothing_without_a_pair(nets):
    page = Headless(nets.wrong_factor(), nets.feeds(), reference=nets.Net())
    assert page.dbg.current.node == "M"
    after = {"Mul M": "≠ differs", "Sin S": "≠ differs", "Exp Y": "≠ differs"}
    assert marks(page.view.scene["svg"]) == {"Sub B": "= agrees", **after}
    everything = {"Abs A": "= agrees", "Sub B": "= agrees", **after}
    for view in ("modules", "all"):
        page.do("view", name=view)
        assert marks(page.view.scene["svg"]) == everything
    assert "Differs from PyTorch's mul in scale: a relative error of 0.33" in page.panel
    page.do("goto", step=1)
    for tab in ("node", "values", "plot"):
        page.do("tab", name=tab)
        assert "Not compared: no tensor of PyTorch was matched with this value." in page.panel


def test_a_folded_box_counts_its_pairs(nets):
    file = nets.wrong_factor()
    for node in file.graph.node:
        node.name = f"/{'front' if node.name in 'ANBM' else 'back'}/{node.name}"
    page = Headless(file, nets.feeds(), reference=nets.Net())
    page.do("view", name="modules")
    picture = page.view._state.picture
    picture.folds.opened.clear()
    picture.show("modules")
    assert list(marks(picture.svg()).values()) == ["2 = · 1 ≠", "≠ 2 differ"]


def test_static_pages_have_the_marks(nets, tmp_path):
    page = Headless(nets.wrong_factor(), nets.feeds(), reference=nets.Net())
    page.dbg.to_html(tmp_path / "page.html")
    for markup in ((tmp_path / "page.html").read_text(), page.dbg.snapshot().svg):
        assert marks(markup)["Sub B"] == "= agrees" and marks(markup)["Mul M"] == "≠ differs"
        assert "no mark: not compared" in markup


def test_the_cause_has_all_of_the_files_nodes_at_the_origin(nets):
    file = nets.file_with("p = Mul(b, two)\n q = Mul(b, b)\n m = Add(p, q)\n s = Sin(m)")
    page = Headless(file, nets.feeds(), reference=nets.Net())
    scene = page.view._state.picture.scene
    edges = {edge.source.subtitle + edge.target.subtitle for edge in scene.edges}
    assert edges == {"BP", "BQ", "PM", "QM", "MS", "SY"}


def test_a_value_before_work_that_is_left_out_is_not_accused(nets):
    page = Headless(nets.left_out(), nets.feeds(), reference=nets.Net())
    assert page.dbg.current.node == "B"
    svg = page.view.scene["svg"]
    assert "◆ gap after this" in svg and "◆ origin" not in svg
    assert marks(svg) == {"Sin S": "≠ differs", "Exp Y": "≠ differs"}
    assert (
        "Right in itself, but the file goes on with it where PyTorch first computes mul in scale"
        in page.panel
    )
    page.do("tab", name="timeline")
    assert traces(page)["gap"]["x"] == [2] and traces(page)["differs"]["x"] == [3, 4]


def test_a_modules_name_stays_text_and_whole(nets):
    name = "a; " + HOSTILE.replace(".", "")
    page = Headless(nets.wrong_factor(), nets.feeds(), reference=nets.Net(name))
    assert text_of(re.search("<b>(.*?)</b>", page.view.banner)[1]).endswith("and its result does not.")
    for tab in ("node", "values", "timeline"):
        page.do("tab", name=tab)
        assert "<img" not in page.view.banner + page.view.scene["svg"] + page.view.panel["html"]
    assert "&lt;img" in traces(page)["differs"]["text"][0] and "<img" not in str(page.figure)


def test_the_timeline_opens_on_the_error_and_has_a_row_for_zero(nets):
    page = Headless(nets.wrong_factor(), nets.feeds(), reference=nets.Net())
    page.do("tab", name="timeline")
    drawn, axis = traces(page), page.figure["layout"]["yaxis"]
    assert axis["type"] == "log" and drawn["allowed"]["y"] == [1e-4, 1e-4]
    assert (
        drawn["agrees"]["x"] == [0, 2] and drawn["differs"]["x"] == [3, 4, 5] and drawn["origin"]["x"] == [3]
    )
    assert drawn["differs"]["y"][0] == pytest.approx(1 / 3)
    assert drawn["agrees"]["y"] == [axis["tickvals"][axis["ticktext"].index("0")]] * 2
    page.do("measure", name="size")
    assert "size" in traces(page)


def test_a_healthy_run_has_marks_and_no_origin(nets):
    page = Headless(nets.right(), nets.feeds(), reference=nets.Net())
    assert list(marks(page.view.scene["svg"]).values()) == ["= agrees"] * 5
    page.do("tab", name="timeline")
    assert set(traces(page)) == {"allowed", "agrees"}


def test_large_tensors_are_cut_down_and_keep_their_one_difference():
    x = np.ones((900, 700), np.float32)
    expected = -x
    expected[601, 333] = 4
    page = Headless(model(NEGATION), {"x": x}, reference={"y": expected})
    page.do("tab", name="values")
    assert ["[601,333]", "4", "-1", "-5"] in rows(page) and len(rows(page)) == 13
    page.do("index", axis=1, text="0")
    assert ["[601,0]", "-1", "-1", "0"] in rows(page)
    page.do("tab", name="plot")
    theirs, ours, difference = page.figure["data"]
    assert cells(theirs).max() == 4 and cells(ours).max() == -1 and cells(difference).min() == -5
    assert max(cells(ours).shape) <= 160 and (ours["zmin"], ours["zmax"]) == (-1, 4)
    for kind in ("line", "histogram"):
        page.do("plot", name=kind)
        assert len(page.figure["data"]) == 3 and len(page.view.figure["json"]) < 100_000
    page.do("both", on=False)
    assert len(page.figure["data"]) == 1


def test_an_output_of_another_shape_has_no_difference_and_an_infinite_error():
    page = Headless(model(NEGATION), {"x": floats(2, 3)}, reference={"y": floats(2, 2) + 10})
    page.do("tab", name="values")
    assert "Its shape is [2,3], and in the reference [2,2]" in page.panel
    assert ["[1,1]", "14"] in rows(page) and ["[1,2]", "-6"] in rows(page)
    page.do("tab", name="plot")
    assert [cells(trace).shape for trace in page.figure["data"]] == [(2, 2), (2, 3)]
    page.do("tab", name="timeline")
    axis = page.figure["layout"]["yaxis"]
    assert traces(page)["differs"]["y"] == [axis["tickvals"][axis["ticktext"].index("∞")]]
    assert "Only the outputs" in page.panel


@pytest.mark.parametrize(
    ("kind", "ours", "theirs", "row"),
    [
        ("float[2]", np.float32([np.inf, 1]), np.float32([np.inf, np.nan]), ["[1]", "nan", "1", "nan"]),
        ("float", np.array(2, np.float32), np.array(3, np.float32), ["[]", "3", "2", "-1"]),
        ("uint8[2]", np.uint8([1, 2]), np.uint8([1, 5]), ["[1]", "5", "2", "-3"]),
        ("bool[2]", np.array([True, False]), np.array([True, True]), ["[1]", "True", "False", "-1"]),
        (
            "string[1]",
            np.array(["a"], object),
            np.array(["<b>"], object),
            ["[0]", "&lt;b&gt;", "a", "differs"],
        ),
    ],
)
def test_all_kinds_of_tensor_stand_side_by_side(kind, ours, theirs, row):
    page = Headless(
        model(f"g ({kind} x) => ({kind} y) {{ y = Identity(x) }}"), {"x": ours}, reference={"y": theirs}
    )
    page.do("tab", name="values")
    assert rows(page)[-1] == row
    page.do("tab", name="plot")
    page.do("plot", name="line")
    assert page.view.panel["plot"] == (ours.size > 1)


def test_a_tensor_beyond_the_memory_is_said_not_to_be_kept(nets):
    page = Headless(nets.right(), nets.feeds(100, 100), reference=nets.Net(), memory=200_000)
    page.do("goto", step=4)
    for tab in ("values", "plot"):
        page.do("tab", name=tab)
        assert "The tensor of PyTorch was not kept. Raise memory=" in page.panel
        assert "difference" not in page.panel
    assert len(page.figure["data"]) == 1


def test_an_output_that_differs_only_in_the_plain_run_says_so():
    agreement = Headless(
        model(NEGATION), {"x": floats(2, 3)}, reference={"y": floats(2, 3)}
    ).report.evidence.agreement
    pairs = Pairs(replace(agreement, stepping_agrees=True), None)
    said = text_of(grid.remark(pairs, agreement.outputs[0].value, True))
    assert "in a plain run" in said and "node by node, and those do agree" in said


def test_without_a_reference_nothing_is_said_of_one():
    page = Headless(model(NEGATION), {"x": floats(2, 3)})
    assert (
        not marks(page.view.scene["svg"]) and not page.view.scene["legend"] and "compared" not in page.panel
    )
    page.do("tab", name="timeline")
    assert page.panel == "SizeRangeTime"


def test_a_flip_is_explained_in_the_banner_of_a_healthy_run(nets):
    page = Headless(nets.last_of_a_tie(), {"x": np.float32([[1, 2, 2], [5, 4, 3]])}, reference=nets.Choice())
    assert page.report.verdict == "healthy" and "a tie or a near tie" in text_of(page.view.banner)
    assert marks(page.view.scene["svg"]) == {"Mul M": "= agrees", "ArgMax Y": "≠ differs"}
