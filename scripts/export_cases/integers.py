"""Models in which an index leaves its table, or an integer is divided by zero."""

import torch
from case import Case, Recipe
from torch import Tensor, nn


class Rollout(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.positions = nn.Embedding(12, 4)
        self.cell = nn.Linear(4, 4)

    def forward(self, prefix: Tensor, steps: Tensor) -> Tensor:
        state = prefix.mean(0, keepdim=True)
        start = torch.full([1], prefix.size(0), dtype=torch.long)
        for step in range(int(steps)):
            state = self.cell(state + self.positions(start + step)).tanh()
        return state


def rollout() -> Recipe:
    prefix = torch.randn(9, 4)
    return Recipe(
        model=torch.jit.script(Rollout()),
        inputs={"prefix": prefix, "steps": torch.tensor(6)},
        good={"prefix": prefix, "steps": torch.tensor(3)},
        dynamic={"prefix": {0: "length"}},
    )


class LastToken(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(20, 4)
        self.head = nn.Linear(4, 2)

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        last = mask.sum(1)
        hidden = self.embed(tokens).cumsum(1).tanh()
        return self.head(hidden.gather(1, last[:, None, None].expand(-1, 1, 4)).squeeze(1))


def last_token() -> Recipe:
    tokens = torch.randint(20, (2, 6))
    return Recipe(
        model=LastToken(),
        inputs={"tokens": tokens, "mask": (torch.arange(6) < torch.tensor([[4], [6]])).long()},
        good={"tokens": tokens, "mask": (torch.arange(6) < torch.tensor([[4], [5]])).long()},
    )


class FrameBudget(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.durations = nn.Embedding(32, 4)

    def forward(self, phones: Tensor, budget: Tensor) -> Tensor:
        voiced = (phones > 2).long().sum(1, keepdim=True)
        each = torch.cond(
            budget.sum() > 0,
            lambda total, count: total // (count * 2),
            lambda total, count: total + count,
            (budget, voiced),
        )
        return self.durations(each.clamp(0, 31)).tanh()


def frame_budget() -> Recipe:
    budget = torch.tensor([[40], [24]])
    return Recipe(
        model=FrameBudget(),
        inputs={"phones": torch.tensor([[1, 7, 9, 4, 2], [1, 2, 0, 0, 0]]), "budget": budget},
        good={"phones": torch.tensor([[1, 7, 9, 4, 2], [1, 5, 2, 0, 0]]), "budget": budget},
    )


CASES = [
    Case(
        name="position-passes-table-in-loop",
        make=rollout,
        exporter="torch-script",
        kind="index-out-of-range",
        origin="/Add_1",
        also=("/positions/Gather",),
        deciding=("prefix", "steps"),
        title="A rollout runs past its table of positions",
        explanation=(
            "In iteration 3 the position is 9 + 3 = 12 and the table has 12 rows. Keep the prefix length "
            "plus the steps at 12 or less."
        ),
    ),
    Case(
        name="last-token-off-by-one",
        make=last_token,
        exporter="torch-dynamo",
        kind="index-out-of-range",
        origin="node_sum_1",
        also=("node_gather",),
        deciding=("mask",),
        title="The length of a text is used as the index of its last token",
        explanation=(
            "The second row has no padding, so its mask sums to 6 on an axis of 6. The runtime's message "
            "gives neither number. Subtract 1."
        ),
    ),
    Case(
        name="zero-count-divides-in-branch",
        make=frame_budget,
        exporter="torch-dynamo",
        kind="other",
        origin="node_sum_1",
        also=("node_gt", "node_Div_9", "node_Mod_5"),
        deciding=("phones",),
        title="A count of 0 becomes an integer divisor inside an If",
        explanation=(
            "The second row has no phone above 2, so its count is 0, and so is the doubled count that "
            "divides the budget. Clamp the count to 1 or more."
        ),
    ),
]
