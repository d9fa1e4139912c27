import torch
from torch import nn


class NextWord(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(32, 6)
        self.relate = nn.Tanh()
        self.head = nn.Linear(6, 32)

    def forward(self, tokens):
        x = self.embed(tokens)
        history, latest = x[:, :-1], x[:, -1:]
        steps = history.size(1)
        pairs = history.view(1, steps, 1, 6) * history.unsqueeze(1)
        pairs = self.relate(pairs.view(1, steps * steps, 6))
        context = pairs.view(1, steps, steps, 6).sum(dim=2)
        return self.head(torch.cat([context, latest], dim=1).mean(dim=1))
