"""Describe the public interface as plain data, through nothing but that interface."""

import contextlib
import inspect
import io
import json

import click

import onnxscope
from onnxscope.cli import cli
from tests.support.models import case

# The objects under these keys are keyed by a model's own names.
_KEYED_BY_NAMES = ("working_shapes", "breaking_shapes", "dimensions", "good", "bad", "counterexample")


def parameters(function):
    """Each parameter as [name, kind], and then its default if it has one."""
    return [
        [each.name, each.kind.name.lower(), *([] if each.default is each.empty else [each.default])]
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]


def flags(command):
    """What each flag of a command takes: `nothing`, `one` value, or `many` by being repeated."""
    options = [each for each in cli.commands[command].params if isinstance(each, click.Option)]
    return {
        flag: "nothing" if option.is_flag else "many" if option.multiple else "one"
        for option in options
        for flag in option.opts
    }


def json_of(command, name, *arguments):
    """Run a command on a stored case, whose other files `arguments` may name as `{case}/good.npz`."""
    model, inputs = case(name)
    rest = [argument.replace("{case}", str(model.parent)) for argument in arguments]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        cli([command, str(model), str(inputs), *rest, "--json"], standalone_mode=False)
    return json.loads(printed.getvalue())


def key_types(document, path=""):
    """The types under each key of a JSON document, as in {"findings[].origin.axes[]": {"number"}}."""
    kinds = {dict: "object", list: "list", str: "string", bool: "boolean", type(None): "null"}
    found = {path: {kinds.get(type(document), "number")}}
    parts = []
    if isinstance(document, list):
        parts = [(f"{path}[]", item) for item in document]
    elif isinstance(document, dict) and not (path.endswith(_KEYED_BY_NAMES) or path == ".inputs"):
        parts = [(f"{path}.{key}", value) for key, value in document.items()]
    for inner_path, inner in parts:
        for key, types in key_types(inner, inner_path).items():
            found[key] = found.get(key, set()) | types
    return found


def objects(folder):
    """One of each kind of object that the interface hands out."""
    model, inputs = case("loop-tile-by-zero-in-sequence")
    debugger = onnxscope.debug(model, inputs, good=model.with_name("good.npz"))
    finding, step = debugger.report.findings[0], debugger.current
    fixing = onnxscope.debug(*case("feed-int32-for-int64"))
    sweep = onnxscope.sweep(model, [inputs, model.with_name("good.npz")])
    return {
        "onnxscope": onnxscope,
        "pitfalls": onnxscope.pitfalls,
        "pitfall": onnxscope.pitfalls.load("empty-crop"),
        "upload": onnxscope.upload(),
        "limits": onnxscope.Limits(),
        "debugger": debugger,
        "trace": debugger.trace,
        "step": step,
        "enclosing": step.path[0],
        "value": step.outputs[0],
        "report": debugger.report,
        "finding": finding,
        "symptom": finding.symptom,
        "origin": finding.origin,
        "why": debugger.why(step.inputs[1], element=0),
        "snapshot": debugger.snapshot(),
        "reproducer": debugger.save_repro(folder / "reproducer"),
        "comparison": debugger.comparison,
        "difference": debugger.comparison.first,
        "fix": fixing.report.findings[0].fix,
        "trial": fixing.try_fix(),
        "sweep": sweep,
        "run": sweep.runs[0],
    }
