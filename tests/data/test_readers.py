"""What every reader promises. A new reader needs an entry in `EXAMPLES`."""

import os
import shutil
from pathlib import Path
from typing import get_args

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import drawn, exports, samples
from support.exports import write
from support.samples import used_files
from support.videos import write_video

from tunekit.data.formats.listing import ImageListing
from tunekit.data.formats.reader import (
    ANOMALIES,
    BOXES,
    CLASSES,
    MASKS,
    ReadOptions,
    ReadRequest,
)
from tunekit.data.formats.registry import READERS, list_samples
from tunekit.data.inventory import take_inventory
from tunekit.data.splits import SPLITS
from tunekit.errors import UserError
from tunekit.tasks.classification.settings import ClassificationData
from tunekit.tasks.detection.settings import DetectionData
from tunekit.tasks.segmentation.settings import SegmentationData
from tunekit.tasks.vad.settings import VadData


def parquet_of_paths(root):
    files = samples.folders(root / "images")
    paths = [file.relative_to(root).as_posix() for file in files]
    labels = [file.parent.name for file in files]
    pq.write_table(pa.table({"path": paths, "label": labels}), root / "all.parquet")


def yolo_with_whole_lists(root):
    samples.yolo_with_lists(root)
    write(root / "a.txt", "".join(f"images/train/{name}.jpg\n" for name in exports.SCENES["train"]))


def raw_videos(root):
    for name in ("normal/a.mp4", "normal/b.mp4", "anomalous/c.mp4"):
        write_video(root / name, [50] * 4)


SETTINGS = {
    CLASSES: ClassificationData,
    BOXES: DetectionData,
    MASKS: SegmentationData,
    ANOMALIES: VadData,
}
EXAMPLES = {
    ("folders", CLASSES): [samples.folders],
    ("csv", CLASSES): [samples.sheet, samples.text_list, samples.studio_choices],
    ("parquet", CLASSES): [samples.parquet, parquet_of_paths],
    ("coco", BOXES): [exports.coco, exports.roboflow, drawn.coco_outlines],
    ("voc", BOXES): [exports.voc],
    ("yolo", BOXES): [exports.yolo, yolo_with_whole_lists, samples.darknet, drawn.bare_yolo],
    ("coco", MASKS): [drawn.coco_outlines],
    ("yolo", MASKS): [drawn.yolo_outlines],
    **{
        (writer.__name__, kind): [writer]
        for writer in (drawn.labelme, drawn.cvat, drawn.label_studio)
        for kind in (BOXES, MASKS)
    },
    ("createml", BOXES): [drawn.createml],
    ("huggingface", BOXES): [drawn.hugging_face],
    ("dota", BOXES): [drawn.dota],
    ("csv", BOXES): [drawn.box_sheet],
    ("rle", MASKS): [drawn.rle_sheet],
    ("objects", MASKS): [drawn.object_masks],
    ("pairs", MASKS): [
        samples.listed_masks,
        samples.masks_by_name,
        samples.named_masks("labelmap.txt"),
        samples.volumes,
        samples.archives,
    ],
    ("features", ANOMALIES): [samples.video_lists, samples.video_features],
    ("videos", ANOMALIES): [raw_videos],
}
"""For each reader and kind of label, functions that write a small data set and nothing else."""

each_example = pytest.mark.parametrize(
    ("name", "kind", "write_example"),
    [
        pytest.param(name, kind, writer, id=f"{name}-{kind.name}-{writer.__name__}")
        for (name, kind), writers in EXAMPLES.items()
        for writer in writers
    ],
)
each_reader = pytest.mark.parametrize(
    ("reader", "kind"),
    [
        pytest.param(reader, kind, id=f"{reader.name}-{kind.name}")
        for reader in READERS
        for kind in reader.kinds
    ],
)


@pytest.fixture
def root(tmp_path, write_example):
    write_example(tmp_path / "data")
    return tmp_path / "data"


def listed(kind, path, **data):
    return list_samples(kind, path, SETTINGS[kind](**data))


def files_in(root):
    return {str(file) for file in root.rglob("*") if file.is_file()}


def test_each_reader_has_examples():
    assert {(reader.name, kind) for reader in READERS for kind in reader.kinds} == set(EXAMPLES)


@pytest.mark.parametrize("kind", SETTINGS, ids=lambda kind: kind.name)
def test_a_spec_can_choose_among_the_readers_of_its_task(kind):
    names = {reader.name for reader in READERS if kind in reader.kinds}
    assert set(get_args(SETTINGS[kind].model_fields["format"].annotation)) == {"auto", *names}


@each_reader
def test_a_reader_passes_over_other_files_and_is_named_in_the_error(reader, kind, tmp_path):
    root = tmp_path / "data"
    write(root / "README.txt", "Nothing here is labelled.\n")
    write(root / "about.json", "{}")
    assert reader(ReadRequest(root, kind, ReadOptions())).find() == []
    with pytest.raises(UserError, match=f"holds no {kind.contents}") as refusal:
        listed(kind, root)
    assert reader.description in str(refusal.value)


@each_example
def test_the_right_reader_is_chosen(name, kind, root):
    own, chosen = listed(kind, root, format=name), listed(kind, root)
    assert chosen.origin == (root, name)
    assert chosen.table.equals(own.table, check_metadata=True)
    assert take_inventory(chosen) == take_inventory(own)


@each_example
def test_the_table_has_a_row_for_each_sample(name, kind, root):
    listing = listed(kind, root)
    table = listing.table
    assert table.column_names == ["name", "split", "group", *kind.columns]
    assert len(set(table["name"].to_pylist())) == len(table) > 0
    assert set(table["split"].to_pylist()) <= {None, *SPLITS}
    if isinstance(listing, ImageListing):
        images = list(listing.images())
        assert len(images) == len(table)
        assert all(isinstance(image, bytes) or Path(image).is_file() for image in images)


@each_example
def test_the_used_files_are_those_of_the_data_set_and_no_others(name, kind, root):
    own = files_in(root)
    for stray in ("README.txt", "notes/about.json", "notes/plan.pdf"):
        write(root / stray, "{}")
    assert used_files(listed(kind, root)) == own


@each_example
def test_the_table_does_not_depend_on_where_or_when_the_files_were_written(name, kind, root):
    before = listed(kind, root).table
    copy = root.parent / "elsewhere/copy"
    for file in sorted(files_in(root), reverse=True):
        target = copy / os.path.relpath(file, root)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)
    shutil.rmtree(root)
    assert listed(kind, copy).table.equals(before, check_metadata=True)


@each_example
def test_reading_changes_no_file(name, kind, root):
    before = {file: Path(file).read_bytes() for file in files_in(root)}
    listed(kind, root)
    assert {file: Path(file).read_bytes() for file in files_in(root)} == before


def test_data_in_two_formats_of_one_priority_needs_the_format_named(tmp_path):
    root = exports.voc(exports.coco(tmp_path / "data"))
    with pytest.raises(UserError, match=r"has boxes as coco \(.*\) and as voc \(.*data.format"):
        listed(BOXES, root)
    assert all("VOCdevkit" in file for file in used_files(listed(BOXES, root, format="voc")))
    with pytest.raises(UserError, match=r"data.format is yolo, but .* holds no such data"):
        listed(BOXES, root, format="yolo")


def test_a_reader_of_higher_priority_is_chosen_without_asking(tmp_path):
    samples.video_features(root := tmp_path / "data")
    raw_videos(root)
    assert not listed(ANOMALIES, root).is_raw
    assert listed(ANOMALIES, root, format="videos").is_raw


def test_an_image_that_parquet_names_is_decoded_again_when_it_changes(tmp_path):
    parquet_of_paths(root := tmp_path / "data")
    before = samples.read_classes(root).fingerprint()
    exports.photo(next(root.glob("images/red/*")))
    assert samples.read_classes(root).fingerprint() != before


@pytest.mark.parametrize(
    ("kind", "writer", "task"),
    [
        (BOXES, samples.masks_by_name, "segmentation"),
        (MASKS, exports.voc, "detection"),
        (MASKS, exports.coco, "detection"),
        (BOXES, samples.folders, "classification"),
        (MASKS, raw_videos, "vad"),
    ],
)
def test_data_for_another_task_names_that_task(tmp_path, kind, writer, task):
    writer(tmp_path / "data")
    with pytest.raises(UserError, match=f"for the task {task}"):
        listed(kind, tmp_path / "data")
