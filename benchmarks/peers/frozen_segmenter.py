"""A segmenter of camvid by hand: DINOv2-S is run once, and a small untuned head learns on that."""

import json
import sys
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from torch import nn
from torch.nn import functional
from torchvision.ops import Conv2dNormActivation

SIZE, CLASSES, EPOCHS, BATCH, WIDTH = (252, 336), 11, 15, 8, 48
MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


@torch.no_grad()
def load(folder, trunk):
    """Return the images, their last tokens as maps, and their masks."""
    files = sorted(folder.iterdir())
    images = torch.tensor(np.stack([Image.open(file).convert("RGB") for file in files]))
    images = (images.movedim(-1, 1) / 255 - MEAN) / STD
    masks = [Image.open(f"{folder}annot/{file.stem}.png") for file in files]
    enlarged = (functional.interpolate(batch, SIZE, mode="bilinear") for batch in images.split(4))
    options = {"indices": 1, "norm": True, "intermediates_only": True}
    maps = torch.cat([trunk.forward_intermediates(batch, **options)[0] for batch in enlarged])
    return images, maps, torch.tensor(np.stack(masks)).long()


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = Conv2dNormActivation(384, WIDTH)
        self.pixels = Conv2dNormActivation(3, 16, stride=2)
        self.joined = nn.Sequential(
            Conv2dNormActivation(WIDTH + 16, WIDTH), nn.Conv2d(WIDTH, CLASSES, 1)
        )

    def forward(self, images, maps):
        pixels = self.pixels(images)
        tokens = functional.interpolate(self.tokens(maps), pixels.shape[2:], mode="bilinear")
        logits = self.joined(torch.cat([tokens, pixels], dim=1))
        return functional.interpolate(logits, images.shape[2:], mode="bilinear")


def train(images, maps, masks):
    head = Head().to(memory_format=torch.channels_last)
    weights = masks.flatten().bincount()[:CLASSES] ** -0.25
    optimizer = torch.optim.AdamW(head.parameters())
    steps = EPOCHS * -(-len(images) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, steps)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(images)).split(BATCH):
            optimizer.zero_grad()
            logits = head(images[rows], maps[rows])
            functional.cross_entropy(logits, masks[rows], weights, ignore_index=CLASSES).backward()
            optimizer.step()
            schedule.step()
    return head.eval()


@torch.no_grad()
def mean_iou(head, images, maps, masks):
    batches = zip(images.split(BATCH), maps.split(BATCH), strict=True)
    predicted = torch.cat([head(*batch).argmax(dim=1) for batch in batches])
    cells = (masks * CLASSES + predicted)[masks < CLASSES]
    confusion = cells.bincount(minlength=CLASSES**2).view(CLASSES, CLASSES)
    right = confusion.diagonal()
    return float((right / (confusion.sum(0) + confusion.sum(1) - right)).mean())


if __name__ == "__main__":
    torch.manual_seed(0)
    root, name = Path(sys.argv[1]), "vit_small_patch14_dinov2.lvd142m"
    trunk = timm.create_model(name, pretrained=True, dynamic_img_size=True).eval()
    head = train(*load(root / "train", trunk))
    print(json.dumps({"miou": mean_iou(head, *load(root / "test", trunk))}))
