from torch import nn


class AttentionPool(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(32, 8)
        self.score = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 1))
        self.head = nn.Linear(8, 2)

    def forward(self, tokens, mask):
        x = self.embed(tokens)
        scores = self.score(x).squeeze(2)
        scores = scores.masked_fill(mask == 0, -1e4)
        weights = scores.softmax(dim=1)
        return self.head((weights.unsqueeze(2) * x).sum(dim=1))
