import torch
from torch import nn


class AutoFrame(nn.Module):
    def __init__(self):
        super().__init__()
        self.pool = nn.AvgPool2d(8)
        self.score = nn.Sequential(nn.Conv2d(3, 1, 1), nn.Sigmoid())
        corners = 8.0 * torch.cartesian_prod(torch.arange(4), torch.arange(4))
        self.register_buffer("anchors", torch.cat([corners, corners + 8], dim=1))

    def forward(self, image):
        scores = self.score(self.pool(image)).flatten()
        keep = scores > 0.5
        boxes = self.anchors[keep]
        top_left = boxes[:, :2].amin(dim=0)
        bottom_right = boxes[:, 2:].amax(dim=0)
        return torch.cat([top_left - 2, bottom_right + 2]) / 32
