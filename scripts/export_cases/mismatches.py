"""Models in which two sizes that should agree do not."""

import numpy as np
import torch
from case import Case, Recipe
from torch import Tensor, nn
from torch.nn import functional as F


class QueryDecoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.seed = nn.Linear(4, 6)
        self.queries = nn.Linear(6, 6)
        self.embed = nn.Linear(5, 6)

    def forward(self, patches: Tensor, task: Tensor) -> Tensor:
        queries = self.seed(task).expand(len(patches), 3, 6)
        queries = F.layer_norm(self.queries(queries).relu(), (6,))
        return torch.cat([queries, self.embed(patches)], dim=1).mean(1)


def query_decoder() -> Recipe:
    task = torch.randn(1, 1, 4)
    return Recipe(
        model=QueryDecoder(),
        inputs={"patches": torch.randn(4, 7, 5), "task": task},
        good={"patches": torch.randn(2, 7, 5), "task": task},
        dynamic={"patches": {0: "batch"}},
    )


class ContextBranch(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(1, 3, 3, padding=1)
        self.context = nn.Conv2d(3, 3, 3, stride=2, padding=1)
        self.smooth = nn.Conv2d(3, 3, 3, padding=1)

    def forward(self, image: Tensor) -> Tensor:
        detail = self.stem(image).relu()
        size = [int(side) for side in detail.shape[2:]]
        context = F.interpolate(self.context(detail).relu(), size=size, mode="bilinear")
        return detail * self.smooth(context).sigmoid()


def context_branch() -> Recipe:
    return Recipe(
        model=ContextBranch(),
        inputs={"image": torch.rand(1, 1, 12, 20)},
        good={"image": torch.rand(1, 1, 12, 16)},
        dynamic={"image": {2: "height", 3: "width"}},
    )


class BandedAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(20, 6)
        self.key = nn.Linear(6, 6)

    def forward(self, tokens: Tensor) -> Tensor:
        steps = np.arange(int(tokens.shape[1]))
        band = torch.from_numpy(np.where(abs(steps[:, None] - steps) > 2, -1e4, 0).astype(np.float32))
        hidden = self.embed(tokens)
        scores = hidden @ self.key(hidden).transpose(1, 2) / 6**0.5
        return (scores + band).softmax(2) @ hidden


def banded_attention() -> Recipe:
    return Recipe(
        model=BandedAttention(),
        inputs={"tokens": torch.randint(20, (1, 11))},
        good={"tokens": torch.randint(20, (1, 8))},
        dynamic={"tokens": {1: "length"}},
    )


class ImageAndTable(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(1, 2, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
        self.image = nn.Sequential(nn.Linear(32, 6), nn.ReLU(), nn.Linear(6, 4))
        self.head = nn.Linear(7, 2)

    def forward(self, image: Tensor, table: Tensor) -> Tensor:
        flat = self.features(image).view(-1, 32)
        return self.head(torch.cat([self.image(flat), table.tanh()], dim=1))


def image_and_table() -> Recipe:
    table = torch.randn(2, 3)
    return Recipe(
        model=ImageAndTable(),
        inputs={"image": torch.rand(2, 1, 16, 16), "table": table},
        good={"image": torch.rand(2, 1, 8, 8), "table": table},
        dynamic={"image": {2: "height", 3: "width"}},
    )


class HeadSplitter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(20, 8)
        self.mix = nn.Linear(8, 8)
        self.gate = nn.Linear(4, 4)

    def forward(self, tokens: Tensor) -> Tensor:
        hidden = self.mix(F.layer_norm(self.embed(tokens), (8,))).tanh()
        heads = hidden.view(1, tokens.shape[1], 2, 4).transpose(1, 2)
        return self.gate(heads).mean((1, 2))


def head_splitter() -> Recipe:
    return Recipe(
        model=HeadSplitter(),
        inputs={"tokens": torch.randint(20, (1, 9))},
        good={"tokens": torch.randint(20, (1, 6))},
        dynamic={"tokens": {1: "length"}},
        relabel_axes=True,
    )


class AttentivePooling(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.pool = nn.AvgPool1d(2)
        self.squeeze = nn.Conv1d(4, 3, 3, padding=1)
        self.up = nn.ConvTranspose1d(3, 2, 2, stride=2)

    def forward(self, frames: Tensor) -> Tensor:
        coarse = self.squeeze(self.pool(frames.tanh())).relu()
        weights = self.up(coarse).softmax(2)
        return (weights @ frames.transpose(1, 2)).flatten(1)


def attentive_pooling() -> Recipe:
    return Recipe(
        model=AttentivePooling(),
        inputs={"frames": torch.randn(1, 4, 17)},
        good={"frames": torch.randn(1, 4, 16)},
        dynamic={"frames": {2: "frames"}},
    )


class Guidance(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.denoise = nn.Linear(4, 4)
        self.refine = nn.Linear(4, 4)

    def forward(self, latents: Tensor) -> Tensor:
        plain, prompted = self.denoise(latents).tanh().chunk(2)
        prompted = F.layer_norm(self.refine(prompted).relu(), (4,))
        return 7.5 * prompted - 6.5 * plain.clamp(-0.9, 0.9)


def guidance() -> Recipe:
    return Recipe(
        model=Guidance(),
        inputs={"latents": torch.randn(5, 4)},
        good={"latents": torch.randn(6, 4)},
        dynamic={"latents": {0: "batch"}},
        relabel_axes=True,
    )


class BlockFilter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.filter = nn.Conv1d(2, 2, 3, padding=1)

    def forward(self, signal: Tensor) -> Tensor:
        state = torch.zeros(1, 2, 8)
        for block in range((signal.size(2) + 7) // 8):
            piece = signal[:, :, block * 8 : block * 8 + 8]
            state = 0.5 * state + self.filter(piece.abs()).tanh()
        return state.mean(2)


def block_filter() -> Recipe:
    return Recipe(
        model=torch.jit.script(BlockFilter()),
        inputs={"signal": torch.randn(1, 2, 29)},
        good={"signal": torch.randn(1, 2, 32)},
        dynamic={"signal": {2: "samples"}},
    )


CASES = [
    Case(
        name="expand-frozen-batch",
        make=query_decoder,
        exporter="torch-script",
        kind="shape-mismatch",
        origin="/Expand",
        also=("/Where", "/Constant_3"),
        deciding=("patches",),
        title="len() froze the batch size of the expanded queries",
        explanation=(
            "Tracing turned len(patches) into the constant 2, so the queries have 2 rows and the patches 4. "
            "Use patches.shape[0]."
        ),
    ),
    Case(
        name="resize-frozen-size",
        make=context_branch,
        exporter="torch-script",
        kind="shape-mismatch",
        origin="/Resize",
        also=("/Concat", "/Constant_3"),
        deciding=("image",),
        title="int() froze the size of an upsampling",
        explanation=(
            "The Resize always makes 12 by 16, the size seen in tracing, and the gate then meets a map 20 "
            "wide. Pass detail.shape[2:] without int()."
        ),
    ),
    Case(
        name="numpy-mask-frozen-length",
        make=banded_attention,
        exporter="torch-script",
        kind="shape-mismatch",
        origin="/Constant_1",
        also=("/Add",),
        deciding=("tokens",),
        title="A mask built in NumPy keeps the traced length",
        explanation=(
            "The mask is a constant of 8 by 8 and the scores are 11 by 11. Build the mask with torch.arange."
        ),
    ),
    Case(
        name="flatten-surplus-into-batch",
        make=image_and_table,
        exporter="torch-dynamo",
        kind="shape-mismatch",
        origin="node_view",
        deciding=("image",),
        title="view(-1, 32) turns a larger image into a larger batch",
        explanation=(
            "A 16 by 16 image gives 128 features, so the -1 becomes 8 for a batch of 2. Only the Concat "
            "with the table notices. Feed 8 by 8 images, or pool to a fixed size."
        ),
    ),
    Case(
        name="relabelled-axis-frozen-reshape",
        make=head_splitter,
        exporter="torch-dynamo",
        kind="shape-mismatch",
        origin="node_view",
        deciding=("tokens",),
        title="An input axis was made dynamic after the export, but Reshape keeps the old length",
        explanation=(
            "The model was exported for 6 tokens, so the target shape is the constant [1,6,2,4], and 9 "
            "tokens do not fit. Export again with dynamic_shapes."
        ),
    ),
    Case(
        name="odd-length-pool-then-transpose",
        make=attentive_pooling,
        exporter="torch-dynamo",
        kind="shape-mismatch",
        origin="node_avg_pool1d",
        also=("node_convolution",),
        deciding=("frames",),
        title="Pooling and ConvTranspose lose the odd frame before a MatMul",
        explanation=(
            "The pooling rounds 17 down to 8 and ConvTranspose doubles that to 16 weights for 17 frames. "
            "Pad to an even length."
        ),
    ),
    Case(
        name="chunk-of-odd-batch",
        make=guidance,
        exporter="torch-dynamo",
        kind="shape-mismatch",
        origin="node_Split_12",
        deciding=("latents",),
        title="An odd batch is chunked into unequal halves",
        explanation=(
            "Split cuts 5 rows into 3 and 2, which meet again at the last Sub. Feed each latent twice, with "
            "and without the prompt."
        ),
    ),
    Case(
        name="last-block-clamped-in-loop",
        make=block_filter,
        exporter="torch-script",
        kind="shape-mismatch",
        origin="/Slice_2",
        deciding=("signal",),
        title="The last block of a Loop is cut short",
        explanation=(
            "In iteration 3 the Slice asks for 24 to 32 of 29 samples and gets 5, while the state has 8. "
            "Pad the signal to a multiple of 8."
        ),
    ),
]
