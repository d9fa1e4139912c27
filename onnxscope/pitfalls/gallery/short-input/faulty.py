from torch import nn


def stage(inputs, outputs, kernel):
    return nn.Sequential(nn.Conv1d(inputs, outputs, kernel), nn.AvgPool1d(4, stride=2), nn.ReLU())


class KeywordSpotter(nn.Module):
    def __init__(self):
        super().__init__()
        self.low = stage(1, 8, kernel=9)
        self.high = stage(8, 8, kernel=5)
        self.context = nn.Conv1d(8, 8, 3)
        self.head = nn.Linear(8, 4)

    def forward(self, wave):
        x = self.low(wave)
        x = self.high(x)
        x = self.context(x)
        return self.head(x.mean(dim=2))
