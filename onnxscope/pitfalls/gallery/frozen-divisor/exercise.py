from torch import nn


class Level(nn.Module):
    def forward(self, x):
        return x / float(x.abs().max())


class Center(nn.Module):
    def forward(self, x):
        return x - x.mean(dim=0)


class SpeakerEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.center = Center()
        self.project = nn.Linear(6, 8)
        self.level = Level()
        self.hidden = nn.Linear(8, 8)
        self.squash = nn.Tanh()
        self.head = nn.Linear(8, 4)

    def forward(self, frames):
        x = self.level(self.project(self.center(frames)))
        return self.head(self.squash(self.hidden(x)))
