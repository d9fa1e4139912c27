"""What an earlier version offered still works, and what today's offers is in the manual.

tests/released holds that version's interface and some of the files that it wrote.
"""

import dataclasses
import functools
import importlib
import inspect
import json
import re
import subprocess
import sys
from importlib.resources import files
from pathlib import Path
from types import SimpleNamespace

import pytest

import onnxscope
from onnxscope.cli import cli
from onnxscope.diagnosis.rules import RULES
from onnxscope.engine.record import Options
from onnxscope.runtime.backend import RUNTIMES
from tests.support import interface

ROOT = Path(__file__).parents[1]
STORED = ROOT / "tests/released"
RELEASED = json.loads((STORED / "interface.json").read_text(encoding="utf-8"))
API, CLI = ((ROOT / "docs" / name).read_text(encoding="utf-8") for name in ("api.md", "cli.md"))
# Runs that fill the keys which have been added since.
NEWER_RUNS = [
    ["sizes", "pool-stack-flattens-height", "--require", "height=1..2", "--no-tries"],
]

pytestmark = pytest.mark.xdist_group("interface")  # so that the objects and the runs are made once
json_of = functools.cache(interface.json_of)


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    return interface.objects(tmp_path_factory.mktemp("interface"))


def test_every_name_and_member_stays(objects):
    assert set(RELEASED["members"]["onnxscope"]) - set(onnxscope.__all__) == {"load_ipython_extension"}
    members = [(kind, name) for kind, names in RELEASED["members"].items() for name in names]
    assert [f"{kind}.{name}" for kind, name in members if not hasattr(objects[kind], name)] == []


@pytest.mark.parametrize("function", RELEASED["signatures"])
def test_every_call_that_worked_means_the_same(function, objects):
    kind, name = function.split(".")
    old, new = RELEASED["signatures"][function], interface.parameters(getattr(objects[kind], name))
    positional = [each for each in old if each[1] == "positional_or_keyword"]
    assert new[: len(positional)] == positional
    assert [each for each in old if each not in new] == []
    added_without_default = [each for each in new if each not in old and len(each) < 3]
    assert added_without_default == []


def test_every_option_and_every_name_that_is_passed_as_text_stays():
    assert set(RELEASED["options"]) <= set(Options.__annotations__)
    assert set(RELEASED["runtimes"]) <= set(RUNTIMES)
    assert set(RELEASED["rules"]) - set(RULES) == set()
    assert set(RELEASED["pitfalls"]) - set(onnxscope.pitfalls.names()) == set()
    limits = RELEASED["members"]["limits"]
    assert [each.name for each in dataclasses.fields(onnxscope.Limits)][: len(limits)] == limits


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_every_flag_stays_and_takes_what_it_took(command):
    assert RELEASED["commands"][command].items() - interface.flags(command).items() == set()


@pytest.mark.parametrize("stored", RELEASED["json"], ids=lambda stored: " ".join(stored["run"][:2]))
def test_every_json_key_stays_with_its_type(stored):
    document = json_of(*stored["run"])
    found = interface.key_types(document)
    assert document["schema"] == 1
    assert [key for key in stored["keys"] if key not in found] == []
    typed = {key: types for key, types in stored["keys"].items() if types}  # the others were always null
    assert {key: sorted(found[key] - {"null"}) for key in typed} == typed


def test_the_route_stays():
    from tornado import httputil, web

    config = json.loads((files("onnxscope.widgets") / "server.json").read_text(encoding="utf-8"))
    assert config["ServerApp"]["jpserver_extensions"][RELEASED["server_extension"]]
    application = web.Application(base_url="/base/")
    extension = importlib.import_module(RELEASED["server_extension"])
    extension._load_jupyter_server_extension(SimpleNamespace(web_app=application))
    for route in RELEASED["routes"]:
        request = httputil.HTTPServerRequest(
            start_line=httputil.RequestStartLine("GET", f"/base/{route}", "HTTP/1.1"),
            headers=httputil.HTTPHeaders(Host="localhost"),
        )
        assert application.find_handler(request).handler_class is not web.ErrorHandler


def test_the_attributes_of_the_page_stay(objects, tmp_path):
    """The widget's script adds data-onnxscope and the buttons, by which tests/browser finds its way."""
    page = objects["debugger"].to_html(tmp_path / "page.html").read_text(encoding="utf-8")
    assert [name for name in RELEASED["page_attributes"] if not re.search(rf"<\w[^<>]* {name}\b", page)] == []


def test_a_stored_reproducer_opens_and_gives_what_its_stored_report_says():
    stored = json.loads((STORED / "report.json").read_text(encoding="utf-8"))
    report = onnxscope.check(STORED / "reproducer", STORED / "reproducer/inputs.npz").to_dict()
    assert interface.key_types(stored).keys() - interface.key_types(report).keys() == set()
    for key in ("schema", "verdict", "inputs_generated"):
        assert report[key] == stored[key]
    for old, new in zip(stored["findings"], report["findings"], strict=True):
        for key in ("rule", "kind", "severity", "symptom", "origin", "sources"):  # the wording may change
            assert new[key] == old[key]


def test_the_script_of_a_stored_reproducer_still_shows_its_fault():
    script = [sys.executable, STORED / "reproducer/run.py"]
    done = subprocess.run(script, capture_output=True, text=True, check=False)
    stored = json.loads((STORED / "report.json").read_text(encoding="utf-8"))
    assert done.returncode == 1 and stored["runtime_message"] in done.stderr


def undocumented(names, page):
    """Those names that stand in no code span of the page."""
    spans = " ".join(re.findall(r"`([^`\n]+)`", page))
    return sorted(set(names) - set(re.findall(r"-{0,2}\w[\w-]*", spans)))


def test_every_public_name_option_and_parameter_is_in_the_manual():
    methods = [name for name in vars(onnxscope.Debugger) if not name.startswith("_")]
    options = [*Options.__annotations__, *(each.name for each in dataclasses.fields(onnxscope.Limits))]
    released = [name for kind, names in RELEASED["members"].items() if kind != "pitfall" for name in names]
    names = [*onnxscope.__all__, *onnxscope.pitfalls.__all__, *methods, *options, *RUNTIMES, *released]
    assert undocumented([name for name in names if not name.startswith("__")], API) == []


def test_the_manual_gives_each_function_with_its_real_parameters():
    members = [*(getattr(onnxscope, name) for name in onnxscope.__all__), *vars(onnxscope.Debugger).values()]
    functions = [each for each in members if inspect.isfunction(each) and not each.__name__.startswith("_")]
    for function in functions:
        wanted = [name for name, *_ in interface.parameters(function)]
        written = re.findall(rf"`{function.__name__}\((.*?)\)`", API)
        assert wanted in [re.findall(r"(?:^|, )\**(\w+)", each) for each in written], function.__name__


@pytest.mark.parametrize("command", cli.commands)
def test_every_flag_is_in_the_manual_under_its_command(command):
    sections = dict(re.findall(r"^## ([^\n]+)\n(.*?)(?=^## |\Z)", CLI, re.MULTILINE | re.DOTALL))
    flags = interface.flags(command)
    shared = sections["Options for a model"] if "--dim" in flags else ""
    assert undocumented(flags, sections[command] + shared) == []


def test_every_json_key_is_in_the_manual():
    runs = [*(stored["run"] for stored in RELEASED["json"]), *NEWER_RUNS]
    paths = [path for run in runs for path in interface.key_types(json_of(*run))]
    assert undocumented([key for path in paths for key in re.findall(r"\w+", path)], CLI) == []
