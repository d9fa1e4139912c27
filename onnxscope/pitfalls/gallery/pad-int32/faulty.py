import torch.nn.functional as F
from torch import nn


class CausalDenoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(1, 4, 1), nn.ReLU())
        self.causal = nn.Conv2d(4, 4, 3)
        self.gain = nn.Sequential(nn.Conv2d(4, 1, 1), nn.Sigmoid())

    def forward(self, spectrogram):
        x = self.stem(spectrogram)
        x = self.causal(F.pad(x, (2, 0, 1, 1)))
        return spectrogram * self.gain(x)
