import json
import math
import shutil
from pathlib import Path

import pytest
from support.exports import (
    SCENES,
    coco,
    edit,
    photo,
    roboflow,
    scenes_of,
    voc,
    voc_in_folders,
    write,
    yolo,
)

from tunekit.data.cache import cache_folder
from tunekit.data.formats.shapes.geometry import CROWD, DIFFICULT, PLAIN
from tunekit.errors import UserError
from tunekit.tasks.detection.data import box_shares, read_listing
from tunekit.tasks.detection.settings import DetectionData
from tunekit.tasks.detection.task import TASK

ROOT = Path("data")
VOC = ROOT / "VOCdevkit/VOC2007"
TRAIN_JSON = ROOT / "train/_annotations.coco.json"
every_writer = pytest.mark.parametrize("writer", [coco, roboflow, voc, voc_in_folders, yolo])


def read(path=ROOT, **data):
    return TASK.open_dataset(DetectionData(path=str(path.resolve()), **data), 80, 0, cache_folder())


def edit_json(change):
    content = json.loads(TRAIN_JSON.read_text())
    change(content)
    write(TRAIN_JSON, json.dumps(content))


@every_writer
@pytest.mark.parametrize("below", ["", "export", "my test data/v2"])
def test_the_same_boxes_give_the_same_table_in_every_format(writer, below):
    writer(ROOT / below)
    dataset = read()
    assert (scenes_of(dataset), dataset.classes, dataset.notes) == (SCENES, ["cat", "dog"], [])


@every_writer
def test_files_as_windows_saves_them_read_alike(writer):
    for file in writer(ROOT).rglob("*.*"):
        if file.suffix != ".jpg":
            file.write_text(file.read_text() + "\n\n", encoding="utf-8-sig", newline="\r\n")
    assert scenes_of(read()) == SCENES


@every_writer
def test_flat_boxes_are_dropped_and_those_that_stick_out_are_clipped(writer):
    odd = [("cat", 5, 5, 5, 20), ("cat", 60, -10, 100, 30), ("dog", 90, 10, 99, 20)]
    dataset = read(writer(ROOT, SCENES | {"train": SCENES["train"] | {"c": odd}}))
    assert scenes_of(dataset)["train"]["c"] == [("cat", 60, 0, 80, 30)]
    assert "dropped (2): in" in dataset.notes[0] and "clipped (1): in" in dataset.notes[1]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("box", [[0, 0, math.inf, 9], [math.inf, 0, 9, 9], [math.nan, 0, 9, 9]])
def test_a_box_that_is_not_finite_is_dropped_and_has_no_say_in_the_image_size(box):
    def shares():
        return box_shares(read_listing(ROOT.resolve(), DetectionData()), 80).tolist()

    def add_box(content):
        content["annotations"].append(content["annotations"][0] | {"id": 999, "bbox": box})

    roboflow(ROOT)
    clean = shares()
    edit_json(add_box)
    dataset = read()
    assert scenes_of(dataset) == SCENES and "dropped (1)" in dataset.notes[0]
    assert shares() == clean


@every_writer
def test_a_damaged_image_is_named_and_its_boxes_left_out(writer):
    next(writer(ROOT).rglob("b.jpg")).write_bytes(b"not an image")
    dataset = read()
    assert scenes_of(dataset)["train"].keys() == {"a", "c"} and "b.jpg" in dataset.unreadable[0]
    assert len(dataset.boxes.rows) == 4


@every_writer
def test_data_without_splits_gets_a_validation_split(writer):
    scenes = {f"n{number}": SCENES["train"]["a"] for number in range(20)}
    splits = read(writer(ROOT, {"train": scenes})).splits
    assert [len(rows) for rows in splits.values()] == [16, 4, 0]


def test_two_formats_in_one_folder_need_a_name():
    voc_in_folders(roboflow(ROOT, {"train": SCENES["train"]}), {"train": SCENES["train"]})
    with pytest.raises(UserError, match=r"as coco .* and as voc .* data\.format"):
        read()
    with pytest.raises(UserError, match="holds no such data"):
        read(format="yolo")
    shutil.rmtree(ROOT)
    assert scenes_of(read(yolo(voc(ROOT)), format="voc")) == SCENES


def test_coco_keeps_its_ids_and_its_crowds():
    roboflow(ROOT)
    edit_json(lambda content: content["annotations"][1].update(iscrowd=1))
    dataset = read()
    assert dataset.ids == [3, 17] and dataset.boxes.of(0).kinds.tolist() == [PLAIN, CROWD]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c["annotations"][2].update(category_id=5), r"annotations\[2\].*category_id 5"),
        (lambda c: c["annotations"][0].update(image_id=9), r"annotations\[0\].*image_id 9"),
        (lambda c: c["annotations"][1].pop("bbox"), r"annotations\[1\]: it has no 'bbox'"),
        (lambda c: c["images"][1].update(id=0), r"images\[1\].*the id 0 too"),
        (lambda c: c.pop("categories"), "no list of 'categories'"),
    ],
)
def test_a_wrong_coco_entry_is_named(change, message):
    roboflow(ROOT)
    edit_json(change)
    with pytest.raises(UserError, match=rf"_annotations\.coco\.json: .*{message}"):
        read()


def test_a_missing_image_does_not_give_its_boxes_to_a_namesake():
    scenes = {"one/a": SCENES["train"]["a"], "two/a": SCENES["train"]["b"]}
    roboflow(ROOT, SCENES | {"train": scenes})
    (ROOT / "train/one/a.jpg").unlink()
    dataset = read()
    assert scenes_of(dataset)["train"] == {"a": scenes["two/a"]}
    assert "one/a.jpg" in dataset.unreadable[0]


def test_truncated_files_are_named_with_their_line():
    for writer, name in [(roboflow, "train/*.json"), (voc, "a.xml")]:
        file = next(writer(Path(writer.__name__)).rglob(name))
        write(file, file.read_text()[:-20])
        with pytest.raises(UserError, match=rf"{file.name}:\d+: not valid"):
            read(Path(writer.__name__))


def test_boxes_follow_an_image_that_was_resized_but_not_one_that_was_turned():
    roboflow(ROOT)
    photo(ROOT / "train/a.jpg", (160, 100))
    photo(ROOT / "train/b.jpg", (50, 80))
    dataset = read()
    assert scenes_of(dataset)["train"]["a"][0] == ("cat", 16, 10, 80, 60)
    assert "b.jpg (it is 50x80, but its labels are for 80x50" in dataset.unreadable[0]


def test_voc_goes_by_the_stem_and_keeps_difficult_boxes():
    voc(ROOT)
    edit(VOC / "Annotations/a.xml", "a.jpg", "b.jpg")
    edit(VOC / "Annotations/a.xml", "<difficult>0", "<difficult>1")
    write(VOC / "ImageSets/Main/trainval.txt", "a\nb\nc\nd\n")
    write(VOC / "ImageSets/Main/cat_train.txt", "a 1\nb -1\n")
    dataset = read()
    assert scenes_of(dataset) == SCENES and dataset.boxes.of(0).kinds.tolist() == [DIFFICULT, PLAIN]


def test_an_image_that_two_lists_name_is_held_out():
    voc(ROOT)
    write(VOC / "ImageSets/Main/train.txt", "a\nb\nc\nd\n")
    dataset = read()
    assert scenes_of(dataset) == SCENES and "two splits" in dataset.notes[0]


@pytest.mark.parametrize(
    "config",
    [
        "train: images/train\nval: images/val\nnames:\n  0: cat\n  1: dog\n",
        "path: /content/pets\ntrain: ../images/train\nval: ../images/val\nnc: 2\nnames: [cat, dog]",
        "train: C:\\pets\\images\\train\nval: [images/val]\ntest:\nnames: ['cat', 'dog']",
    ],
)
def test_yolo_finds_its_images_wherever_the_paths_once_led(config):
    write(yolo(ROOT) / "data.yaml", config)
    assert scenes_of(read()) == scenes_of(read(ROOT / "data.yaml")) == SCENES


def test_yolo_takes_polygons_and_missing_label_files():
    write(yolo(ROOT) / "labels/train/b.txt", "1 0 0.5 0.5 0 1 0.5 0.5 1\n")
    (ROOT / "labels/train/c.txt").rename(ROOT / "labels/train/lost.txt")
    dataset = read()
    assert scenes_of(dataset) == SCENES
    assert "background (1): images/train/c.jpg" in dataset.notes[0] and "lost" in dataset.notes[1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("2 0.5 0.5 0.1 0.1", "class id 2"),
        ("-1 0.5 0.5 0.1 0.1", "class id -1"),
        ("0 0.5 0.5 0.1", "4 numbers"),
        ("0 40 25 10 10", "40 is not a fraction"),
        ("0 0,5 0,5 0,1 0,1", "expected numbers"),
    ],
)
def test_a_wrong_yolo_line_is_named(line, message):
    write(yolo(ROOT) / "labels/train/b.txt", f"1 0.5 0.5 1 1\n\n{line}\n")
    with pytest.raises(UserError, match=rf"labels/train/b\.txt:3: {message}"):
        read()


@pytest.mark.parametrize("writer", [voc_in_folders, yolo])
def test_plain_lists_give_the_splits_where_no_folder_does(writer):
    writer(ROOT, {"all": SCENES["train"] | SCENES["val"]})
    (ROOT / "data.yaml").unlink(missing_ok=True)
    write(ROOT / "obj.names", "cat\ndog\n")
    for split, scenes in SCENES.items():
        write(ROOT / f"{split}.txt", "".join(f"/home/data/{name}.jpg\n" for name in scenes))
    assert scenes_of(read()) == SCENES


def test_no_coco_split_is_lost_among_the_files_of_other_tasks():
    folder = coco(ROOT) / "annotations"
    (folder / "instances_val2017.json").rename(folder / "val.json")
    shutil.copy(folder / "val.json", folder / "person_keypoints_val2017.json")
    assert scenes_of(read()) == scenes_of(read(folder)) == SCENES
    write(folder / "instances_test2017.json", "")
    with pytest.raises(UserError, match=r"instances_test2017\.json:1: not valid JSON"):
        read()


def test_labels_that_cannot_be_what_was_meant_are_refused():
    shutil.rmtree(yolo(ROOT) / "labels/train")
    with pytest.raises(UserError, match=r"train/a\.jpg has no label file"):
        read()
    tiny = {split: {split: [("cat", 0.2, 0.2, 0.5, 0.5)]} for split in SCENES}
    with pytest.raises(UserError, match="look like fractions"):
        read(coco(Path("fractions"), tiny))


def test_a_folder_without_boxes_says_what_was_expected():
    with pytest.raises(UserError, match="holds no boxes"):
        read(photo(ROOT / "a.jpg").parent)


@pytest.mark.parametrize(
    "start",
    [
        '<annotation xmlns="urn:tool">',
        '\ufeff<?xml version="1.0" encoding="utf-16"?>\r\n<annotation>',
        '<?xml version="1.0" encoding="GB2312"?><annotation>',
    ],
)
def test_xml_is_read_whatever_its_tool_declares(start):
    voc(ROOT)
    edit(VOC / "Annotations/a.xml", "<annotation>", start)
    assert scenes_of(read()) == SCENES


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
@pytest.mark.parametrize(("writer", "name"), [(voc, "a.xml"), (coco, "*.json"), (yolo, "*.yaml")])
def test_another_encoding_is_named(writer, name, encoding):
    file = next(writer(ROOT).rglob(name))
    file.write_bytes(file.read_text().replace("dog", "d\u00f6g").encode(encoding))
    with pytest.raises(UserError, match="not UTF-8"):
        read()
