"""The commands. Each imports what it needs when it runs, so that `--help` and usage errors are quick."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from onnxscope.base import words
from onnxscope.base.errors import OnnxscopeError, not_found
from onnxscope.base.start_up import importing
from onnxscope.cli.options import (
    chosen_reference,
    examining,
    json_flag,
    overwrite_flag,
    read_pairs,
    read_values,
    reference_option,
    with_head_start,
)
from onnxscope.cli.output import print_json, show

if TYPE_CHECKING:
    from onnxscope.api.fix import FixResult

_STATUS = {"healthy": 0, "suspect": 1, "fails": 1, "unknown": 2}
_PASSING_ON = {"ignore_unknown_options": True}


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="onnxscope")
def cli() -> None:
    """Find out why an ONNX model fails.

    INPUTS are files (.npz, .npy, .json, .pb), a test_data_set folder, or NAME=FILE pairs. Without any, inputs
    are generated. The exit status is 0 for healthy, 1 for fails or suspect, and 2 for cannot be examined.
    """


@cli.command()
@examining
@json_flag
@click.option("--good", multiple=True, metavar="INPUTS", help="Inputs that work, to compare with.")
@click.option("--expected", metavar="OUTPUTS", help="What it should give: a file, or a test data folder.")
@reference_option
@click.option("--html", type=Path, metavar="FILE", help="Also write the report as one offline page.")
@click.option("--notes", is_flag=True, help="Print the portability notes in full.")
@click.option("--no-tries", is_flag=True, help="Do not try fixes, or search for inputs that work.")
@overwrite_flag
@with_head_start
def check(
    model: str,
    inputs: Any,
    options: Any,
    as_json: bool,
    good: tuple[str, ...],
    expected: str | None,
    reference: str | None,
    html: Path | None,
    notes: bool,
    no_tries: bool,
    overwrite: bool,
) -> int:
    """Say what is wrong, where it began, and what to do."""
    with importing():
        from onnxscope import debug
        from onnxscope.base.files import check_writable
        from onnxscope.render import terminal

    if html:
        check_writable(html, overwrite)
    with (
        chosen_reference(reference, expected) as chosen,
        debug(
            model, inputs, good=list(good) or None, reference=chosen, tries=not no_tries, **options
        ) as debugger,
    ):
        report, comparison = debugger.report, debugger.comparison
        if html:
            debugger.to_html(html, overwrite=overwrite)
    if as_json:
        print_json(report.to_dict() | ({"comparison": comparison.to_dict()} if comparison else {}))
    else:
        lines = terminal.report_lines(report.with_notes() if notes else report)
        show([*lines, *(["", str(comparison)] if comparison else [])])
    return _STATUS[report.verdict]


@cli.command()
@examining
@json_flag
def trace(model: str, inputs: Any, options: Any, as_json: bool) -> int:
    """List every step with its shapes."""
    with importing():
        from onnxscope import record
        from onnxscope.render import terminal

    with record(model, inputs, **options) as recorded:
        if as_json:
            print_json(terminal.trace_dict(recorded))
        else:
            show(terminal.trace_lines(recorded))
        return int(bool(recorded.failures) or not all(recorded.results))


@cli.command()
@click.argument("rule", required=False)
def explain(rule: str | None) -> None:
    """Explain a rule, or list them all."""
    with importing():
        from rich.text import Text

        from onnxscope.diagnosis.rules import RULES

    if rule is None:
        show(f"{name:<22}{RULES[name].summary}" for name in sorted(RULES))
    elif rule not in RULES:
        raise not_found("rule", rule, RULES)
    else:
        found = RULES[rule]
        lesson = [f"lesson: {found.lesson}, in onnxscope demo"] if found.lesson else []
        heading = Text(f"{rule} ({found.kind})", "bold")
        closing = [f"help: {found.help}"] * bool(found.help) + lesson
        show([heading, "", found.explanation, *[""] * bool(closing), *closing])


@cli.command()
@examining
@json_flag
@click.option("-o", "--output", type=Path, metavar="FILE", help="Write the model with the fixes that cure.")
@click.option("--save-inputs", type=Path, metavar="FILE", help="Write changed inputs that work, as .npz.")
@click.option("--good", multiple=True, metavar="INPUTS", help="Inputs of the size that it was exported with.")
@click.option("--expected", metavar="OUTPUTS", help="What the model should give on INPUTS.")
@reference_option
@click.option("--unverified", is_flag=True, help="Write the model even if its numbers were not verified.")
@overwrite_flag
@with_head_start
def fix(
    model: str,
    inputs: Any,
    options: Any,
    as_json: bool,
    output: Path | None,
    save_inputs: Path | None,
    good: tuple[str, ...],
    expected: str | None,
    reference: str | None,
    unverified: bool,
    overwrite: bool,
) -> int:
    """Repair the model for these inputs. Say what was changed, and whether the numbers were checked."""
    with importing():
        from onnxscope import fix as fixed
        from onnxscope.base.files import check_writable

    for path in filter(None, (output, save_inputs)):
        check_writable(path, overwrite)
    if output and save_inputs and output.resolve() == save_inputs.resolve():
        raise OnnxscopeError("-o and --save-inputs name the same file.")
    with chosen_reference(reference, expected) as chosen:
        result = fixed(model, inputs, chosen, list(good) or None, change_inputs=bool(save_inputs), **options)
    if save_inputs:
        check_writable(save_inputs, overwrite, result.files)
    if save_inputs and result.input_changes and not result.contradiction:
        result.save_inputs(save_inputs, overwrite=overwrite)
    is_withheld = result.repaired and not (result.trusted or unverified)
    if output and result.repaired and not is_withheld:
        result.save(output, unverified=unverified, overwrite=overwrite)
    if as_json:
        print_json(result.to_dict())
    else:
        *lines, last = result.lines()
        show([*lines, words.plain(" ".join(filter(None, [last, *_on_saving(result, output, save_inputs)])))])
    return _STATUS[result.verdict] or int(bool(is_withheld or result.contradiction or result.declined))


def _on_saving(result: "FixResult", output: Path | None, inputs_output: Path | None) -> Iterator[str]:
    unwritten = "no model was written" if result.saved_inputs else "nothing was written"
    if result.saved:
        yield f"Saved to {result.saved}{', though it still fails' * (result.report.verdict == 'fails')}."
    elif output and result.contradiction:
        yield "Nothing was written."
    elif output and result.repaired:
        yield f"{unwritten.capitalize()}; --unverified writes it anyway."
    elif output and result.verdict == "healthy" and not result.declined:
        in_inputs = f"The fault is in the inputs and the model needs no change, so {unwritten}."
        yield in_inputs if result.input_changes else "Nothing was changed, so nothing was written."
    elif output:
        yield f"No fix cures the model, so {unwritten}."
    if result.saved_inputs:
        yield f"Saved the changed inputs to {result.saved_inputs}."
    elif inputs_output:
        yield "No inputs were written." if result.input_changes else "The inputs were not changed."
    elif result.input_changes:
        yield "--save-inputs writes the changed inputs."
    elif result.verdict != "healthy" and not (result.trials or result.declined):
        yield "--save-inputs looks for inputs that work."


@cli.command()
@examining
@click.option("-o", "--output", type=Path, required=True, metavar="FOLDER", help="Where to write it.")
@overwrite_flag
@with_head_start
def repro(model: str, inputs: Any, options: Any, output: Path, overwrite: bool) -> int:
    """Cut out a small model that fails the same way, with a script that shows it."""
    with importing():
        from onnxscope import debug

    with debug(model, inputs, **options) as debugger:
        made = debugger.save_repro(output, overwrite=overwrite)
    show([str(made)])
    return int(not made.verified)


@cli.command()
@examining
@json_flag
@click.option("--with", "other", metavar="MODEL", help="A second model, matched by value name.")
@click.option("--with-provider", multiple=True, metavar="NAME", help="A provider for the second run.")
@click.option("--rtol", type=float, default=1e-3, show_default=True, help="The relative tolerance.")
@click.option("--atol", type=float, default=1e-5, show_default=True, help="The absolute tolerance.")
@click.option("--output", metavar="NAME", help="The output by which quantized layers are ranked.")
@click.option("--logits/--no-logits", default=None, help="Whether that output holds logits.")
def compare(
    model: str,
    inputs: Any,
    options: Any,
    as_json: bool,
    other: str | None,
    with_provider: tuple[str, ...],
    **judging: Any,
) -> int:
    """Find the first node that differs with another --runtime, --python, --with-provider or model."""
    with importing():
        from onnxscope.api.compare import compare, recorded

    choosing = () if other else ("runtime", "python", "web", "browser")
    against = {name: options.pop(name) for name in choosing if name in options}
    if with_provider and not other:
        against["providers"] = with_provider
    if not (other or against):
        hint = " --provider only says where the first run is made." if "providers" in options else ""
        raise OnnxscopeError(
            f"Say what to compare with: --runtime, --python, --with-provider or --with.{hint}"
        )
    second_options = options | ({"providers": with_provider} if with_provider else {})
    with ExitStack() as stack:
        first, second = recorded(stack, model, other, inputs, options, second_options)
        comparison = compare(first, second, **against, **judging)
        if as_json:  # The traces stay open, because ranking a quantized model's layers reads them.
            print_json(comparison.to_dict())
        else:
            show([str(comparison)])
    return int(bool(comparison.first or comparison.whole_model_fails or comparison.whole_fault))


@cli.command()
@examining
@json_flag
@click.option(
    "--over", multiple=True, metavar="NAME=1..32", help="A dimension or scalar input, and its values."
)
@click.option("--linked/--no-linked", default=True, help="Let dimensions follow that are tied to these.")
@with_head_start
def sweep(model: str, inputs: Any, options: Any, as_json: bool, over: tuple[str, ...], linked: bool) -> int:
    """Check a range of sizes or values; without --over, each of the INPUTS by itself."""
    with importing():
        from onnxscope import sweep as sweeping

    pairs = read_pairs(over, "--over", "width=8..64")
    ranges = {name: read_values(text, "--over") for name, text in pairs.items()}
    swept = sweeping(model, inputs, ranges, linked=linked, **options)
    if as_json:
        print_json(swept.to_dict())
    else:
        show([str(swept)])
    return int(bool(swept.groups))


@cli.command()
@examining
@json_flag
@click.option("--require", multiple=True, metavar="NAME=SIZES", help="Such as height=32..1024:32.")
@click.option("--no-tries", is_flag=True, help="Confirm nothing with real runs.")
def sizes(
    model: str, inputs: Any, options: Any, as_json: bool, require: tuple[str, ...], no_tries: bool
) -> int:
    """State which sizes a model accepts. With --require, exit with 1 unless it accepts all of those."""
    with importing():
        from onnxscope import sizes as sizes_of
        from onnxscope.sizing import requirements

    ranges = [
        (name, read_values(text, "--require"))
        for pair in require
        for name, text in read_pairs([pair], "--require", "height=32..1024:32").items()
    ]
    found = sizes_of(model, inputs, tries=not no_tries, **options)
    required = requirements.require(found, ranges) if ranges else None
    if as_json:
        print_json(found.to_dict() | {"required": required and required.to_dict()})
    else:
        show([str(found), *(["", *map(words.plain, required.lines())] if required else [])])
    return int(bool(required and not required.accepted))


@cli.command(context_settings={"allow_interspersed_args": False})
@click.option("-o", "--output", type=Path, metavar="FOLDER", help="Save the failing call there.")
@overwrite_flag
@click.option("-m", "is_module", is_flag=True, help="PROGRAM is a module, as with python -m.")
@click.argument("program")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run(
    output: Path | None, overwrite: bool, is_module: bool, program: str, arguments: tuple[str, ...]
) -> int:
    """Run a Python program, and explain its first call of ONNX Runtime that goes wrong.

    The program's output and exit status are its own. The diagnosis goes to standard error.
    """
    from onnxscope.base import system
    from onnxscope.base.files import SAVED_CALL, check_writable
    from onnxscope.watching.program import run_program

    if not (is_module or Path(program).exists()):
        raise OnnxscopeError(f"There is no file {program}.")
    for name in SAVED_CALL if output else ():
        assert output
        check_writable(output / name, overwrite)
    # NumPy comes later: it starts threads, and those would take the signals that are meant for the program.
    ended = run_program([*(["-m"] if is_module else ["--"] * program.startswith("-")), program, *arguments])
    with suppress(KeyboardInterrupt, OSError):  # such as a terminal that has hung up
        with importing():
            from onnxscope.api.run import explanation
            from onnxscope.render import terminal

        for part in explanation(ended, output, overwrite):
            show([words.plain(part)] if isinstance(part, str) else terminal.report_lines(part), stderr=True)
    return system.end_like(ended.status)


@cli.command(context_settings=_PASSING_ON)
@examining
@reference_option
@click.option("--source", multiple=True, metavar="FILE.py", help="The model's Python code, to show with it.")
def lab(model: str, inputs: Any, options: Any, reference: str | None, source: tuple[str, ...]) -> None:
    """Open JupyterLab on a new notebook that debugs this model.

    Options such as --port 9000 go to JupyterLab.
    """
    with importing():
        from onnxscope.api import launch
        from onnxscope.api.texts import named_texts
        from onnxscope.engine.record import prepare
        from onnxscope.trials.case import References

    paths, passed_on = launch.split_arguments([model, *(inputs or ())])
    if not paths:
        raise OnnxscopeError("Give the path of a model, as in: onnxscope lab model.onnx inputs.npz")
    model, *files = paths
    named_texts(source)
    with prepare(model, files or None, options).trace as checked, chosen_reference(reference) as chosen:
        References.of(checked, chosen, None)  # a mistake is easier to mend here than in the notebook
        name = Path(checked.model.name)
    arguments = [ascii(model), *([ascii(files if files[1:] else files[0])] if files else [])]
    arguments += [f"{key}={'onnxscope.' * (key == 'limits')}{value!a}" for key, value in options.items()]
    arguments += [f"source={list(source) if source[1:] else source[0]!a}"] if source else []
    notebook = launch.write_notebook(Path.cwd(), name, arguments, reference)
    show([words.plain(f"Opening {notebook}")])
    launch.open_lab(notebook, passed_on)


@cli.command(context_settings=_PASSING_ON)
@click.option(
    "--folder", type=Path, default="onnxscope-notebooks", show_default=True, help="Where the notebooks go."
)
@click.option("--copy-only", is_flag=True, help="Do not start JupyterLab.")
@click.argument("passed_on", nargs=-1, metavar="[JUPYTERLAB OPTIONS]")
def demo(folder: Path, copy_only: bool, passed_on: tuple[str, ...]) -> None:
    """Copy the course to a folder, keeping your edits, and open the tour."""
    with importing():
        from onnxscope.api import launch

    copied = launch.copy_course(folder)
    launch.trust(copied)
    notebooks = words.count(len(copied), "notebook")
    show([words.plain(f"Copied {notebooks} to {folder}; any that were there are kept.")])
    if not copy_only:
        launch.open_lab(folder / launch.TOUR, passed_on)
