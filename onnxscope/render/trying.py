"""The Try tab: fixes, comparisons, sweeps and saving, as HTML."""

from importlib.util import find_spec

import numpy as np

from onnxscope import words
from onnxscope.diagnosis.report import Report
from onnxscope.experiments.comparison import Comparison
from onnxscope.experiments.sweep_result import Sweep
from onnxscope.render.markup import Markup, button, join, tag

_RUNTIMES = {"int32": "int32 what-if", "reference": "ONNX reference", "openvino": "OpenVINO", "tvm": "TVM"}


def panel(
    report: Report, experiment: Comparison | Sweep | None, can_undo: bool, model_edited: bool
) -> Markup:
    """The buttons that suit a report, and the result of the last experiment."""
    fixes = [
        button(finding.fix.description + " (for a note)" * (finding.severity == "note"), "fix", at=at)
        for at, finding in enumerate(report.findings)
        if finding.fix
    ]
    installed = [name for name in _RUNTIMES if name in ("int32", "reference") or find_spec(name)]
    shows = any(finding.severity != "note" and finding.symptom for finding in report.findings)
    saving = [
        shows and button("A reproducer", "save_repro"),
        model_edited and button("The edited model", "save_model"),
    ]
    rows = {
        "Fix": [fixes, can_undo and button("Undo", "undo")] if fixes or can_undo else None,
        "Compare": [
            button(_RUNTIMES[name], "compare", title="Run each node there too, and compare", runtime=name)
            for name in installed
        ],
        "Sweep": _sweep_form(report),
        "Save": saving if any(saving) else None,
    }
    table = [
        tag("tr", tag("th", word), tag("td", tag("div", row, cls="os-row")))
        for word, row in rows.items()
        if row
    ]
    return join([tag("table", table, cls="os-try"), experiment and _result(experiment)])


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
            offers |= {
                f"{declared.name}[{at}]" if feed.ndim else declared.name: int(n)
                for at, n in enumerate(feed.flat)
            }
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


def _sweep_form(report: Report) -> Markup | None:
    offers = _sweepable(report)
    if not offers:
        return None
    now = next(iter(offers.values()))
    fields = [
        tag(
            "select",
            [tag("option", words.shorten(name, 24), value=name) for name in offers],
            name="name",
            aria_label="What to vary",
        ),
        tag(
            "input",
            type="number",
            name="first",
            value=now - 4 if now < 0 else max(1, now - 16),
            aria_label="From",
        ),
        "to",
        tag("input", type="number", name="last", value=now + 12, aria_label="To"),
    ]
    return tag(
        "span",
        fields,
        button("Go", "sweep", title="Check the model for each of these"),
        cls="os-row",
        data_form=True,
    )


def _result(experiment: Comparison | Sweep) -> Markup:
    head, *lines = experiment.lines()
    first = experiment.first if isinstance(experiment, Comparison) else None
    link = first and button(
        "Show the first difference", "reveal", node=first.step.spec.id, step=first.step.index
    )
    return tag("section", tag("h4", head), [tag("p", line) for line in lines], link, cls="os-why")
