"""A plain torchvision loop: Faster R-CNN on ResNet-18 with a pyramid, on bccd at 192 by 256."""

import contextlib
import sys
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import timm
import torch
from PIL import Image
from plain_loop import run
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision import models, tv_tensors
from torchvision.models import detection
from torchvision.transforms import v2

CLASSES = ["Platelets", "RBC", "WBC"]
SIZE, WIDTH = (192, 256), 64


class Cells(torch.utils.data.Dataset):
    def __init__(self, root, split):
        self.root, self.names = root, (root / f"ImageSets/Main/{split}.txt").read_text().split()
        flips = [v2.RandomHorizontalFlip()] if split == "train" else []
        steps = [v2.Resize(SIZE), *flips, v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
        self.transform = v2.Compose(steps)

    def __len__(self):
        return len(self.names)

    def __getitem__(self, index):
        image = Image.open(self.root / f"JPEGImages/{self.names[index]}.jpg")
        found = ElementTree.parse(self.root / f"Annotations/{self.names[index]}.xml")
        keys = ["xmin", "ymin", "xmax", "ymax"]
        boxes = torch.tensor([[float(b.findtext(k)) for k in keys] for b in found.iter("bndbox")])
        labels = torch.tensor([CLASSES.index(o.findtext("name")) + 1 for o in found.iter("object")])
        solid = (boxes[:, 2:] > boxes[:, :2]).all(dim=1)
        boxes = tv_tensors.BoundingBoxes(boxes[solid], format="XYXY", canvas_size=image.size[::-1])
        return self.transform(image, {"boxes": boxes, "labels": labels[solid]})


def loader(root, split):
    options = {"shuffle": split == "train", "collate_fn": lambda b: tuple(zip(*b, strict=True))}
    return torch.utils.data.DataLoader(Cells(root, split), 8, **options)


def build():
    trunk = models.resnet18()
    trunk.load_state_dict(timm.create_model("resnet18.a1_in1k", pretrained=True).state_dict())
    layers = {"layer2": "0", "layer3": "1", "layer4": "2"}
    return detection.FasterRCNN(
        detection.backbone_utils.BackboneWithFPN(trunk, layers, [128, 256, 512], WIDTH),
        min_size=SIZE[0],
        max_size=SIZE[1],
        rpn_anchor_generator=detection.rpn.AnchorGenerator(
            ((16, 24), (32, 48), (64, 96), (128, 192)), ((0.5, 1, 2),) * 4
        ),
        box_head=detection.faster_rcnn.TwoMLPHead(WIDTH * 49, 4 * WIDTH),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(4 * WIDTH, len(CLASSES) + 1),
        rpn_pre_nms_top_n_train=300,
        rpn_pre_nms_top_n_test=300,
        rpn_post_nms_top_n_train=100,
        rpn_post_nms_top_n_test=100,
        box_batch_size_per_image=64,
    )


def as_coco(images):
    boxes = [
        {"image_id": number, "category_id": label, "bbox": [x, y, right - x, bottom - y]}
        | {"area": (right - x) * (bottom - y), "iscrowd": 0, "score": score}
        for number, image in enumerate(images)
        for (x, y, right, bottom), label, score in zip(
            image["boxes"].tolist(),
            image["labels"].tolist(),
            image.get("scores", image["labels"]).tolist(),
            strict=True,
        )
    ]
    coco = COCO()
    coco.dataset = {
        "images": [{"id": number} for number in range(len(images))],
        "categories": [{"id": number + 1} for number in range(len(CLASSES))],
        "annotations": [box | {"id": number} for number, box in enumerate(boxes, 1)],
    }
    coco.createIndex()
    return coco


@torch.no_grad()
def evaluate(model, batches):
    model.eval()
    truths, predictions = [], []
    for images, targets in batches:
        truths += targets
        predictions += model(images)
    with contextlib.redirect_stdout(None):
        scorer = COCOeval(as_coco(truths), as_coco(predictions), "bbox")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return {"map": scorer.stats[0], "map50": scorer.stats[1]}


def loss(model, images, targets):
    return sum(model(images, targets).values())


if __name__ == "__main__":
    run(build, partial(loader, Path(sys.argv[1])), loss, evaluate)
