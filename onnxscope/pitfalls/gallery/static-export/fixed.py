from torch import nn


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(32, 8)
        self.project = nn.Linear(8, 8)
        self.head = nn.Linear(8, 3)

    def forward(self, tokens):
        batch, length = tokens.shape
        x = self.project(self.embed(tokens))
        heads = x.view(batch, length, 4, 2).transpose(1, 2)
        weights = (heads @ heads.transpose(2, 3)).softmax(dim=3)
        x = (weights @ heads).transpose(1, 2).reshape(batch, length, 8)
        return self.head(x)
