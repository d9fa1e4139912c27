"""Models that make a NaN or an Inf."""

import torch
from case import Case, Recipe
from torch import Tensor, nn
from torch.nn import functional as F


class LogEnergy(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bank = nn.Conv1d(1, 4, 8, stride=8, bias=False)
        self.head = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 2))

    def forward(self, wave: Tensor) -> Tensor:
        energy = self.bank(wave).pow(2).log()
        centred = energy - energy.mean(2, keepdim=True)
        return self.head(centred.transpose(1, 2)).mean(1)


def log_energy() -> Recipe:
    wave = torch.randn(1, 1, 48)
    return Recipe(model=LogEnergy(), inputs={"wave": F.pad(wave[..., :30], (0, 18))}, good={"wave": wave})


class Margin(nn.Module):
    def forward(self, cosine: Tensor) -> Tensor:
        sine = (1 - cosine * cosine).sqrt()
        return cosine * 0.88 - sine * 0.48


class TwoMargins(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("centres", F.normalize(torch.randn(4, 5), dim=0))
        self.face = Margin()
        self.voice = Margin()
        self.fuse = nn.Linear(10, 3)

    def forward(self, face: Tensor, voice: Tensor) -> Tensor:
        seen = self.face(F.normalize(face, dim=1) @ self.centres)
        heard = self.voice(voice @ self.centres)
        return self.fuse(torch.cat([seen, heard], dim=1).tanh()).softmax(1)


def two_margins() -> Recipe:
    face, voice = torch.randn(2, 4), F.normalize(torch.randn(2, 4), dim=1)
    return Recipe(
        model=TwoMargins(),
        inputs={"face": face, "voice": voice * 3},
        good={"face": face, "voice": voice},
        functions=frozenset({Margin}),
    )


def stretch(image: Tensor) -> Tensor:
    low = image.amin((2, 3), keepdim=True)
    return (image - low) / (image.amax((2, 3), keepdim=True) - low)


class ContrastStretch(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(2, 3, 3)
        self.head = nn.Linear(3, 2)

    def forward(self, scan: Tensor) -> Tensor:
        scan = torch.cond(scan.max() > 1, stretch, lambda image: image.clone(), (scan,))
        return self.head(self.stem(scan).tanh().mean((2, 3)))


def contrast_stretch() -> Recipe:
    scan = torch.rand(1, 2, 6, 6) * 255
    flat = scan.clone()
    flat[:, 1] = 255
    return Recipe(model=ContrastStretch(), inputs={"scan": flat}, good={"scan": scan})


class ExponentialGate(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.value = nn.Linear(4, 4)
        self.head = nn.Linear(4, 2)

    def forward(self, keys: Tensor) -> Tensor:
        total, weight = torch.zeros(1, 4), torch.zeros(1, 4)
        for step in range(keys.size(0)):
            gate = keys[step].exp()
            total = 0.9 * total + gate * self.value(keys[step]).tanh()
            weight = 0.9 * weight + gate
        return self.head(total / weight).softmax(1)


def exponential_gate() -> Recipe:
    keys = torch.randn(6, 1, 4)
    spiked = keys.clone()
    spiked[3, 0, 2] = 95
    return Recipe(
        model=torch.jit.script(ExponentialGate()),
        inputs={"keys": spiked},
        good={"keys": keys},
        dynamic={"keys": {0: "steps"}},
    )


class GraphAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Linear(4, 4)
        self.head = nn.Linear(4, 2)

    def forward(self, features: Tensor, edges: Tensor) -> Tensor:
        hidden = self.project(features)
        scores = F.leaky_relu(hidden @ hidden.T).masked_fill(edges == 0, float("-inf"))
        gathered = scores.softmax(1) @ hidden
        return self.head(F.layer_norm(gathered + features, (4,)).mean(0, keepdim=True))


def graph_attention() -> Recipe:
    features = torch.randn(5, 4)
    ring = torch.eye(5).roll(1, 0) + torch.eye(5).roll(-1, 0)
    cut = ring.clone()
    cut[3] = cut[:, 3] = 0
    return Recipe(
        model=GraphAttention(),
        inputs={"features": features, "edges": cut},
        good={"features": features, "edges": ring},
    )


class HalfRmsNorm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Linear(6, 6)
        self.head = nn.Linear(6, 3)

    def forward(self, hidden: Tensor) -> Tensor:
        hidden = hidden + self.project(hidden).tanh()
        scale = ((hidden * hidden).mean(2, keepdim=True) + 1e-3).rsqrt()
        return self.head(hidden * scale)


def half_rms_norm() -> Recipe:
    hidden = torch.randn(1, 4, 6).half()
    outlier = hidden.clone()
    outlier[0, 1, 2] = 900
    return Recipe(model=HalfRmsNorm().half(), inputs={"hidden": outlier}, good={"hidden": hidden})


CASES = [
    Case(
        name="log-of-silence",
        make=log_energy,
        exporter="torch-dynamo",
        kind="non-finite",
        origin="node_log",
        deciding=("wave",),
        title="Zero padding has a log energy of -inf, and centring makes NaN",
        explanation=(
            "The last two frames are all zeros, so Log gives -inf. Their mean is -inf too, and the "
            "difference is NaN. Add a small number before the Log."
        ),
    ),
    Case(
        name="sqrt-of-negative-in-function",
        make=two_margins,
        exporter="torch-script",
        kind="non-finite",
        origin="Sqrt_4",
        deciding=("voice",),
        title="The second call of a local function takes the root of a negative number",
        explanation=(
            "The voice vectors are not normalised, so some cosines pass 1 and 1 - cosine^2 is negative in "
            "the call /voice/Margin. The first call is sound. Normalise them, or clamp before the root."
        ),
    ),
    Case(
        name="flat-channel-zero-by-zero",
        make=contrast_stretch,
        exporter="torch-dynamo",
        kind="non-finite",
        origin="node_div",
        deciding=("scan",),
        title="Stretching a constant channel divides 0 by 0 inside an If",
        explanation=(
            "Channel 1 is 255 everywhere, so its range and its distances from the minimum are all 0. Add a "
            "small number to the range."
        ),
    ),
    Case(
        name="exp-overflow-in-loop",
        make=exponential_gate,
        exporter="torch-script",
        kind="non-finite",
        origin="/Exp",
        deciding=("keys",),
        title="Exp overflows in one Loop iteration, and the ratio after the Loop is NaN",
        explanation=(
            "In iteration 3 a key is 95, and exp(95) is beyond float32. Both running sums stay infinite and "
            "are divided at the end. Subtract a running maximum."
        ),
    ),
    Case(
        name="isolated-node-softmax",
        make=graph_attention,
        exporter="torch-script",
        kind="non-finite",
        origin="/Softmax",
        also=("/Where",),
        deciding=("edges",),
        title="A graph node without neighbours has a fully masked Softmax row",
        explanation=(
            "Row 3 of the edges is all zeros, so all its scores are -inf and Softmax gives NaN. The -inf in "
            "other rows is harmless. Add self-loops."
        ),
    ),
    Case(
        name="fp16-square-absorbed-by-norm",
        make=half_rms_norm,
        exporter="torch-dynamo",
        kind="portability",
        origin="node_mul",
        deciding=("hidden",),
        title="A float16 square overflows, and the norm absorbs it as zeros",
        explanation=(
            "900 squared passes 65504. In float16 the scale is then 1 / inf = 0 and the token is wiped out, "
            "with finite outputs. A whole CPU run carries float32 and hides it. Compute the norm in "
            "float32."
        ),
    ),
]
