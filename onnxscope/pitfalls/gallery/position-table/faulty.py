import torch
from torch import nn


class TextClassifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(32, 8)
        self.positions = nn.Embedding(16, 8)
        self.register_buffer("position_ids", torch.arange(16)[None])
        self.encoder = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 8), nn.Tanh())
        self.head = nn.Linear(8, 2)

    def forward(self, tokens):
        ids = self.position_ids[:, : tokens.size(1)]
        x = self.words(tokens) + 0.5 * self.positions(ids)
        return self.head(self.encoder(x).mean(dim=1))
