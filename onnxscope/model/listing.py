"""Find a model's source code among the files that the user has offered, and see whether it still fits."""

import ast
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PureWindowsPath
from typing import NamedTuple

from onnxscope.base import words
from onnxscope.model.graph import Node
from onnxscope.model.lines import Program
from onnxscope.model.source import Site, scope

_FARTHEST_SHIFT = 40  # lines
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_WORKING = (ast.Call, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Subscript, ast.Attribute, ast.AugAssign)
_SPELLINGS = {"Concat": "cat", "Reshape": "view|reshape", "Transpose": "transpose|permute"}


class Span(NamedTuple):
    name: str
    lines: range
    docstring: range


@dataclass(frozen=True, eq=False)
class Text:
    """A Python file or a notebook's cell."""

    path: str
    content: str
    is_named: bool = False  # by the user, and not only found through a module

    @cached_property
    def lines(self) -> list[str]:
        return re.split(r"\r\n|\r|\n", self.content)  # Python's own line breaks, which splitlines exceeds

    def line(self, number: int) -> str:
        return self.lines[number - 1] if 0 < number <= len(self.lines) else ""

    @cached_property
    def tree(self) -> ast.Module | None:
        """A cell's lines such as `%time` are no Python."""
        for content in (self.content, re.sub(r"(?m)^[%!]", "#", self.content)):
            try:
                with warnings.catch_warnings(action="ignore"):
                    return ast.parse(content)
            except (SyntaxError, ValueError, RecursionError, MemoryError):
                continue
        return None

    @cached_property
    def functions(self) -> list[Span]:
        """Those around others come first."""
        found = [node for node in ast.walk(self.tree) if isinstance(node, _FUNCTIONS)] if self.tree else []
        return [
            Span(node.name, _span(node), _span(node.body[0]) if ast.get_docstring(node) else range(0))
            for node in found
        ]

    def function_at(self, number: int) -> Span | None:
        return next((span for span in reversed(self.functions) if number in span.lines), None)

    @cached_property
    def statements(self) -> dict[int, range]:
        """For each line that could make a node, the lines of the widest expression on it."""
        found: dict[int, range] = {}
        for node in ast.walk(self.tree) if self.tree else ():
            if isinstance(node, (*_WORKING, ast.Assign, ast.For, ast.If, ast.While, ast.comprehension)):
                part = node.iter if isinstance(node, ast.For | ast.comprehension) else node
                span = _span(part.test if isinstance(part, ast.If | ast.While) else part)
                for number in span:
                    found.setdefault(number, span)
        return found

    @cached_property
    def last_methods(self) -> dict[int, str]:
        """By line, the method whose result a statement assigns or returns, apart from `contiguous`."""
        found = {}
        for node in ast.walk(self.tree) if self.tree else ():
            value = node.value if isinstance(node, ast.Assign | ast.AnnAssign | ast.Return) else None
            while isinstance(value, ast.Call) and isinstance(method := value.func, ast.Attribute):
                if method.attr != "contiguous":
                    found[method.end_lineno or method.lineno] = method.attr
                    break
                value = method.value
        return found


def _span(node: ast.stmt | ast.expr) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


@dataclass(eq=False)
class Listing:
    """What can be shown of one file that the model names."""

    name: str
    quoted: dict[int, str] = field(default_factory=dict)  # the lines whose text the model carries
    text: Text | None = None  # the whole file, if one was offered and fits
    misfit: str = ""  # why the one that was offered is not shown

    @property
    def has_text(self) -> bool:
        return bool(self.text or self.quoted)

    def last_method(self, number: int) -> str:
        if self.text:
            return self.text.last_methods.get(number, "")
        return Text("", self.quoted.get(number, "")).last_methods.get(1, "")

    def returning_method(self, number: int) -> str:
        """The last method of the function around a line."""
        function = self.text and self.text.function_at(number)
        return self.last_method(function.lines[-1]) if function else ""


class _Mention(NamedTuple):
    """What the model says of one line."""

    site: Site
    callee: str  # the attribute that holds the module which the line has called, if that is known
    op: str  # of the node, if the line has made it without a module


def listings(program: Program, texts: Sequence[Text]) -> dict[str, Listing]:
    """One for each file that the model names."""
    mentions: dict[str, dict[_Mention, None]] = {}
    for node, sites in program.stacks.items():
        for at, site in enumerate(() if node.is_constant else sites):
            mentions.setdefault(site.file, {})[_mention(node, sites, at)] = None
    return {file: _listing(file, list(said), texts, mentions) for file, said in mentions.items()}


def _mention(node: Node, sites: tuple[Site, ...], at: int) -> _Mention:
    site, inner = sites[at], sites[at + 1 : at + 2]
    below = scope(node)[len(site.modules) :]
    is_direct = not inner or inner[0].modules != site.modules
    callee = re.sub(r"(\.\d+)*(_\d+)?$", "", below[0]) if below and is_direct else ""
    return _Mention(site._replace(modules=()), callee, "" if below or inner else node.op)


def _listing(file: str, mentions: list[_Mention], texts: Sequence[Text], files: Iterable[str]) -> Listing:
    quoted = {each.site.line: each.site.code for each in mentions if each.site.code}
    listing = Listing(PureWindowsPath(file).name, quoted)
    namesakes = [
        text for text in texts if 0 < _likeness(file, text) == max(_likeness(f, text) for f in files)
    ]
    for text in sorted(namesakes, key=lambda text: (not text.is_named, -_likeness(file, text))):
        misfit = _misfit(text, mentions)
        if not misfit:
            return Listing(listing.name, quoted, text)
        listing.misfit = listing.misfit or misfit
    if all(each.site.code for each in mentions):  # Its lines identify a file that has another name now.
        listing.text = next((text for text in texts if not _misfit(text, mentions)), None)
    listing.misfit = "" if listing.text else listing.misfit
    return listing


def _likeness(file: str, text: Text) -> int:
    """How many parts the two paths have in common at their ends."""
    pairs = zip(*(PureWindowsPath(path).parts[::-1] for path in (file, text.path)), strict=False)
    return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _misfit(text: Text, mentions: list[_Mention]) -> str:
    """What shows that this is not the text that was exported."""
    for site in (each.site for each in mentions if each.site.code):
        if text.line(site.line).strip() != site.code:
            return f"line {site.line} was “{words.shorten(site.code, 60)}”"
    unquoted = [each for each in mentions if not each.site.code]
    if unquoted and text.tree is None:
        return "it cannot be read as Python"
    for each in unquoted:
        if misfit := _misplaced(text, each):
            return misfit
    return _shifted(text, unquoted)


def _misplaced(text: Text, mention: _Mention) -> str:
    number, name = mention.site.line, mention.site.function
    function = text.function_at(number)
    if name.isidentifier() and (function is None or function.name != name):
        return f"line {number} was in a function {name}"
    if number not in text.statements:
        return f"line {number} computed something"
    if function and mention.callee and mention.callee not in "".join(map(text.line, text.statements[number])):
        call = f"self.{mention.callee}("
        if any(call in text.line(other) for other in function.lines):
            return f"line {number} called self.{mention.callee}"
    return ""


def _shifted(text: Text, mentions: list[_Mention]) -> str:
    """Whether the operators of a function are spelled out more often some lines further up or down."""
    hits: dict[Span | None, Counter[int]] = {}
    for number, op in {(each.site.line, each.op) for each in mentions if each.op}:
        spelled = re.compile(rf"\b({_SPELLINGS.get(op) or re.escape(op.lower())})_?\(")
        function = text.function_at(number)
        near = (n for n in (function.lines if function else ()) if abs(n - number) <= _FARTHEST_SHIFT)
        hits.setdefault(function, Counter()).update(n - number for n in near if spelled.search(text.line(n)))
    for function, found in hits.items():
        for shift, count in found.most_common(1):
            if function and count >= found[0] + 2:
                return f"the lines of {function.name} have moved by {shift:+}"
    return ""
