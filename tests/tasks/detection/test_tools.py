"""The boxes of annotation tools, and labels that could be read in more than one way."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import drawn
from support.exports import (
    HEIGHT,
    SCENES,
    WIDTH,
    edit,
    photo,
    roboflow,
    scenes_of,
    voc_in_folders,
    voc_text,
    write,
    yolo,
)
from support.samples import read_boxes

from tunekit.data.formats.shapes.geometry import CROWD, PLAIN
from tunekit.errors import UserError

ROOT = Path("data")
BOX = 8, 5, 32, 25
YOLO_BOX = "0.25 0.3 0.3 0.4"
UNDO = {3: Image.Transpose.ROTATE_180, 6: Image.Transpose.ROTATE_90, 8: Image.Transpose.ROTATE_270}


def read(**data):
    return read_boxes(ROOT.resolve(), **data)


def boxes_of(dataset):
    return {tuple(box) for box in dataset.boxes.corners.round().tolist()}


def notes_of(dataset):
    return "\n".join(dataset.notes)


def patch(file, seed, orientation=1):
    """Write noise with a bright `BOX`, and return that box in the picture as it is stored."""
    pixels = np.random.default_rng(seed).integers(120, size=(HEIGHT, WIDTH, 3), dtype=np.uint8)
    pixels[drawn.area(*BOX)] = 250
    images = [Image.fromarray(each) for each in (pixels, drawn.area(*BOX))]
    stored, mask = (i.transpose(UNDO[orientation]) if orientation > 1 else i for i in images)
    (exif := Image.Exif())[274] = orientation
    file.parent.mkdir(parents=True, exist_ok=True)
    stored.save(file, exif=exif)
    return mask.getbbox(), mask.size


def yolo_rows(row, names="cat"):
    for number in range(5):
        photo(ROOT / f"images/{number}.jpg")
        write(ROOT / f"labels/{number}.txt", f"0 {row}\n")
    if names:
        write(ROOT / "classes.txt", names)


@pytest.mark.parametrize("writer", drawn.FOR_BOXES)
def test_each_tool_gives_the_same_boxes(writer):
    writer(ROOT)
    dataset = read()
    assert (scenes_of(dataset), dataset.classes) == (SCENES, ["cat", "dog"])
    assert dataset.inventory["Left out"] == "nothing"


@pytest.mark.parametrize(
    ("rest", "note"),
    [
        ("0.91", "confidence"),
        ("17", "track"),
        ("0.2 0.2 0.3 0.3 0.15 0.4", "keypoints"),
        ("0.2 0.2 2 0 0 0", "keypoints"),
    ],
)
def test_numbers_after_a_yolo_box_are_not_taken_for_a_polygon(rest, note):
    yolo_rows(f"{YOLO_BOX} {rest}")
    dataset = read()
    assert boxes_of(dataset) == {BOX}
    assert note in notes_of(dataset)


def test_a_polygon_that_could_pass_for_a_pose_stays_a_polygon():
    angles = np.linspace(0, 2 * np.pi, 8, endpoint=False)
    yolo_rows(" ".join(f"{0.5 + np.cos(a) / 10} {0.5 + np.sin(a) / 10}" for a in angles))
    assert boxes_of(read()) == {(32, 20, 48, 30)}


def test_yolo_needs_no_class_list_and_passes_over_an_earlier_run():
    yolo_rows(YOLO_BOX, names=None)
    photo(ROOT / "runs/detect/val/val_batch0.jpg")
    dataset = read()
    assert (dataset.classes, len(dataset.names), boxes_of(dataset)) == (["0"], 5, {BOX})


def test_yolo_labels_from_label_studio_find_the_images_that_were_uploaded():
    yolo_rows(YOLO_BOX)
    for file in list(ROOT.glob("labels/*")):
        file.rename(file.with_name(f"0a1b2c3d-{file.name}"))
    assert len(read().boxes.rows) == 5


def test_a_turned_box_becomes_the_box_around_it():
    angle = "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
    edit(voc_in_folders(ROOT) / "val/d.xml", "</bndbox>", f"</bndbox>{angle}")
    dataset = read()
    assert scenes_of(dataset)["val"]["d"][0] == ("cat", 15, 5, 25, 25)
    assert "at an angle (1)" in notes_of(dataset)


def test_classes_that_differ_in_case_are_one():
    edit(voc_in_folders(ROOT) / "val/d.xml", ">dog<", ">Dog<")
    dataset = read()
    assert scenes_of(dataset) == SCENES
    assert "Dog as dog" in notes_of(dataset)


@pytest.mark.parametrize(("marked", "kinds"), [(1, [CROWD, PLAIN, PLAIN]), (3, [PLAIN] * 3)])
def test_iscrowd_is_not_believed_where_most_objects_have_it(marked, kinds):
    content = json.loads((file := roboflow(ROOT) / "train/_annotations.coco.json").read_text())
    for entry in content["annotations"][:marked]:
        entry["iscrowd"] = 1
    write(file, json.dumps(content))
    dataset = read()
    assert dataset.boxes.kinds[:3].tolist() == kinds
    assert "iscrowd" in notes_of(dataset)


@pytest.mark.parametrize("orientation", UNDO)
@pytest.mark.parametrize("is_stored", [False, True])
def test_yolo_boxes_land_on_their_objects_whichever_way_up_they_were_drawn(orientation, is_stored):
    yolo_rows(YOLO_BOX)
    for number in range(12):
        (x, y, right, bottom), (w, h) = patch(ROOT / f"images/{number}.jpg", number, orientation)
        stored = (
            f"{(x + right) / 2 / w} {(y + bottom) / 2 / h} {(right - x) / w} {(bottom - y) / h}"
        )
        write(ROOT / f"labels/{number}.txt", f"0 {stored if is_stored else YOLO_BOX}")
    assert boxes_of(read()) == {BOX}
    assert BOX not in boxes_of(read(label_frame="upright" if is_stored else "stored"))


def test_a_frame_with_its_sides_swapped_turns_the_boxes_of_that_photo_alone():
    for number, orientation in enumerate([1, 6, 8, 1, 6]):
        box, (width, height) = patch(ROOT / f"{number}.jpg", number, orientation)
        text = voc_text(number, [("cat", *box)]).replace(f"<width>{WIDTH}", f"<width>{width}")
        write(ROOT / f"{number}.xml", text.replace(f"<height>{HEIGHT}", f"<height>{height}"))
    dataset = read()
    assert (boxes_of(dataset), len(dataset.boxes.rows)) == ({BOX}, 5)


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("x,y,w,h", "8,5,24,20"),
        ("x_center,y_center,width,height", "0.25,0.3,0.3,0.4"),
        ("x,y,w,h", "20,15,24,20"),
        ("x,y,w,h", "0.25,0.3,0.3,0.4"),
        ("XMin,XMax,YMin,YMax", "0.1,0.4,0.1,0.5"),
        ("bbox", '"[8, 5, 24, 20]"'),
        ("bbox", '"[8, 5, 32, 25]"'),
    ],
)
def test_a_sheet_is_read_by_its_headings_or_else_by_where_the_objects_are(header, cells):
    for number in range(12):
        patch(ROOT / f"images/{number}.png", number)
    rows = (f"{number},{cells}" for number in range(12))
    write(ROOT / "train.csv", "\n".join([f"image_id,{header}", *rows]))
    assert boxes_of(read()) == {BOX}


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("image,label,cx,cy,w,h,angle", "20,15,20,24,90"),
        ("image,label,cx,cy,w,h,theta", "20,15,20,24,1.5708"),
        ("image,label,xmin,ymin,xmax,ymax,angle", "8,5,32,25,90"),
        ("Datei,Klasse,xmin,ymin,xmax,ymax", "8,5,32,25"),
        (
            "image,label,x,y,width,height,original_width,original_height,rotation",
            f"40,10,25,48,{WIDTH},{HEIGHT},90",
        ),
    ],
)
def test_a_sheet_may_have_angles_percentages_and_any_heading_for_images(header, cells):
    for n in range(8):
        patch(ROOT / f"p{n}.jpg", n)
    write(ROOT / "b.csv", "\n".join([header, *(f"p{n}.jpg,cat,{cells}" for n in range(8))]))
    assert boxes_of(read()) == {BOX}


def test_a_box_of_one_pixel_stands_for_no_object():
    for n in range(8):
        patch(ROOT / f"p{n}.jpg", n)
    rows = (f"p{n}.jpg,{'cat,8,5,32,25' if n % 4 else 'No finding,0,0,1,1'}" for n in range(8))
    write(ROOT / "b.csv", "\n".join(["image,label,xmin,ymin,xmax,ymax", *rows]))
    dataset = read()
    assert boxes_of(dataset) == {BOX} and "No finding are one pixel" in notes_of(dataset)


def test_label_studio_finds_an_image_whose_name_the_upload_has_changed():
    drawn.label_studio(ROOT, {"train": {f"my_pic_{n}": [("cat", *BOX)] for n in range(8)}})
    for n in range(8):
        (ROOT / f"train/my_pic_{n}.jpg").rename(ROOT / f"train/my pic ({n}).jpg")
    assert len(read().boxes.corners) == 8


def test_a_column_of_classes_may_have_any_heading():
    edit(file := drawn.box_sheet(ROOT) / "boxes.csv", "class", "animal")
    assert scenes_of(read()) == SCENES
    write(
        file, file.read_text().replace("cat", "1").replace("dog", "2").replace("animal", "cls_id")
    )
    assert read().classes == ["1", "2"]


def test_a_list_of_four_numbers_that_nothing_explains_is_asked_about():
    for number in range(5):
        photo(ROOT / f"{number}.jpg")
    write(ROOT / "train.csv", "image,bbox\n" + "".join(f"{n}.jpg,8 5 24 20\n" for n in range(5)))
    with pytest.raises(UserError, match=r"data\.box_format=xywh"):
        read()
    assert boxes_of(read(box_format="xywh")) == {BOX}


@pytest.mark.parametrize(
    ("writer", "file", "old", "new", "message"),
    [
        (drawn.box_sheet, "boxes.csv", ",8,5,", ",eight,5,", "boxes.csv:2: 'eight' is not a"),
        (drawn.labelme, "val/d.json", '"label"', '"name"', r"d.json: shapes\[0\]: it has no"),
        (drawn.cvat, "annotations.xml", 'rle="0, ', 'rle="9999, ', "a.jpg .* do not fit"),
        (drawn.createml, "annotations.json", '"x": 24.0, ', "", r"images\[0\]: it has no 'x'"),
        (yolo, "labels/val/d.txt", "\n", " 0.9\n", "d.txt:1: 6 numbers"),
    ],
)
def test_a_mistake_is_named_with_its_place(writer, file, old, new, message):
    edit(writer(ROOT) / file, old, new)
    with pytest.raises(UserError, match=message):
        read()
