"""The classifier. This module imports nothing from tunekit, so that it can travel with weights."""

import json
from collections.abc import Sequence
from pathlib import Path

import timm
import torch
from safetensors.torch import load_model
from torch import Tensor, nn


class Classifier(nn.Module):
    """From RGB images, (batch, 3, size, size) and from 0 to 255, to logits."""

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        backbone: nn.Module,
        width: int,
        classes: Sequence[str],
        mean: Sequence[float],
        std: Sequence[float],
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.classes = list(classes)
        self.backbone = backbone
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(width, len(classes)))
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1) * 255, persistent=False)
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1) * 255, persistent=False)

    def features(self, images: Tensor) -> Tensor:
        images = (images - self.mean).div_(self.std)
        return self.backbone(images.contiguous(memory_format=torch.channels_last))

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(images))


def load_classifier(folder: str | Path) -> Classifier:
    """The model in a search's `winner` folder, in eval mode."""
    config = json.loads(Path(folder, "model.json").read_text(encoding="utf-8"))
    backbone = timm.create_model(**config["backbone"])
    model = Classifier(backbone, config["width"], config["classes"], config["mean"], config["std"])
    load_model(model, Path(folder, "model.safetensors"))
    return model.eval()
