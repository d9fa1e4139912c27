import torch
from torch import nn


class DecoderStep(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(32, 8)
        self.fade = nn.Tanh()
        self.query = nn.Linear(8, 8)
        self.head = nn.Linear(8, 32)

    def forward(self, token, cache):
        x = self.embed(token)
        cache = torch.cat([cache, x], dim=1)
        distant, recent = cache[:, :-4], cache[:, -4:]
        memory = torch.cat([self.fade(distant), recent], dim=1)
        weights = (self.query(x) @ memory.transpose(1, 2)).softmax(dim=-1)
        return self.head(weights @ memory), cache
