from torch import nn


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.ReLU(), nn.MaxPool2d(4))
        self.head = nn.Linear(4 * 4 * 4, 10)

    def forward(self, images):
        x = self.features(images)
        x = x.view(len(images), -1)
        x = x / (x.norm(dim=1, keepdim=True) + 1e-6)
        return self.head(x).softmax(dim=1)
