"""Models in which an axis or a size becomes 0."""

import torch
from case import Case, Recipe
from torch import Tensor, nn
from torch.nn import functional as F


class Denoiser(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encode = nn.Conv1d(1, 4, 8, stride=8)
        self.decode = nn.ConvTranspose1d(4, 1, 8, stride=8)

    def forward(self, wave: Tensor) -> Tensor:
        extra = (8 - wave.shape[2] % 8) % 8
        clean = self.decode(self.encode(F.pad(wave, (0, extra))).relu())
        clean = clean[:, :, :-extra]
        return (clean.tanh() * 0.9).clamp(-0.8, 0.8).transpose(1, 2)


def denoiser() -> Recipe:
    return Recipe(
        model=Denoiser(),
        inputs={"wave": torch.randn(1, 1, 48)},
        good={"wave": torch.randn(1, 1, 45)},
        dynamic={"wave": {2: "samples"}},
    )


class RewardModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(20, 6)
        self.mix = nn.Linear(6, 6)
        self.score = nn.Linear(12, 1)

    def forward(self, tokens: Tensor, prompt: Tensor) -> Tensor:
        asked = prompt.shape[1]
        question, reply = self.embed(tokens).split([asked, tokens.shape[1] - asked], dim=1)
        reply = self.mix(reply).tanh() + reply
        return self.score(torch.cat([question.mean(1), reply.mean(1)], dim=1))


def reward_model() -> Recipe:
    tokens = torch.randint(20, (1, 9))
    return Recipe(
        model=RewardModel(),
        inputs={"tokens": tokens[:, :5], "prompt": tokens[:, :5]},
        good={"tokens": tokens, "prompt": tokens[:, :5]},
        dynamic={"tokens": {1: "length"}, "prompt": {1: "prompt_length"}},
    )


class BorderShaver(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(1, 2, 3, padding=1)
        self.norm = nn.PReLU(2)
        self.head = nn.Conv2d(2, 1, 1)

    def forward(self, tile: Tensor) -> Tensor:
        inner = F.pad(self.stem(tile).tanh(), (-4, -4, -4, -4))
        inner = self.norm(inner * inner.sigmoid())
        return torch.cond(
            tile.mean() > 0.5,
            lambda x: self.head(1 - x).sum((2, 3)),
            lambda x: x.sum((1, 2, 3)).unsqueeze(1),
            (inner,),
        )


def border_shaver() -> Recipe:
    return Recipe(
        model=BorderShaver(),
        inputs={"tile": torch.rand(1, 1, 14, 8) + 0.5},
        good={"tile": torch.rand(1, 1, 14, 12) + 0.5},
        dynamic={"tile": {2: "height", 3: "width"}},
    )


class Thumbnail(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.head = nn.Conv2d(1, 2, 1)

    def forward(self, image: Tensor) -> Tensor:
        if image.size(3) > 32:
            image = F.interpolate(image, scale_factor=0.125, mode="nearest")
        else:
            image = image.clamp(0.0, 1.0)
        return self.head(((image - 0.45) / 0.25).tanh()).relu()


def thumbnail() -> Recipe:
    return Recipe(
        model=torch.jit.script(Thumbnail()),
        inputs={"image": torch.rand(1, 1, 6, 48)},
        good={"image": torch.rand(1, 1, 16, 48)},
        dynamic={"image": {2: "height", 3: "width"}},
    )


class Prototypes(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Linear(5, 4)

    def forward(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        features = self.project(support)
        nearest = []
        for label in range(int(labels.max()) + 1):
            members = features[labels == label]
            distances = (members.tanh() - query).pow(2).sum(1)
            nearest.append(distances.topk(1, largest=False)[0])
        return torch.cat(nearest).neg().softmax(0)


def prototypes() -> Recipe:
    support, query = torch.randn(6, 5), torch.randn(1, 4)
    return Recipe(
        model=torch.jit.script(Prototypes()),
        inputs={"support": support, "labels": torch.tensor([0, 0, 1, 1, 3, 3]), "query": query},
        good={"support": support, "labels": torch.tensor([0, 0, 1, 2, 3, 3]), "query": query},
    )


class PatchForecaster(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(12, 4)
        self.head = nn.Linear(4, 2)

    def forward(self, series: Tensor) -> Tensor:
        patches = (series - series.mean(1, keepdim=True)).unfold(1, 12, 4)
        hidden = F.layer_norm(self.embed(patches).relu(), (4,))
        return self.head(hidden[:, -1])


def patch_forecaster() -> Recipe:
    return Recipe(
        model=PatchForecaster(),
        inputs={"series": torch.randn(2, 8)},
        good={"series": torch.randn(2, 32)},
        dynamic={"series": {1: "steps"}},
    )


class LineReader(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv1d(4, 4, 3, padding=1),
            nn.MaxPool1d(2),
            nn.Conv1d(4, 4, 3, padding=1),
            nn.MaxPool1d(3, stride=1),
            nn.LeakyReLU(),
        )
        self.project = nn.Linear(1, 4)
        self.rnn = nn.LSTM(4, 3)

    def forward(self, line: Tensor) -> Tensor:
        columns = self.project(self.features(line).permute(1, 2, 0)).tanh()
        return self.rnn(columns)[1][0].log_softmax(2)


def line_reader() -> Recipe:
    return Recipe(
        model=LineReader(),
        inputs={"line": torch.randn(1, 4, 4)},
        good={"line": torch.randn(1, 4, 20)},
        dynamic={"line": {2: "width"}},
    )


class FrameStacker(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Linear(4, 4)
        self.merge = nn.Linear(64, 3)

    def forward(self, tokens: Tensor) -> Tensor:
        groups = tokens.shape[1] // 16
        stacked = self.project(tokens).relu().reshape(1, groups, -1)
        return self.merge(stacked.tanh() * 2).softmax(2)


def frame_stacker() -> Recipe:
    return Recipe(
        model=FrameStacker(),
        inputs={"tokens": torch.randn(1, 11, 4)},
        good={"tokens": torch.randn(1, 48, 4)},
        dynamic={"tokens": {1: "length"}},
    )


class PointClassifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lift = nn.Sequential(nn.Linear(3, 6), nn.ReLU(), nn.Linear(6, 6))
        self.head = nn.Linear(8, 3)

    def forward(self, points: Tensor, pose: Tensor) -> Tensor:
        pooled = self.lift(points).amax(1)
        return self.head(torch.cat([pooled, pose], dim=1)).softmax(1)


def point_classifier() -> Recipe:
    pose = torch.randn(1, 2)
    return Recipe(
        model=PointClassifier(),
        inputs={"points": torch.randn(1, 0, 3), "pose": pose},
        good={"points": torch.randn(1, 10, 3), "pose": pose},
        dynamic={"points": {1: "points"}},
    )


CASES = [
    Case(
        name="trim-of-zero-padding",
        make=denoiser,
        exporter="torch-script",
        kind="zero-dim",
        origin="/Slice_1",
        deciding=("wave",),
        title="Trimming the padding with [:-extra] keeps nothing when extra is 0",
        explanation=(
            "48 samples are already a multiple of 8, so the padding is 0 and the Slice runs from 0 to 0. "
            "Nothing raises and the output is empty. Slice to the original length instead."
        ),
    ),
    Case(
        name="split-leaves-no-reply",
        make=reward_model,
        exporter="torch-dynamo",
        kind="zero-dim",
        origin="node_Split_16",
        deciding=("tokens", "prompt"),
        title="The mean of an empty reply is silently 0",
        explanation=(
            "The tokens hold only the prompt, so Split makes parts of 5 and 0. The runtime's ReduceMean "
            "gives 0 where PyTorch gives NaN, and the score looks plausible. Reject empty replies."
        ),
    ),
    Case(
        name="negative-pad-crops-all",
        make=border_shaver,
        exporter="torch-dynamo",
        kind="zero-dim",
        origin="node_pad",
        deciding=("tile",),
        title="A negative Pad removes every column, and a Conv inside an If fails",
        explanation=(
            "Padding by -4 on both sides takes the width from 8 to 0. The tile is bright, so the branch "
            "with the Conv is taken. Feed tiles of at least 9 by 9."
        ),
    ),
    Case(
        name="resize-in-branch-flattens-strip",
        make=thumbnail,
        exporter="torch-script",
        kind="zero-dim",
        origin="Resize_22",
        deciding=("image",),
        title="A Resize inside an If scales a thin strip to height 0",
        explanation=(
            "The image is wider than 32, so both sides are scaled by 0.125, and floor(6 * 0.125) is 0. The "
            "Conv after the If refuses it. Keep each side at 1 or more."
        ),
    ),
    Case(
        name="class-without-members-in-loop",
        make=prototypes,
        exporter="torch-script",
        kind="zero-dim",
        origin="/NonZero",
        also=("/Equal",),
        deciding=("labels",),
        title="A boolean mask selects nothing in the third Loop iteration",
        explanation=(
            "No label is 2, so that class has no distances and TopK cannot take one. Number the classes "
            "without gaps, or skip the empty ones."
        ),
    ),
    Case(
        name="unfold-window-longer-than-series",
        make=patch_forecaster,
        exporter="torch-dynamo",
        kind="zero-dim",
        origin="node_Range_15",
        deciding=("series",),
        title="A series shorter than the window unfolds to no patches",
        explanation=(
            "The window starts are a Range from 0 to 8 - 11, which is empty. Taking the last patch then "
            "fails as an index error. Pad the series to 12 steps."
        ),
    ),
    Case(
        name="pooled-away-columns-kill-lstm",
        make=line_reader,
        exporter="torch-script",
        kind="zero-dim",
        origin="/features/features.3/MaxPool",
        deciding=("line",),
        title="Pooling leaves no columns, and LSTM kills the process",
        explanation=(
            "The width goes from 4 to 2, and a window of 3 then gives 0. The columns are the LSTM's batch, "
            "and it dies on an empty one. Feed at least 6 columns."
        ),
    ),
    Case(
        name="zero-groups-copies-an-axis",
        make=frame_stacker,
        exporter="torch-script",
        kind="zero-in-shape",
        origin="/Div",
        also=("/Reshape",),
        deciding=("tokens",),
        title="A group count of 0 makes Reshape copy the axis, and a later MatMul fails",
        explanation=(
            "11 // 16 is 0, which Reshape reads as 'keep this axis', so it gives [1,11,4] and no tensor is "
            "ever empty. The MatMul wants 64 features. Pad the length to a multiple of 16."
        ),
    ),
    Case(
        name="empty-point-cloud-feed",
        make=point_classifier,
        exporter="torch-dynamo",
        kind="bad-feed",
        deciding=("points",),
        title="An empty point cloud ends as NaN probabilities",
        explanation=(
            "The feed has no points. ReduceMax of nothing is -inf, which the last layers turn into NaN. The "
            "zero comes in with the feed, so no node is the origin. Skip empty clouds."
        ),
    ),
]
