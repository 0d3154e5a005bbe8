import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.exports import photo, write
from support.masks import as_colours, as_index, as_palette, pairs, scene, stripes, volumes

from tunekit.data.cache import cache_folder
from tunekit.errors import UserError
from tunekit.tasks.segmentation.class_map import VOID, ClassMap
from tunekit.tasks.segmentation.settings import SegmentationData
from tunekit.tasks.segmentation.task import TASK

ROOT = Path("data")
COLOURS = ["#3C1098", "#8429F6", "#E2A929"]


def read(**data):
    return TASK.open_dataset(
        SegmentationData(path=str(ROOT.resolve()), **data), 32, 0, cache_folder()
    )


def number_of(name):
    return int(re.findall(r"\d+", str(name).removesuffix("_leftImg8bit.png"))[-1])


def numbers(dataset):
    found = {split: dataset.names.take(rows) for split, rows in dataset.splits.items()}
    return {split: sorted(map(number_of, names)) for split, names in found.items() if len(names)}


def assert_masks(dataset, expected=stripes, count=5):
    assert sum(map(len, dataset.splits.values())) == count
    for row, name in enumerate(dataset.names):
        assert dataset.mask(row).tolist() == expected(number_of(name)).tolist()


def with_values(*values):
    return lambda number: np.array(values, np.uint8)[stripes(number, len(values))]


def index_masks(*values):
    pairs(ROOT, draw=lambda number: as_index(with_values(*values)(number)))


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{}.jpg", "masks/{}.png"),
        ("export/v1/img/{}.png", "export/v1/ann/{}.png"),
        ("{}.jpg", "{}_mask.png"),
        ("{}.jpg", "{}.png"),
        ("{}_sat.jpg", "{}_mask.png"),
        ("Tile {}/images/part.jpg", "Tile {}/masks/part.png"),
        ("case{}/imaging.png", "case{}/segmentation.png"),
        ("Task1-2_Input/S_{}.jpg", "Task1_GroundTruth/S_{}_segmentation.png"),
        ("imgs/image_{}.png", "gt/mask_{}.png"),
        ("raw/frame{}.png", "labels/frame{}_L.png"),
        ("leftImg8bit/ulm/u_{}_leftImg8bit.png", "gtFine/ulm/u_{}_gtFine_labelIds.png"),
    ],
)
def test_images_and_masks_pair_by_name(image, mask):
    pairs(ROOT, image, mask)
    assert_masks(dataset := read())
    assert dataset.classes == ["0", "1", "2"] and dataset.notes == []


def test_other_names_pair_by_a_marker():
    pairs(ROOT, "{}.png", "{}-drawn.png")
    with pytest.raises(UserError, match=r"no image with a mask.*data\.masks"):
        read()
    assert_masks(read(masks="-drawn"))


@pytest.mark.parametrize(
    ("image", "mask"),
    [("S/images/{}.jpg", "S/masks/{}.png"), ("S/{}.jpg", "Sannot/{}.png")],
)
@pytest.mark.parametrize("listed", [False, True])
def test_splits_come_from_folders_or_from_lists_with_foreign_paths(image, mask, listed):
    splits = {"train": [0, 1, 2], "val": [3], "test": [4]}
    for split, members in splits.items():
        forms = image.replace("S", split), mask.replace("S", split)
        pairs(ROOT, *forms, numbers=members)
        lines = (" ".join(f"/SegNet/{form.format(n)}" for form in forms) for n in members)
        if listed:
            write(ROOT / f"{split}.txt", "\ufeff" + "\r\n".join(lines))
    assert_masks(dataset := read())
    assert numbers(dataset) == splits


def test_a_listed_mask_that_is_missing_is_not_replaced_by_a_namesake():
    forms = "cam{0}/img/a.jpg", "cam{0}/mask/a.png"
    write(
        pairs(ROOT, *forms, numbers=range(6)) / "pairs.txt",
        "\n".join(map(" ".join(forms).format, range(6))),
    )
    (ROOT / "cam5/mask/a.png").unlink()
    assert_masks(dataset := read())
    assert "pairs.txt:6" in dataset.notes[0]


@pytest.mark.parametrize(
    ("heading", "words", "told"),
    [
        ("", ["train", "train", "train", "val", "tset"], "(1): pairs.csv:6"),
        ("Split", ["a", "a", "a", "b", "b"], "(5): pairs.csv:2"),
        ("camera", ["a", "a", "a", "b", "b"], None),
    ],
)
def test_an_unknown_split_in_a_list_of_pairs_is_noted(heading, words, told):
    rows = (f"images/{n}.jpg,masks/{n}.png,{word}" for n, word in enumerate(words))
    write(pairs(ROOT) / "pairs.csv", "\n".join([f"image,mask,{heading}", *rows]))
    assert_masks(dataset := read())
    notes = "".join(note for note in dataset.notes if "not train, val or test" in note)
    assert told in notes if told else not notes


def test_lists_of_names_may_have_more_columns_and_other_lists_do_no_harm():
    write(pairs(ROOT) / "trainval.txt", "0 1 1\n1 1 2\n2 2 1\n3 2 1\nlost 2 1")
    write(ROOT / "test.txt", "4 1 1")
    write(ROOT / "renamed.csv", "old.jpg,new.jpg")
    dataset = read()
    assert numbers(dataset)["test"] == [4] and "trainval.txt:5" in dataset.notes[1]


def test_the_voc_layout_takes_class_masks_and_the_lists_of_segmentation():
    voc = ROOT / "VOCdevkit/VOC2012"
    pairs(voc, "JPEGImages/{}.jpg", "SegmentationObject/{}.png", lambda n: as_index(stripes(n, 2)))
    pairs(voc, "JPEGImages/{}.jpg", "SegmentationClass/{}.png", lambda n: as_palette(stripes(n)))
    lists = {"Segmentation/train": "0\n1\n2", "Segmentation/val": "3\n4", "Main/val": "0"}
    for name, text in lists.items():
        write(voc / f"ImageSets/{name}.txt", text)
    assert_masks(dataset := read())
    assert numbers(dataset) == {"train": [0, 1, 2], "val": [3, 4]}


@pytest.mark.parametrize(
    ("draw", "classes"),
    [
        (lambda n: as_index(stripes(n).astype(np.uint16)), ["0", "1", "2"]),
        (lambda n: as_index(stripes(n)).convert("RGB"), ["0", "1", "2"]),
        (lambda n: as_palette(stripes(n)), ["0", "1", "2"]),
        (lambda n: as_colours(stripes(n)), COLOURS),
        (lambda n: as_colours(stripes(n)).convert("RGBA"), COLOURS),
        (lambda n: as_palette(stripes(n), np.roll([0, 1, 2], n)), COLOURS),
        (lambda n: as_palette(stripes(n), (2, 0, 1)) if n % 2 else as_colours(stripes(n)), COLOURS),
    ],
)
def test_every_kind_of_mask_gives_the_same_classes(draw, classes):
    pairs(ROOT, draw=draw)
    assert_masks(dataset := read())
    assert dataset.classes == classes and dataset.class_map.void == "nothing"


@pytest.mark.parametrize("mode", ["L", "1", "RGB"])
def test_in_black_and_white_masks_255_is_the_foreground(mode):
    pairs(ROOT, draw=lambda number: as_index(with_values(0, 255)(number)).convert(mode))
    assert_masks(dataset := read(), with_values(0, 1))
    assert dataset.classes == ["background", "foreground"]


@pytest.mark.parametrize(
    ("values", "data", "codes", "void"),
    [
        ((0, 1, 255), {}, (0, 1, VOID), "255, on 33.3%"),
        ((0, 1, 255), {"ignore_index": None}, (0, 1, 2), "nothing"),
        ((0, 5, 11), {"ignore_index": 11}, (0, 1, VOID), "11, on 33.3%"),
        ((0, 1, 2), {"ignore_index": 0}, (VOID, 0, 1), "0, on 33.3%"),
        ((0, 1, 2), {"classes": ["sky", "road"]}, (0, 1, VOID), "2, on 33.3%"),
        ((0, 7, 9), {"classes": {"car": [7, 9], "rest": 0}}, (1, 0, 0), "nothing"),
        ((0, 1, 2), {"classes": ["a", "b", "c"], "ignore_index": "b"}, (0, VOID, 1), "1, on"),
    ],
)
def test_void_is_what_the_spec_says_or_else_255(values, data, codes, void):
    index_masks(*values)
    assert_masks(dataset := read(**data), with_values(*codes))
    assert dataset.class_map.void.startswith(void)


def test_a_class_file_is_believed_only_if_it_agrees_with_the_masks():
    pairs(ROOT, draw=lambda number: as_colours(stripes(number)))

    def read_with(colours):
        entries = [{"title": name, "color": c} for name, c in zip("xyz", colours, strict=True)]
        write(ROOT / "classes.json", json.dumps({"classes": entries}))
        return read()

    assert read_with(COLOURS).classes == ["x", "y", "z"]
    assert_masks(dataset := read_with([COLOURS[1], "#50E3C2", "#F5A623"]))
    assert dataset.classes == COLOURS and "classes.json disagrees" in dataset.notes[0]


def test_leftovers_and_misfits_are_named():
    pairs(ROOT, numbers=range(9))
    (ROOT / "masks/5.png").unlink()
    (ROOT / "images/6.jpg").unlink()
    photo(ROOT / "images/7.jpg", (16, 24))
    (ROOT / "masks/8.png").write_bytes(b"damaged")
    dataset = read()
    assert sum(map(len, dataset.splits.values())) == 5
    assert [note.rpartition(" ")[2] for note in dataset.notes] == ["images/5.jpg", "masks/6.png"]
    assert "but its mask is 24x16" in dataset.unreadable[0] and "8.png" in dataset.unreadable[1]


def noise(number):
    return Image.fromarray(np.random.default_rng(number).integers(0, 255, (16, 24, 3), np.uint8))


@pytest.mark.parametrize(
    ("mask", "draw", "message"),
    [
        ("masks/{}.jpg", lambda n: as_colours(stripes(n)), "JPEG has blurred"),
        ("masks/{}.png", noise, "as photos or smoothly resized masks"),
        ("masks/{}.png", lambda n: (as_index if n else as_colours)(stripes(n)), "others hold ind"),
        ("masks/{}.png", lambda n: as_index(stripes(n, 2) * (255 if n else 1)), "others 0 and 255"),
        ("masks/{}.png", lambda n: as_index(stripes(n, 2) * (255 - (n == 0))), "a little 254"),
        ("masks/{}.png", lambda n: as_index(stripes(n, 1)), "fewer than two classes"),
    ],
)
def test_masks_that_could_be_misread_are_refused(mask, draw, message):
    pairs(ROOT, mask=mask, draw=draw)
    with pytest.raises(UserError, match=message):
        read()


@pytest.mark.parametrize("form", ["npy", "npz", "together"])
def test_volumes_come_as_pairs_or_in_one_archive(form):
    volumes(ROOT, 5)
    for number in range(5) if form != "npy" else ():
        (volume, mask), stem = scene(number), ROOT / f"case{number}"
        for file in ROOT.glob(f"case{number}*"):
            file.unlink()
        np.savez(stem, image=volume[None], **{"label": mask} if form == "together" else {})
        if form == "npz":
            np.savez_compressed(f"{stem}_seg", mask)
    assert_masks(dataset := read(), lambda number: scene(number)[1])
    stored = next(dataset.store.read([np.array([3])]))[0]
    assert np.array_equal(stored[..., 0], scene(3)[0]) and dataset.class_map.empty == 0


def test_an_archive_of_one_array_is_never_its_own_mask():
    ROOT.mkdir()
    for name in "abcde":
        np.savez(ROOT / name, scene(0)[1])
    with pytest.raises(UserError, match="no image with a mask"):
        read()


def test_an_array_of_objects_is_never_unpickled():
    np.save(volumes(ROOT) / "case0.npy", np.array([{}], object))
    assert "case0.npy" in read().unreadable[0]


@pytest.mark.parametrize(
    ("text", "classes"),
    [
        ("id;name\r\n0.0;sky\r\n1.0;road\r\n2.0;cafe\u0301", ["sky", "road", "caf\u00e9"]),
        ("id,name\n0,sky\n1,road\n2", ["0", "1", "2"]),
    ],
)
def test_a_table_of_classes_as_a_spreadsheet_saves_it(text, classes):
    write(pairs(ROOT) / "classes.csv", text)
    assert read().classes == classes


def test_the_fingerprint_counts_the_classes_as_stored_searches_did():
    class_map = ClassMap({"sky": [0], "road": ["#6EC1E4"]}, None, "nothing")
    stored = b"Legend(classes={'sky': [0], 'road': ['#6EC1E4']}, empty=None, void='nothing')"
    assert class_map.to_bytes() == stored
