"""A finding: one fault, where it shows, where it began, and what to do."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, Literal, final

from onnxscope.base import words
from onnxscope.base.claims import Claim
from onnxscope.diagnosis.fix import Fix
from onnxscope.model.graph import Node
from onnxscope.model.source import Source, source
from onnxscope.operators.terms import Ref
from onnxscope.runtime.failure import Reason
from onnxscope.trace.steps import Enclosing, Step, Value

Kind = Literal[
    "zero-dim",
    "zero-in-shape",
    "shape-mismatch",
    "index-out-of-range",
    "non-finite",
    "bad-feed",
    "load-error",
    "wrong-numbers",
    "optimizer",
    "portability",
    "other",
]
Severity = Literal["error", "warning", "note"]


@final
@dataclass(frozen=True, repr=False)
class Place:
    """A node, and for an origin, the value and axes at fault."""

    spec: Node
    step: Step | None = None
    value: str | None = None
    axes: tuple[int, ...] = ()
    shape: tuple[int, ...] | None = None

    @staticmethod
    def at(step: Step, value: Value | None = None, axes: tuple[int, ...] = ()) -> Place:
        value = value or next(iter(step.outputs), None)
        name = value.name if value else next(iter(step.spec.outputs), None)
        return Place(step.spec, step, name, axes, value.shape if value else None)

    @staticmethod
    def of_outputs(outputs: Iterable[Value]) -> tuple[Place, ...]:
        return tuple(Place.at(value.step, value) for value in outputs if value.step)

    @property
    def node(self) -> str:
        return self.spec.name

    @property
    def op(self) -> str:
        return self.spec.op

    @property
    def path(self) -> tuple[Enclosing, ...]:
        if self.step:
            return self.step.path
        owner = self.spec.graph.owner
        return (*Place(owner).path, Enclosing(owner.name, None)) if owner else ()

    @property
    def title(self) -> str:
        return self.step.title if self.step else str(self.spec)

    @property
    def source(self) -> Source:
        return source(self.spec)

    def to_dict(self, detailed: bool = False) -> dict[str, Any]:
        record: dict[str, Any] = {"node": self.node, "op": self.op, "path": [e._asdict() for e in self.path]}
        if detailed:
            shape = None if self.shape is None else list(self.shape)
            record |= {"value": self.value, "axes": list(self.axes), "shape": shape}
        return record

    def __repr__(self) -> str:
        return words.plain(self.title)


@final
@dataclass(frozen=True, repr=False)
class Finding:
    rule: str
    kind: Kind
    severity: Severity
    message: str
    advice: tuple[Claim, ...]
    symptom: Place | None = None
    origin: Place | None = None
    inputs: tuple[str, ...] = ()
    causes: tuple[Claim, ...] = ()  # what happened at the origin, then why
    other_symptoms: tuple[Place, ...] = ()
    other_origins: tuple[Place, ...] = ()
    unfollowed: tuple[Place, ...] = ()  # where the same symptom shows, and was not followed to its origin
    also: tuple[str, ...] = ()
    one_of_many: str = ""  # the line of `also` that counts the like findings for which it stands
    fix: Fix | None = None
    lesson: str = ""
    module: str | None = None  # of a difference from PyTorch: a path from named_modules()
    written: str = ""  # where that module's operation stands in its source
    disabled_optimizers: tuple[str, ...] = ()  # passes without which the run was seen to be right
    reason: Reason = ""  # why the runtime refuses the whole model, where the rule does not say
    # From the origin to the symptom; along the other side of a mismatch; and a way to the origin.
    # Any further ones are drawn as they are.
    routes: tuple[tuple[Value, ...], ...] = ()
    roots: tuple[Ref, ...] = ()  # the numbers at the origin, from which the deciding inputs are found
    marked: frozenset[Ref] = frozenset()  # the axes that disagree, all along the routes
    births: frozenset[Ref] = frozenset()  # the guilty ones
    is_the_browsers: bool = False  # whether the remedy lies in what the browser can run

    @property
    def cause(self) -> tuple[str, ...]:
        return tuple(map(str, self.causes))

    @property
    def help(self) -> str:
        return "; ".join(map(str, self.advice))

    @property
    def symptoms(self) -> tuple[Place, ...]:
        return ((self.symptom,) if self.symptom else ()) + self.other_symptoms

    @property
    def can_be_cut_out(self) -> bool:
        return self.severity != "note" and bool(
            self.symptom or self.is_the_browsers or self.rule == "optimizer-fault"
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "rule": self.rule,
            "kind": self.kind,
            "severity": self.severity,
            "message": self.message,
            "help": self.help,
            "symptom": self.symptom and self.symptom.to_dict(),
            "origin": self.origin and self.origin.to_dict(detailed=True),
            "module": self.module,
            "inputs": list(self.inputs),
            "cause": list(self.cause),
            "sources": {
                role: asdict(place.source) if place else None
                for role, place in (("origin", self.origin), ("symptom", self.symptom))
            },
            "also": list(self.also),
            "other_symptoms": [place.to_dict() for place in self.other_symptoms],
            "other_origins": [place.to_dict(detailed=True) for place in self.other_origins],
            "fix": self.fix and self.fix.description,
            "fix_outcome": self.fix and self.fix.outcome,
            "lesson": self.lesson or None,
        }

    @property
    def names_origin(self) -> bool:
        if self.module is not None:
            return True
        return bool(self.origin and self.cause and self.cause[0].startswith(self.origin.title))

    @property
    def heading(self) -> str:
        return f"{self.severity}[{self.rule}]"

    def rows(self) -> list[tuple[str, str]]:
        """The labelled lines under the message."""
        places = [place for place in (self.origin, self.symptom) if place and place.source.file]
        written = dict.fromkeys(f"{place.node}: {place.source}" for place in places)
        sections = {
            "origin" if self.names_origin else "cause": self.cause,
            "path": [self._path()] if self._path() else [],
            "source": [self.written] if self.written else list(written),
            "also": self.also,
            "help": [self.help] if self.help else [],
            "fix": [self.fix.offer] if self.fix else [],
            "lesson": [f"{self.lesson}, in onnxscope demo"] if self.lesson else [],
        }
        return words.labelled(sections)

    def _path(self) -> str:
        route = [
            value for value in (self.routes[0] if self.routes else ()) if value.step or value.role == "input"
        ]
        stops = [f"{v.step.node if v.step else v.name} {words.brackets(v.shape)}" for v in route]
        if self.symptom and route and route[-1].step is not self.symptom.step:
            stops.append(self.symptom.node)
        if len(stops) > 5:
            stops[2:-2] = [f"… {len(stops) - 4:,} more"]
        return " → ".join(stops) if len(stops) > 1 else ""

    def __str__(self) -> str:
        lines = [f"{self.heading}: {self.message}", *(f"  {label:<8}{line}" for label, line in self.rows())]
        return "\n".join(map(words.plain, lines))

    __repr__ = __str__


def route_of(refs: list[Ref]) -> tuple[Value, ...]:
    return tuple(dict.fromkeys(ref.value for ref in refs))
