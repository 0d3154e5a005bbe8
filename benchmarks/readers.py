"""The time and memory in which each reader takes 100,000 annotations. See docs/benchmarks.md.

python benchmarks/readers.py [FORMAT ...]
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from tunekit.data.formats.reader import BOXES, CLASSES, MASKS
from tunekit.data.formats.registry import list_samples
from tunekit.spec.sections import DataSettings

COUNTS, PER_IMAGE, SIDE = (25_000, 100_000), 10, 128
BOXES_OF_AN_IMAGE = [(f"class{n % 5}", 9 * n, 7 * n, 9 * n + 30, 7 * n + 40) for n in range(10)]


def outline(x, y, right, bottom):
    """Return 20 points on the ellipse within a box."""
    turns = np.exp(2j * np.pi * np.arange(20) / 20)
    across = (x + right + turns.real * (right - x)) / 2
    return np.column_stack([across, (y + bottom + turns.imag * (bottom - y)) / 2]).round(2)


OUTLINES = [(label, outline(*box)) for label, *box in BOXES_OF_AN_IMAGE]


def labelme(names):
    shapes = [{"label": label, "points": points.tolist()} for label, points in OUTLINES]
    text = json.dumps({"shapes": shapes, "imageHeight": SIDE, "imageWidth": SIDE})
    return {f"images/{name}.json": text for name in names}


def cvat(names):
    texts = ((label, ";".join(f"{x},{y}" for x, y in points)) for label, points in OUTLINES)
    shapes = "".join(f'<polygon label="{label}" points="{text}"/>' for label, text in texts)
    size = f'width="{SIDE}" height="{SIDE}"'
    images = "".join(f'<image name="{name}.png" {size}>{shapes}</image>' for name in names)
    return {"annotations.xml": f"<annotations>{images}</annotations>"}


def label_studio(names):
    size = {"original_width": SIDE, "original_height": SIDE}
    values = ({"points": (p * 100 / SIDE).tolist(), "polygonlabels": [n]} for n, p in OUTLINES)
    done = [{"result": [size | {"value": value} for value in values]}]
    tasks = [{"data": {"image": f"/upload/{name}.png"}, "annotations": done} for name in names]
    return {"project.json": json.dumps(tasks)}


def coco(names):
    outlines = [[points.ravel().tolist()] for _, points in OUTLINES]
    content = {
        "images": [{"id": name, "file_name": f"{name}.png"} for name in names],
        "categories": [{"id": 1, "name": "a"}],
        "annotations": [
            {"image_id": name, "category_id": 1, "segmentation": each}
            for name in names
            for each in outlines
        ],
    }
    return {"annotations.json": json.dumps(content)}


def yolo(names):
    rows = (" ".join(f"{v / SIDE:.5f}" for v in points.ravel()) for _, points in OUTLINES)
    text = "".join(f"0 {row}\n" for row in rows)
    return {"classes.txt": "a"} | {f"labels/{name}.txt": text for name in names}


def createml(names):
    boxes = [
        {"label": label, "coordinates": {"x": x + 15, "y": y + 20, "width": 30, "height": 40}}
        for label, x, y, *_ in BOXES_OF_AN_IMAGE
    ]
    return {"all.json": json.dumps([{"image": f"{n}.png", "annotations": boxes} for n in names])}


def huggingface(names):
    objects = {
        "bbox": [[x, y, 30, 40] for _, x, y, *_ in BOXES_OF_AN_IMAGE],
        "category": [label for label, *_ in BOXES_OF_AN_IMAGE],
    }
    rows = ({"file_name": f"{name}.png", "objects": objects} for name in names)
    return {"images/metadata.jsonl": "\n".join(map(json.dumps, rows))}


def dota(names):
    rows = (f"{x} {y} {r} {y} {r} {b} {x} {b} {n} 0\n" for n, x, y, r, b in BOXES_OF_AN_IMAGE)
    text = "".join(rows)
    return {f"labelTxt/{name}.txt": text for name in names}


def box_csv(names):
    rows = (",".join(map(str, [name, *box])) for name in names for box in BOXES_OF_AN_IMAGE)
    return {"boxes.csv": "\n".join(["image,class,xmin,ymin,xmax,ymax", *rows])}


def rle_csv(names):
    runs = [
        f"{label}," + " ".join(f"{column * SIDE + y + 1} 40" for column in range(x, right))
        for label, x, y, right, _ in BOXES_OF_AN_IMAGE
    ]
    rows = (f"{name}.png,{each}" for name in names for each in runs)
    return {"train.csv": "\n".join(["ImageId,ClassId,EncodedPixels", *rows])}


def objects(names):
    return {f"masks/{name}/{n}.png": "" for name in names for n in range(PER_IMAGE)}


def tags_csv(names):
    rows = (f"{name}.png,tag{n % 7} tag{n % 11}" for n, name in enumerate(names))
    return {"train.csv": "\n".join(["image,labels", *rows])}


def one_hot_csv(names):
    flags = [",".join(map(str, row)) for row in np.eye(10, dtype=int)]
    rows = (f"{name}.png,{flags[n % 10]}" for n, name in enumerate(names))
    return {"train.csv": "\n".join(["image,a,b,c,d,e,f,g,h,i,j", *rows])}


def jsonl(names):
    rows = ({"file_name": f"{name}.png", "label": f"c{n % 9}"} for n, name in enumerate(names))
    return {"images/metadata.jsonl": "\n".join(map(json.dumps, rows))}


KINDS = {
    **dict.fromkeys([labelme, cvat, label_studio, createml, huggingface, dota, box_csv], BOXES),
    **dict.fromkeys([coco, yolo, rle_csv, objects], MASKS),
    **dict.fromkeys([tags_csv, one_hot_csv, jsonl], CLASSES),
}
WRITERS = {writer.__name__: writer for writer in KINDS}


def write(root, writer, count):
    names = [f"p{n}" for n in range(count if KINDS[writer] is CLASSES else count // PER_IMAGE)]
    (root / "images").mkdir()
    Image.new("RGB", (SIDE, SIDE)).save(first := root / "images/p0.png")
    content = first.read_bytes()
    for name in names:
        (root / f"images/{name}.png").write_bytes(content)
    for name, text in writer(names).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def read(name, root):
    """Print the seconds and the peak megabytes of a process that has done nothing else."""
    began = time.perf_counter()
    listing = list_samples(KINDS[WRITERS[name]], Path(root), DataSettings())
    seconds = time.perf_counter() - began
    status = Path("/proc/self/status").read_text().splitlines()
    peak = next(line for line in status if line.startswith("VmHWM"))
    print(f"{len(listing.table):,} images in {seconds:.1f} s and {int(peak.split()[1]) // 1000} MB")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--read"]:
        sys.exit(read(*sys.argv[2:]))
    for name in sys.argv[1:] or WRITERS:
        for count in COUNTS:
            with tempfile.TemporaryDirectory() as folder:
                write(Path(folder), WRITERS[name], count)
                print(f"{name}, {count:,} annotations: ", end="", flush=True)
                subprocess.run([sys.executable, __file__, "--read", name, folder], check=True)
