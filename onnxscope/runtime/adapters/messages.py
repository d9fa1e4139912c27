"""Turn what a runtime raised into a typed failure. This imports no runtime."""

from __future__ import annotations

import re
from dataclasses import replace

from onnxscope.runtime.failure import Failure, Reason, Stage

_LONGEST = 4000
_NO_MEMORY = re.compile(r"bad_alloc|bad allocation|[Ff]ailed to allocate|Unable to allocate")

# What ONNX Runtime puts around the part of a message that is meant for people.
_NOISE = [
    r"^\[ONNXRuntimeError\] : \d+ : \w+ : ",
    r"Non-zero status code returned while running \w+ node\. Name:'[^']*' Status Message: ",
    r"(?:/|[A-Z]:\\)\S+\.(?:h|cc|cpp):\d+ .*?(?: was false\. |\)(?: const)?(?: \[with [^\]]*\])? "
    r"(?=[A-Z\[]))",
    r"\S+\.(?:h|cc|cpp):\d+ (?:operator\(\)|\w+) ",
    # Microsoft's compiler gives a function's qualified name, and no signature.
    r"\S+\.(?:h|cc|cpp):\d+ \w+::(?:operator \(\)|[<,](?:struct|class|unsigned) | >|\S)++ (?!\S+::\S+\()",
    r"ONNX Runtime only \*guarantees\*.*?versions\. |The operator schemas and or other.*?compatibility\. ",
    r"\[with .*? was false\. ",
    r"^\[with [^\]]*\] ",
    r"Load model from .*? failed:",
    r"Exception during initialization: ",
]
_NODE_NAMES = re.compile(
    r"Name:'([^']+)'|[Nn]ode \(([^)]+)\)|with name '([^']+)'|Node:(\S+)|Node \(?\"([^\"]+)\""
)
# The first that matches gives the reason. Named groups give the details.
_REASONS: list[tuple[Reason, str]] = [
    (
        "opset-too-new",
        r"Opset (?P<has>\d+) is under development.*?"
        r"(?:domain (?P<subject>\S+) is )?till opset (?P<takes>\d+)",
    ),
    ("ir-too-new", r"Unsupported model IR version: (?P<has>\d+), max supported IR version: (?P<takes>\d+)"),
    ("external-constant", r"Cannot parse data from external tensors.*?(?:for tensor: (?P<subject>\S+)|$)"),
    ("mixed-types", r"Type Error.*different types"),
    (
        "mixed-types",
        r"TypeInferenceError.*(?:same elem type|element type mismatch|Mismatched \w+ element type)",
    ),
    ("wrong-type", r"Type Error"),
    ("no-kernel", r"Could not find an implementation"),
    ("unknown-operator", r"is not a registered function/op|No Op registered for"),
    ("duplicate-node-name", r"two nodes with same node name"),
    ("duplicate-value-name", r"single static assignment.*?however '(?P<subject>.+)' has been used"),
    ("undeclared-rank", r"must have the shape set for all outputs but (?P<subject>.+) did not"),
    ("size-overflow", r"[Ii]nteger overflow|size overflow"),
    ("inference", r"ShapeInference|TypeInference"),
]
# What onnxruntime-web and the browser say beyond that.
_IN_A_BROWSER: list[tuple[Reason, str]] = [
    ("no-kernel", r"Provider type for \S+ node with name .* is not set"),
    ("no-shader-f16", r"requires f16 but the device|'f16' type used without 'f16' extension"),
    (
        "unpassable",
        r"^unsupported data type: \d+|Reading data from non-tensor|[Nn]on-tensor .* not supported",
    ),
    ("data-not-passed", r"Failed to load external data file"),
    ("wasm-memory", rf"{_NO_MEMORY.pattern}|[Aa]rray buffer allocation failed|failed to allocate a buffer"),
]


def of_any_runtime(error: Exception, stage: Stage) -> Failure:
    """What can be told without knowing the runtime."""
    message = " ".join(str(error)[:_LONGEST].split()) or type(error).__name__
    if isinstance(error, MemoryError) or _NO_MEMORY.search(message):
        return Failure(stage, message, "no-memory")
    if isinstance(error, ModuleNotFoundError):
        return Failure(stage, message, "missing-module")
    return Failure(stage, message)


def of_onnxruntime(error: Exception, stage: Stage) -> Failure:
    general = of_any_runtime(error, stage)
    names = tuple("".join(groups) for groups in reversed(_NODE_NAMES.findall(str(error))))
    failure = replace(
        general,
        message=_without_noise(general.message),
        nodes=names,
        inlined=any(name.startswith("_inlfunc_") for name in names),
    )
    return failure if failure.reason else _with_reason(failure, general.message)


def of_onnxruntime_web(message: str, stage: Stage) -> Failure:
    failure = of_onnxruntime(Exception(message), stage)
    reasons = (reason for reason, pattern in _IN_A_BROWSER if re.search(pattern, message))
    return replace(failure, reason=next(reasons, failure.reason))


def _without_noise(message: str) -> str:
    tidied = message
    for noise in _NOISE:
        tidied = re.sub(noise, "", tidied)
    return tidied.strip() or message[:300]


def _with_reason(failure: Failure, message: str) -> Failure:
    for reason, pattern in _REASONS:
        if found := re.search(pattern, message):
            details = found.groupdict()
            versions = (int(details["has"]), int(details["takes"])) if "has" in details else None
            return replace(failure, reason=reason, subject=details.get("subject") or "", versions=versions)
    return failure
