"""The Try tab: fixes, comparisons, sweeps and saving, as HTML."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from onnxscope.base import claims, words
from onnxscope.base.tensors import Array
from onnxscope.comparing.comparison import Comparison
from onnxscope.diagnosis.fix import Fix
from onnxscope.diagnosis.report import Report
from onnxscope.inputs.resizing import free_axes
from onnxscope.render.markup import Markup, button, join, tag
from onnxscope.runtime.web_setup import WASM, WEBGPU, is_at_hand
from onnxscope.sizing.dimensions import with_axis
from onnxscope.sweeps.result import Sweep

RUNTIMES = {
    "onnxruntime": "ONNX Runtime on the CPU",
    WASM: "a browser, in WASM",
    WEBGPU: "a browser, on WebGPU",
    "int32": "32-bit integers, as in TensorFlow.js",
    "reference": "ONNX's reference",
    "openvino": "OpenVINO",
    "tvm": "TVM",
}
_MOST_CHANGES = 200


@dataclass(frozen=True)
class Saved:
    path: Path
    size: int
    changed: int  # when the file was written, in nanoseconds


@dataclass(frozen=True)
class Done:
    """What the user has done so far."""

    fixes: Sequence[Fix]
    last_fix: Fix | None  # the one that Undo would take back
    model_edited: bool
    experiments: Sequence[Comparison | Sweep]  # the latest last
    saved: Sequence[Saved]


def panel(report: Report, done: Done, form: Mapping[str, str]) -> Markup:
    """A section for each task, with what came of it."""
    applied = [_applied(fix, fix is done.last_fix) for fix in done.fixes]
    runtimes = [button(_capital(RUNTIMES[name]), "compare", runtime=name) for name in _others(report)]
    sweeps = [_result(each) for each in done.experiments if isinstance(each, Sweep)]
    comparisons = [_result(each) for each in done.experiments if isinstance(each, Comparison)]
    sections = {
        "Repair it": [*applied, *_fixes(report)],
        "Check other sizes or values": [*filter(None, [_sweep_form(report, form)]), *sweeps],
        "Compare each node with": [tag("div", runtimes, cls="os-row"), *comparisons],
        "Save and download": [_saving(report, done), *map(_download, range(len(done.saved)), done.saved)],
    }
    # The plot is that of the latest experiment, and the sections after that one's stand below it.
    above = 2 if done.experiments and isinstance(done.experiments[-1], Sweep) else 3
    return join(
        [
            tag("section", tag("h4", title), parts, cls="os-try os-below" if at >= above else "os-try")
            for at, (title, parts) in enumerate(sections.items())
            if parts
        ]
    )


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]


def _saving(report: Report, done: Done) -> Markup:
    shows = any(finding.can_be_cut_out for finding in report.findings)
    buttons = [
        done.model_edited and button("The edited model", "save_model"),
        bool(report.evidence.trace.feeds.given) and button("The inputs", "save_inputs"),
        button("The report, as HTML", "save_html"),
        shows and button("A reproducer", "save_repro", title="A small model that shows the fault, as a zip"),
    ]
    return tag("div", buttons, cls="os-row")


def _download(number: int, file: Saved) -> Markup:
    name, about = file.path.name, {"number": number, "name": file.path.name, "size": file.size}
    get = tag("button", "Download", type="button", aria_label=f"Download {name}", data_download=about)
    size = tag("small", words.size(file.size), cls="os-dim")
    return tag("div", tag("code", name, title=str(file.path)), size, get, cls="os-saved")


def _others(report: Report) -> list[str]:
    """The runtimes that are installed, and that the run can be compared with."""
    first = ["onnxruntime"] if report.evidence.trace.backend.web else [WASM, WEBGPU] * is_at_hand()
    return [*first, "int32", "reference", *filter(find_spec, ("openvino", "tvm"))]


def _fixes(report: Report) -> list[Markup]:
    """A repair that cures several findings is offered once."""
    offers: dict[str, Markup] = {}
    for at, finding in enumerate(report.findings):
        if (fix := finding.fix) and fix.description not in offers:
            remark = tag("span", _outcome(fix, finding.severity == "note"), cls="os-dim")
            offers[fix.description] = tag("div", button(fix.description, "fix", at=at), remark, cls="os-row")
    return list(offers.values())


def _outcome(fix: Fix, is_note: bool) -> str:
    if fix.judgement is None and is_note:
        return "Nothing fails here; this is for other tools."
    if fix.judgement is None:
        return f"{claims.UNOBSERVED.capitalize()}."
    shown = "and it cures the fault" if fix.outcome == "cures" else "and it only hides the fault"
    lacking = f" But {fix.judgement.lacking}." if fix.judgement.lacking else ""
    return f"{fix.claim(shown).mark.capitalize()}.{lacking}"


def _applied(fix: Fix, can_undo: bool) -> Markup:
    return fix_card("Applied", fix, can_undo and button("Undo this repair", "undo"))


def fix_card(state: str, fix: Fix, *after: object) -> Markup:
    """What a fix changes, and how its numbers were checked."""
    rows = [[tag("dt", label), tag("dd", line)] for label, line in fix.account(_MOST_CHANGES)]
    heading, caveat = tag("h4", f"{state}: {fix.description}"), fix.caveat and tag("p", f"But {fix.caveat}.")
    return tag("section", heading, caveat, rows and tag("dl", rows), after, cls="os-finding os-applied")


def _blamed(report: Report) -> list[str]:
    """The names under which the numbers that decide the first fault can be swept."""
    evidence, fault = report.evidence, next(iter(report.findings), None)
    if fault is None or fault.severity == "note":
        return []
    step = fault.symptom.step if fault.symptom else None
    refs = [*fault.roots, *(evidence.involved(step) if step and evidence.conflicts(step) else ())]
    feeds = [ref for ref in evidence.provenance.feeds_behind(refs) if ref.kind != "data"]
    feeds.sort(key=lambda ref: (ref.kind == "axis", ref.kind == "axis" and ref.at == 0))
    return [
        ref.name if ref.kind == "element" else str(evidence.dimension_of(ref) or f"{ref.value.name}:{ref.at}")
        for ref in feeds
    ]


def _sweepable(report: Report) -> dict[str, int]:
    """The free dimensions and small integer inputs with their values, those of the deciding inputs first."""
    trace = report.evidence.trace
    deciding = {name for finding in report.findings[:1] for name in finding.inputs}
    offers: dict[str, int] = {}
    for declared in sorted(trace.model.required, key=lambda declared: declared.name not in deciding):
        feed = trace.feeds.values.get(declared.name)
        if not isinstance(feed, np.ndarray):
            continue
        if feed.dtype.kind in "iu" and feed.ndim <= 1 and feed.size <= 4:
            offers |= _together(declared.name, feed, (report.working_inputs or {}).get(declared.name))
            for at, number in enumerate(feed.flat):
                offers[f"{declared.name}[{at}]" if feed.ndim else declared.name] = int(number)
        sizes = enumerate(zip(declared.dims or (), feed.shape, strict=False))
        free = {
            dim or f"{declared.name}:{axis}": size for axis, (dim, size) in sizes if not isinstance(dim, int)
        }
        sides = list(free)[-2:]
        if feed.ndim > 3 and len(sides) == 2 and free[sides[0]] == free[sides[1]]:  # a square stays one
            offers.setdefault(",".join(sides), free[sides[0]])
        for name in reversed(free):
            offers.setdefault(name, free[name])
    return offers


def _together(name: str, given: Array, working: Array | None) -> dict[str, int]:
    """Elements that all had to change for the model to work. A sweep of one of them would find nothing."""
    if working is None or working.shape != given.shape:
        return {}
    changed = np.flatnonzero(given != working)
    return {",".join(f"{name}[{at}]" for at in changed): int(given[changed[0]])} if len(changed) > 1 else {}


def _labels(report: Report, keys: Iterable[str]) -> dict[str, str]:
    trace = report.evidence.trace
    axes = {name: axis for axis, name in reversed(free_axes(trace.model, trace.feeds.values).items())}
    labels = {}
    for key in keys:
        label = ",".join(with_axis(name, axes[name]) if name in axes else name for name in key.split(","))
        labels[key] = words.shorten(key, 24) if label == key else words.shorten(label, 48)
    return labels


def _sweep_form(report: Report, form: Mapping[str, str]) -> Markup | None:
    """It shows what was last sent, and before that a range around the number that is blamed."""
    offers = _sweepable(report)
    if not offers:
        return None
    blamed = (name for part in _blamed(report) for name in offers if part in name.split(","))
    chosen = form["name"] if form.get("name") in offers else next(blamed, next(iter(offers)))
    now = offers[chosen]
    first, last = form.get("first", now - 4 if now < 0 else max(1, now - 16)), form.get("last", now + 12)
    labels = _labels(report, offers)
    options = [tag("option", labels[name], value=name, selected=name == chosen) for name in offers]
    span = [
        "from",
        tag("input", type="number", name="first", value=first, aria_label="From"),
        "to",
        tag("input", type="number", name="last", value=last, aria_label="To"),
        button("Check", "sweep", title="Check the model for each of these"),
    ]
    menu = tag("select", options, name="name", aria_label="What to vary")
    return tag("span", menu, tag("span", span, cls="os-row"), cls="os-row", data_form=True)


def _result(experiment: Comparison | Sweep) -> Markup:
    head, *lines = experiment.lines()
    first = experiment.first if isinstance(experiment, Comparison) else None
    step = first.step if first else None
    link = step and button("Show the first difference", "reveal", node=step.spec.id, step=step.index)
    return tag("section", tag("h4", head), [tag("p", line) for line in lines], link, cls="os-why")
