from torch import nn


def block(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU())


class Tracker(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = block(3, 8)
        self.backbone = block(8, 8)
        self.gate = nn.SiLU()
        self.refine = block(8, 8)
        self.head = nn.Sequential(nn.Conv2d(8, 1, 1), nn.Sigmoid())

    def forward(self, image, pos):
        features = self.backbone(self.stem(image))
        corner = (4 * pos).clamp(0, 64 - 16)
        top, left = corner[0], corner[1]
        window = features[:, :, top : top + 16, left : left + 16]
        window = self.gate(window)
        return self.head(window + self.refine(window))
