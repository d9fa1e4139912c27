"""The search field finds nodes, inputs and weights by several words."""

import pytest

from tests.support.models import floats, model
from tests.support.views import Headless, text_of


@pytest.fixture(scope="module")
def page():
    made = model("""g (float[2,3] input_ids) => (y) <float[3] bias = {7, 8, 9}, float[1] spare = {1}> {
        a = Add(input_ids, bias)
        b = Softmax(a)
        c = Softmax(b)
        d = Relu(c)
        y = Softmax(d)
    }""")
    names = ["/embed/Add", "/layer.13/Softmax", "/layer.1/Softmax_3", "/layer.3/Relu", "/layer.3/Softmax"]
    for node, name in zip(made.graph.node, names, strict=True):
        node.name = name
    page = Headless(made, {"input_ids": floats(2, 3)})
    yield page
    page.dbg.close()


def listed(page, query):
    page.do("search", text=query)
    return [text_of(row) for row in page.view.matches.split("</button>")[:-1]]


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("layer 3 softmax", "Softmax /layer.3/Softmax [2,3]"),
        ("softmax layer 13", "Softmax /layer.13/Softmax [2,3]"),
        ("layer 1 softmax", "Softmax /layer.1/Softmax_3 [2,3]"),
        ("INPUT_IDS", "input input_ids [2,3]"),
        ("bias", "weight bias [3]"),
        ("weight 1", "weight spare [1]"),
    ],
)
def test_the_best_match_is_first(page, query, first):
    assert listed(page, query)[0] == first


def test_a_number_is_not_part_of_a_longer_one(page):
    assert listed(page, "layer 1") == ["Softmax /layer.1/Softmax_3 [2,3]"]


def test_an_input_is_selected_and_a_weight_shows_its_numbers(page):
    page.do("search", text="input_ids", go=True)
    assert page.view.cursor["selected"] and "input_ids" in page.panel
    page.do("reveal_value", name="bias", owner=None, body="")
    assert page.view.cursor["selected"] == page.box("/embed/Add")
    assert page.view.panel["tab"] == "values" and "[7, 8, 9]" in page.panel
    page.do("search", text="spare", go=True)
    assert "No node reads the weight spare." in page.view.cursor["notice"]


def test_enter_goes_round_the_matches(page):
    seen = []
    for _ in range(3):
        page.do("search", text="layer.3", go=True)
        seen.append(page.view.cursor["selected"])
    assert seen == [page.box(name) for name in ("/layer.3/Relu", "/layer.3/Softmax", "/layer.3/Relu")]
