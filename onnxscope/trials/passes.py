"""Find the passes of ONNX Runtime's optimizer without which a run is right.

The installed runtime names its own passes. It does not name the rewrite rules inside its rule-based ones, so
those are listed here. A rule that the list lacks is found as the pass that holds it.
"""

import re
from contextlib import suppress
from dataclasses import replace

from onnxscope.comparing import fidelity
from onnxscope.diagnosis.report import Report
from onnxscope.diagnosis.rules.optimizer_fault import Disabling, with_passes
from onnxscope.trials.budget import OutOfTriesError
from onnxscope.trials.change import Change, Observation
from onnxscope.trials.least import ever_fewer
from onnxscope.trials.runner import Runner

_RULES = (
    "CastChainElimination", "CastElimination", "ClipQuantRewrite", "ConvAddFusion", "ConvBNFusion",
    "ConvMulFusion", "DivMulFusion", "EliminateDropout", "EliminateIdentity", "EliminateSlice",
    "ExpandElimination", "FuseReluClip", "GemmSumFusion", "GemmTransposeFusion", "LabelEncoderFusion",
    "MatMul_BatchNormalization_Fusion", "NoopElimination", "NotWhereFusion", "Pad_Fusion",
    "PreShapeNodeElimination", "ReluQuantRewrite", "UnsqueezeElimination",
)  # fmt: skip
_RULE_BASED = "_RuleBasedTransformer"
_MOST_CURES = 3


def has_a_pass_to_find(report: Report) -> bool:
    """A page cannot disable a pass."""
    return not report.evidence.trace.backend.web and any(f.kind == "optimizer" for f in report.findings)


def with_passes_named(report: Report, runner: Runner) -> Report:
    if not has_a_pass_to_find(report):
        return report
    search = _Search(report, runner)
    with suppress(OutOfTriesError):
        search.run()
    cures = sorted(search.cures, key=lambda cure: len(cure.passes))
    findings = [with_passes(f, cures) if cures and f.kind == "optimizer" else f for f in report.findings]
    return replace(report, findings=findings)


class _Search:
    def __init__(self, report: Report, runner: Runner) -> None:
        self._trace, self._runner = report.evidence.trace, runner
        session = self._trace.backend.session
        own = session.entries.get("optimization.disable_specified_optimizers", "") if session else ""
        self._own = tuple(re.findall(r"\w+", own))  # the argument replaces what that entry disables
        self._curing: dict[tuple[str, ...], Observation] = {}
        self.cures: list[Disabling] = []

    def run(self) -> None:
        """Each cure is looked for among the passes that those before it leave."""
        passes = self._runner.optimizer_passes()
        finest = [*_RULES, *(name for name in passes if not name.endswith(_RULE_BASED))]
        for names in (finest, passes):
            while not self.cures[_MOST_CURES - 1 :] and names and (least := self._least(names)):
                self.cures.append(Disabling(least, self._own, self._curing[least]))
                names = [name for name in names if name not in least]
            if self.cures:
                return

    def _least(self, names: list[str]) -> tuple[str, ...]:
        return tuple([names, *ever_fewer(names, self._cure)][-1]) if self._cure(names) else ()

    def _cure(self, names: list[str]) -> bool:
        change = Change(feeds=self._trace.feeds.given, disabled=(*self._own, *names))
        seen = self._runner.run(change, "outcome")
        if fidelity.is_wrong(self._trace, seen.outcome):
            return False
        self._curing[tuple(names)] = replace(seen, outcome=replace(seen.outcome, outputs=[]))
        return True
