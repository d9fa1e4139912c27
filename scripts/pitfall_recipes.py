"""How each pitfall is exported, and the feeds that go with it. Read by build_pitfalls.py."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch

Feeds = dict[str, np.ndarray]


@dataclass(frozen=True)
class Recipe:
    class_name: str
    exporter: Literal["trace", "script", "dynamo"]
    inputs: Feeds
    good_inputs: Feeds | None
    outputs: list[str]
    dynamic: dict[str, dict[int, str]] = field(default_factory=dict)
    set_weights: Callable[[torch.nn.Module], None] | None = None  # where random weights will not do

    @property
    def example(self) -> Feeds:
        """The feeds that the exporter sees: as in real life, ones on which all is well."""
        return self.good_inputs or self.inputs


def coarse(values: np.ndarray) -> np.ndarray:
    """Round to a few levels, so that the feeds compress well."""
    return (np.round(values * 64) / 64).astype(np.float32)


def picture(height: int, width: int, *spots: tuple[int, int]) -> np.ndarray:
    """A batch of one dim RGB gradient, with a bright spot at each (row, column)."""
    rows, columns = np.mgrid[:height, :width]
    image = 0.2 * np.stack([rows / height, columns / width, 1 - rows / height])
    for row, column in spots:
        image += 0.8 * np.exp(-((rows - row) ** 2 + (columns - column) ** 2) / 32)
    return coarse(image[None])


RECIPES = {
    "empty-crop": Recipe(
        "Tracker",
        "trace",
        inputs={"image": picture(64, 64, (3, 2)), "pos": np.array([-2, -3], np.int64)},
        good_inputs={"image": picture(64, 64, (28, 36)), "pos": np.array([5, 7], np.int64)},
        outputs=["heatmap"],
    ),
}
