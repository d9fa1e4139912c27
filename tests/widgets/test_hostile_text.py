"""Markup and terminal escapes in a model stay text, wherever they are shown."""

import json
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from onnxscope.comparing import plots
from tests.support.views import HOSTILE, Headless, hostile

SPELLED = HOSTILE.replace("\x1b", "\\x1b")


class Parsed(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(markup)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.text += data


def assert_inert(markup, scripts=0):
    parsed = Parsed(markup)
    assert "img" not in parsed.tags and parsed.tags.count("script") == scripts
    assert "onerror" not in parsed.attributes and "\x1b" not in markup
    return parsed.text


@pytest.fixture(scope="module")
def page():
    return Headless(*hostile())


@pytest.mark.parametrize("tab", ["node", "values", "plot", "variables", "findings"])
def test_in_each_tab(page, tab):
    page.do("tab", name=tab)
    assert "<img" in assert_inert(page.view.panel["html"])


def test_in_the_rest_of_the_widget(page):
    view = page.view
    page.do("search", text="img")
    page.do("tab", name="try")
    assert_inert(view.panel["html"])
    page.do("values", value=HOSTILE)  # there is none, and the notice says so
    for markup in (view.banner, view.matches, view.cursor["crumbs"], view.cursor["notice"]):
        assert "<img" in assert_inert(markup)
    for name in ("cause", "modules", "all"):
        page.do("view", name=name)
        assert SPELLED in assert_inert(view.scene["svg"])
    for node in range(3):  # their doc strings and source lines
        page.do("reveal", node=node)
        assert assert_inert(view.panel["html"]).count(SPELLED) >= 2


def test_in_plots(page):
    page.do("tab", name="timeline")
    figures = [
        page.view.figure["json"],
        plots.outcomes(HOSTILE, [(1, "fails", HOSTILE, HOSTILE)]).to_json(),
        plots.signal_to_noise([(1, HOSTILE, 3.0, 0.1, "value")]).to_json(),
    ]
    for figure in figures:
        written = json.dumps(json.loads(figure)).replace("<br>", "")
        assert "&lt;img" in written
        assert "<" not in written and "%{" not in written and "u001b" not in written


def test_without_a_kernel(page, tmp_path):
    snapshot = page.dbg.snapshot()
    assert SPELLED in assert_inert(snapshot.svg)
    assert SPELLED in "".join(ElementTree.fromstring(snapshot.svg).itertext())
    assert "\x1b" not in repr(snapshot) + page.dbg._repr_mimebundle_()["text/plain"]
    assert SPELLED in assert_inert(page.dbg.to_html(tmp_path / "report.html").read_text(), scripts=1)
