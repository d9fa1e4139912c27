from torch import nn


class CausalDenoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.gains = nn.Embedding(7, 1)

    def forward(self, spectrogram):
        peaks = spectrogram.argmax(dim=2) + 1
        buckets = peaks * 2654435761 % 7
        return spectrogram * self.gains(buckets).transpose(2, 3).sigmoid()
