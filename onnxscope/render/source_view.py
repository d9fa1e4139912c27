"""One call of the user's function as HTML: its lines, the shape that each has made, and the call stack."""

import itertools
import keyword
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from onnxscope.base import words
from onnxscope.model.graph import Node
from onnxscope.model.lines import Line, Program, Visit
from onnxscope.model.listing import Listing
from onnxscope.model.source import Site, scope
from onnxscope.render import predicted
from onnxscope.render.index import repeats
from onnxscope.render.line_results import caveat, results, tensors, value_of
from onnxscope.render.marks import Marked, Piece
from onnxscope.render.markup import Markup, breakable, button, join, tag
from onnxscope.render.picture import Picture
from onnxscope.sizing.forecast import Forecast
from onnxscope.trace.steps import Step

_MOST_RESULTS, _MOST_NODES, _LONGEST_LINE, _MOST_ROWS = 3, 10, 400, 600
_TOKEN = re.compile(
    r"""(?P<comment>#.*)|(?P<text>"[^"]*"|'[^']*')|(?P<number>\b\d[\d.]*(?:e-?\d+)?)"""
    rf"|(?P<word>\b(?:{'|'.join(keyword.kwlist)})\b)"
)
_NAME_THE_FILE = "Pass its path as source= to onnxscope.debug, or as --source to onnxscope lab."


@dataclass(frozen=True)
class Showing:
    picture: Picture
    program: Program
    listings: dict[str, Listing]
    anchor: Node  # whose call stack is shown
    visit: Visit  # the entry of that stack whose function is shown
    cursor: Node | None
    selected: Node | None
    breaks: Collection[Line]
    forecast: Forecast | None

    @property
    def listing(self) -> Listing:
        return self.listings[self.visit.call.file]

    @property
    def visits(self) -> dict[int, Visit]:
        """The visit that each line stands for. A prediction does not wait for the cursor."""
        find = self.program.pass_of if self.forecast else self.program.pass_at
        return find(self.visit, self.cursor)

    def holds(self, visit: Visit, node: Node | None) -> bool:
        return node is not None and visit in self.program.visits.get(node, ())


def stack(shown: Showing) -> Markup:
    """PyTorch's own modules, at its end, have no lines to show."""
    visits = shown.program.visits[shown.anchor]
    sites = shown.program.stacks[shown.anchor]
    entries = []
    for depth, (visit, site) in enumerate(zip(visits, sites, strict=True)):
        place = f"{shown.listings[site.file].name}:{site.line}"
        state = {"aria_current": "true" if visit is shown.visit else None}
        name = words.shorten(_called(site, sites[depth - 1] if depth else None), 32)
        entries.append(button(name, "source_frame", "os-link", place, state, depth=depth))
    if sites[-1].is_counted or len(sites) == 1:
        below = scope(shown.anchor)[len(sites[-1].modules) :]
        entries += [tag("span", words.shorten(name, 32), cls="os-dim") for name in below]
    file = tag("b", words.shorten(shown.listing.name, 40), title=shown.visit.call.file)
    return join(file, " ", [[" › " * bool(at), entry] for at, entry in enumerate(entries)])


def _called(site: Site, caller: Site | None) -> str:
    entered = site.modules[len(caller.modules) :] if caller and site.is_counted else ()
    if entered:
        return entered[-1] if entered[-1].startswith(entered[0]) else ".".join(entered)
    return site.function or "forward"


def rows(shown: Showing) -> Markup:
    visits = shown.visits
    lines = _lines(shown.listing, {visit.site.line for visit in shown.visit.call.visits})
    indent = min((len(code) - len(code.lstrip()) for code in lines.values() if code.strip()), default=0)
    made = []
    for before, number in itertools.pairwise([0, *lines]):
        if before and number > before + 1:
            made.append(
                tag("div", cls="os-left-out", title=f"Lines {before + 1} to {number - 1} are left out")
            )
        made.append(_row(shown, number, lines[number][indent:], visits.get(number)))
    return join(made)


def _lines(listing: Listing, visited: set[int]) -> dict[int, str]:
    """The whole functions, without their docstrings; or the visited lines, if there is no more."""
    text, numbers = listing.text, set(visited)
    if text is None:
        return {number: listing.quoted.get(number, "") for number in sorted(numbers)}
    for function in set(map(text.function_at, visited)):
        if function and len(function.lines) <= _MOST_ROWS:
            numbers.update(number for number in function.lines if number not in function.docstring)
    return {number: text.line(number).expandtabs(4) for number in sorted(numbers)}


def _row(shown: Showing, number: int, code: str, visit: Visit | None) -> Markup:
    line = (shown.visit.call.file, number)
    has_nodes = line in shown.program.lines
    gutter = tag("span", number, cls="os-number")
    if has_nodes:
        label = f"Breakpoint on line {number}"
        state = {"aria_label": label, "aria_pressed": str(line in shown.breaks).lower()}
        gutter = button(str(number), "source_break", "os-number", label, state, file=line[0], line=number)
    written, remark = _coloured(code)
    if visit and not code:
        written = tag("i", _operators(visit), cls="os-dim")
    marks = dict(_marks(shown, visit)) if visit else {}
    flags = [tag("span", text, cls=f"os-flag os-flag-{name}") for name, text in marks.items()]
    result = visit and (_predicted if shown.forecast else _recorded)(shown, visit)
    indent = f"--os-indent: {len(code) - len(code.lstrip())}ch"
    return tag(
        "div",
        gutter,
        tag("div", tag("code", written, style=indent), remark, tag("span", flags, result, cls="os-made")),
        cls="os-code-line",
        data_line=number,
        data_mark=" ".join(marks) or None,
        data_visit={"file": line[0], "line": number} if has_nodes else None,
        data_cursor=bool(visit and shown.holds(visit, shown.cursor)),
        data_chosen=bool(visit and shown.holds(visit, shown.selected)),
    )


def _operators(visit: Visit) -> str:
    return words.listing(list(dict.fromkeys(node.op for node in visit.nodes)))


def _coloured(code: str) -> tuple[Markup, Markup | None]:
    """The code, and apart from it the comment at its end, which gives way to the shape."""
    code, parts, end = words.shorten(code.strip(), _LONGEST_LINE), [], 0
    for found in _TOKEN.finditer(code):
        parts.append(breakable(code[end : found.start()]))
        if found.lastgroup == "comment" and found.start():
            return join(parts), tag("span", found[0], cls="os-py-comment", title=found[0])
        parts.append(tag("span", found[0], cls=f"os-py-{found.lastgroup}"))
        end = found.end()
    return join(parts, breakable(code[end:])), None


def _marks(shown: Showing, visit: Visit) -> Iterator[tuple[str, str]]:
    """What the graph says of the line's nodes, in the iteration that it shows."""
    if shown.forecast:
        checks = (check for check in shown.forecast.checks if shown.holds(visit, check.node))
        yield from (predicted.LIGHTS[check.kind] for check in checks)
        return
    picture, marks = shown.picture, shown.picture.marks

    def steps(marked: Marked) -> list[Step | None]:
        nodes = [node for node in marked if shown.holds(visit, node)]
        return [s for n in nodes for s in {None, picture.index.step(n, picture.position)} & marked[n]]

    if steps(marks.origins):
        yield "origin", "◆ zero is born" if steps(marks.births) else "◆ origin"
    if failures := steps(marks.failures):
        yield "failure", "✖ fails" if any(not s or marks.has_failed(s) for s in failures) else "✖ symptom"


def _recorded(shown: Showing, visit: Visit) -> Markup | None:
    picture, cursor = shown.picture, shown.cursor
    index, position = picture.index, picture.position
    made = [each for each in results(picture, visit) if index.frame(each[0].graph, position)]
    is_under_way = shown.holds(visit, cursor) and cursor is not visit.nodes[-1]
    if cursor and is_under_way:
        if shown.program.visits[cursor][-1] is not visit:
            return _pill(
                [[("…", "quiet")]], "The cursor is inside a call that this line makes.", "os-partial"
            )
        made = [(cursor, name) for name in cursor.outputs[:1]]
    values = [value for each in made if (value := value_of(picture, each)) and value.at <= position]
    if not values or len(values) < len(made):
        return None
    shapes = [picture.marks.pieces(value) for value in values]
    makers = [f"{value!r}, from {value.step.title}" for value in values[:_MOST_NODES] if value.step]
    if is_under_way:
        return join(_turn(visit), _pill(shapes, "".join(makers), "os-partial", "so far"))
    return join(_turn(visit), _final_pill(shown, visit, shapes, " · ".join(makers), ""))


def _final_pill(shown: Showing, visit: Visit, shapes: list[list[Piece]], tooltip: str, state: str) -> Markup:
    doubt = caveat(shown.picture, shown.program, shown.listings, visit)
    if doubt is None:
        return _pill(shapes, tooltip, state)
    return _pill(shapes, f"{tooltip}. {doubt.reason}", state or "os-partial", doubt.mark)


def _turn(visit: Visit) -> Markup | None:
    """Which time this is, of a line that an unrolled loop repeats."""
    same = [other for other in visit.call.visits if other.line == visit.line and other.ops & visit.ops]
    if len(same) < 2:
        return None
    at = same.index(visit) + 1
    return tag(
        "span", f"{at}/{len(same)}", cls="os-turn", title=f"Time {at} of {len(same)} that this line runs"
    )


def _predicted(shown: Showing, visit: Visit) -> Markup | None:
    """The formulas give shapes, and not the numbers that a line of arithmetic on sizes has."""
    picture, forecast = shown.picture, shown.forecast
    assert forecast
    made = tensors(picture, visit)
    shapes = [forecast.shape(node.graph, name) for node, name in made]
    if any(forecast.is_behind_failure(node.graph, name) for node, name in made):
        return _pill(
            [[("not reached", "quiet")]], "No shape is predicted at or behind a failure.", "os-partial"
        )
    pieces = [[("?", "quiet")] if shape is None else predicted.pieces_of(shape) for shape in shapes]
    when = " for the last iteration" if made and repeats(made[0][0].graph) else ""
    if not pieces:
        return None
    return join(_turn(visit), _final_pill(shown, visit, pieces, f"Predicted{when}, not run", "os-foreseen"))


def _pill(shapes: list[list[Piece]], tooltip: str, state: str, mark: str = "") -> Markup:
    pieces = [piece for shape in shapes[:_MOST_RESULTS] for piece in ((", ", "quiet"), *shape)][1:]
    if len(shapes) > _MOST_RESULTS:
        pieces.append((f" +{len(shapes) - _MOST_RESULTS}", "quiet"))
    pieces += [(f" {mark}", "quiet")] if mark else []
    spans = [tag("span", text, cls=f"os-{kind}") if kind else text for text, kind in pieces]
    empty = "os-empty" * any(kind == "zero" for _, kind in pieces)
    return tag("span", spans, cls=" ".join(filter(None, ("os-result", state, empty))), title=tooltip)


def foot(shown: Showing, remark: str) -> Markup:
    """The nodes of the chosen line, and what the text lacks."""
    visit, selected = shown.visit, shown.selected
    if selected and not shown.holds(visit, selected):
        nodes = join(f"The model notes no line for {words.shorten(str(selected), 60)}.")
    else:
        nodes = join(f"Line {visit.site.line}: ", _links(visit.nodes, selected))
    note = remark or _lack(shown.listing)
    return join(tag("div", nodes, cls="os-line-nodes"), note and tag("p", note))


def _links(nodes: list[Node], selected: Node | None) -> Markup:
    """Those around the selected one, if they are many."""
    at = nodes.index(selected) if selected in nodes else 0
    start = max(0, min(at - _MOST_NODES // 2, len(nodes) - _MOST_NODES))
    links = [
        button(n.op, "source_node", "os-link", n.name, {"aria_current": n is selected and "true"}, node=n.id)
        for n in nodes[start : start + _MOST_NODES]
    ]
    later = len(nodes) - start - len(links)
    return join(bool(start) and tag("span", f"+{start:,}"), links, later > 0 and tag("span", f"+{later:,}"))


def _lack(listing: Listing) -> str:
    if listing.misfit:
        shown = (
            "only the lines that the model quotes are shown" if listing.quoted else "its text is not shown"
        )
        return f"{listing.name} has changed since the export ({listing.misfit}), so {shown}."
    if listing.text:
        return ""
    has = "quotes only these lines" if listing.quoted else "has only the line numbers"
    return f"The model {has} of {listing.name}. {_NAME_THE_FILE}"
