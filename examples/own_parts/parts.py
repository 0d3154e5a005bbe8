"""Parts of one's own for the built-in classification loop. `search.yaml` names them."""

import torch
from torch import nn
from torch.nn import functional


class TwoHeadedNet(nn.Module):
    """It is given `num_classes` because it asks for it, and `width` by the spec."""

    def __init__(self, num_classes, width):
        super().__init__()
        self.early, self.late = block(3, width), block(width, 2 * width)
        self.early_head, self.head = head(width, num_classes), head(2 * width, num_classes)

    def forward(self, images):
        early = self.early(images)
        return {"logits": self.head(self.late(early)), "early": self.early_head(early)}


def block(inputs, outputs):
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))


def head(width, classes):
    return nn.Sequential(nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(16 * width, classes))


def deep_supervision(outputs, labels, gamma):
    """Each term is logged apart, and weighted by `loss_weights`."""
    losses = functional.cross_entropy(outputs["logits"], labels, reduction="none")
    focal = (1 - torch.exp(-losses)).clamp(min=1e-6) ** gamma * losses
    return {"focal": focal.mean(), "early": functional.cross_entropy(outputs["early"], labels)}


def worst_recall(logits, labels):
    """A metric sees the whole split at once."""
    right = (logits.argmax(dim=1) == labels).float()
    return min(right[labels == label].mean() for label in labels.unique())


def add_noise(image, amount):
    """A transform gets one training image, (3, size, size) and from 0 to 1."""
    return image + amount * torch.randn_like(image)


class LogLargestWeight:
    def on_epoch_end(self, loop):
        largest = max(weight.detach().abs().max() for weight in loop.model.parameters())
        loop.metrics["largest_weight"] = float(largest)
