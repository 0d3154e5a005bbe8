"""A plain torchvision loop: ResNet-18 with a pyramid, on camvid at 144 by 192."""

import sys
from functools import partial
from pathlib import Path

import timm
import torch
from PIL import Image
from plain_loop import run
from torch import nn
from torch.nn import functional
from torchvision import models, tv_tensors
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.transforms import v2

CLASSES = VOID = 11
WIDTH = 64


class Streets(torch.utils.data.Dataset):
    def __init__(self, root, split):
        self.images = sorted((root / split).glob("*.jpg"))
        self.masks = root / f"{split}annot"
        flips = [v2.RandomHorizontalFlip()] if split == "train" else []
        scaling = v2.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
        self.transform = v2.Compose([v2.ToImage(), *flips, v2.ToDtype(torch.float, True), scaling])

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        mask = tv_tensors.Mask(Image.open(self.masks / f"{self.images[index].stem}.png"))
        image, mask = self.transform(Image.open(self.images[index]), mask)
        return image, mask[0].long()


class Network(nn.Module):
    """All levels are added up at a quarter of the image's size, and classified there."""

    def __init__(self):
        super().__init__()
        trunk = models.resnet18()
        trunk.load_state_dict(timm.create_model("resnet18.a1_in1k", pretrained=True).state_dict())
        layers = {f"layer{number + 1}": str(number) for number in range(4)}
        self.pyramid = BackboneWithFPN(trunk, layers, [64, 128, 256, 512], WIDTH)
        self.head = nn.Sequential(
            nn.Conv2d(WIDTH, WIDTH, 3, padding=1, bias=False),
            nn.BatchNorm2d(WIDTH),
            nn.ReLU(),
            nn.Conv2d(WIDTH, CLASSES, 1),
        )

    def forward(self, images):
        finest, *others, _ = self.pyramid(images).values()
        enlarged = (functional.interpolate(o, finest.shape[2:], mode="bilinear") for o in others)
        logits = self.head(sum(enlarged, finest))
        return functional.interpolate(logits, images.shape[2:], mode="bilinear")


def loader(root, split):
    return torch.utils.data.DataLoader(Streets(root, split), 8, shuffle=split == "train")


@torch.no_grad()
def evaluate(model, batches):
    model.eval()
    counts = torch.zeros(CLASSES * CLASSES)
    for images, masks in batches:
        pairs = (masks * CLASSES + model(images).argmax(dim=1))[masks != VOID]
        counts += pairs.bincount(minlength=len(counts))
    matrix = counts.view(CLASSES, CLASSES)
    return {"miou": float((matrix.diag() / (matrix.sum(0) + matrix.sum(1) - matrix.diag())).mean())}


def loss(model, images, masks):
    return functional.cross_entropy(model(images), masks, ignore_index=VOID)


if __name__ == "__main__":
    run(Network, partial(loader, Path(sys.argv[1])), loss, evaluate)
