"""A file whose nodes form no graph gets a report, a page and, where the edit is clear, a fix."""

import random

import numpy as np
import onnx
import pytest

import onnxscope
from onnxscope.base.limits import Limits
from onnxscope.model.load import load
from tests.support.models import floats, model, session

IF = """c = Constant<value = bool {1}>() y = If(c)
    <then_branch = t () => (float[n] r) { %s }, else_branch = e () => (float[n] s) { s = Neg(x) }>"""


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def graph(nodes):
    return model(f"g (float[n] x) => (float[n] y) {{ {nodes} }}")


@pytest.mark.parametrize(
    ("nodes", "message", "origin"),
    [
        ("a = Neg(y) y = Add(x, a)", "a cycle through Neg A and Add Y", "A"),
        ("y = Add(x, ghost)", "Add Y reads the value “ghost”, which no node", "Y"),
        ("z = Neg(x)", "The graph returns the value “y”", None),
        ("x = Neg(x) y = Abs(x)", "“x” is defined twice: as an input, and by Neg X", "X"),
        (IF % "r = Add(x, ghost)", "Add R reads the value “ghost”", "R"),
        (IF % "r = Neg(q) q = Neg(r)", "a cycle through Neg R and Neg Q", "R"),
        (IF % "q = Neg(x)", "The then_branch of If Y returns the value “r”", "Y"),
        ("[outer] q = Abs(x) " + IF % "q = Neg(x) r = Neg(q)", "twice: by Abs outer, and by Neg Q", "Q"),
    ],
)
def test_it_is_the_only_finding_and_the_page_opens(nodes, message, origin):
    with onnxscope.debug(graph(nodes), floats(3), tries=False) as debugger:
        (finding,) = debugger.report.findings
        debugger.to_html("page.html")
    assert (debugger.report.verdict, finding.rule) == ("fails", "broken-graph")
    assert message in finding.message
    assert (finding.origin and finding.origin.node) == origin


def mended(source, feeds):
    onnxscope.fix(source, feeds).save("mended.onnx", unverified=True)
    return session("mended.onnx").run(["y"], feeds)[0]


@pytest.mark.parametrize(
    ("nodes", "wanted"),
    [
        ("a = Neg(x) b = Add(a, a) [again] a = Add(b, x) y = Mul(a, b)", [2, 8, 18]),
        ("y = Neg(x) [again] y = Add(y, y)", [-2, -4, -6]),
        ("a = Neg(x) y = Add(lost, lost)", [-2, -4, -6]),
    ],
)
def test_the_mended_file_computes_what_the_nodes_say_in_their_order(nodes, wanted):
    assert mended(graph(nodes), {"x": floats(3)}).tolist() == wanted


def test_a_value_that_is_fed_is_declared_and_is_no_extra_feed():
    feeds = {"x": floats(3), "cut": floats(3)}
    (finding,) = onnxscope.check(graph("y = Add(x, cut)"), feeds).findings
    assert "declare cut as an input of the graph, float32[3]" in finding.help
    assert mended(graph("y = Add(x, cut)"), feeds).tolist() == [2, 4, 6]


def test_the_files_own_note_gives_the_type_and_no_fix_guesses_at_the_rest():
    source = graph("y = Add(x, cut)")
    source.graph.value_info.append(onnx.helper.make_tensor_value_info("cut", 1, ["n"]))
    (finding,) = onnxscope.check(source, floats(3)).findings
    assert "declare cut as an input, float32[n]" in finding.help
    assert finding.fix is None


def test_a_graph_without_outputs_is_given_its_loose_ends():
    source = graph("y = Neg(x)")
    del source.graph.output[:]
    assert mended(source, {"x": floats(2)}).tolist() == [-1, -2]


def test_random_wiring_has_a_flaw_exactly_if_the_runtime_refuses_it():
    rng = random.Random(0)
    for _ in range(150):
        made = rng.choices("abcy", k=3) if rng.random() < 0.3 else rng.sample("aby", 3)
        nodes = [f"[n{at}] {name} = Add(x, {rng.choice('xxab')})" for at, name in enumerate(made)]
        source = graph(" ".join(nodes))
        loaded = load(source, Limits())
        assert len(loaded.graph.nodes) == 3
        try:
            session(source).run(None, {"x": np.float32([1])})
        except Exception:
            assert loaded.flaws, nodes
        else:
            assert not loaded.flaws, nodes
