import torch
from torch import nn
from torch.nn.functional import interpolate


def block(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU())


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = block(3, 4)
        self.down = nn.MaxPool2d(2)
        self.middle = block(4, 8)
        self.decoder = block(8 + 4, 4)
        self.head = nn.Conv2d(4, 1, 1)

    def forward(self, image):
        skip = self.encoder(image)
        x = self.middle(self.down(skip))
        x = interpolate(x, scale_factor=2)
        return self.head(self.decoder(torch.cat([x, skip], dim=1)))
