from pathlib import Path

import pyarrow as pa
import pytest

from tunekit.data.files import noted
from tunekit.data.formats.listing import Listing
from tunekit.data.inventory import by_type, take_inventory, unused_notes

SAMPLES = [f"images/{number}.jpg" for number in range(4)]


def inventory(others=(), notes=(), given="set"):
    for name in [*SAMPLES, "labels.csv", *others]:
        Path("set", name).parent.mkdir(parents=True, exist_ok=True)
        Path("set", name).touch()
    files = [Path("set", name) for name in ["labels.csv", *SAMPLES]]
    origin = Path(given).absolute(), "csv"
    return take_inventory(Listing(table=pa.table({}), files=files, notes=notes, origin=origin))


def test_a_folder_that_is_read_whole_leaves_nothing_out():
    assert inventory([".DS_Store", "__MACOSX/a.jpg"]) == {
        "Files": "5 files: 4 .jpg, 1 .csv",
        "Read as": "the format csv, with the samples from 4 .jpg and the labels from labels.csv",
        "Left out": "nothing",
    }


def test_what_cannot_be_data_is_listed_without_a_warning():
    facts = inventory(["README.txt", "spec.yaml", "model.pt", "old.tar.gz"])
    assert not unused_notes(facts)
    assert "(documents, settings and code): README.txt, spec.yaml" in facts["Left out"]
    assert "1 .pt (of a type" in facts["Left out"] and "1 .tar.gz (archives" in facts["Left out"]


@pytest.mark.parametrize("name", ["more/a.PNG", "raw.cr2", "clip.mp4", "labels.xlsx"])
def test_what_may_be_data_gets_a_warning(name):
    [note] = unused_notes(inventory([name]))
    assert note.endswith(f": {name}")


def test_no_second_warning_unless_the_first_leaves_files_out():
    bare = [f"more/bare {number}.jpg" for number in range(9)]
    facts = inventory(bare, noted(bare, "Images without a label"))
    assert facts["Left out"].startswith("9 .jpg (images without a label): more/bare 0.jpg")
    assert unused_notes(inventory(bare, noted(bare[:5], "Images without a label")))


def test_of_a_given_file_only_what_it_names_counts():
    assert inventory(["other.csv"], given="set/labels.csv")["Left out"] == "nothing"


def test_types_are_counted_in_any_case():
    files = ["a.JPG", "b.jpg", "v1.0/Makefile", "scan.nii.gz"]
    assert by_type(files) == "2 .jpg, 1 without a suffix, 1 .nii.gz"
