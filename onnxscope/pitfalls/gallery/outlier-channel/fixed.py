from torch import nn


class FeedForward(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Linear(16, 48)
        self.down = nn.Linear(48, 16)
        self.norm = nn.LayerNorm(16)
        self.mix = nn.Linear(16, 16)
        self.head = nn.Linear(16, 8)

    def forward(self, features):
        x = self.down(self.stem(features).relu())
        gain = self.norm.weight  # move it out of the activations, into the next weights
        x = nn.functional.linear(self.norm(x) / gain, self.mix.weight * gain, self.mix.bias)
        return self.head(x.relu())
