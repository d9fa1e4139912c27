"""Values, Plot, Variables and watches show the numbers that they say they show."""

import re

import numpy as np
import pytest

from tests.support.models import floats, model
from tests.support.views import Headless, boxes_in, chain, loop, text_of, watches_in

SEQUENCE = """g (float[9] a, float[10] b) => (seq(float[?]) s) { s = SequenceConstruct(a, b) }"""


def showing(x, tab="values", **options):
    shape = ",".join(map(str, x.shape))
    kind = "float" if x.dtype == np.float32 else x.dtype.name
    text = f"g ({kind}[{shape}] x) => ({kind}[{shape}] y) {{ y = Identity(x) }}"
    page = Headless(model(text), {"x": x}, **options)
    page.do("goto", step=0)
    page.do("tab", name=tab)
    return page


def counting(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def chosen(page):
    return text_of(re.search('class="os-chosen">(.*?)</code>', page.view.panel["html"])[1])


def table(page):
    rows = re.findall("<tr.*?</tr>", page.view.panel["html"])
    return [[text_of(cell) for cell in re.findall("<t[hd][ >].*?</t[hd]>", row)] for row in rows]


@pytest.mark.parametrize("tab", ["values", "plot"])
def test_a_box_holds_the_index_that_is_shown_whatever_was_typed(tab):
    x = counting(5, 2, 3)
    page = showing(x, tab)
    for typed, shown in (("-1", 4), ("99", 4), ("99", 4), ("-2", 3), ("-9", 0), ("1.5", 0), ("", 0)):
        assert "panel" in page.do("index", axis=0, text=typed)  # or the page would keep what was typed
        assert boxes_in(page)[0] == shown
        assert (f"in place of {typed}." in page.panel) == (typed in ("99", "-9")) or typed == "1.5"
        if tab == "values":
            assert table(page)[1][1] == str(6 * shown)
        else:
            assert page.figure["data"][0]["zmin"] == 6 * shown


def test_only_whole_columns_are_sent_and_every_one_can_be_reached():
    x = (counting(3, 40) - 50.5) * 1.2345e-7
    page = showing(x)
    for letters in (40, 100):
        page.do("room", letters=letters, rows=12)
        width = sum(max(map(len, column)) + 2 for column in zip(*table(page), strict=True))
        assert letters - 12 < width <= letters
    page.do("index", axis=1, text="-1")
    assert table(page)[0][-1] == "39" and table(page)[-1][-1] == f"{x[2, 39]:.4g}"


@pytest.mark.parametrize("shape", [(1000,), (1, 1, 1000), (1000, 1), (1, 1000, 1, 1)])
def test_a_long_vector_fills_the_tab_and_opens_as_a_line(shape):
    page = showing(counting(*shape))
    page.do("room", letters=60, rows=20)
    page.do("index", axis=shape.index(1000), text="503")
    head, *rows = table(page)
    assert head == ["", *(f"+{at}" for at in range(10))] and len(rows) == 20
    assert rows[0] == ["500", *map(str, range(500, 510))] and chosen(page).endswith("= 503.0")
    page.do("tab", name="plot")
    assert page.figure["data"][0]["y"] == list(range(1000))


def test_stereo_opens_as_a_line_and_a_matrix_as_a_heatmap():
    kinds = [showing(floats(1, rows, 300), "plot").figure["data"][0]["type"] for rows in (2, 80)]
    assert kinds == ["scatter", "heatmap"]


@pytest.mark.parametrize("tab", ["values", "plot"])
@pytest.mark.parametrize("beside", [False, True])
def test_a_value_opens_on_its_first_nan_and_jumps(tab, beside):
    x = np.ones((4, 30, 20), np.float32)
    x[0, 1, 1], x[2, 17, 9], x[3, 0, 5], x[1, 29, 19], x[3, 3, 3] = np.inf, np.nan, np.nan, -7, 8
    page = showing(x, tab, **({"reference": {"y": np.ones_like(x)}} if beside else {}))
    assert chosen(page) == "[2,17,9] = nan" and boxes_in(page)[0] == 2
    assert ("Largest difference" in page.panel) == beside
    for to, found in (
        ("nan", "[3,0,5] = nan"),
        ("nan", "[2,17,9] = nan"),
        ("inf", "[0,1,1] = inf"),
        ("lowest", "[1,29,19] = -7.0"),
        ("highest", "[3,3,3] = 8.0"),
    ):
        page.do("jump", to=to)
        assert chosen(page) == found
    if tab == "plot":
        rings = [(shape["yanchor"], shape["xanchor"]) for shape in page.figure["layout"]["shapes"]]
        assert rings == [(3, 3)] * (3 if beside else 1)


def test_integers_stay_whole_in_a_plot():
    page = showing(np.array([101, 30522, 7]), "plot")
    assert page.figure["data"][0]["yhoverformat"] == "d"
    page = showing(np.array([1, 2**62 + 1]), "plot")
    assert page.figure["data"][0]["text"] == ["1", "4611686018427387905"]


def test_a_sequence_has_its_own_range_and_is_searched_through():
    b = counting(10) + 100
    b[4] = np.nan
    page = Headless(model(SEQUENCE), {"a": counting(9), "b": b})
    page.do("goto", step=0)
    page.do("tab", name="values")
    assert "all items: 0 to 109, 1 NaN" in page.panel and "item 1: float32[10] 100 to 109" in page.panel
    assert boxes_in(page) == {-1: 1, 0: 4}
    page.do("jump", to="lowest")
    assert boxes_in(page) == {-1: 0, 0: 0} and "item 0: float32[9] 0 to 8, mean 4," in page.panel
    page.do("index", axis=-1, text="7")
    assert boxes_in(page)[-1] == 1 and "The items run from 0 to 1" in page.panel
    page.do("watch", element=True)
    assert watches_in(page) == [["s[1][4]", "= nan"]]


@pytest.mark.parametrize("tab", ["values", "plot"])
def test_a_value_that_the_cursor_does_not_have_says_so(tab):
    page = Headless(*loop(4))
    made = [step for step in page.dbg.trace.steps if step.op == "Relu"]
    page.do("goto", step=made[1].index)
    page.do("tab", name=tab)
    assert "iteration 1" in page.panel and "cursor" not in page.panel
    page.view._state.value = made[3].outputs[0]  # as a box of the Cause view may stand for it
    page.do("tab", name=tab)
    assert f"iteration 3. Ahead of the cursor: it is made at step {made[3].index}." in page.panel
    assert "The cursor is in iteration 1." in page.panel
    page.do("go_to_value")
    assert page.dbg.current is made[3] and "cursor" not in page.panel
    page.do("goto", step=made[0].index - 1)
    page.do("reveal", node=made[0].spec.id)
    page.do("tab", name=tab)
    assert "Ahead of the cursor" in page.panel and "is in iteration" not in page.panel


def test_variables_has_rows_after_paging_and_moving_back():
    page = Headless(*chain(100))
    page.do("tab", name="variables")
    page.do("variables", text="", page=2)
    page.do("goto", step=2)
    assert re.findall(r"v\d+", page.panel) == ["v3", "v2", "v1", "v0"] and "Later" not in page.panel


def test_a_watch_keeps_its_indices_through_iterations_and_edits():
    source, feeds = loop(3)
    page = Headless(source, feeds | {"x": np.float32([[5, 7]])})
    made = [step.index for step in page.dbg.trace.steps if step.op == "Relu"]
    page.do("goto", step=made[1])
    page.do("tab", name="values")
    page.do("place", at=[2, 1], corner=[0, 0])
    page.do("watch", element=True)
    page.do("watch", element=True)
    page.do("tab", name="variables")
    page.do("watch", value="x")
    assert watches_in(page) == [["v1[2,1]", "= 7.0", "iteration 1"], ["x", "float32[1,2] = [5, 7]"]]
    for step, shown in (
        (-1, ["not made"]),
        (made[0], ["is outside float32[2,2]", "iteration 0"]),
        (made[2], ["= 7.0", "iteration 2"]),
    ):
        page.do("goto", step=step)
        assert watches_in(page)[0][1:] == shown
    page.do("set_value", name="x", text="[[5, 9]]")
    page.do("goto", step=made[2])
    assert watches_in(page)[0] == ["v1[2,1]", "= 9.0", "iteration 2"]
    page.do("open_watch", label="v1[2,1]", at=0)
    assert chosen(page) == "[2,1] = 9.0"
    for _ in range(2):  # The second click comes from a page that is out of date.
        page.do("remove_watch", label="v1[2,1]", at=0)
    assert watches_in(page) == [["x", "float32[1,2] = [5, 9]"]]


def test_a_watch_follows_an_edit_of_its_own_value():
    page = Headless(*chain(3))
    page.do("tab", name="variables")
    page.do("watch", value="v2")
    page.do("set_value", name="v2", text="[3, 4]")
    page.do("goto", step=len(page.dbg.trace.steps) - 1)
    assert watches_in(page) == [["v2", "float32[2] = [3, 4]"]]
