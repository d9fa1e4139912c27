from torch import nn


class MeanPool(nn.Module):
    def forward(self, x):
        return x.sum(dim=0) / len(x)


class SpeakerEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(6, 8)
        self.squash = nn.Tanh()
        self.pool = MeanPool()
        self.head = nn.Linear(8, 4)

    def forward(self, frames):
        x = self.squash(self.project(frames))
        return self.head(self.pool(x))
