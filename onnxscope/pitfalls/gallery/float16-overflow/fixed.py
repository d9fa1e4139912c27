from torch import nn


class SoundTagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.filters = nn.Conv1d(1, 8, 16, stride=8)
        self.norm = nn.LayerNorm(8)
        self.head = nn.Linear(8, 4)
        self.half()

    def forward(self, wave):
        bands = self.filters(wave)
        power = bands.float().pow(2).mean(dim=2)
        level = (power + 1).log().half()
        return self.head(self.norm(level))
