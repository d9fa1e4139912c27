from torch import nn


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(32, 8)
        self.project = nn.Linear(8, 16)
        self.head = nn.Linear(16, 3)

    def forward(self, tokens):
        batch, length = tokens.shape
        x = self.project(self.embed(tokens))
        heads = x.view(batch, length, 2, 8).transpose(1, 2)
        weights = (heads @ heads.transpose(2, 3) / 8**0.5).softmax(dim=3)
        x = (weights @ heads).transpose(1, 2).reshape(batch, length, 16)
        return self.head(x - x.sum(dim=1, keepdim=True) * (1 / length))
