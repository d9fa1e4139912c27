import torch
from torch import nn


class WindowMixer(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, 4, 3, stride=3)
        self.down = nn.MaxPool2d(2)
        self.up = nn.ConvTranspose2d(4, 4, 2, stride=2)
        self.context = nn.Conv2d(8, 2, 5, stride=2)

    def forward(self, image):
        x = self.patches(image)
        x = torch.cat([x, self.up(self.down(x))], dim=1)
        return self.context(x).mean(dim=(2, 3))
