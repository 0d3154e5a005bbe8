import json
import os
import shutil
from itertools import product
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.images import COLOURS, class_folders, picture

from tunekit.errors import UserError
from tunekit.tasks.classification.data import open_dataset
from tunekit.tasks.classification.settings import ClassificationData


def load(path, **settings):
    data = ClassificationData(path=str(Path(path).resolve()), **settings)
    return open_dataset(data, side=20, seed=0, cache=Path(".cache"))


def sizes(dataset):
    return [len(rows) for rows in dataset.splits.values()]


@pytest.fixture
def photos():
    return class_folders(Path("set/photos"))


@pytest.fixture
def sheet(photos):
    files = sorted(photos.glob("*/*"))
    return "path,label\n" + "".join(f"{f.relative_to('set')},{f.parent.name}\n" for f in files)


def write_parquet(file, images, labels, names=None):
    cells = [{"bytes": image.read_bytes(), "path": image.name} for image in images]
    features = {"info": {"features": {"label": {"names": names}}}}
    metadata = {"huggingface": json.dumps(features)} if names else None
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"image": cells, "label": labels}, metadata=metadata), file)


def test_three_formats_give_one_data_set(photos, sheet):
    Path("set/labels.csv").write_text(sheet)
    files = sorted(photos.glob("*/*"))
    write_parquet("hub/data/all.parquet", files, [n // 10 for n in range(30)], list(COLOURS))
    datasets = [load(path) for path in (photos, "set", "set/labels.csv", "hub")]
    assert len({dataset.fingerprint() for dataset in datasets}) == 1
    assert (datasets[0].classes, sizes(datasets[0])) == (list(COLOURS), [24, 6, 0])


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", " , "),
        lambda text: text.replace("/", "\\"),
        lambda text: "Labels, second round\n\n" + text.replace("\n", ",\n,,\n"),
        lambda text: text.replace("path,label", "File Name,Class"),
        lambda text: text.replace("path,label", "scan,kind"),
        lambda text: text.replace("photos/", "C:/elsewhere/"),
        lambda text: text.removeprefix("path,label\n"),
    ],
)
def test_sheets_as_people_save_them(photos, sheet, save):
    Path("set/labels.csv").write_bytes(save(sheet).encode())
    assert load("set").fingerprint() == load(photos).fingerprint()


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda text: text.encode("utf-16"), "labels.csv:1: not UTF-8"),
        (lambda text: text.encode("utf-16-le"), "labels.csv:1: not UTF-8"),
        (lambda text: text.replace("label", "author").encode(), "data.label_column=NAME"),
        (lambda text: text.replace(",red", ",red, dark", 1).encode(), "csv:22: more cells"),
        (lambda text: text.replace(",red", ',"red', 1).encode(), "csv:22: .* quote left open"),
        (
            lambda text: text.replace(".png", "a.png").encode(),
            "'photos/blue/000a.png' was looked for in",
        ),
    ],
)
def test_sheets_that_cannot_be_trusted(sheet, save, message):
    Path("set/labels.csv").write_bytes(save(sheet))
    with pytest.raises(UserError, match=message):
        load("set/labels.csv")


@pytest.mark.parametrize(("on_disk", "listed"), [("\u00e9", "e\u0301"), ("e\u0301", "\u00e9")])
def test_an_accent_is_found_however_it_is_composed(photos, sheet, on_disk, listed):
    (photos / "red").rename(photos / on_disk)
    Path("set/labels.csv").write_bytes(sheet.replace("/red/", f"/{listed}/").encode())
    assert sizes(load("set/labels.csv")) == [24, 6, 0]


def test_a_pipe_is_never_read(photos, sheet):
    os.mkfifo(photos / "red/pipe.png")
    Path("set/labels.csv").write_text(f"{sheet}photos/red/pipe.png,red\n")
    assert load(photos).unreadable == []
    assert load("set/labels.csv").unreadable == ["photos/red/pipe.png (not a file)"]


def test_given_splits_are_kept_and_missing_ones_made():
    class_folders(Path("set/train"))
    class_folders(Path("set/Test"), count=3, first=50)
    assert sizes(load("set")) == [24, 6, 9]
    class_folders(Path("set/valid"), count=4, first=90)
    assert sizes(load("set")) == [30, 12, 9]
    assert "val_fraction is not used" in load("set", val_fraction=0.5).notes[0]


def test_parquet_splits_come_from_file_names_and_unlabelled_rows_are_left_out(photos):
    files, names = sorted(photos.glob("*/*")), ["zebra", "ant"]
    write_parquet("hub/train-00000-of-00001.parquet", files[:20], [0] * 10 + [1] * 10, names)
    write_parquet("hub/test-00000-of-00001.parquet", files[20:], [0, 1] + [-1] * 8, names)
    dataset = load("hub")
    assert (dataset.classes, sizes(dataset)) == (names, [16, 4, 2])
    assert dataset.notes == ["Passed over 8 rows that have no label"]


def test_strays_are_passed_over_and_unreadable_images_named(photos):
    clean = load(photos).fingerprint()
    for stray in ["LICENSE.txt", "red/Thumbs.db", "red/._000.png", "__MACOSX/red/1.png", "a.csv"]:
        (photos / stray).parent.mkdir(parents=True, exist_ok=True)
        (photos / stray).write_text("name,age\n")
    (photos / "red/loop").symlink_to(photos.resolve() / "red")
    (photos / "red/cut.png").write_bytes((photos / "red/000.png").read_bytes()[:200])
    (photos / "red/empty.JPG").touch()
    dataset = load(photos)
    assert dataset.fingerprint() == clean
    assert [entry.split()[0] for entry in dataset.unreadable] == ["red/cut.png", "red/empty.JPG"]


def test_duplicates_stay_on_one_side(photos):
    for file in list(photos.glob("*/*")):
        shutil.copy(file, file.with_stem(f"copy of {file.stem}"))
    dataset = load(photos, test_fraction=0.2)
    train, val, test = (set(dataset.store.digests()[rows]) for rows in dataset.splits.values())
    assert (len(train), len(val), len(test), len(train | val | test)) == (18, 6, 6, 30)


def test_groups_stay_on_one_side(photos, sheet):
    rows = [f"{line},p{number % 10}" for number, line in enumerate(sheet.splitlines()[1:])]
    Path("set/labels.csv").write_text("\n".join(["path,label,patient", *rows]))
    for dataset in (load("set", group="patient"), load(photos, group=r"/(\d+)\.png")):
        train, val = (set(dataset.splits[name] % 10) for name in ("train", "val"))
        assert len(val) == 2 and not train & val
    with pytest.raises(UserError, match="did you mean 'patient'"):
        load("set", group="pateint")


def test_clear_messages_for_data_that_cannot_be_learned_from(photos):
    Path("empty").mkdir()
    Path("set/notes.txt").touch()
    class_folders(Path("one"), labels=["red"])
    class_folders(Path("lone"), count=1)
    class_folders(Path("uneven/train"), labels=["red", "blue"])
    class_folders(Path("uneven/val"), first=50)
    class_folders(Path("huge"))
    Path("huge/red/map.pgm").write_text("P5 20000 20000 255 ")
    for path, message in {
        "empty": "holds no labelled images",
        "one": "only one class, 'red'",
        "set": "give .*photos as the data",
        "lone": "no val split can be made",
        "uneven": "no image of 'green'",
        "huge": "red/map.pgm is past the limit of 120 million pixels",
    }.items():
        with pytest.raises(UserError, match=message):
            load(path)


@pytest.mark.parametrize(
    ("train", "test"),
    [("training_set", "test_set"), ("seg_train/seg_train", "seg_test/seg_test"), (".", "test")],
)
def test_split_folders_never_become_classes(train, test):
    class_folders(Path("set", train))
    class_folders(Path("set", test), count=3, first=50)
    assert (load("set").classes, sizes(load("set"))) == (list(COLOURS), [24, 6, 9])


@pytest.mark.parametrize(("train", "loose"), [("train", "test/unknown"), (".", "test")])
def test_images_to_predict_and_empty_classes_are_passed_over_by_name(train, loose):
    class_folders(Path("set", train))
    class_folders(Path("set"), first=50, labels=[loose])
    Path("set", train, "phone").mkdir()
    dataset = load("set")
    assert sizes(dataset) == [24, 6, 0]
    assert dataset.notes[0].endswith(": test") and dataset.notes[1].endswith("phone")


def test_classes_may_be_named_like_splits():
    names = ["bullet_train", "bus", "car", "ship", "test_tube", "train", "tram"]
    assert load(class_folders(Path("set"), labels=names)).classes == names


def write_list(file, images, name=lambda image: image.name):
    rows = (f"{name(image)},{image.name.split('-')[0]}\n" for image in images)
    Path(file).write_text("image,label\n" + "".join(rows))


def loose_images(folder, count, first=0):
    Path(folder).mkdir(parents=True)
    for label, number in product(COLOURS, range(first, first + count)):
        picture(label, number).save(f"{folder}/{label}-{number}.png")
    return sorted(Path(folder).iterdir())


def test_lists_beside_or_inside_folders_of_loose_images():
    train, test = loose_images("set/train_images", 10), loose_images("set/test_images", 3, 50)
    with pytest.raises(UserError, match="no class folders inside them"):
        load("set")
    write_list("set/train.csv", train, lambda image: image.stem)
    write_list("set/test.csv", test)
    write_list("set/train_small.csv", train[:9])
    assert sizes(load("set")) == [24, 6, 9] and "train_small.csv" in load("set").notes[0]
    Path("set/train.csv").rename("set/labels.csv")
    with pytest.raises(UserError, match="several lists of labels"):
        load("set")

    write_list("hub/train/metadata.csv", loose_images("hub/train", 10))
    write_list("hub/test/metadata.csv", loose_images("hub/test", 3, 50))
    assert sizes(load("hub")) == [24, 6, 9]


def test_a_list_never_silently_overrules_class_folders(photos, sheet):
    Path("set/photos/predictions.csv").write_text(
        sheet.replace("photos/", "").replace("9.png,red", "9.png,blue")
    )
    with pytest.raises(UserError, match=r"disagree on red/009\.png; add data\.format=folders"):
        load(photos)
    Path("set/photos/predictions.csv").write_bytes("é".encode("latin-1"))
    with pytest.raises(UserError, match=r"not UTF-8.*data\.format=folders"):
        load(photos)
    assert sizes(load(photos, format="folders")) == [24, 6, 0]


def test_labels_as_pandas_and_r_write_them(sheet):
    numbered = sheet.replace(",red", ",0").replace(",green", ",1.0").replace(",blue", ",1")
    Path("set/labels.csv").write_text(numbered.replace(",0", ",NA", 1) + "photos/red/005.png,1\n")
    dataset = load("set")
    assert dataset.classes == ["0", "1"]
    assert "no label: photos/red/000.png" in dataset.notes[0]
    assert "have different labels: photos/red/005.png" in dataset.notes[1]


def test_parquet_files_of_no_split_or_of_another_version_are_never_merged(photos):
    files, labels = sorted(photos.glob("*/*")), [0, 1] * 5
    for number, name in enumerate(["train", "eval", "extra"]):
        write_parquet(f"hub/small/{name}.parquet", files[10 * number :][:10], labels)
    assert sizes(load("hub")) == [10, 10, 0] and "extra.parquet" in load("hub").notes[0]
    write_parquet("hub/large/train.parquet", files[:10], labels)
    with pytest.raises(UserError, match=r"several data sets \(large, small\)"):
        load("hub")
