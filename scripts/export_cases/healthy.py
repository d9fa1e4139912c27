"""Sound models that look faulty on the way."""

import torch
from case import Case, Recipe
from torch import Tensor, nn
from torch.nn import functional as F


class Collector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.head = nn.Linear(4, 2)

    def forward(self, boxes: Tensor, scores: Tensor) -> Tensor:
        kept = boxes[:0]
        for label in range(scores.size(0)):
            kept = torch.cat([kept, boxes[scores[label] > 0.5] * 2], dim=0)
        return self.head(kept)


def collector() -> Recipe:
    boxes = torch.rand(3, 4)
    sparse = torch.tensor([[0.1, 0.2, 0.3], [0.9, 0.1, 0.7], [0.2, 0.4, 0.1]])
    return Recipe(
        model=torch.jit.script(Collector()),
        inputs={"boxes": boxes, "scores": sparse},
        good={"boxes": boxes, "scores": sparse + 0.45},
        dynamic={"scores": {0: "classes"}},
    )


class ImageSlots(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(20, 4)
        self.project = nn.Linear(6, 4)
        self.head = nn.Linear(4, 3)

    def forward(self, tokens: Tensor, patches: Tensor) -> Tensor:
        text = self.embed(tokens)
        hidden = torch.cat([text[:, :1], self.project(patches).tanh(), text[:, 1:]], dim=1)
        return self.head(F.layer_norm(hidden, (4,)).mean(1))


def image_slots() -> Recipe:
    tokens = torch.randint(20, (1, 5))
    return Recipe(
        model=ImageSlots(),
        inputs={"tokens": tokens, "patches": torch.randn(1, 0, 6)},
        good={"tokens": tokens, "patches": torch.randn(1, 3, 6)},
        dynamic={"tokens": {1: "length"}, "patches": {1: "patches"}},
    )


class MarkovStep(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.emit = nn.Linear(3, 4)

    def forward(self, frame: Tensor, transitions: Tensor) -> Tensor:
        paths = self.emit(frame).log_softmax(1).unsqueeze(2) + transitions.log()
        return paths.amax(1) + paths.logsumexp(1)


def markov_step() -> Recipe:
    frame = torch.randn(2, 3)
    return Recipe(
        model=MarkovStep(),
        inputs={"frame": frame, "transitions": (torch.eye(4) + torch.eye(4).roll(1, 1)) / 2},
        good={"frame": frame, "transitions": torch.full((4, 4), 0.25)},
    )


class HalfMasks(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(20, 6)
        self.key = nn.Linear(6, 6)
        self.register_buffer("causal", torch.full((5, 5), torch.finfo(torch.float16).min).triu(1))

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        padding = (1 - mask[:, None, :].half()) * torch.finfo(torch.float16).min
        hidden = self.embed(tokens)
        scores = hidden @ self.key(hidden).transpose(1, 2) + (self.causal + padding)
        return scores.softmax(2) @ hidden


def half_masks() -> Recipe:
    tokens = torch.randint(20, (2, 5))
    return Recipe(
        model=HalfMasks().half(),
        inputs={"tokens": tokens, "mask": torch.tensor([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])},
        good={"tokens": tokens, "mask": torch.ones(2, 5, dtype=torch.long)},
    )


CASES = [
    Case(
        name="healthy-empty-accumulator",
        make=collector,
        exporter="torch-script",
        kind="healthy",
        title="A Loop collects boxes into an empty tensor, and some classes add none",
        explanation=(
            "The accumulator starts with 0 rows and two of three classes select nothing. The other adds two "
            "boxes, so the output is full."
        ),
    ),
    Case(
        name="healthy-text-only-prompt",
        make=image_slots,
        exporter="torch-dynamo",
        kind="healthy",
        title="An empty feed of image patches is spliced into a text",
        explanation=(
            "The patches stay empty through their projection and vanish in a Concat with the tokens. The "
            "mean comes after that."
        ),
    ),
    Case(
        name="healthy-log-of-forbidden-moves",
        make=markov_step,
        exporter="torch-script",
        kind="healthy",
        title="Log of a zero probability is -inf on purpose",
        explanation=(
            "Every state can be reached from two others, so ReduceMax and ReduceLogSumExp both drop the -inf."
        ),
    ),
    Case(
        name="healthy-fp16-masks-overflow",
        make=half_masks,
        exporter="torch-dynamo",
        kind="healthy",
        title="Two float16 masks add up to -inf",
        explanation=(
            "Where the causal and the padding mask overlap, -65504 twice overflows. Each row keeps its "
            "first token, so Softmax gives those places the 0 that was meant."
        ),
    ),
]
