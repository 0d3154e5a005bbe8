"""A small valid data set in each format that users bring, with the function that reads it."""

import json
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from support import drawn, exports, masks, videos
from support.exports import write
from support.images import class_folders
from tunekit.data.cache import cache_folder
from tunekit.tasks.active_learning.query import PickedItem
from tunekit.tasks.active_learning.query.batches import History, record
from tunekit.tasks.active_learning.query.picking import read_partly_labelled
from tunekit.tasks.classification import data as classification
from tunekit.tasks.classification.settings import ClassificationData
from tunekit.tasks.detection.settings import DetectionData
from tunekit.tasks.registry import TASKS
from tunekit.tasks.segmentation.settings import SegmentationData

_NAMES = ["sky", "road", "café"]
_COLOURS = list(zip(_NAMES, masks.PALETTE.tolist(), strict=True))
CLASS_FILES = {
    "classes.txt": "\n".join(_NAMES),
    "labelmap.txt": "".join(f"{name}:{r},{g},{b}::\n" for name, (r, g, b) in _COLOURS),
    "class_dict.csv": "name,r,g,b\n" + "".join(f"{n},{r},{g},{b}\n" for n, (r, g, b) in _COLOURS),
    "meta.json": json.dumps(
        {"classes": [{"title": name, "color": f"#{bytes(rgb).hex()}"} for name, rgb in _COLOURS]}
    ),
}


def read_classes(root):
    return classification.open_dataset(ClassificationData(path=str(root)), 16, 0, cache_folder())


def read_boxes(root, **data):
    return TASKS["detection"].open_dataset(
        DetectionData(path=str(root), **data), 16, 0, cache_folder()
    )


def read_masks(root, **data):
    return TASKS["segmentation"].open_dataset(
        SegmentationData(path=str(root), **data), 16, 0, cache_folder()
    )


def read_batches(root):
    data = ClassificationData(path=str(root / "photos"))
    return read_partly_labelled(root / "photos", data, 16, History(root / "queries")).dataset


def folders(root):
    return sorted(class_folders(root, count=3, labels=["red", "café"]).glob("*/*"))


def sheet(root):
    files = folders(root / "images")
    rows = (
        f"{file.relative_to(root)},{file.parent.name},{'val' if n % 3 == 0 else 'train'},g{n}\n"
        for n, file in enumerate(files)
    )
    write(root / "labels.csv", "path,label,split,group\n" + "".join(rows))


def _pairs(root):
    files = folders(root / "images")
    return {file.relative_to(root).as_posix(): file.parent.name for file in files}


def text_list(root):
    write(root / "labels.txt", "".join(f"{path} {label}\n" for path, label in _pairs(root).items()))


def studio_choices(root):
    tasks = [
        {"data": {"image": path}, "annotations": [{"result": [{"value": {"choices": [label]}}]}]}
        for path, label in _pairs(root).items()
    ]
    write(root / "project.json", json.dumps(tasks))


def parquet(root):
    files = folders(root.with_name("originals"))
    columns = {
        "image": [{"bytes": file.read_bytes(), "path": file.name} for file in files],
        "label": [0, 0, 0, 1, 1, 1],
        "split": ["train", "train", "val"] * 2,
        "group": list("abcdef"),
    }
    about = json.dumps({"info": {"features": {"label": {"names": ["café", "red"]}}}})
    root.mkdir(parents=True)
    pq.write_table(pa.table(columns, metadata={"huggingface": about}), root / "all.parquet")


def yolo_with_lists(root):
    exports.yolo(root)
    write(root / "data.yaml", "path: .\ntrain: a.txt\nval: [images/val]\nnames: {0: cat, 1: dog}\n")
    write(root / "a.txt", "./images/train/a.jpg\n./images/train/b.jpg\n")


def darknet(root):
    exports.yolo(root, {"all": exports.SCENES["train"] | exports.SCENES["val"]})
    (root / "data.yaml").unlink()
    write(root / "obj.names", "cat\ndog\n")
    for split, scenes in exports.SCENES.items():
        write(root / f"{split}.txt", "".join(f"data/{name}.jpg\n" for name in scenes))


def named_masks(name):
    def written(root):
        draw = masks.as_index if name == "classes.txt" else masks.as_colours
        masks.pairs(root, draw=lambda number: draw(masks.stripes(number)), numbers=range(3))
        write(root / name, CLASS_FILES[name])

    return written


def listed_masks(root):
    masks.pairs(root, draw=lambda n: masks.as_palette(masks.stripes(n)), numbers=range(3))
    rows = (f"images/{n}.jpg,masks/{n}.png,{'train' if n else 'val'}\n" for n in range(3))
    write(root / "pairs.csv", "image,mask,split\n" + "".join(rows))


def masks_by_name(root):
    masks.pairs(root, numbers=range(3))
    write(root / "train.txt", "0\n1\n")
    write(root / "val.txt", "2\n")


def volumes(root):
    root.mkdir(parents=True)
    masks.volumes(root, 3)


def archives(root):
    root.mkdir(parents=True)
    for number in range(3):
        volume, mask = masks.scene(number)
        np.savez_compressed(root / f"case{number}.npz", image=volume, mask=mask)


def video_lists(root):
    lists = {
        "train.csv": "video,label\nv0.mp4,0\nv1.mp4,1\n",
        "val.txt": "v2.mp4 Normal -1 -1\nv3.mp4 Abuse 10 30 -1 -1\n",
        "test.list": "v4.mp4 96 -1\nv5.mp4|96|[20, 50]\n",
    }
    videos.write_files({f"v{n}.npy": (6, 4) for n in range(6)} | lists, root)


def video_features(root):
    files = {f"{kind}/{kind[0]}{n}.npy": (6, 2, 8) for kind in ("normal", "fight") for n in (0, 1)}
    files["normal/n2.txt"] = "0.5 1.5 2 3e-2 4 5 6 7 \n" * 3
    videos.write_files(files | {"frames/f0.npy": np.arange(96) // 50}, root)


def batches(root):
    folders(root / "photos")
    class_folders(root / "photos", count=4, labels=["unlabelled"])
    files = sorted(Path(root, "photos/unlabelled").iterdir())
    items = [PickedItem(f"unlabelled/{file.name}", file, None, None, None) for file in files]
    batch, (one, two, three, _) = root / "queries/batch-001", (item.name for item in items)
    write(batch / "labels.csv", f"rank,path,label,score\n1,{one},café,0.5\n2,{two},,0.25\n")
    record(batch, {item.name: item.file for item in items})
    annotations = [{"result": [{"value": {"choices": ["red"]}}]}]
    tasks = [{"data": {"path": two}, "annotations": annotations}, {"path": three, "label": "red"}]
    write(batch / "export.json", json.dumps(tasks))


SAMPLES = {
    "folders": (folders, read_classes),
    "csv": (sheet, read_classes),
    "text list": (text_list, read_classes),
    "choices": (studio_choices, read_classes),
    "parquet": (parquet, read_classes),
    "coco": (exports.coco, read_boxes),
    "voc": (exports.voc, read_boxes),
    "yolo": (exports.yolo, read_boxes),
    "yolo with lists": (yolo_with_lists, read_boxes),
    "darknet": (darknet, read_boxes),
    **{f"{w.__name__} boxes": (w, read_boxes) for w in drawn.FOR_BOXES if w not in drawn.FOR_BOTH},
    **{f"{w.__name__} masks": (w, read_masks) for w in drawn.FOR_MASKS},
    **{name: (named_masks(name), read_masks) for name in CLASS_FILES},
    "listed masks": (listed_masks, read_masks),
    "masks by name": (masks_by_name, read_masks),
    "volumes": (volumes, read_masks),
    "archives": (archives, read_masks),
    "video lists": (video_lists, videos.read),
    "video features": (video_features, videos.read),
    "batches": (batches, read_batches),
}


def used_files(listing):
    return set(map(os.path.normpath, [*listing.files, *listing.label_files]))
