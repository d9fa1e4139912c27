"""The arguments that several commands share, and how their text is read."""

import functools
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import fields
from typing import Any

import click

from onnxscope.base import words
from onnxscope.base.errors import OnnxscopeError, not_found
from onnxscope.base.limits import Limits
from onnxscope.base.start_up import importing
from onnxscope.cli.output import printing_aside
from onnxscope.runtime.backend import RUNTIMES
from onnxscope.runtime.pool import head_start

Command = Callable[..., Any]
_LIMITS = [limit.name for limit in fields(Limits)]
json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else.")
overwrite_flag = click.option("--overwrite", is_flag=True, help="Replace files that exist.")
reference_option = click.option(
    "--reference",
    metavar="FILE.py:NAME",
    help="A PyTorch module or an estimator to compare with. Also MODULE:NAME, or OTHER.onnx.",
)


@contextmanager
def chosen_reference(named: str | None, expected: str | None = None) -> Iterator[Any]:
    """What to pass as `reference=`. The user's code may run, and print, until the block ends."""
    if named is None:
        yield expected
        return
    if expected is not None:
        raise OnnxscopeError("Give --reference or --expected, not both.")
    with importing():
        from onnxscope.api.named import as_its_own_program, load_reference

    with printing_aside(), as_its_own_program(named):
        yield load_reference(named)


def read_pairs(given: Iterable[str], flag: str, example: str) -> dict[str, str]:
    pairs = [pair.rpartition("=") for pair in given]
    for name, _, value in pairs:
        if not name:
            raise OnnxscopeError(f"{flag} takes NAME=VALUE, such as {example}, not {value!r}.")
    return {name: value for name, _, value in pairs}


def examining(command: Command) -> Command:
    """Add the arguments that say what to examine and how. The command gets the latter as `options`."""

    @click.argument("model")
    @click.argument("inputs", nargs=-1)
    @click.option("--dim", multiple=True, metavar="NAME=SIZE", help="The size of a free dimension.")
    @click.option("--seed", type=click.IntRange(0), help="The seed of generated inputs.")
    @click.option("--runtime", type=click.Choice(RUNTIMES), help="What runs the nodes.")
    @click.option("--python", metavar="PATH", help="Another Python or environment, whose runtime is used.")
    @click.option("--provider", multiple=True, metavar="NAME", help="An execution provider of ONNX Runtime.")
    @click.option("--custom-ops", multiple=True, metavar="LIBRARY", help="A library of custom operators.")
    @click.option("--web", metavar="PATH", help="An onnxruntime-web package, or one of its bundles.")
    @click.option(
        "--browser", metavar="PROGRAM", help="The browser to start, or 'link' to open the page yourself."
    )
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
        limits: dict[str, Any] = read_pairs(limit, "--limit", "steps=1000000")
        for name in limits.keys() - _LIMITS:
            raise not_found("limit", name, _LIMITS)
        sizes = read_pairs(dim, "--dim", "batch=2")
        dims = {name: int(size) if size.isdecimal() else size for name, size in sizes.items()}
        options = {
            name: rest.pop(name)
            for name in ("seed", "runtime", "python", "custom_ops", "web", "browser", "memory")
        }
        options |= {"dims": dims, "providers": provider, "limits": Limits(**limits) if limits else None}
        return command(inputs=list(inputs) or None, options={k: v for k, v in options.items() if v}, **rest)

    return wrapped


def with_head_start(command: Command) -> Command:
    """For a command that makes a plain run: its workers start while it imports what it needs."""

    @functools.wraps(command)
    def wrapped(model: str, options: dict[str, Any], **rest: Any) -> Any:
        has_imports_to_make = "onnx" not in sys.modules
        with head_start(model, options) if has_imports_to_make else nullcontext():
            return command(model=model, options=options, **rest)

    return wrapped


def read_values(text: str, flag: str) -> Sequence[Any]:
    found = re.fullmatch(r"(-?\d+)\.\.(-?\d+)(?::([1-9]\d*))?", text)
    try:
        if found:
            numbers: list[Any] = [int(number or 1) for number in found.groups()]
        else:
            numbers = [float(item) if "." in item else int(item) for item in text.split(",")]
    except ValueError:
        shown = words.shorten(text, 60)
        raise OnnxscopeError(f"{flag} takes values as in 1..32, 8..64:8 or 1,2,4, not {shown!r}.") from None
    if any(isinstance(number, int) and not -(2**63) <= number < 2**63 for number in numbers):
        raise OnnxscopeError(
            f"{flag} takes whole numbers that fit into 64 bits, not {words.shorten(text, 60)!r}."
        )
    return range(numbers[0], numbers[1] + 1, numbers[2]) if found else numbers
