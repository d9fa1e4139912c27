import torch
from torch import nn


class VoiceDetector(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv1d(1, 8, 16, stride=8), nn.SiLU())
        self.head = nn.Linear(8, 2)

    def forward(self, wave):
        peak = wave.abs().max()
        wave = wave / torch.where(peak > 0, peak, 1.0)
        return self.head(self.encoder(wave).mean(dim=2))
