"""Colab shows a custom widget only if the bundle's metadata names its manager."""

import sys
import threading
from types import SimpleNamespace

import IPython.core.display_functions
import pytest

import onnxscope
from onnxscope.checking.examination import Examination
from onnxscope.widgets import outputs
from tests.support.models import floats, model

WIDGET = "application/vnd.jupyter.widget-view+json"
RELU = model("g (float[2] x) => (y) { y = Relu(x) }")
COLAB = SimpleNamespace(
    enable_custom_widget_manager=lambda: None, _widgets=SimpleNamespace(_installed_url="manager.js")
)


def manager(metadata):
    return metadata[WIDGET]["colab"]["custom_widget_manager"]["url"]


@pytest.fixture
def sent(monkeypatch):
    """The data and the metadata of each output and of each update, in Colab."""
    messages = []

    def display(data, metadata=None, **_):
        messages.append((data, metadata))

    monkeypatch.setitem(sys.modules, "google.colab.output", COLAB)
    for module in (IPython.core.display_functions, outputs):
        monkeypatch.setattr(module, "display", display)
    return messages


def test_the_debugger_sends_the_metadata_that_colab_needs(monkeypatch):
    with onnxscope.debug(RELU, floats(2)) as dbg:
        assert WIDGET in dbg._repr_mimebundle_()
        monkeypatch.setitem(sys.modules, "google.colab.output", COLAB)
        data, metadata = dbg._repr_mimebundle_()
    assert WIDGET in data and manager(metadata) == "manager.js"


def test_the_update_with_a_late_report_keeps_it(sent, monkeypatch):
    may_report, advance = threading.Event(), Examination.advance
    monkeypatch.setattr(Examination, "advance", lambda *given: may_report.wait() and advance(*given))
    monkeypatch.setattr("onnxscope.api.debugger._WORTH_WAITING", 0)
    with onnxscope.debug(RELU, floats(2)) as dbg:
        dbg._ipython_display_()
        may_report.set()
        assert dbg.report.verdict == "healthy"
        dbg.widget.repaint()
    assert ["No verdict" in data["text/plain"] for data, _ in sent] == [True, False]
    assert [manager(metadata) for _, metadata in sent] == ["manager.js"] * 2


def test_the_form_and_netron_send_it_too(sent):
    onnxscope.upload()._ipython_display_()
    with onnxscope.debug(RELU, floats(2)) as dbg:
        dbg.netron()._ipython_display_()
    assert [manager(metadata) for data, metadata in sent if WIDGET in data] == ["manager.js"] * 2
