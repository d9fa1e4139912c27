"""What a report says of the execution providers that its runs had."""

from onnxscope.base import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.runtime.providers import ProviderUse


def in_both_runs(evidence: Evidence) -> ProviderUse:
    return evidence.trace.backend.used | _in_the_plain_run(evidence)


def _in_the_plain_run(evidence: Evidence) -> ProviderUse:
    return evidence.plain.providers if evidence.plain else ProviderUse()


def the_plain_run(evidence: Evidence) -> str:
    return f"a plain run on {_in_the_plain_run(evidence).label(evidence.runtime)}"


def on_the_providers(evidence: Evidence) -> list[str]:
    """Where the runs did not take place as they were asked to."""
    backend, both = evidence.trace.backend, in_both_runs(evidence)
    remarks = [backend.installation_fault, both.shortfall(backend.provider_names)]
    skipped = [name for name in _in_the_plain_run(evidence).beside_cpu if name not in backend.used.ran]
    if skipped and backend.used.ran:
        remarks.append(
            f"the steps ran on {words.listing(backend.used.ran)}, because {words.listing(skipped)} took "
            "none of them; to run each node there, use compare with providers= or --provider"
        )
    if both.beside_cpu and not both.is_exact:
        remarks.append(f"{evidence.runtime} does not say which provider took a node; 1.24 and later do")
    return list(filter(None, remarks))
