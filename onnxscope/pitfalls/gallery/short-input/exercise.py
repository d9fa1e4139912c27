from torch import nn


class KeywordSpotter(nn.Module):
    def __init__(self):
        super().__init__()
        self.low = nn.Sequential(nn.Conv1d(1, 4, 6, stride=2), nn.AvgPool1d(4, stride=2))
        self.high = nn.Sequential(nn.Conv1d(4, 4, 5, stride=3), nn.AvgPool1d(3, stride=2))
        self.context = nn.Conv1d(4, 4, 2)

    def forward(self, wave):
        return self.context(self.high(self.low(wave))).mean(dim=2)
