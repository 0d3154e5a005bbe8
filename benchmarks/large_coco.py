"""Generate a COCO file of 100 MB, or as a script read one into the table of boxes."""

import json
import sys
import time
from pathlib import Path

import numpy as np

from tunekit.tasks.detection.data import read_listing
from tunekit.tasks.detection.settings import DetectionData

BYTES, BOXES_PER_IMAGE, CLASSES = 100e6, 7, 80


def annotation(number, rng, polygons):
    box = rng.uniform(5, 240, 4).round(2).tolist()
    outline = {"segmentation": [rng.uniform(0, 480, 50).round(2).tolist()]} if polygons else {}
    ids = {"id": number, "image_id": number // BOXES_PER_IMAGE, "category_id": number % CLASSES}
    return outline | ids | {"bbox": box, "area": round(box[2] * box[3], 2), "iscrowd": 0}


def generate(root, polygons):
    """The images are empty files, since only their names are needed."""
    (root / "images").mkdir(parents=True)
    rng, images, boxes, size = np.random.default_rng(0), [], [], 0
    while size < BYTES:
        name = f"{len(images):012}.jpg"
        (root / "images" / name).touch()
        images.append({"id": len(images), "file_name": name, "width": 640, "height": 480})
        own = [annotation(len(boxes) + n, rng, polygons) for n in range(BOXES_PER_IMAGE)]
        boxes += own
        size += len(json.dumps([images[-1], *own]))
    categories = [{"id": number, "name": f"class {number}"} for number in range(CLASSES)]
    content = {"images": images, "annotations": boxes, "categories": categories}
    (root / "instances.json").write_text(json.dumps(content))


def main(root):
    began = time.perf_counter()
    table = read_listing(root, DetectionData()).table
    seconds, boxes = time.perf_counter() - began, len(table["boxes"].combine_chunks().values)
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    peak = int(status["VmHWM"].split()[0]) / 1e3
    print(json.dumps({"images": len(table), "boxes": boxes, "seconds": seconds, "peak_mb": peak}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
