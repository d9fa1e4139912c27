from torch import nn


class Upscaler(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU())
        self.up = nn.ConvTranspose2d(8, 8, 4, stride=2, padding=1, groups=8)
        self.head = nn.Sequential(nn.ReLU(), nn.Conv2d(8, 3, 1))

    def forward(self, image):
        x = self.encoder(image)
        x = self.up(x)
        return self.head(x)
