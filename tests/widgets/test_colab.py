"""Colab shows a custom widget only if the bundle's metadata names its manager."""

import sys
from types import SimpleNamespace

import onnxscope
from tests.support.models import floats, model

WIDGET = "application/vnd.jupyter.widget-view+json"


def test_the_debugger_sends_the_metadata_that_colab_needs(monkeypatch):
    colab = SimpleNamespace(
        enable_custom_widget_manager=lambda: None, _widgets=SimpleNamespace(_installed_url="manager.js")
    )
    with onnxscope.debug(model("g (float[2] x) => (y) { y = Relu(x) }"), floats(2)) as dbg:
        assert WIDGET in dbg._repr_mimebundle_()
        monkeypatch.setitem(sys.modules, "google.colab.output", colab)
        data, metadata = dbg._repr_mimebundle_()
    assert WIDGET in data
    assert metadata[WIDGET]["colab"]["custom_widget_manager"]["url"] == "manager.js"
