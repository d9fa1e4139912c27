"""Pictures that need no kernel: a snapshot, one HTML file, and a quantized model's worst layers."""

import base64
import hashlib
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from onnxscope.base import claims, words
from onnxscope.comparing.comparison import Comparison
from onnxscope.diagnosis.fix import Fix
from onnxscope.diagnosis.report import Report
from onnxscope.render import banner, inspector, svg, trying
from onnxscope.render.assets import asset, styles
from onnxscope.render.markup import Markup, join, tag
from onnxscope.render.picture import Picture
from onnxscope.trace.steps import Step
from onnxscope.trace.trace import Trace

_WIDTH, _LINE, _TALLEST = 640, 17, 1100
_SMALLEST = 0.6  # the scale at which a graph can still be read
_SAVED = tag("div", tag("small", "A saved picture. Run the cell to use the debugger."))
_TONES = {"healthy": "#1a7f37", "suspect": "#b35900", "unknown": "#b35900", "fails": "#cf222e"}


@dataclass(frozen=True, repr=False)
class Snapshot:
    """A static picture. A notebook shows it, and keeps it when saved; `svg` is its text."""

    svg: str
    text: str

    def _repr_svg_(self) -> str:
        return self.svg

    def _repr_html_(self) -> str:
        """Jupyter shows no SVG in an untrusted notebook, but it shows an image of one."""
        return str(_image(self.svg, self.text))

    def __repr__(self) -> str:
        return self.text


def edit_note(edits: int, model_edited: bool, unedited: Report | None = None) -> str:
    """What a picture must say if it is not of the model and the inputs that were given."""
    if not edits:
        return ""
    what = "The model was" if model_edited else "The inputs were"
    note = f"{what} edited in the debugger. This is the result after {words.count(edits, 'edit')}."
    if unedited is None:
        return note
    fault = next((finding for finding in unedited.findings if finding.severity != "note"), None)
    return f"{note} Before: {fault.message if fault else unedited.verdict}."


def _verdict_lines(picture: Picture, report: Report) -> tuple[str, list[str]]:
    """The headline, and the lines under it."""
    if finding := picture.finding:
        lead, rows = banner.told(finding)
        return lead, [f"{label}: {line}" if label else line for label, line in rows]
    return report.lead, list(report.remarks)


def snapshot(picture: Picture, report: Report, current: Step | None, edited: str = "") -> Snapshot:
    """The verdict above the graph, as one SVG. `edited` is an `edit_note`."""
    head, rest = _verdict_lines(picture, report)
    lines = [(line, "os-line") for line in textwrap.wrap(words.plain(edited), 100)]
    lines += [(line, "os-headline") for line in textwrap.wrap(words.plain(head), 82)[:3]]
    lines += [(line, "os-line") for told in rest for line in textwrap.wrap(words.plain(told), 100)[:3]]
    lines += [(picture.marks.pairs.legend, "os-line")] if picture.marks.pairs else []
    top = len(lines) * _LINE + 18
    heading = [
        tag("rect", cls=f"os-stripe os-{report.tone}", width=5, height=top),
        [tag("text", line, cls=kind, x=16, y=22 + at * _LINE) for at, (line, kind) in enumerate(lines)],
    ]
    drawn = _still_graph(picture, current, head, join(heading), top)
    return Snapshot(str(drawn), "\n".join(line for line, _ in lines))


def hidden_snapshot(trace: Trace, position: int, current: Step | None, view: str | None) -> Snapshot:
    """The graph alone, as far as the cursor has come."""
    picture = Picture(trace, is_hidden=True)
    picture.position = position
    picture.show(view or picture.view)
    text = words.plain(banner.is_hidden(trace.model.name))
    return Snapshot(str(_still_graph(picture, current, text)), text)


def _still_graph(
    picture: Picture, current: Step | None, label: str, heading: str = "", top: int = 0
) -> Markup:
    """An SVG that brings its own styles. The graph begins at `top`, under the heading."""
    width, height = picture.scene.width + 2 * svg.MARGIN, picture.scene.height + 2 * svg.MARGIN
    scale = min(1, _WIDTH / width, max(_SMALLEST, _TALLEST / height))
    transform = f"translate({(_WIDTH - width * scale) / 2:.0f} {top}) scale({scale:.3f})"
    return tag(
        "svg",
        tag("style", asset("graph.css")),
        tag("rect", cls="os-paper", width="100%", height="100%", rx=6),
        heading,
        tag("g", picture.svg(current), transform=transform),
        xmlns="http://www.w3.org/2000/svg",
        cls="os-root os-still",
        width=_WIDTH,
        height=f"{top + height * scale:.0f}",
        role="img",
        aria_label=label,
    )


def saved_output(picture: Picture, report: Report, edited: str) -> Markup:
    """The verdict and the graph, in HTML that Jupyter shows in an untrusted notebook too, unlike SVG."""
    head, rest = _verdict_lines(picture, report)
    above = [
        tag("div", f"{picture.trace.model.name}: {report.verdict}"),
        edited and tag("div", tag("em", edited)),
    ]
    return tag("div", _striped(report.tone, head, rest, above), graph_image(picture, head), _SAVED)


def _striped(tone: str, head: str, lines: list[str], above: object = None) -> Markup:
    style = f"border-left: 4px solid {_TONES[tone]}; padding: 4px 12px; margin-bottom: 8px"
    return tag("div", above, tag("div", tag("b", head)), [tag("div", line) for line in lines], style=style)


def graph_image(picture: Picture, label: str) -> Markup:
    return _image(_still_graph(picture, None, label), "The graph")


def _image(drawn: str, alt: str) -> Markup:
    image = tag("img", src=f"data:image/svg+xml;base64,{base64.b64encode(drawn.encode()).decode()}", alt=alt)
    return Markup(image.removesuffix("</img>"))


def no_verdict(text: str) -> Markup:
    """What is saved in the place of `saved_output` while there is no report."""
    return tag("div", tag("div", text), _SAVED)


def place(key: str, content: str) -> Markup:
    """While its kernel lives, the widget with this key takes the place of the content."""
    return tag("onnxscope-place", content, data_key=key)


def for_netron(trace: Trace, key: str) -> dict[str, str]:
    """What a saved notebook keeps in the place of Netron, by media type."""
    text = words.plain(f"A saved picture of {trace.model.name}. Run the cell to see it in Netron.")
    content = tag("div", graph_image(_after_the_run(trace), text), tag("div", tag("small", text)))
    return {"text/plain": text, "text/html": place(key, content)}


def _after_the_run(trace: Trace) -> Picture:
    picture = Picture(trace)
    picture.position = len(trace.steps)
    picture.refresh()
    return picture


def html_page(picture: Picture, report: Report, edited: str = "", applied: Sequence[Fix] = ()) -> str:
    """One offline file. It holds names, shapes, ranges and small integers, and no weights.

    Where its script is blocked, the graphs stand whole beside the details of the origin and the symptom.
    """
    ends = (picture.finding.origin, picture.finding.symptom) if picture.finding else ()
    at_fault = [end.spec for end in ends if end]
    index, position, pairs = picture.index, picture.position, picture.marks.pairs
    sections = []
    legend = pairs and tag("div", pairs.legend, cls="os-legend")
    for view in ("cause", "modules") if picture.has_cause else ("modules",):
        picture.show(view)
        for node in at_fault:
            picture.reveal(node)
        drawn, panels = picture.svg(), []
        for box in picture.boxes.values():
            if box.kind == "node":
                step = box.steps[0] if box.steps else index.step(box.nodes[0], position)
                panel = inspector.node_panel(
                    index, box.nodes[0], step, position, None, live=False, pairs=pairs
                )
                panels.append(tag("div", panel, data_panel=box.id, hidden=box.nodes[0] not in at_fault))
        legible = f"min-width: {_SMALLEST * picture.scene.width:.0f}px"
        stage = tag("div", tag("div", drawn, cls="os-canvas", style=legible), legend, cls="os-stage")
        hint = tag(
            "p", "Where scripts may run, a click on any node shows its details.", cls="os-dim os-inert"
        )
        side = tag("div", tag("div", panels, hint, cls="os-panel"), cls="os-side")
        sections += [tag("h2", view.title()), tag("div", stage, side, cls="os-main")]
    viewport = asset("viewport.js").replace("export class", "class")
    script = Markup(viewport + asset("report.js").partition("\n")[2])
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    name = picture.trace.model.name
    head = [
        Markup(f'<meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{policy}">'),
        tag("title", f"{name}: {report.verdict}"),
        tag("style", styles()),
    ]
    content = [
        tag("h1", f"onnxscope · {name} on {report.evidence.runtime}"),
        edited and tag("p", edited, cls="os-notice os-suspect"),
        banner.banner(report, picture.finding, live=False),
        _repairs(report, applied),
        _comparison(picture.comparison),
        sections,
        tag("h2", "Findings"),
        tag("div", banner.findings(report, live=False), cls="os-panel"),
    ]
    main = tag("main", content, cls="os-root os-still os-app os-report")
    body = tag("body", main, tag("script", script, type="module"))
    return "<!doctype html>\n" + join(tag("html", tag("head", head), body, lang="en"))


def _repairs(report: Report, applied: Sequence[Fix]) -> Markup | None:
    """The fixes that were applied, and those that the findings offer."""
    offered = {finding.fix.description: finding.fix for finding in report.findings if finding.fix}
    cards = [
        *(_fix_card("Applied", fix) for fix in applied),
        *(_fix_card("Offered", fix) for fix in offered.values()),
    ]
    return join(tag("h2", "Repair"), tag("div", cards, cls="os-panel")) if cards else None


def _fix_card(state: str, fix: Fix) -> Markup:
    outcome = fix.judgement.message if fix.judgement else f"{claims.UNOBSERVED.capitalize()}."
    return trying.fix_card(state, fix, tag("p", outcome))


def _comparison(comparison: Comparison | None) -> Markup | None:
    if comparison is None:
        return None
    head, *lines = comparison.lines()
    told = tag("div", tag("h4", head), [tag("p", line) for line in lines], cls="os-panel")
    return join(tag("h2", "Comparison"), told)


def ranked_output(comparison: Comparison) -> Markup | None:
    """HTML that an untrusted notebook shows too. None if no layer was ranked."""
    ranking = comparison.ranking
    if ranking is None or not comparison.differences or not ranking.worst(1):
        return None
    picture = _after_the_run(ranking.exact)
    picture.marks.ranks = {entry.step.spec: at for at, entry in enumerate(comparison.worst(), 1)}
    picture.folds.want(picture.marks.ranks)
    head, *lines = comparison.lines()
    text = _striped("suspect", head, lines)
    return tag("div", text, graph_image(picture, f"The worst layers of {ranking.exact.model.name}"))
