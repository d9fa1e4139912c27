import torch
from torch import nn


class NextWord(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(32, 8)
        self.recall = nn.Sequential(nn.Linear(8, 8), nn.Tanh())
        self.head = nn.Linear(8, 32)

    def forward(self, tokens):
        x = self.embed(tokens)
        history, latest = x[:, :-1], x[:, -1:]
        history = self.recall(history)  # Linear takes any number of leading axes
        return self.head(torch.cat([history, latest], dim=1).mean(dim=1))
