"""Masks that are drawn from shapes, and masks whose values are not simply classes."""

import json
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask
from support import drawn
from support.exports import SCENES, edit, photo, write
from support.masks import as_index, pairs, scene, stripes
from support.samples import read_masks

from tunekit.data.nifti import nifti_file, read_nifti
from tunekit.errors import UserError

ROOT = Path("data")
MASKS = {name: drawn.mask_of(b) for scenes in SCENES.values() for name, b in scenes.items()}


def read(**data):
    return read_masks(ROOT.resolve(), **data)


def assert_scenes(dataset):
    assert dataset.classes == ["background", "cat", "dog"]
    assert [len(dataset.splits[name]) for name in SCENES] == [3, 1]
    for row, name in enumerate(dataset.names):
        np.testing.assert_array_equal(dataset.mask(row), MASKS[Path(str(name)).stem])


def objects(values):
    mask = np.zeros((16, 24), np.uint8)
    for place, value in enumerate(values):
        mask[4:12, 3 * place : 3 * place + 2] = value
    return mask


@pytest.mark.parametrize("writer", drawn.FOR_MASKS)
def test_each_tool_gives_the_same_masks(writer):
    writer(ROOT)
    assert_scenes(dataset := read())
    assert dataset.inventory["Left out"] == "nothing"


def test_runs_may_go_along_the_rows():
    drawn.rle_sheet(ROOT, order="C")
    assert_scenes(read())


@pytest.mark.parametrize("order", "CF")
def test_the_runs_of_square_images_go_the_way_that_fits_the_pixels(order):
    inside, rows = np.zeros((24, 24), bool), ["id,rle"]
    inside[2:8, 10:20] = True
    ROOT.mkdir()
    for number in range(12):
        noise = np.random.default_rng(number).integers(60, size=inside.shape, dtype=np.uint8)
        Image.fromarray(noise + inside * np.uint8(150)).save(ROOT / f"{number}.png")
        runs = drawn.edges(inside, order).reshape(-1, 2)
        rows.append(f"{number}," + " ".join(f"{a + 1} {b - a}" for a, b in runs))
    write(ROOT / "train.csv", "\n".join(rows))
    assert (read().mask(0) == inside).all()


def test_cocos_runs_may_be_packed_as_text():
    content = json.loads(
        (file := drawn.coco_outlines(ROOT) / "val/_annotations.coco.json").read_text()
    )
    packed = coco_mask.encode(np.asfortranarray(MASKS["d"] == 2, np.uint8))
    content["annotations"][1]["segmentation"]["counts"] = packed["counts"].decode()
    write(file, json.dumps(content))
    assert_scenes(read())


def test_a_small_shape_shows_within_a_large_one_that_was_drawn_later():
    nested = [("cat", 20, 20, 30, 30), ("dog", 10, 10, 60, 40)]
    drawn.labelme(ROOT, {"train": SCENES["train"], "val": {"d": nested}})
    np.testing.assert_array_equal(read().mask(3), drawn.mask_of(nested[::-1]))


def test_a_changed_shape_is_drawn_again():
    drawn.labelme(ROOT)
    before = read().mask(3)
    edit(ROOT / "val/d.json", '"cat"', '"dog"')
    assert (read().mask(3) == 2 * (before > 0)).all()


def test_a_second_mask_of_an_image_is_joined_with_its_first():
    pairs(ROOT, "{}.png", "{}_mask.png", lambda _: as_index(objects([255])))
    as_index(objects([0, 255])).save(ROOT / "2_mask_1.png")
    assert read().mask(2).tolist() == objects([1, 1]).tolist()


@pytest.mark.parametrize(
    "values", [lambda n: range(1, 2 + n % 7), lambda n: range(1 + 3 * n, 4 + 3 * n)]
)
def test_instance_numbers_become_one_class(values):
    pairs(ROOT, draw=lambda n: as_index(objects(values(n))), numbers=range(12))
    dataset = read()
    assert dataset.classes == ["background", "object"]
    assert (dataset.mask(0) == (objects(values(0)) > 0)).all()


def test_classes_that_are_often_absent_are_not_taken_for_instances():
    def draw(number):
        return as_index(objects([v for v in range(1, 7) if (number + v) % 4]))

    pairs(ROOT, draw=draw, numbers=range(12))
    assert len(read().classes) == 7


@pytest.mark.parametrize("levels", [(0, 128, 255), (0, 85, 170, 255)])
def test_255_is_a_class_among_levels_that_lie_far_apart(levels):
    pairs(ROOT, draw=lambda n: as_index(np.array(levels, np.uint8)[stripes(n, len(levels))]))
    dataset = read()
    assert (dataset.classes, dataset.class_map.void) == (list(map(str, levels)), "nothing")


@pytest.mark.parametrize("paint", [0, 255])
def test_a_mask_may_be_in_the_alpha_channel_alone(paint):
    alpha = np.array([0, 3, 255], np.uint8)[stripes(0)]
    pairs(
        ROOT, draw=lambda _: Image.fromarray(np.dstack([np.full_like(alpha, paint)] * 3 + [alpha]))
    )
    assert (read().mask(0) == (alpha == 255)).all()


def test_a_field_of_view_is_not_taken_for_the_labels():
    numbers = range(21, 29)
    pairs(
        ROOT,
        "images/{}_eye.png",
        "mask/{}_eye_mask.png",
        lambda _: as_index(255 - objects([255])),
        numbers,
    )
    pairs(ROOT, "images/{}_eye.png", "1st_manual/{}_manual1.png", numbers=numbers)
    assert read().mask(0).tolist() == stripes(21).tolist()
    shutil.move(ROOT / "1st_manual", ROOT / "vessels")
    with pytest.raises(UserError, match=r"field of view\. Other images are in vessels"):
        read()
    assert read(masks="vessels").mask(0).tolist() == stripes(21).tolist()


def decathlon():
    for number in range(5):
        for folder, array in zip(["imagesTr", "labelsTr"], scene(number), strict=True):
            (ROOT / folder).mkdir(parents=True, exist_ok=True)
            image = nibabel.Nifti1Image(array.T.astype(np.int16), np.diag([-1, 2, 3, 1]))
            suffix = "_0000" if folder == "imagesTr" else ""
            nibabel.save(image, ROOT / folder / f"case_{number}{suffix}.nii.gz")
    write(ROOT / "dataset.json", json.dumps({"labels": {"background": 0, "liver": 1, "cyst": 2}}))


def test_nifti_volumes_are_read_with_their_classes():
    decathlon()
    dataset = read()
    assert dataset.classes == ["background", "liver", "cyst"]
    [[volume]] = dataset.store.read([np.array([1])])
    assert (volume[..., 0] == scene(1)[0]).all() and (dataset.mask(1) == scene(1)[1]).all()


def test_a_mask_is_written_where_its_volume_lies():
    decathlon()
    volume, mask = ROOT / "imagesTr/case_1_0000.nii.gz", scene(1)[1].astype(np.uint8)
    (file := Path("mask.nii.gz")).write_bytes(nifti_file(mask, like=volume))
    assert (nibabel.load(file).affine == nibabel.load(volume).affine).all()
    assert (read_nifti(file) == mask).all()


def test_channels_in_files_of_their_own_are_not_dropped():
    decathlon()
    shutil.copy(ROOT / "imagesTr/case_1_0000.nii.gz", ROOT / "imagesTr/case_1_0001.nii.gz")
    with pytest.raises(UserError, match="second channel"):
        read()


def test_an_image_without_a_mask_is_accounted_for():
    photo(pairs(ROOT) / "images/alone.jpg")
    assert "alone.jpg" in read().inventory["Left out"]


def test_runs_may_start_from_the_end_of_the_one_before():
    sheet = drawn.rle_sheet(ROOT) / "runs.csv"
    rows = [line.split(",") for line in sheet.read_text().splitlines()]
    for row in (row for row in rows[1:] if row[2]):
        starts, lengths = np.array(row[2].split(), int).reshape(-1, 2).T
        ends = np.column_stack([starts - 1, starts - 1 + lengths]).ravel()
        row[2] = " ".join(map(str, np.diff(ends, prepend=0)))
    write(sheet, "\n".join(map(",".join, rows)))
    assert_scenes(read())


def test_masks_that_once_were_jpeg_have_two_classes():
    for n in range(6):
        photo(ROOT / f"images/{n}.jpg")
        Image.fromarray(drawn.area(3 + n, 5, 30, 27)).save("mask.jpg", quality=95)
        (ROOT / "masks").mkdir(exist_ok=True)
        Image.open("mask.jpg").save(ROOT / f"masks/{n}.png")
    dataset = read()
    assert len(dataset.classes) == 2
    np.testing.assert_array_equal(dataset.mask(0), drawn.area(3, 5, 30, 27))


def test_two_peoples_tracings_are_not_taken_for_two_classes():
    for n in range(6):
        photo(ROOT / f"images/{n}.jpg")
        for shift, person in enumerate(["first", "second"]):
            (folder := ROOT / "masks" / person).mkdir(parents=True, exist_ok=True)
            Image.fromarray(drawn.area(3 + shift, 5, 30, 27)).save(folder / f"{n}.png")
    with pytest.raises(UserError, match=r"data\.masks"):
        read()
