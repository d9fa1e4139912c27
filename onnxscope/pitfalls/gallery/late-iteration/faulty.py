import torch
from torch import nn


class Streamer(nn.Module):
    def __init__(self):
        super().__init__()
        self.squash = nn.Tanh()
        self.encoder = nn.Conv1d(1, 4, 3, padding=1)
        self.head = nn.Linear(4, 2)

    def forward(self, wave):
        state = torch.zeros(1, 4)
        chunks = wave.size(2) // 16 + 1
        for i in range(chunks):
            chunk = wave[:, :, 16 * i : 16 * (i + 1)]
            state = 0.5 * state + self.encoder(self.squash(chunk)).mean(dim=2)
        return self.head(state)
