"""Tables of labels give back what was written, and damaged ones a listing or a message."""

import csv
import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import parquet_bombs
from support.capped import outcomes_of
from support.mutations import mutate

from tunekit.data.formats.classes.parquet_pages import pages
from tunekit.data.formats.reader import CLASSES
from tunekit.data.formats.registry import list_samples
from tunekit.tasks.classification.settings import ClassificationData

TAGS = ["sea", "café", "palm tree", "船"]


def as_csv(root, rows):
    with (root / "a.csv").open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows(rows)


def in_one_column(root, tags):
    as_csv(root, [("image", "tags"), *((name, "|".join(own)) for name, own in tags.items())])


def in_rows(root, tags):
    rows = ((name, tag) for name, own in tags.items() for tag in own)
    as_csv(root, [("image", "label"), *rows])


def in_flags(root, tags):
    rows = ([Path(name).stem, *(int(tag in own) for tag in TAGS)] for name, own in tags.items())
    as_csv(root, [("scan", *TAGS), *rows])


def in_json_lines(root, tags):
    lines = (json.dumps({"file_name": name, "labels": own}) for name, own in tags.items())
    (root / "a.jsonl").write_text("\n".join(lines))


def in_parquet(root, tags):
    images = [{"bytes": None, "path": name} for name in tags]
    pq.write_table(pa.table({"image": images, "labels": list(tags.values())}), root / "a.parquet")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("write", [in_one_column, in_rows, in_flags, in_json_lines, in_parquet])
def test_tags_come_back_and_damage_gives_a_listing_or_a_message(write, holds, tmp_path):
    root = tmp_path / "a/b/data"

    def attempt(rng):
        shutil.rmtree(root, ignore_errors=True)
        (root / "images").mkdir(parents=True)
        counts = [2, 3, *rng.choices([1, 2, 4], k=5)]
        drawn = (sorted(rng.sample(TAGS, count), key=TAGS.index) for count in counts)
        tags = {f"p{number}.jpg": own for number, own in enumerate(drawn)}
        for name in tags:
            (root / "images" / name).touch()
        write(root, tags)
        try:
            found = list_samples(CLASSES, root, ClassificationData()).table["label"].to_pylist()
        except Exception as error:
            raise AssertionError(tags) from error
        assert found == list(tags.values())
        mutate(next(root.glob("a.*")), rng)
        damaged = list_samples(CLASSES, root, ClassificationData())
        assert len(list(damaged.images())) == len(damaged.table) > 0

    holds(attempt, 20)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("use_dictionary", [False, True])
def test_the_pages_of_a_chunk_add_up_to_it(version, use_dictionary):
    options = {"data_page_version": version, "use_dictionary": use_dictionary}
    table = pa.table({"a": [str(number % 70) for number in range(5000)]})
    pq.write_table(table, "a.parquet", data_page_size=100, write_page_checksum=True, **options)
    with Path("a.parquet").open("rb") as stream:
        found = list(pages(stream, pq.read_metadata("a.parquet").row_group(0).column(0)))
    assert len(found) > 2 and sum(page.values for page in found) == 5000 + 70 * use_dictionary


def test_parquet_bombs_are_refused_quickly_under_a_memory_cap(tmp_path):
    outcomes = outcomes_of(parquet_bombs, tmp_path)
    for name, (_, expected) in parquet_bombs.BOMBS.items():
        message, seconds = outcomes[name]
        assert expected in message and seconds < 1, name
