from torch import nn


class WindowMixer(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, 4, 4, stride=4)
        self.mix = nn.Linear(2 * 2, 2)
        self.context = nn.Conv2d(8, 8, 3)
        self.head = nn.Linear(8, 2)

    def forward(self, image):
        x = self.patches(image)
        rows, columns = x.size(2) // 2, x.size(3) // 2
        x = x[:, :, : 2 * rows, : 2 * columns]  # drop the patches that fill no window
        windows = x.reshape(1, 4, rows, 2, columns, 2).permute(0, 2, 4, 1, 3, 5)
        x = self.mix(windows.flatten(4)).flatten(3).permute(0, 3, 1, 2)
        return self.head(self.context(x).mean(dim=(2, 3)))
