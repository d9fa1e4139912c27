"""The outcomes of a sweep, as plain data."""

import textwrap
from dataclasses import dataclass
from typing import Any

from onnxscope.base import words
from onnxscope.comparing import plots


@dataclass(frozen=True)
class Run:
    """One input of a sweep. The verdict is that of `check`, or `error` if it could not be examined."""

    setting: Any  # the swept value; a tuple if several were swept; or the position in the list of feeds
    verdict: str
    rule: str | None = None
    origin: str | None = None
    message: str = ""
    module: str | None = None  # in which PyTorch and the file part
    reference_error: str | None = None  # what the reference raised on this input

    @property
    def group(self) -> str:
        if self.verdict == "error" and self.reference_error:
            return "only the reference fails"
        if self.verdict == "error":
            return textwrap.shorten(f"error: {self.message}", 60, placeholder="…")
        if self.module is not None:
            return f"{self.rule} in {self.module or 'the root module'}"
        fault = f"{self.rule} at {self.origin}" if self.origin else self.rule or self.verdict
        return f"{fault}, and the reference fails too" if self.reference_error else fault

    @property
    def hover(self) -> str:
        """A plot's labels are short, and a grid has none."""
        is_of_reference = self.module is not None or self.reference_error
        return f"{self.group}: {self.message}" if is_of_reference else self.message


@dataclass(frozen=True, repr=False)
class Sweep:
    """The outcomes of a sweep, in the order of its inputs. Print it."""

    swept: str
    runs: list[Run]
    files: tuple[str, ...] = ()  # of a sweep over a list of files
    rules: tuple[str, ...] = ()  # conditions on the sizes that account for the outcomes
    reference: str = ""  # what the numbers were compared with, such as "PyTorch"

    @property
    def working(self) -> list[Any]:
        """The settings on which the model is healthy."""
        return [run.setting for run in self.runs if run.verdict == "healthy"]

    @property
    def smallest(self) -> Any:
        """The smallest setting that works, or None."""
        return min(self.working, default=None)

    @property
    def groups(self) -> dict[str, list[Run]]:
        """The runs that are not healthy, by rule and origin, or by rule and module."""
        groups: dict[str, list[Run]] = {}
        for run in self.runs:
            if run.verdict != "healthy":
                groups.setdefault(run.group, []).append(run)
        return groups

    def plot(self) -> Any:
        """A Plotly figure with a row for each group; for two keys, a grid."""
        if all(isinstance(run.setting, tuple) and len(run.setting) == 2 for run in self.runs):
            across, _, up = self.swept.partition("; ")
            rows = [(run.setting[0], run.verdict, run.setting[1], run.hover) for run in self.runs]
            return plots.outcomes(across, rows, up)
        places = [str(r.setting) if isinstance(r.setting, tuple) else self._name(r) for r in self.runs]
        rows = [
            (place, run.verdict, run.group, run.hover) for place, run in zip(places, self.runs, strict=True)
        ]
        return plots.outcomes(self.swept, rows)

    def _name(self, run: Run) -> Any:
        return self.files[run.setting] if self.files else run.setting

    def lines(self) -> list[str]:
        agree = f" and agree with {self.reference}" if self.reference else ""
        lines = [f"{self.swept}: {len(self.working):,} of {len(self.runs):,} work{agree}"]
        working = [self._name(run) for run in self.runs if run.verdict == "healthy"]
        lines += [f"works: {_ranges(working)}"] if working else []
        lines += [f"the rule: {words.listing(self.rules, len(self.rules))}"] if self.rules else []
        for group, runs in self.groups.items():
            names = [self._name(run) for run in runs]
            lines += [f"{group}: {_ranges(names)}", f"    at {names[0]}: {runs[0].message}"]
        return lines

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "swept": self.swept,
            "working": self.working,
            "rules": list(self.rules),
            "runs": [vars(run) for run in self.runs],
        }

    def __repr__(self) -> str:
        return "\n  ".join(map(words.plain, self.lines()))


def _ranges(settings: list[Any]) -> str:
    """Such as `1, 4 to 9`."""
    runs: list[list[Any]] = []
    for setting in settings:
        if runs and isinstance(setting, int) and setting == runs[-1][-1] + 1:
            runs[-1].append(setting)
        else:
            runs.append([setting])
    parts = [f"{run[0]} to {run[-1]}" if run[2:] else ", ".join(map(str, run)) for run in runs]
    return ", ".join(parts[:20]) + (", …" if parts[20:] else "")
