import torch
from torch import nn


class Upscaler(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU())
        self.up = nn.ConvTranspose2d(8, 8, 4, stride=2, padding=1, groups=8)
        self.register_buffer("diagonal", torch.eye(8)[:, :, None, None])
        self.head = nn.Sequential(nn.ReLU(), nn.Conv2d(8, 3, 1))

    def forward(self, image):
        x = self.encoder(image)
        dense = self.up.weight * self.diagonal  # [8,1,4,4] becomes [8,8,4,4]: one group
        x = nn.functional.conv_transpose2d(x, dense, self.up.bias, stride=2, padding=1)
        return self.head(x)
