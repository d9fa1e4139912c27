"""The scene of the Cause view: from the deciding input through the origin to the symptom."""

import itertools
from collections.abc import Sequence

from onnxscope.base import words
from onnxscope.base.walks import way_from
from onnxscope.diagnosis.finding import Finding, route_of
from onnxscope.provenance.links import Provenance
from onnxscope.render.layout import Box, Edge, Scene
from onnxscope.trace.steps import Step, Value

_ROWS = 6  # as many as can be read without scrolling
Stop = Step | Value  # a step; or a feed, or the counter of a Loop


def cause_scene(finding: Finding, provenance: Provenance, opened: set[str]) -> Scene:
    origin, symptom = (place and place.step for place in (finding.origin, finding.symptom))
    shown: dict[Stop, Value | None] = dict.fromkeys(filter(None, (origin, symptom)))
    links: dict[tuple[Stop, Stop], None] = {}
    ends = [origin or symptom, symptom, symptom, origin]
    # A lead may join a way to the origin or, where the fault comes in with a feed, a way to the symptom.
    onward = [value for route in finding.routes[2 if origin else 0 :] for value in route]
    ways = [(lead, None if lead[-1] in onward else ends[0]) for lead in _leads(finding, provenance)]
    ways += zip(finding.routes, itertools.chain(ends[1:], itertools.repeat(None)), strict=False)
    read = {ref.value for ref in provenance.ways(finding.roots, lambda link: link.operands)}
    for route, end in ways:
        kept = (value for value in route if value.role != "counter" or value in read)
        stops = {stop: value for value in kept if (stop := _stop(value))}
        shown |= {stop: value for stop, value in stops.items() if shown.get(stop) is None}
        order = [*stops, *([end] if end and end not in stops else [])]
        links |= {(a, b): None for a, b in itertools.pairwise(order) if _time(a) < _time(b)}
    if origin and symptom and origin is not symptom and not any(a is origin for a, _ in links):
        links[(origin, symptom) if origin.index < symptom.index else (symptom, origin)] = None
    for step in dict.fromkeys(filter(None, (origin, symptom))):
        decided = any(b is step for _, b in links)
        for value in step.inputs[: 2 if not decided else int(step is origin)]:  # what it works on
            if (stop := _stop(value)) and (stop not in shown or not decided):
                shown.setdefault(stop, value)
                links[stop, step] = None
    if not shown:
        named = provenance.trace.named
        shown = {named[name][0]: named[name][0] for name in finding.inputs if name in named}
    main = {origin, symptom, *(_stop(value) for route in finding.routes[:1] for value in route)}
    named_too = {stop for stop in shown if isinstance(stop, Step) and f"{stop.title} " in finding.message}
    return _assemble(shown, list(links), {origin, symptom, *named_too}, main, opened)


def _leads(finding: Finding, provenance: Provenance) -> list[tuple[Value, ...]]:
    """The shortest way from each deciding input to the origin."""
    ways = provenance.ways(finding.roots, lambda link: link.sources)
    nearest = {
        ref.value.name: ref
        for ref in reversed(ways)
        if ref.value.role == "input" and not provenance.is_fixed(ref)
    }
    return [route_of(way_from(nearest[name], ways)) for name in finding.inputs[:3] if name in nearest]


def _stop(value: Value) -> Stop | None:
    if value.role in ("input", "counter"):
        return value
    return None if value.is_literal else value.step


def _time(stop: Stop) -> float:
    return stop.index if isinstance(stop, Step) else stop.at - 0.5


def _assemble(
    shown: dict[Stop, Value | None],
    links: list[tuple[Stop, Stop]],
    key: set[Step | None],
    main: set[Stop | None],
    opened: set[str],
) -> Scene:
    stops = sorted(shown, key=_time)
    before: dict[Stop, list[Stop]] = {stop: [] for stop in stops}
    after: dict[Stop, list[Stop]] = {stop: [] for stop in stops}
    for a, b in links:
        after[a].append(b)
        before[b].append(a)
    run_of: dict[Stop, list[Stop]] = {}  # unbranched stretches between the stops that matter
    for stop in stops:
        if isinstance(stop, Step) and stop not in key and len(before[stop]) <= 1 and len(after[stop]) == 1:
            run_of[stop] = next((run_of[earlier] for earlier in before[stop] if earlier in run_of), [])
            run_of[stop].append(stop)
    runs = sorted({id(run): run for run in run_of.values() if len(run) > 1}.values(), key=len, reverse=True)
    folded: dict[Stop, list[Stop]] = {}
    for run in runs:
        if _rows(stops, before, folded) > _ROWS:
            folded |= dict.fromkeys(run, run)
    box_of: dict[Stop, Box] = {}
    for stop in stops:
        if stop not in box_of:
            for part in _parts(folded.get(stop, [stop]), opened):
                box_of |= dict.fromkeys(part, _box(part, shown, len(stops) if part[0] in main else 1))
    pairs = dict.fromkeys((box_of[a], box_of[b]) for a, b in links if box_of[a] is not box_of[b])
    return Scene(list(dict.fromkeys(box_of[stop] for stop in stops)), [Edge(*pair) for pair in pairs])


def _rows(stops: list[Stop], before: dict[Stop, list[Stop]], folded: dict[Stop, list[Stop]]) -> int:
    row: dict[Stop, int] = {}
    for stop in stops:
        follows = stop in folded and folded[stop][0] is not stop
        row[stop] = max((row[earlier] for earlier in before[stop]), default=0) + (not follows)
    return max(row.values())


def _id(run: Sequence[Stop]) -> str:
    return f"s{_time(run[0])}_{len(run)}"


def _parts(run: list[Stop], opened: set[str]) -> list[list[Stop]]:
    """A run as one box; once opened, as single steps, or as a few shorter runs if it is long."""
    if len(run) == 1 or _id(run) not in opened:
        return [run]
    size = 1 if len(run) <= 40 else -(-len(run) // 12)
    return [part for at in range(0, len(run), size) for part in _parts(run[at : at + size], opened)]


def _box(run: list[Stop], shown: dict[Stop, Value | None], weight: float) -> Box:
    last = run[-1]
    if isinstance(last, Value):
        what = f"iteration of {last.frame.path[-1].node}" if last.role == "counter" else "input"
        return Box(f"i{list(shown).index(last)}", "input", last.name, what, last.frame.graph, value=last)
    steps = [stop for stop in run if isinstance(stop, Step)]
    box = Box(_id(run), "node", last.op, last.node, last.frame.graph, steps=steps, weight=weight)
    box.nodes = [step.spec for step in steps]
    box.value = shown[last] or next(iter(last.outputs), None)
    if len(run) > 1:
        box.kind, box.subtitle = "group", words.count(len(run), "step")
        box.title = ", ".join(dict.fromkeys(step.op for step in steps))
    elif last.path:
        node, iteration = next((e for e in last.path[::-1] if e.iteration is not None), last.path[-1])
        box.subtitle += f" in {node}" if iteration is None else f" · iteration {iteration}"
    return box
