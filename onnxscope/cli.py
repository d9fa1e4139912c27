"""The command line. It exits with 0 for healthy, 1 for a fault or a difference, and 2 if it cannot tell."""

import codecs
import functools
import io
import json
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.text import Text

from onnxscope import launch, running, words
from onnxscope.conditions import requirements
from onnxscope.debugger import debug
from onnxscope.diagnosis.rules import RULES
from onnxscope.engine.record import prepare, record
from onnxscope.errors import OnnxscopeError, not_found
from onnxscope.examination import sizing
from onnxscope.experiments import compare as comparing
from onnxscope.experiments import sweep as sweeping
from onnxscope.files import check_writable
from onnxscope.fixing import Request, fix_model
from onnxscope.inputs import saved_call
from onnxscope.limits import Limits
from onnxscope.render import terminal
from onnxscope.runtime.backend import RUNTIMES

Command = Callable[..., Any]
_LIMITS = [limit.name for limit in fields(Limits)]
_as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else.")
_overwrite = click.option("--overwrite", is_flag=True, help="Replace files that exist.")
_ASCII = {"×": "*", "→": "->", "…": "...", "“": '"', "”": '"', "›": ">", "│": "|"}
_STATUS = {"healthy": 0, "suspect": 1, "fails": 1, "unknown": 2}
_PASSING_ON = {"ignore_unknown_options": True}


def _pairs(given: Iterable[str], flag: str, example: str) -> dict[str, str]:
    pairs = [pair.rpartition("=") for pair in given]
    for name, _, value in pairs:
        if not name:
            raise OnnxscopeError(f"{flag} takes NAME=VALUE, such as {example}, not {value!r}.")
    return {name: value for name, _, value in pairs}


def _examining(command: Command) -> Command:
    """Add the arguments that say what to examine and how. The command gets the latter as `options`."""

    @click.argument("model")
    @click.argument("inputs", nargs=-1)
    @click.option("--dim", multiple=True, metavar="NAME=SIZE", help="The size of a free dimension.")
    @click.option("--seed", type=click.IntRange(0), help="The seed of generated inputs.")
    @click.option("--runtime", type=click.Choice(RUNTIMES), help="What runs the nodes.")
    @click.option("--python", metavar="PATH", help="Another Python or environment, whose runtime is used.")
    @click.option("--provider", multiple=True, metavar="NAME", help="An execution provider of ONNX Runtime.")
    @click.option("--custom-ops", multiple=True, metavar="LIBRARY", help="A library of custom operators.")
    @click.option("--memory", metavar="SIZE", help="How much of the values to keep, such as 1GB.")
    @click.option("--limit", multiple=True, metavar="NAME=N", help=f"Change a limit: {', '.join(_LIMITS)}.")
    @functools.wraps(command)
    def wrapped(
        inputs: tuple[str, ...],
        dim: tuple[str, ...],
        limit: tuple[str, ...],
        provider: tuple[str, ...],
        **rest: Any,
    ) -> Any:
        limits: dict[str, Any] = _pairs(limit, "--limit", "steps=1000000")
        for name in limits.keys() - _LIMITS:
            raise not_found("limit", name, _LIMITS)
        dims = {
            name: int(size) if size.isdecimal() else size
            for name, size in _pairs(dim, "--dim", "batch=2").items()
        }
        options = {name: rest.pop(name) for name in ("seed", "runtime", "python", "custom_ops", "memory")}
        options |= {"dims": dims, "providers": provider, "limits": Limits(**limits) if limits else None}
        return command(inputs=list(inputs) or None, options={k: v for k, v in options.items() if v}, **rest)

    return wrapped


def _show(lines: Iterable[Text | str], stderr: bool = False) -> None:
    console = Console(stderr=stderr, soft_wrap=True, highlight=False, markup=False, emoji=False)
    for line in lines:
        if console.is_terminal:
            console.print(line)
        else:
            print(line, file=sys.stderr if stderr else sys.stdout)


def _print_json(document: dict[str, Any]) -> None:
    print(json.dumps(document, allow_nan=False))


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="onnxscope")
def cli() -> None:
    """Find out why an ONNX model fails.

    INPUTS are files (.npz, .npy, .json, .pb), a test_data_set folder, or NAME=FILE pairs. Without any, inputs
    are generated. The exit status is 0 for healthy, 1 for fails or suspect, and 2 for cannot be examined.
    """


@cli.command()
@_examining
@_as_json
@click.option("--good", multiple=True, metavar="INPUTS", help="Inputs that work, to compare with.")
@click.option("--expected", metavar="OUTPUTS", help="What it should give: a file, or a test data folder.")
@click.option("--html", type=Path, metavar="FILE", help="Also write the report as one offline page.")
@click.option("--notes", is_flag=True, help="Print the portability notes in full.")
@click.option("--no-tries", is_flag=True, help="Do not try fixes, or search for inputs that work.")
@_overwrite
def check(
    model: str,
    inputs: Any,
    options: Any,
    as_json: bool,
    good: tuple[str, ...],
    expected: str | None,
    html: Path | None,
    notes: bool,
    no_tries: bool,
    overwrite: bool,
) -> int:
    """Say what is wrong, where it began, and what to do."""
    if html:
        check_writable(html, overwrite)
    with debug(
        model, inputs, good=list(good) or None, reference=expected, tries=not no_tries, **options
    ) as debugger:
        report, comparison = debugger.report, debugger.comparison
        if html:
            debugger.to_html(html, overwrite=overwrite)
    if as_json:
        _print_json(report.to_dict() | ({"comparison": comparison.to_dict()} if comparison else {}))
    else:
        lines = terminal.report_lines(report.with_notes() if notes else report)
        _show([*lines, *(["", str(comparison)] if comparison else [])])
    return _STATUS[report.verdict]


@cli.command()
@_examining
@_as_json
def trace(model: str, inputs: Any, options: Any, as_json: bool) -> int:
    """List every step with its shapes."""
    with record(model, inputs, **options) as recorded:
        if as_json:
            _print_json(terminal.trace_dict(recorded))
        else:
            _show(terminal.trace_lines(recorded))
        return int(bool(recorded.failures) or not all(recorded.results))


@cli.command()
@click.argument("rule", required=False)
def explain(rule: str | None) -> None:
    """Explain a rule, or list them all."""
    if rule is None:
        _show(f"{name:<22}{RULES[name].summary}" for name in sorted(RULES))
    elif rule not in RULES:
        raise not_found("rule", rule, RULES)
    else:
        found = RULES[rule]
        lesson = [f"lesson: {found.lesson}, in onnxscope demo"] if found.lesson else []
        _show(
            [
                Text(f"{rule} ({found.kind})", "bold"),
                "",
                found.explanation,
                "",
                f"help: {found.help}",
                *lesson,
            ]
        )


@cli.command()
@_examining
@_as_json
@click.option("-o", "--output", type=Path, metavar="FILE", help="Write the model with the fixes that cure.")
@click.option("--save-inputs", type=Path, metavar="FILE", help="Write changed inputs that work, as .npz.")
@click.option("--good", multiple=True, metavar="INPUTS", help="Inputs of the size that it was exported with.")
@click.option("--expected", metavar="OUTPUTS", help="What the model should give on INPUTS.")
@_overwrite
def fix(
    model: str,
    inputs: Any,
    options: Any,
    as_json: bool,
    output: Path | None,
    save_inputs: Path | None,
    good: tuple[str, ...],
    expected: str | None,
    overwrite: bool,
) -> int:
    """Repair the model for these inputs. Say what was changed, and whether the numbers were checked."""
    if output:
        check_writable(output, overwrite)
    if output and save_inputs and output.resolve() == save_inputs.resolve():
        raise OnnxscopeError("-o and --save-inputs name the same file.")
    request = Request(output, save_inputs, overwrite, list(good) or None, expected)
    result = fix_model(model, inputs, options, request)
    if as_json:
        _print_json(result.to_dict())
    else:
        _show(result.lines())
    return _STATUS[result.verdict] or int(bool(result.contradiction or result.refusals))


@cli.command()
@_examining
@click.option("-o", "--output", type=Path, required=True, metavar="FOLDER", help="Where to write it.")
@_overwrite
def repro(model: str, inputs: Any, options: Any, output: Path, overwrite: bool) -> int:
    """Cut out a small model that fails the same way, with a script that shows it."""
    with debug(model, inputs, **options) as debugger:
        made = debugger.save_repro(output, overwrite=overwrite)
    _show([str(made)])
    return int(not made.verified)


@cli.command()
@_examining
@_as_json
@click.option("--with", "other", metavar="MODEL", help="A second model, matched by value name.")
@click.option("--rtol", type=float, default=1e-3, show_default=True, help="The relative tolerance.")
@click.option("--atol", type=float, default=1e-5, show_default=True, help="The absolute tolerance.")
def compare(
    model: str, inputs: Any, options: Any, as_json: bool, other: str | None, **tolerances: Any
) -> int:
    """Find the first node that differs on another runtime (--runtime, --python) or in another model."""
    against = {} if other else {name: options.pop(name) for name in ("runtime", "python") if name in options}
    if not (other or against):
        raise OnnxscopeError("Say what to compare with: --runtime, --python or --with.")
    with ExitStack() as stack:
        first = stack.enter_context(record(model, inputs, **options))
        second = stack.enter_context(record(other, inputs, **options)) if other else None
        comparison = comparing.compare(first, second, **against, **tolerances)
        if as_json:  # The traces stay open, because ranking a quantized model's layers reads them.
            _print_json(comparison.to_dict())
        else:
            _show([str(comparison)])
    return int(comparison.first is not None or comparison.whole_model_fails)


def _values(text: str, flag: str) -> list[Any]:
    if found := re.fullmatch(r"(-?\d+)\.\.(-?\d+)(?::([1-9]\d*))?", text):
        return range(int(found[1]), int(found[2]) + 1, int(found[3] or 1))  # type: ignore[return-value]
    try:
        return [float(item) if "." in item else int(item) for item in text.split(",")]
    except ValueError:
        raise OnnxscopeError(f"{flag} takes values as in 1..32, 8..64:8 or 1,2,4, not {text!r}.") from None


@cli.command()
@_examining
@_as_json
@click.option(
    "--over", multiple=True, metavar="NAME=1..32", help="A dimension or scalar input, and its values."
)
@click.option("--linked", is_flag=True, help="Let dimensions follow that the model ties to those swept.")
def sweep(model: str, inputs: Any, options: Any, as_json: bool, over: tuple[str, ...], linked: bool) -> int:
    """Check a range of sizes or values; without --over, each of the INPUTS by itself."""
    ranges = {name: _values(text, "--over") for name, text in _pairs(over, "--over", "width=8..64").items()}
    swept = sweeping.sweep(model, inputs, ranges, linked=linked, **options)
    if as_json:
        _print_json(swept.to_dict())
    else:
        _show([str(swept)])
    return int(bool(swept.groups))


@cli.command()
@_examining
@_as_json
@click.option("--require", multiple=True, metavar="NAME=SIZES", help="Such as height=32..1024:32.")
@click.option("--no-tries", is_flag=True, help="Confirm nothing with real runs.")
def sizes(
    model: str, inputs: Any, options: Any, as_json: bool, require: tuple[str, ...], no_tries: bool
) -> int:
    """State which sizes a model accepts. With --require, exit with 1 unless it accepts all of those."""
    ranges = [
        (name, _values(text, "--require"))
        for pair in require
        for name, text in _pairs([pair], "--require", "height=32..1024:32").items()
    ]
    found = sizing.sizes(model, inputs, tries=not no_tries, **options)
    required = requirements.require(found, ranges) if ranges else None
    if as_json:
        _print_json(found.to_dict() | {"required": required and required.to_dict()})
    else:
        _show([str(found), *(["", *map(words.plain, required.lines())] if required else [])])
    return int(bool(required and not required.accepted))


@cli.command(context_settings={"allow_interspersed_args": False})
@click.option("-o", "--output", type=Path, metavar="FOLDER", help="Save the failing call there.")
@_overwrite
@click.option("-m", "is_module", is_flag=True, help="PROGRAM is a module, as with python -m.")
@click.argument("program")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run(
    output: Path | None, overwrite: bool, is_module: bool, program: str, arguments: tuple[str, ...]
) -> int:
    """Run a Python program, and explain its first call of ONNX Runtime that goes wrong.

    The program's output and exit status are its own. The diagnosis goes to standard error.
    """
    if not (is_module or Path(program).exists()):
        raise OnnxscopeError(f"There is no file {program}.")
    for name in saved_call.FILES if output else ():
        assert output
        check_writable(output / name, overwrite)
    status, calls = running.run_program("module" if is_module else "script", program, arguments)
    with suppress(KeyboardInterrupt):
        for part in running.explanation(status, calls, output, overwrite):
            _show([words.plain(part)] if isinstance(part, str) else terminal.report_lines(part), stderr=True)
    return running.end_like(status)


@cli.command(context_settings=_PASSING_ON)
@_examining
def lab(model: str, inputs: Any, options: Any) -> None:
    """Open JupyterLab on a new notebook that debugs this model.

    Options such as --port 9000 go to JupyterLab.
    """
    paths, passed_on = launch.split_arguments([model, *(inputs or ())])
    if not paths:
        raise OnnxscopeError("Give the path of a model, as in: onnxscope lab model.onnx inputs.npz")
    model, *files = paths
    with prepare(model, files or None, options).trace as checked:
        name = Path(checked.model.name)
    arguments = [ascii(model), *([ascii(files if files[1:] else files[0])] if files else [])]
    arguments += [f"{key}={'onnxscope.' * (key == 'limits')}{value!a}" for key, value in options.items()]
    notebook = launch.write_notebook(Path.cwd(), name, arguments)
    _show([words.plain(f"Opening {notebook}")])
    launch.open_lab(notebook, passed_on)


@cli.command(context_settings=_PASSING_ON)
@click.option(
    "--folder", type=Path, default="onnxscope-notebooks", show_default=True, help="Where the notebooks go."
)
@click.option("--copy-only", is_flag=True, help="Do not start JupyterLab.")
@click.argument("passed_on", nargs=-1, metavar="[JUPYTERLAB OPTIONS]")
def demo(folder: Path, copy_only: bool, passed_on: tuple[str, ...]) -> None:
    """Copy the course to a folder, keeping your edits, and open the tour."""
    copied = launch.copy_course(folder)
    launch.trust(copied)
    _show(
        [
            words.plain(
                f"Copied {words.count(len(copied), 'notebook')} to {folder}; any that were there are kept."
            )
        ]
    )
    if not copy_only:
        launch.open_lab(folder / launch.TOUR, passed_on)


def _in_ascii(error: Any) -> tuple[str, int]:
    """For a terminal that lacks our few signs."""
    return "".join(_ASCII.get(sign, "?") for sign in error.object[error.start : error.end]), error.end


def main() -> None:
    codecs.register_error("onnxscope", _in_ascii)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="onnxscope")
    warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
    try:
        status = cli(prog_name="onnxscope", standalone_mode=False)
        print(end="", flush=True)
    except OnnxscopeError as error:
        print(f"error: {error}", file=sys.stderr)
        status = 2
    except click.ClickException as error:
        error.show()
        status = 2
    except MemoryError:
        print("error: onnxscope ran out of memory. Try smaller inputs, or a lower --memory.", file=sys.stderr)
        status = 2
    except click.Abort:
        status = 130
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would try the unwritten rest again
        status = 2
        if not isinstance(error, BrokenPipeError):  # as in `onnxscope trace ... | head`
            print(f"error: {words.plain(str(error))}", file=sys.stderr)
    sys.exit(status)
