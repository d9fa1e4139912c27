import torch
from torch import nn


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(32, 8)
        self.register_buffer("rates", 0.5 ** torch.arange(8))
        self.register_buffer("table", torch.sin(torch.arange(12)[:, None] * self.rates))
        self.query = nn.Linear(8, 8, bias=False)
        self.head = nn.Linear(8, 32)

    def forward(self, input_ids, position_ids, attention_mask, past):
        x = self.embed(input_ids) + self.table[position_ids]
        present = torch.cat([past, x], dim=1)
        scores = self.query(x) @ present.transpose(1, 2)
        scores = scores + (1 - attention_mask[:, None].float()) * -1e4
        scores = scores + torch.full_like(scores, -1e4).triu(past.size(1) + 1)
        return self.head(x + scores.softmax(dim=2) @ present), present
