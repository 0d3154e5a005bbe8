"""The scenes of `exports`, written as the tools do that draw boxes, outlines and masks."""

import json
from itertools import groupby

import numpy as np
from PIL import Image

from support.exports import CLASSES, HEIGHT, SCENES, WIDTH, coco_content, photo, write, yolo


def corners(x, y, right, bottom):
    return [[x, y], [right, y], [right, bottom], [x, bottom]]


def area(x, y, right, bottom):
    inside = np.zeros((HEIGHT, WIDTH), bool)
    inside[y:bottom, x:right] = True
    return inside


def mask_of(boxes):
    """Each pixel's place in background, cat and dog."""
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    for label, *box in boxes:
        mask[area(*box)] = 1 + CLASSES.index(label)
    return mask


def edges(inside, order):
    """The pixels at which runs begin and end."""
    return np.flatnonzero(np.diff(inside.ravel(order), prepend=False, append=False))


def _each(root, splits):
    for split, scenes in splits.items():
        for name, boxes in scenes.items():
            photo(root / split / f"{name}.jpg")
            yield split, name, boxes


def labelme(root, splits=SCENES):
    for split, name, boxes in _each(root, splits):
        shapes = [{"label": label, "points": corners(*box)} for label, *box in boxes]
        sizes = {"imageHeight": HEIGHT, "imageWidth": WIDTH}
        content = {"shapes": shapes, "imagePath": f"..\\old\\{name}.jpg", **sizes}
        write(root / split / f"{name}.json", json.dumps(content))
    return root


def _cvat_shape(label, *box):
    if label == "cat":
        points = ";".join(f"{x},{y}" for x, y in corners(*box))
        return f'<polygon label="cat" points="{points}"/>'
    x, y, right, bottom = box
    window = f'left="{x}" top="{y}" width="{right - x}" height="{bottom - y}"'
    return f'<mask label="dog" rle="0, {(right - x) * (bottom - y)}" {window}/>'


def cvat(root, splits=SCENES):
    images = [
        f'<image name="{name}.jpg" subset="{split}" width="{WIDTH}" height="{HEIGHT}">'
        f"{''.join(_cvat_shape(*box) for box in boxes)}</image>\n"
        for split, name, boxes in _each(root / "images", splits)
    ]
    write(root / "annotations.xml", f"<annotations>\n{''.join(images)}</annotations>")
    return root


def _region(label, *box):
    points = np.multiply(corners(*box), (100 / WIDTH, 100 / HEIGHT)).tolist()
    value = {"points": points, "polygonlabels": [label]}
    return {"original_width": WIDTH, "original_height": HEIGHT, "value": value}


def label_studio(root, splits=SCENES, region=_region):
    tasks = [
        {
            "data": {"photo": f"/data/upload/3/0a1b2c3d-{name}.jpg"},
            "annotations": [{"result": [region(*box) for box in boxes]}],
        }
        for _, name, boxes in _each(root, splits)
    ]
    write(root / "project-3.json", json.dumps(tasks))
    return root


def _centred(label, x, y, right, bottom):
    box = {"x": (x + right) / 2, "y": (y + bottom) / 2, "width": right - x, "height": bottom - y}
    return {"label": label, "coordinates": box}


def createml(root, splits=SCENES):
    images = [
        {"image": f"{name}.jpg", "annotations": [_centred(*box) for box in boxes]}
        for _, name, boxes in _each(root, splits)
    ]
    write(root / "annotations.json", json.dumps(images))
    return root


def hugging_face(root, splits=SCENES):
    lines = {split: [] for split in splits}
    for split, name, boxes in _each(root, splits):
        sized = [[x, y, right - x, bottom - y] for _, x, y, right, bottom in boxes]
        objects = {"bbox": sized, "category": [label for label, *_ in boxes]}
        lines[split].append(json.dumps({"file_name": f"{name}.jpg", "objects": objects}))
    for split in splits:
        write(root / split / "metadata.jsonl", "\n".join(lines[split]))
    return root


def _strokes(label, *box):
    """Label Studio's bits: a header, and then runs of one value, or single values."""
    values = np.repeat(255 * area(*box), 4).tolist()
    bits = f"{len(values):032b}{7:05b}{2:04b}{3:04b}{7:04b}{15:04b}" + f"0{0:02b}{0:03b}{0:08b}"
    for value, run in groupby(values[1:]):
        bits += f"111{len(list(run)) - 1:016b}{value:08b}"
    packed = np.packbits(list(map(int, bits))).tolist()
    return _region(label, *box) | {"value": {"rle": packed, "brushlabels": [label]}}


def brushes(root, splits=SCENES):
    return label_studio(root, splits, _strokes)


def class_folders_of_masks(root, splits=SCENES):
    for split, name, boxes in _each(root, splits):
        for value, label in enumerate(CLASSES, 1):
            (folder := root / split / "masks" / label).mkdir(parents=True, exist_ok=True)
            Image.fromarray(mask_of(boxes) == value).save(folder / f"{name}.png")
    return root


def dota(root, splits=SCENES):
    for split, name, boxes in _each(root, splits):
        lines = [" ".join(map(str, [*np.ravel(corners(*box)), label, 0])) for label, *box in boxes]
        write(root / split / f"labelTxt/{name}.txt", "\n".join(lines))
    return root


def box_sheet(root, splits=SCENES):
    rows = [
        ",".join(map(str, [f"{name}.jpg", *box]))
        for _, name, boxes in _each(root, splits)
        for box in boxes or [[""] * 5]
    ]
    write(root / "boxes.csv", "\n".join(["filename,class,xmin,ymin,xmax,ymax", *rows]))
    return root


def rle_sheet(root, splits=SCENES, order="F"):
    rows = ["ImageId,ClassId,EncodedPixels"]
    for _, name, boxes in _each(root, splits):
        for label, *box in boxes:
            runs = edges(area(*box), order).reshape(-1, 2)
            rows.append(f"{name}.jpg,{label}," + " ".join(f"{a + 1} {b - a}" for a, b in runs))
        if not boxes:
            rows.append(f"{name}.jpg,,")
    write(root / "runs.csv", "\n".join(rows))
    return root


def coco_outlines(root, splits=SCENES):
    """Cats are polygons, and dogs are runs."""
    list(_each(root, splits))
    for split, scenes in splits.items():
        content = coco_content(scenes)
        boxes = [box for boxes in scenes.values() for box in boxes]
        for entry, (label, *box) in zip(content["annotations"], boxes, strict=True):
            counts = np.diff(edges(area(*box), "F"), prepend=0, append=HEIGHT * WIDTH).tolist()
            runs = {"size": [HEIGHT, WIDTH], "counts": counts}
            outline = [np.ravel(corners(*box)).tolist()]
            entry |= {"bbox": [], "segmentation": outline if label == "cat" else runs}
        write(root / split / "_annotations.coco.json", json.dumps(content))
    return root


def yolo_outlines(root, splits=SCENES):
    yolo(root, splits)
    for split, scenes in splits.items():
        for name, boxes in scenes.items():
            rows = (
                [CLASSES.index(label), *np.divide(corners(*box), (WIDTH, HEIGHT)).ravel()]
                for label, *box in boxes
            )
            write(
                root / f"labels/{split}/{name}.txt", "\n".join(" ".join(map(str, r)) for r in rows)
            )
    return root


def bare_yolo(root):
    (yolo_outlines(root) / "data.yaml").unlink()
    return root


def object_masks(root, splits=SCENES):
    for split, name, boxes in _each(root, splits):
        for label, *box in boxes or [("cat", 0, 0, 0, 0)]:
            (file := root / split / f"masks/{name}/{label}.png").parent.mkdir(
                parents=True, exist_ok=True
            )
            Image.fromarray(area(*box)).save(file)
    return root


FOR_BOTH = [labelme, cvat, label_studio, coco_outlines, yolo_outlines]
FOR_BOXES = [*FOR_BOTH, createml, hugging_face, dota, box_sheet]
FOR_MASKS = [*FOR_BOTH, rle_sheet, object_masks, brushes, class_folders_of_masks]
