"""Read a page of the manual, and run its samples from top to bottom as a reader would.

- A `python` block runs in the page's one namespace. If its first line is a file name, as in `# app.py`, it
  is saved as that file instead.
- Each line of an `sh` block is a call of onnxscope, python or pytest. A comment such as `# exits with 1` is
  checked.
- A `text` block quotes what the sample before it printed, if there is one under the same heading. The quote
  may stop early, and `...` stands for anything. Versions and the last digits of measured numbers may differ.
- A block is not run if it installs packages, if it is for a shell of Windows, or if a comment such as
  `<!-- not run: it needs a GPU -->` stands right before it.
"""

import functools
import math
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

from onnxscope import cli

PYTHON = ("python", "py")
SHELL = ("sh", "bash", "shell")
WINDOWS = ("powershell", "bat", "cmd")
_VERSION = r"\d+\.\d+\.\d+"
_MEASURED = r"-?\d+(?:\.\d+)?e[-+]\d+|-?\d+\.\d+|-?\d+(?= dB)"
_PIECES = re.compile(
    rf"(?P<gap>^ *\.\.\.\n|\.\.\.)|(?P<version>{_VERSION})|(?P<measured>{_MEASURED})|.",
    re.MULTILINE | re.DOTALL,
)
_STANDS_FOR = {"gap": "(?s:.*?)", "version": _VERSION, "measured": r"(-?\d+(?:\.\d+)?(?:e[-+]\d+)?)"}


@dataclass(frozen=True)
class Block:
    """A fenced block of a page."""

    place: str  # as in "sizes.md:12"
    language: str
    text: str
    section: int  # the number of headings above it
    marked: bool  # by a "not run" comment

    @property
    def is_sample(self) -> bool:
        return self.language in (*PYTHON, *SHELL, *WINDOWS)

    @property
    def installs(self) -> bool:
        return self.language in SHELL and bool(re.search(r"\bpip3? (un)?install\b", self.text))

    @property
    def runs(self) -> bool:
        return self.is_sample and not (self.marked or self.installs or self.language in WINDOWS)

    @property
    def file_name(self) -> str | None:
        found = re.match(r"# (\w+\.py)\n", self.text)
        return found[1] if found and self.language in PYTHON else None


@functools.cache
def _tokens(page: Path):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page: Path) -> Iterator[Block]:
    section, marked = 0, False
    for token in _tokens(page):
        section += token.type == "heading_open"
        if token.type == "fence":
            yield Block(f"{page.name}:{token.map[0] + 1}", token.info.strip(), token.content, section, marked)
        marked = token.type == "html_block" and bool(re.match(r"<!-- not run: \w.* -->", token.content))


def with_quotes(page: Path) -> list[tuple[Block | None, list[Block]]]:
    """Each sample with the quotes of its output. A text that follows no sample is paired with None."""
    pairs: list[tuple[Block | None, list[Block]]] = []
    for block in blocks(page):
        sample = pairs[-1][0] if pairs else None
        if block.is_sample:
            pairs.append((block, []))
        elif block.language == "text" and sample and sample.section == block.section:
            pairs[-1][1].append(block)
        elif block.language == "text":
            pairs.append((None, [block]))
    return pairs


def links(page: Path) -> list[str]:
    """The targets of the page's links and images."""
    inline = (child for token in _tokens(page) for child in token.children or ())
    return [str(target) for child in inline if (target := child.attrGet("href") or child.attrGet("src"))]


def anchors(page: Path) -> list[str]:
    """The names that GitHub gives to the page's headings."""
    tokens = _tokens(page)
    titles = [tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open"]
    return [re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles]


def run(sample: Block, names: dict[str, object]) -> None:
    """Run a sample in the current folder."""
    if sample.file_name:
        Path(sample.file_name).write_text(sample.text, encoding="utf-8")
    elif sample.language in PYTHON:
        exec(compile(sample.text, sample.place, "exec"), names)
    else:
        for line in sample.text.replace("\\\n", " ").splitlines():
            if words := shlex.split(line, comments=True):
                stated = re.search(r"# exits with (\d+)", line)
                allowed = [int(stated[1])] if stated else [0, 1] if words[0] == "onnxscope" else [0]
                assert _status_of(words) in allowed, f"{sample.place}: {line}"


def _status_of(words: list[str]) -> int:
    program, *arguments = words
    if program == "onnxscope":
        return cli.cli(arguments, prog_name=program, standalone_mode=False) or 0
    starts = {"python": [sys.executable], "pytest": [sys.executable, "-m", "pytest"]}
    assert program in starts, f"{program} is not run here. Put <!-- not run: REASON --> before its block."
    return subprocess.run([*starts[program], *arguments], check=False).returncode


def is_quote_of(quote: str, printed: str) -> bool:
    pattern, numbers = "", []
    for piece in _PIECES.finditer(quote):
        if piece.lastgroup == "measured":
            numbers.append(float(piece[0]))
        pattern += _STANDS_FOR.get(piece.lastgroup) or re.escape(piece[0])
    found = re.match(pattern, printed)
    return bool(found) and all(
        math.isclose(float(real), quoted, rel_tol=0.03, abs_tol=1e-6)
        for real, quoted in zip(found.groups(), numbers, strict=True)
    )
