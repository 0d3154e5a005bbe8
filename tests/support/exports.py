"""The same few labelled images, written as each annotation tool would."""

import json
from pathlib import Path

from support.images import picture

WIDTH, HEIGHT = 80, 50
CLASSES = ["cat", "dog"]
SCENES = {
    "train": {
        "a": [("cat", 8, 5, 40, 30), ("dog", 44, 10, 72, 45)],
        "b": [("dog", 0, 0, 80, 50)],
        "c": [],
    },
    "val": {"d": [("cat", 10, 10, 30, 20), ("dog", 33, 7, 61, 41)]},
}


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding="utf-8")
    return file


def photo(file, size=(WIDTH, HEIGHT)):
    file.parent.mkdir(parents=True, exist_ok=True)
    picture("/".join(file.parts[-3:]), 0, size).save(file)
    return file


def coco_content(scenes):
    """The ids of the classes have a gap, and one class has no box."""
    ids = {"animals": 0, "cat": 3, "dog": 17}
    return {
        "images": [
            {"id": number, "file_name": f"{name}.jpg", "width": WIDTH, "height": HEIGHT}
            for number, name in enumerate(scenes)
        ],
        "annotations": [
            {"image_id": number, "category_id": ids[label], "bbox": [x, y, right - x, bottom - y]}
            for number, boxes in enumerate(scenes.values())
            for label, x, y, right, bottom in boxes
        ],
        "categories": [{"id": number, "name": name} for name, number in ids.items()],
    }


def coco(root, splits=SCENES):
    for split, scenes in splits.items():
        content = json.dumps(coco_content(scenes))
        write(root / f"annotations/instances_{split}2017.json", content)
        for name in scenes:
            photo(root / f"{split}2017/{name}.jpg")
    return root


def roboflow(root, splits=SCENES):
    for split, scenes in splits.items():
        folder = root / split.replace("val", "valid")
        write(folder / "_annotations.coco.json", json.dumps(coco_content(scenes)))
        for name in scenes:
            photo(folder / f"{name}.jpg")
    return root


def voc_text(name, boxes):
    objects = "".join(
        f"<object><name>{label}</name><difficult>0</difficult><bndbox><xmin>{x}</xmin>"
        f"<ymin>{y}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>\n"
        for label, x, y, right, bottom in boxes
    )
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
    return f"<annotation><filename>{name}.jpg</filename>{size}\n{objects}</annotation>"


def voc(root, splits=SCENES):
    inner = root / "VOCdevkit/VOC2007"
    for split, scenes in splits.items():
        write(inner / f"ImageSets/Main/{split}.txt", "\n".join(scenes))
        for name, boxes in scenes.items():
            write(inner / f"Annotations/{name}.xml", voc_text(name, boxes))
            photo(inner / f"JPEGImages/{name}.jpg")
    return root


def voc_in_folders(root, splits=SCENES):
    for split, scenes in splits.items():
        for name, boxes in scenes.items():
            write(root / split / f"{name}.xml", voc_text(name, boxes))
            photo(root / split / f"{name}.jpg")
    return root


def yolo(root, splits=SCENES):
    paths = "".join(f"{split}: images/{split}\n" for split in splits)
    write(root / "data.yaml", f"{paths}names: [cat, dog]\n")
    for split, scenes in splits.items():
        for name, boxes in scenes.items():
            lines = [
                f"{CLASSES.index(label)} {(x + right) / 2 / WIDTH:.6f} "
                f"{(y + bottom) / 2 / HEIGHT:.6f} {(right - x) / WIDTH:.6f} "
                f"{(bottom - y) / HEIGHT:.6f}\n"
                for label, x, y, right, bottom in boxes
            ]
            write(root / f"labels/{split}/{name}.txt", "".join(lines))
            photo(root / f"images/{split}/{name}.jpg")
    return root


def edit(file, old, new):
    text = file.read_text(encoding="utf-8")
    assert old in text
    write(file, text.replace(old, new, 1))


def scenes_of(dataset):
    def boxes(row):
        truth = dataset.boxes.of(row)
        labels = [dataset.classes[label] for label in truth.labels]
        return [(name, *box) for name, box in zip(labels, truth.corners.tolist(), strict=True)]

    return {
        split: {Path(str(dataset.names[row])).stem: boxes(row) for row in rows}
        for split, rows in dataset.splits.items()
        if len(rows)
    }
