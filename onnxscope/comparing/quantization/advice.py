"""The words on a ranking: what each layer does to the output, and what it gains and costs in float."""

import math

from onnxscope.base import claims, words
from onnxscope.comparing.comparison import Difference, Gain, Ranking

_FLOAT_ROUNDING = 100  # dB; above it, two levels of noise are as good as each other


def lines(ranking: Ranking, most: int) -> list[str]:
    worst = ranking.worst(most)
    found = [f"worst #{at}: {_loss_alone(entry)}{_cost(entry)}" for at, entry in enumerate(worst, 1)]
    gain, these = ranking.gain(most), f"these {len(worst)}" if worst[1:] else "this layer"
    if isinstance(gain, Gain):
        found += _gained(gain, these)
    else:
        found.append(f"leaving {these} in float was {claims.UNOBSERVED}: {gain}")
    names = ranking.names(most)
    if named := list(dict.fromkeys(filter(None, names))):
        found.append(f"nodes_to_exclude={named!r}")
    if unnamed := names.count(""):
        found.append(
            f"nodes_to_exclude cannot take {words.count(unnamed, 'layer')} without a name: "
            "name the float model's nodes, and quantize it again"
        )
    return found


def _gained(gain: Gain, layers: str) -> list[str]:
    change = f"{gain.output} goes from {_level(gain.before)} to {_level(gain.after)}"
    if gain.kl and gain.top1:
        change += f", KL from {gain.kl[0]:.3g} to {gain.kl[1]:.3g}"
        change += f", top-1 agreement from {gain.top1[0]:.0%} to {gain.top1[1]:.0%}"
    seen = [f"with {layers} in float, {change}, for {words.size(gain.megabytes * 1e6)} more"]
    if gain.unoptimized is not None and gain.after + 3 < min(gain.unoptimized, _FLOAT_ROUNDING):
        seen.append(
            f"it reaches {_level(gain.unoptimized)} with the runtime's optimizations off. They use "
            "integer kernels, and can quantize a float layer between two quantized ones again"
        )
    found = [str(claims.observed("", gain, shown=text)) for text in seen]
    if gain.calibrated:
        found.append(
            f"for that, the range of {words.listing(gain.calibrated)} was taken from these inputs; "
            "a quantizer takes it from its calibration data, and may gain less"
        )
    return found


def _level(snr: float) -> str:
    if math.isinf(snr):
        return "no error" if snr > 0 else "NaN or Inf"
    return f"{snr:.1f} dB"


def _cost(entry: Difference) -> str:
    return f" (+{words.size(entry.megabytes * 1e6)} in float)" if entry.megabytes else ""


def _loss_alone(entry: Difference) -> str:
    own = f"an error of {100 * math.sqrt(entry.noise):.3g}%" if math.isfinite(entry.error) else "NaN or Inf"
    told = f"{entry.step.title} alone makes {own}"
    if entry.output_snr is None:
        return told
    if entry.output_snr == math.inf:
        return f"{told}, which does not reach the output"
    if entry.output_snr == -math.inf:
        return f"{told}, after which the output is missing, not finite or of another shape"
    if entry.kl is not None:
        return f"{told}, which gives a KL of {entry.kl:.3g} and a top-1 agreement of {entry.top1:.0%}"
    return f"{told}, which leaves the output at {entry.output_snr:.1f} dB"
