from torch import nn


class CausalDenoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(1, 4, 1), nn.ReLU())
        self.causal = nn.Conv2d(4, 4, 3, padding=(1, 2))
        self.gain = nn.Sequential(nn.Conv2d(4, 1, 1), nn.Sigmoid())

    def forward(self, spectrogram):
        x = self.stem(spectrogram)
        x = self.causal(x)[..., :-2]  # pad both ends, then drop the future
        return spectrogram * self.gain(x)
