"""The usual small CNN for MNIST, in which a wide layer follows the first dropout."""

from torch import nn


def network(num_classes: int) -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Dropout(), nn.Flatten(), nn.Linear(64 * 12 * 12, 128), nn.ReLU()),
        *(nn.Dropout(), nn.Linear(128, num_classes)),
    )
