"""Videos that are folders of frames."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageColor
from support.building import PARTS
from support.samples import used_files
from support.videos import listed, read, write_files, write_frames, write_photos, write_video

from tunekit.data.formats.videos.frames import frames_among
from tunekit.errors import UserError
from tunekit.tasks.vad.plots import preview
from tunekit.tasks.vad.task import TASK
from tunekit.training.drawing import BAD

OWN = {"extractor": f"{PARTS}:Brightness", "snippet": 4, "image_size": 16}
SHADES = [40] * 8 + [200] * 4


def write_masks(folder, marked, numbers):
    Path(folder).mkdir(parents=True)
    for number in numbers:
        mask = np.zeros((32, 48), np.uint8)
        mask[3, 3] = number in marked
        Image.fromarray(mask).save(f"{folder}/{number:03}.bmp")


@pytest.fixture
def pedestrians():
    for number in range(2):
        write_frames(f"data/Train/normal/Train00{number}", [40] * (8 + number), "{}.tif", 1)
        write_frames(f"data/Train/anomalous/Bike00{number}", SHADES, "{}.tif", 1)
    write_frames("data/Test/Test001", SHADES, "{}.tif", 1)
    write_masks("data/Test/Test001_gt", range(9, 13), range(1, 13))


@pytest.mark.parametrize(
    ("names", "frames"),
    [
        ("f10.jpg f9.JPG f1.png cover.jpg ._f2.jpg notes.txt", "f1.png f9.JPG f10.jpg"),
        ("1.png 1_mask.png 2.png 2_mask.png", "1.png 2.png"),
        ("12-00-59.jpg 12-01-00.jpg", "12-00-59.jpg 12-01-00.jpg"),
        ("1.jpg", ""),
        ("cat.jpg dog.jpg 1.jpg 2.jpg", ""),
        ("1.jpg 1.png 2.jpg 2.png", ""),
        ("Abuse1_0.png Abuse1_10.png Abuse2_0.png Abuse2_10.png", ""),
    ],
)
def test_frames_are_numbered_images_in_their_natural_order(names, frames):
    assert frames_among(names.split()) == frames.split()


def test_folders_of_frames_are_videos_and_their_masks_labels(pedestrians):
    dataset = read(**OWN)
    [test] = (dataset.clips[row] for row in dataset.splits["test"])
    assert (test.name, test.frames, test.spans) == ("Test/Test001", 12, ((8, 12),))
    assert (test.streams["rgb"][:, 0].mean(axis=1) > 0.6).tolist() == [False, False, True]
    assert len(dataset.clips) == 5 and test.seconds() is None and not dataset.notes
    assert used_files(dataset.listing) == set(map(str, Path("data").resolve().rglob("*.*")))
    assert "53 .tif, 12 .bmp" in str(TASK.describe(dataset))
    assert ImageColor.getrgb(BAD) in {colour for _, colour in preview(dataset).getcolors(10**6)}
    write_frames("data/Test/Test001", [90], "{}.tif", 5)
    assert read(**OWN).facts.fingerprint != dataset.facts.fingerprint


def test_the_preview_of_features_shades_their_spans():
    write_files({f"{c}/{c}{n}.npy": (6, 4) for c in ("normal", "theft") for n in range(2)})
    plain = np.asarray(preview(read()), int)
    write_files({"spans.txt": "theft0 10 90"})
    shaded = np.asarray(preview(read()), int)
    assert (shaded[..., 0] - shaded[..., 1]).mean() > (plain[..., 0] - plain[..., 1]).mean() + 1


@pytest.mark.parametrize("place", ["test/ground_truth/01", "test/frames/01/masks", "gt/01_gt"])
def test_masks_of_only_some_frames_are_matched_by_number(place):
    for split in ("train", "test"):
        write_frames(f"data/{split}/frames/01", SHADES, first=1)
    write_masks(f"data/{place}", [3, 4], [3, 4, 5])
    spans = {name: entry.spans for name, entry in listed().items()}
    assert spans == {"test/frames/01": ((2, 4),), "train/frames/01": None}


def test_shanghaitech_has_files_to_train_on_and_frames_to_test_on():
    write_video("data/training/videos/01_001.avi", SHADES)
    for folder in ("training/frames/01_001", "testing/frames/01_0014", "thumbnails"):
        write_frames(f"data/{folder}", SHADES, "{:03}.jpg")
    write_files({"testing/test_frame_mask/01_0014.npy": np.arange(12) >= 8})
    write_files({"testing/test_pixel_mask/01_0014.npy": np.zeros((12, 32, 48))})
    assert {name: (e.is_anomalous, e.spans) for name, e in listed().items()} == {
        "training/videos/01_001.avi": (False, None),
        "testing/frames/01_0014": (True, ((8, 12),)),
    }
    with pytest.raises(UserError, match=r"no anomalous video to train on.*moved to training"):
        read()


def test_a_list_names_a_folder_and_its_seconds_need_the_rate():
    write_frames("data/a/frames", SHADES)
    write_files({"events.csv": "video,start_sec,end_sec\na/,1,2"})
    assert listed(fps=4)["a"].spans == ((4, 8),)
    with pytest.raises(UserError, match=r"frames have no times\. Set data\.fps"):
        listed()


@pytest.mark.parametrize(
    "folders", [("normal", "anomalous"), ("cat", "dog"), ("normal/day1", "anomalous/day1"), ("",)]
)
def test_photos_are_not_taken_for_videos(folders):
    for folder in folders:
        write_photos(f"data/{folder}")
    with pytest.raises(UserError, match="the task is classification"):
        read()


@pytest.mark.parametrize("folders", [("normal", "anomalous"), ("Fire", "NoFire"), ("cat", "dog")])
def test_nor_are_classes_whose_photos_look_alike(folders):
    for folder in folders:
        write_frames(f"data/{folder}", [40] * 3)
    with pytest.raises(UserError, match="the task is classification"):
        read()


def test_a_damaged_frame_is_named(pedestrians):
    shutil.copy(__file__, "data/Test/Test001/7.tif")
    with pytest.raises(UserError, match=r"Test001 \(its frame 7\.tif cannot be read: it is not an"):
        read(**OWN)
