"""Spoil one node of a real export, and see whether `onnxscope.check` names it.

usage: python -m benchmarks.mutations [--seed 0] [--each 6] [--exports DIR] [--misses] [KIND ... | controls]

It needs torch, onnxscript and transformers until the exports are in the folder.
"""

import argparse
import itertools
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random

import numpy as np
import onnx

import onnxscope
from benchmarks.exports import EXPORTERS, FEEDS, POSITIONS, Feeds, exported, noise, text
from benchmarks.spoiling import KINDS, DoesNotApply, Site

WRONG_INPUTS = [
    *(
        (name, "a mask of another length", text(3, 7) | {"mask": text(3, 5)["mask"]})
        for name in ("bert", "llama")
    ),
    ("bert", "too long", text(2, POSITIONS + 8)),
    ("unet", "too small", noise(2, 3, 1, 1)),
    ("unet", "an odd height", noise(2, 3, 21, 28)),
    ("unet", "one channel", noise(2, 1, 20, 28)),
    ("unet", "channels last", noise(2, 20, 28, 3)),
    ("conformer", "too short", noise(2, 10, 3)),
    ("conformer", "more channels", noise(2, 12, 25)),
    ("conformer", "channels last", noise(2, 25, 10)),
]


@dataclass(frozen=True)
class Export:
    title: str
    model: onnx.ModelProto
    feeds: Feeds
    values: Feeds


@dataclass(frozen=True)
class Mutant:
    export: Export
    model: onnx.ModelProto
    origins: list[str]  # the spoiled node first


def plain_run(model: onnx.ModelProto, feeds: Feeds) -> Feeds:
    import onnxruntime  # after onnxscope, which turns its telemetry off

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip((value.name for value in session.get_outputs()), session.run(None, feeds), strict=True))


def copy_of(model: onnx.ModelProto) -> onnx.ModelProto:
    return onnx.load_from_string(model.SerializeToString())


def load(name: str, exporter: str, folder: Path) -> Export:
    model, feeds = exported(name, exporter, folder), FEEDS[name][1]
    opened = copy_of(model)
    del opened.graph.output[:]
    opened.graph.output.extend(onnx.ValueInfoProto(name=n) for node in model.graph.node for n in node.output)
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    values = {name: np.asarray(value) for name, value in plain_run(opened, feeds).items()}
    return Export(f"{name}-{exporter}", model, feeds, feeds | weights | values)


def fails(model: onnx.ModelProto, feeds: Feeds) -> bool:
    try:
        plain_run(model, feeds)
    except Exception:  # the runtime's errors have no other common base
        return True
    return False


def mutants_of(export: Export, kind: str, random: Random) -> Iterator[Mutant]:
    """Each fails without its annotations. Half get them back, as after an edit by hand."""
    operators, mutate = KINDS[kind]
    nodes = export.model.graph.node
    places = [i for i, node in enumerate(nodes) if not operators or node.op_type in operators.split()]
    for place in random.sample(places, len(places)):
        model = copy_of(export.model)
        try:
            others = mutate(Site(model.graph, model.graph.node[place], export.values, random)) or []
        except DoesNotApply:
            continue
        del model.graph.value_info[:]
        if fails(model, export.feeds):
            model.graph.value_info.extend(export.model.graph.value_info if random.random() < 0.5 else [])
            yield Mutant(export, model, [nodes[place].name, *(node.name for node in others)])


def mutants(exports: list[Export], kind: str, seed: int) -> Iterator[Mutant]:
    """The exports take turns."""
    random = Random(f"{seed} {kind}")
    streams = [mutants_of(export, kind, random) for export in random.sample(exports, len(exports))]
    while streams:
        stream = streams.pop(0)
        if mutant := next(stream, None):
            streams.append(stream)
            yield mutant


def judged(report: onnxscope.Report, mutant: Mutant, kind: str) -> list[str]:
    faults = [finding for finding in report.findings if finding.severity != "note"]
    if not faults:
        return ["false"]
    first = faults[0]
    place = first.origin or first.symptom
    is_right = place is not None and place.node in mutant.origins
    others = {other.node for other in first.other_origins} | set(re.split(r"[\s,:;]+", " ".join(first.also)))
    is_named = not is_right and not others.isdisjoint(mutant.origins)
    is_false = (
        any("the inputs are at fault" in finding.help for finding in faults)
        or (kind != "frozen-target" and any(finding.rule == "frozen-size" for finding in faults))
        or ("the file is at fault" in first.help and place is not None and not is_right and not is_named)
    )
    return ["right"] * is_right + ["named"] * is_named + ["false"] * is_false


def score(exports: list[Export], kind: str, options: argparse.Namespace) -> Counter[str]:
    counts: Counter[str] = Counter()
    for mutant in itertools.islice(mutants(exports, kind, options.seed), options.each):
        try:
            report = onnxscope.check(mutant.model, mutant.export.feeds)
            marks, said = judged(report, mutant, kind), str(report)
        except onnxscope.OnnxscopeError as error:
            marks, said = [], str(error)
        counts.update(["all", *marks])
        if options.misses and marks != ["right"]:
            print(f"--- {kind} at {mutant.origins[0]} of {mutant.export.title}: {marks}\n{said}\n")
    return counts


def controls(exports: list[Export], show: bool) -> str:
    """A sound export must not be blamed for wrong inputs."""
    blamed = []
    for export, (name, what, feeds) in itertools.product(exports, WRONG_INPUTS):
        if export.title.startswith(name) and fails(export.model, feeds):
            report = onnxscope.check(export.model, feeds)
            blamed.append("the file is at fault" in str(report))
            if show and blamed[-1]:
                print(f"--- {export.title} with {what}\n{report}\n")
    return f"Sound exports that are blamed for wrong inputs: {sum(blamed)} of {len(blamed)}"


def row(title: str, counts: Counter[str]) -> str:
    return (
        f"| {title} | " + " | ".join(str(counts[mark]) for mark in ("all", "right", "named", "false")) + " |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=[*KINDS, "controls"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--each", type=int, default=6, help="mutants of each kind")
    parser.add_argument("--exports", type=Path, default=Path(tempfile.gettempdir(), "onnxscope-exports"))
    parser.add_argument("--misses", action="store_true", help="print each report that is not right")
    options = parser.parse_args()
    exports = [load(name, exporter, options.exports) for name in FEEDS for exporter in EXPORTERS]
    print("| Kind | Mutants | Right origin | Named as an alternative | False claim |\n|---|---|---|---|---|")
    total: Counter[str] = Counter()
    for kind in (kind for kind in options.kinds if kind != "controls"):
        counts = score(exports, kind, options)
        total += counts
        print(row(kind, counts), flush=True)
    print(row("all", total))
    if "controls" in options.kinds:
        print(controls(exports, options.misses))


if __name__ == "__main__":
    main()
