"""Tell, in words and real numbers, why an axis has its size."""

import itertools
import math
from dataclasses import dataclass
from numbers import Integral
from typing import Literal

from onnxscope.base import words
from onnxscope.base.errors import NotFoundError
from onnxscope.model.source import scope
from onnxscope.operators.terms import Ref, Term
from onnxscope.provenance import meaning
from onnxscope.provenance.links import Provenance
from onnxscope.trace.steps import Step, Value

_EXPANDED = (32, 12, 6, 3, 1)  # operations in one formula; beyond that, a value is named instead
_LONGEST_FORMULA = 90
_MOST_ENTRIES = 40


@dataclass(frozen=True)
class Entry:
    """What one node did to the number, or where it was given."""

    step: Step | None
    head: str
    details: tuple[str, ...] = ()


@dataclass(frozen=True)
class Why:
    """The story of one axis or number, from the value back to inputs and constants. Print it."""

    question: str
    size: int | float
    entries: list[Entry]
    inputs: list[str]  # the feeds that decide it
    guessed: bool  # whether it crosses an operator that onnxscope has no rule for
    formula: str = ""  # a sentence with the size in the model's free dimensions, if that is known

    def __str__(self) -> str:
        lines = [self.question]
        for entry in self.entries:
            lines += [f"  {entry.head}", *(f"      {detail}" for detail in entry.details)]
        if self.formula:
            lines.append(f"  {self.formula}")
        return "\n".join(map(words.plain, lines))

    __repr__ = __str__


def asked_about(value: Value, axis: int | None, element: int | None) -> Ref:
    numbers = math.prod(value.shape) if value.is_tensor and value.dtype != object else 0
    if axis is None and element is None and numbers == 1:
        element = 0
    if (axis is None) == (element is None):
        raise NotFoundError(f"{value.name} is {value.label}: ask about either an axis or an element=.")
    kind: Literal["axis", "element"] = "element" if axis is None else "axis"
    at, count = (element, numbers) if axis is None else (axis, len(value.shape))
    if not isinstance(at, Integral) or not -count <= int(at) < count:
        raise NotFoundError(f"{value.name} is {value.label}, so it has no {kind} {at!r}.")
    return Ref(kind, value, int(at) % count)


def why(provenance: Provenance, ref: Ref) -> Why:
    link = provenance.link
    size = link(ref).number
    entries = tell(provenance, [ref])
    if (root := provenance.root(ref)) != ref and (step := ref.value.step):
        note = f" ({link(ref).note})" if link(ref).note else ""
        entries.insert(0, Entry(step, f"{step.title} passes it on from {root.name}{note}"))
    guessed = any(link(r).kind == "guess" for r in provenance.ways([ref], lambda term: term.operands))
    question = f"Why does axis {ref.at} of {ref.value.name} have size {size}?"
    if ref.kind == "element":
        question = f"Why is {ref.name} {words.number(size)}?"
    return Why(question, size, entries, provenance.deciding_inputs([ref]), guessed)


def tell(provenance: Provenance, refs: list[Ref], most: int = _MOST_ENTRIES) -> list[Entry]:
    """An entry for each node that computed one of these numbers or their operands, nearest first."""
    entries: list[Entry] = []
    pending, seen = refs[::-1], set()
    while pending:
        ref = source(provenance, pending.pop())
        if ref in seen:
            continue
        if len(entries) >= most:
            return [*entries, Entry(None, f"… and further back; ask why of {ref.value.name} to go on")]
        seen.add(ref)
        entry, further = _entry(provenance, ref)
        entries.append(entry)
        pending += further[::-1]
    return entries


def history(provenance: Provenance, refs: list[Ref], at_least: int = 1) -> list[str]:
    """A line for each number on how it came about: `44 (image.shape[3]) → 22 (/down1/Conv) → 11
    (/down2/Conv)`.

    Numbers with a history of fewer than `at_least` + 1 stages are left out.
    """
    lines, link = [], provenance.link
    for ref in list(dict.fromkeys(source(provenance, ref) for ref in refs))[:2]:
        chain = [ref]
        while len(chain) < 1000 and (before := link(chain[0]).before) and before.ref:
            chain.insert(0, source(provenance, before.ref))
        first, is_alone = chain[0].value, len(chain) == 1 and at_least < 2
        if len(chain) > 1 and len(chain) > at_least:
            stops = [f"{link(r).number} ({r.value.step.node if r.value.step else r.name})" for r in chain]
            shown = [*stops[:2], "…", *stops[-2:]] if len(stops) > 5 else stops
            lines.append("before that, the size went " + " → ".join(shown))
        elif first.step and (meant := meaning.of(provenance, ref)):
            lines.append(f"{first.step.title} gives {meant.name}")
        elif is_alone and first.step and not first.is_literal and provenance.feeds_behind([ref]):
            entry = _entry(provenance, ref)[0]
            lines.append("; ".join((entry.head, *entry.details[:2])))
    return lines


def source(provenance: Provenance, ref: Ref) -> Ref:
    """Where a number was given or computed. For a constant that became an axis: the node that applied it."""
    root, last = provenance.root(ref), ref
    if root.kind == "element" and ref.kind == "axis":
        while ref != root:
            last = ref if ref.kind == "axis" else last
            ref = provenance.link(ref).ref or root
        return last
    return root


def _entry(provenance: Provenance, ref: Ref) -> tuple[Entry, list[Ref]]:
    link, value, step = provenance.link(ref), ref.value, ref.value.step
    number = words.number(link.number)
    if link.kind == "input":
        return Entry(None, f"the input {ref.name} is {number}"), []
    if value.is_literal or not step:
        return Entry(None, f"{ref.name} is {number}, {link.note or 'a constant of the model'}"), []
    if ref.kind == "element" and (meant := meaning.of(provenance, ref)):
        told = meant.fact if meant.is_about_test else link.note
        return Entry(step, f"{step.title}: {ref.name} is {number}, {meant.name}", (told,)), []
    what = f"axis {ref.at}" if ref.kind == "axis" else ref.name
    details, further = explain(provenance, link, "the size" if ref.kind == "axis" else "it")
    operands = [r for r in link.operands if r.kind == "axis" or not (link.named or link.ref)]
    further = [r for r in (*operands, *further) if provenance.link(provenance.root(r)).kind != "constant"]
    return Entry(step, f"{step.title}: {what} is {link.equation}", tuple(details)), further


def explain(provenance: Provenance, link: Term, subject: str = "the size") -> tuple[list[str], list[Ref]]:
    """Lines on one link: its note, and its operands written out in terms of feeds. Also what they mention."""
    lines, mentioned = [link.note] if link.note else [], []
    named = link.named or (((subject, link),) if link.ref and link.ref.kind == "element" else ())
    formulas = [(word, operand, *spell(provenance, operand)) for word, operand in named]
    variable = [formula for formula in formulas if formula[3]]
    for word, operand, text, leaves in variable:
        new = [leaf for leaf in leaves if leaf not in mentioned]
        alone = new[0] if len(leaves) == 1 and new and text == _name(provenance, new[0]) else None
        if alone and (meant := meaning.of(provenance, alone)):
            told = f"because {meant.fact}" if meant.is_about_test else meant.name
            lines.append(f"{word} is {words.number(operand.number)}, {told}")
        elif alone:
            lines.append(f"{word} is {describe(provenance, leaves[0], 'which is')}")
        else:
            known = where(provenance, new) or f" = {words.number(operand.number)}"
            lines.append(f"{word} = {text}{known}")
        mentioned += new
    for trips in (t for leaf in mentioned if leaf.value.role == "counter" for t in leaf.value.sources):
        count = Term(provenance.read(trips).item(), ref=Ref("element", trips))
        if spell(provenance, count)[1]:
            lines += explain(provenance, Term(0, named=(("the Loop's trip count", count),)))[0]
    if formulas and not variable:
        fixed = words.listing([word for word, *_ in formulas])
        lines.append(f"{fixed} {'is a constant' if len(formulas) == 1 else 'are constants'} of the model")
    return lines, [ref for ref in mentioned if ref.value.role not in ("input", "counter")]


def where(provenance: Provenance, leaves: list[Ref]) -> str:
    told = [describe(provenance, leaf) for leaf in leaves]
    if len(told) > 2:
        told = [each.removeprefix("the input ") for each in told]
    return f", where {words.listing(told)}" if told else ""


def in_module(value: Value) -> str:
    """For a generated name that does not say in which module its node was written."""
    module = "/".join(scope(value.step.spec)) if value.step else ""
    return f" (in module {module})" if module and value.step and module not in value.step.node else ""


def _name(provenance: Provenance, leaf: Ref) -> str:
    """How a number stands in a formula."""
    meant = meaning.of(provenance, leaf)
    return f"({meant.name})" if meant else leaf.name


def describe(provenance: Provenance, leaf: Ref, verb: str = "is") -> str:
    if meant := meaning.of(provenance, leaf):
        return meant.fact
    kind = {"input": "the input ", "counter": "the "}.get(leaf.value.role, "")
    name, number = kind + leaf.name + in_module(leaf.value), words.number(provenance.link(leaf).number)
    return f"{name}{', ' if verb != 'is' else ' '}{verb} {number}"


def spell(provenance: Provenance, term: Term, through_axes: bool = False) -> tuple[str, list[Ref]]:
    """A formula with the graph's arithmetic written out, such as `4 × pos[0]`, and the names in it.

    It goes as far back towards the inputs as fits on a line.
    """
    formulas = (_spelled(provenance, term, through_axes, budget) for budget in _EXPANDED)
    furthest = next(formulas)
    return next(
        (each for each in itertools.chain([furthest], formulas) if len(each[0]) <= _LONGEST_FORMULA), furthest
    )


def _spelled(provenance: Provenance, term: Term, through_axes: bool, budget: int) -> tuple[str, list[Ref]]:
    leaves: dict[Ref, None] = {}

    def expand(part: Term) -> Term:
        nonlocal budget
        if part.ref:
            root = provenance.root(part.ref)
            link = provenance.link(root)
            if link.kind == "constant":
                return Term(part.number)
            is_named = (root.kind == "axis" and not through_axes) or meaning.of(provenance, root)
            if is_named or link.kind != "computed" or budget <= 0:
                variable = link.kind in ("input", "data", "guess") or provenance.feeds_behind([root])
                return Term(part.number, ref=root if variable else None)
            budget -= 1
            part = link
        args = [expand(arg) for arg in part.args]
        vanishes = part.op == "×" and any(arg.number == 0 and not arg.operands for arg in args)
        if vanishes or not any(arg.operands for arg in args):
            return Term(part.number)
        neutral = {"+": 0, "×": 1}.get(part.op)
        args = [arg for arg in args if arg.operands or arg.number != neutral]
        if len(args) == 1 and neutral is not None:
            return args[0]
        if part.op == "×":
            args.sort(key=lambda arg: bool(arg.operands))
        return Term(part.number, part.op, tuple(args))

    def name(leaf: Term) -> str:
        assert leaf.ref
        leaves[leaf.ref] = None
        return _name(provenance, leaf.ref)

    return expand(term).write(name), list(leaves)


def late_iteration(step: Step | None) -> str:
    """Such as `/Loop gets through 4 iterations first`; empty outside a Loop and in its first iteration."""
    for node, iteration in reversed(step.path if step else ()):
        if iteration:
            return f"{node} gets through {words.count(iteration, 'iteration')} before this happens"
    return ""
