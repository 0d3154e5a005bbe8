"""How tables and folders become classes or tags. Listing decodes nothing, so images are empty."""

import csv
import json
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.samples import used_files

from tunekit.data.formats.reader import CLASSES
from tunekit.data.formats.registry import list_samples
from tunekit.errors import UserError
from tunekit.tasks.classification.settings import ClassificationData

SUITS = [f"{n} of {suit}" for n in ("ace", "two", "ten", "king") for suit in ("clubs", "spades")]
PETS = ["cat", "dog"] * 3


def touch(*names):
    for name in names:
        (file := Path("set", name)).parent.mkdir(parents=True, exist_ok=True)
        file.touch()


def write(name, columns):
    (file := Path("set", name)).parent.mkdir(parents=True, exist_ok=True)
    rows = list(zip(*columns.values(), strict=True))
    if file.suffix == ".parquet":
        pq.write_table(pa.table(columns), file)
    elif file.suffix == ".jsonl":
        file.write_text("\n".join(json.dumps(dict(zip(columns, r, strict=True))) for r in rows))
    else:
        with file.open("w", newline="", encoding="utf-8") as stream:
            csv.writer(stream).writerows([columns, *rows])


def photos(count, folder="images"):
    names = [f"p{n}.jpg" for n in range(count)]
    touch(*(f"{folder}/{name}" for name in names))
    return names


def table(name="labels.csv", **columns):
    write(name, {"image": photos(len(next(iter(columns.values())))), **columns})


def in_folders(folders):
    names = [f"{folder}/p{n}.jpg" for n, folder in enumerate(folders)]
    touch(*names)
    return names, [Path(name).name for name in names]


def listing(path="set", unlabelled=False, **data):
    return list_samples(CLASSES, Path(path).resolve(), ClassificationData(**data), unlabelled)


def labels(**data):
    return listing(**data).table["label"].to_pylist()


@pytest.mark.parametrize(
    "names",
    [
        ["golden retriever", "labrador retriever", "pug", "hot dog", "dog"],
        ["tench, Tinca tinca", "goldfish, Carassius auratus", "crane", "crane, bird"],
        ["Apple, scab", "Apple, healthy", "Pear, scab", "Pear, healthy", "Background"],
        [*SUITS, "joker"],
        ["left to right", "right to left", "still"],
        ["animal|cat", "animal|dog", "plant|oak"],
        ["+", "-", "?", "7"],
        ["A", "B", "A+", "AB+", "C++", "T-shirt/top", "salt & pepper"],
        ["3", "4", "3+4", "4+3"],
        ["-1", "1"],
        ["-2", "-1", "0", "1"],
        ["a", "A", "None", "unknown"],
        ["0.5", "1.5", "2.5"] * 2,
        ["0,5", "1", "1,5"] * 2,
        ["500", "1,000", "2,000"] * 2,
        ["(a) cat (small)", "(b) cat (large)"],
        [str(n) for n in range(40)],
    ],
)
def test_the_names_of_classes_stay_whole(names):
    table(labels=names)
    assert labels() == names and listing().notes == []


@pytest.mark.parametrize(
    "spell",
    [" ".join, "+".join, " & ".join, "|".join, ";".join, ",".join, ", ".join, repr, json.dumps],
)
def test_tags_in_one_column(spell):
    tags = [["scab"], ["rust"], ["scab", "rust"], [], ["rust", "mildew", "scab"]]
    table(labels=list(map(spell, tags)))
    assert labels() == tags


@pytest.mark.parametrize(
    ("cells", "tags"),
    [
        (["a b", "b c", "a c"], [["a", "b"], ["b", "c"], ["a", "c"]]),
        (["16 0", "7 1 2", "5"], [["16", "0"], ["7", "1", "2"], ["5"]]),
        (["No Finding", "Mass|Lung Cyst"], [["No Finding"], ["Mass", "Lung Cyst"]]),
        (["['a, b' , 'c']", "['d' 'e']"], [["a, b", "c"], ["d", "e"]]),
        (['{"choices": ["a", "b"]}', "b c"], [["a", "b"], ["b c"]]),
        (["[0, 1, 1]", "[1, 0, 0]"], [["1", "2"], ["0"]]),
        (["Cat;dog", "cat", "cat;Cat;cat;dog"], [["cat", "dog"], ["cat"], ["cat", "dog"]]),
        (["cat;dog", "cat.", "\uff43at"], [["cat", "dog"], ["cat"], ["cat"]]),
    ],
)
def test_other_lists_of_tags(cells, tags):
    table(label=cells)
    assert labels() == tags


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_a_list_without_tags_differs_from_no_list(name):
    table(name, tags=[["traffic light", "bus"], [], None, ["bus"]])
    assert labels() == [["traffic light", "bus"], [], ["bus"]]
    assert labels(unlabelled=True) == [["traffic light", "bus"], [], None, ["bus"]]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
def test_a_row_for_each_tag(name):
    a, b, c = photos(3)
    write(name, {"image": [a, b, a, c, b], "label": ["red car", "red", "car", "car", "car"]})
    assert labels() == [["red car", "car"], ["red", "car"], ["car"]]
    assert [Path(image).name for image in listing().images()] == [a, b, c]
    assert len(labels(labels="classes")) == 5


def test_the_rows_of_several_annotators_are_no_tags():
    write("a.csv", {"image": photos(3) * 2, "label": PETS, "annotator": [*"aaabbb"]})
    assert labels() == PETS


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
@pytest.mark.parametrize(
    ("yes", "no"), [(1.0, 0.0), (True, False), ("x", ""), (1, -1), ("1.0e+00", "0.0e+00")]
)
def test_a_column_for_each_class_or_tag(name, yes, no):
    table(name, cat=[yes, no, no], dog=[no, yes, yes], width=[64, 64, 32])
    assert labels() == ["cat", "dog", "dog"]
    table(name, cat=[yes, yes, no], dog=[no, yes, no])
    assert labels() == [["cat"], ["cat", "dog"], []]
    assert labels(label_column=["dog"]) == [[], ["dog"], []]


def test_rows_without_a_flag_lack_a_label_if_few_and_a_tag_if_many():
    table(cat=[0, *[1, 0] * 6], dog=[0, *[0, 1] * 6])
    assert labels() == PETS * 2 and "have no label" in listing().notes[1]
    table(cat=[0, 1, 0], dog=[0, 0, 1])
    assert labels() == [[], ["cat"], ["dog"]] and "have no tag" in listing().notes[1]
    assert labels(labels="classes") == ["cat", "dog"]


def test_roboflow_gives_each_split_its_own_columns():
    flags = {" cat": [1, 0, 0], " dog": [0, 1, 0], " Unlabeled": [0, 0, 1]}
    write("train/_classes.csv", {"filename": photos(3, "train"), **flags})
    write("valid/_classes.csv", {"filename": photos(1, "valid"), " dog": [1]})
    assert labels() == ["cat", "dog", "dog"]
    assert listing().table["split"].to_pylist() == ["train", "train", "val"]


def test_the_spec_overrules_what_is_guessed():
    table(label=["red shirt", "blue dress"])
    assert labels(labels="tags") == [["red", "shirt"], ["blue", "dress"]]
    table(label=["a|b", "a", "-1", "Car", "car"])
    assert labels(labels="classes") == ["a|b", "a", "-1", "Car", "car"]
    table(cat=[1, 1], dog=[0, 1])
    with pytest.raises(UserError, match="several tags"):
        labels(labels="classes")


def test_flags_beside_a_measurement_are_not_taken_for_the_labels():
    table(eyes=[1, 0, 1], face=[1, 1, 0], popularity=[0.31, 0.7, 0.12])
    with pytest.raises(UserError, match=r"face: 1, 0\n  popularity: 0\.31"):
        listing()


def test_a_stray_cell_among_flags_is_named():
    table(cat=[1, 2, *[0] * 10], dog=[0, 1] * 6)
    with pytest.raises(UserError, match="csv:3: '2' in the column 'cat' should be 0 or 1"):
        listing()


@pytest.mark.parametrize("mark", ["-1", "-1.0", "-999", "?", "NaN", "Unlabeled", ""])
def test_marks_for_no_label(mark):
    table(label=["0", mark, "1"])
    assert labels() == ["0", "1"] and "no label: p1.jpg" in listing().notes[-1]
    assert labels(unlabelled=True) == ["0", "", "1"]


@pytest.mark.parametrize(
    "columns",
    [
        {"target": [n % 20 + 0.5 for n in range(60)]},
        {"value": ["1,5", "2,25", "3,1", "4"]},
        {"label": [f"{n}.5 kg" for n in range(5)]},
        {"age": [n % 20 + 18 for n in range(60)]},
        {"target": [n * 37 for n in range(12)]},
    ],
)
def test_a_measurement_is_refused_by_name(columns):
    table(**columns)
    with pytest.raises(UserError, match=r"is regression.*examples/regression_task"):
        listing()


@pytest.mark.parametrize(
    ("columns", "task"),
    [
        ({"class": PETS, **dict.fromkeys(["xmin", "ymin", "xmax", "ymax"], range(6))}, "detection"),
        ({"bbox": [f"[{n}, 1, 2, 3]" for n in range(6)]}, "detection"),
        ({"label": ['[{"x": 1, "rectanglelabels": ["cat"]}]'] * 6}, "detection"),
        ({"ClassId": [1, 2] * 3, "EncodedPixels": ["1 5 20 5"] * 6}, "segmentation"),
        ({"mask": [f"masks/{n}.png" for n in range(6)]}, "segmentation"),
    ],
)
def test_a_table_for_another_task_names_it(columns, task):
    write("a.csv", {"image": photos(3) * 2, **columns})
    with pytest.raises(UserError, match=f"the task {task}"):
        listing()


def test_boxes_give_classes_if_there_is_one_each_and_tags_if_asked():
    boxes = dict.fromkeys(["x1", "y1", "x2", "y2"], range(6))
    table(label=PETS, **boxes)
    assert labels() == PETS
    write("labels.csv", {"image": photos(3) * 2, "label": PETS, **boxes})
    assert labels(labels="tags") == [["cat", "dog"], ["dog", "cat"], ["cat", "dog"]]


@pytest.mark.parametrize("name", ["about.csv", "about.jsonl", "meta/about.csv"])
@pytest.mark.parametrize("folders", [("part_1", "part_2"), ("Leeds", "York")])
def test_a_table_wins_over_the_folders_that_store_its_images(name, folders):
    paths, names = in_folders(sorted(folders * 3))
    stems = [Path(each).stem for each in names]
    write(name, {"image_id": stems, "label": PETS})
    assert labels() == PETS
    assert ("not the folders (Leeds, York)" in "".join(listing().notes)) == ("York" in folders)
    assert used_files(listing()) == {str(Path("set", each).resolve()) for each in [name, *paths]}
    write(name, {"lesion_id": [*"aabbcc"], "scan": stems, "dx": PETS, "sex": [*"mmfmff"]})
    with pytest.raises(UserError, match=r"label_column=NAME.*:\n  dx: cat, dog\n  sex: m, f$"):
        listing()
    assert labels(label_column="dx") == PETS


def test_each_storage_folder_may_have_its_own_table():
    for folder in ("batch 1", "batch 2"):
        write(f"{folder}/labels.csv", {"file": photos(2, folder), "label": PETS[:2]})
    assert labels() == PETS[:4]


def test_a_split_without_labels_is_passed_over():
    write("train.csv", {"code": photos(6, "train_images"), "kind": PETS, "camera": [*"aabbcc"]})
    write("test.csv", {"code": photos(2, "test_images"), "camera": [*"ab"]})
    found = listing(label_column="kind")
    assert found.table["label"].to_pylist() == PETS
    assert {Path(image).parent.name for image in found.images()} == {"train_images"}
    write("train.csv", {"code": photos(2, "train_images"), "cat": [1, 0], "dog": [0, 1]})
    assert labels() == PETS[:2] and "has no labels: test.csv" in "".join(listing().notes)


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("a.csv", {"breed": PETS, "indoor": [0, 0, 0, 1, 1, 1]}),
        ("a.csv", {"class_id": [7, 3] * 3}),
        ("a.csv", {"is_cat": [1, 0] * 3, "is_dog": [0, 1] * 3}),
        ("a.csv", {"author": [*"aabbcc"], "brightness": [n / 7 for n in range(6)]}),
        ("a.jsonl", {"label": [0, 1] * 3}),
        ("a.parquet", {"author": [*"aabbcc"]}),
        ("runs/predictions.csv", {"label": ["cat"] * 6}),
    ],
)
def test_class_folders_win_over_a_table_that_only_describes_them(name, columns):
    write(name, {"file": in_folders(PETS)[0], **columns})
    assert labels() == sorted(PETS) and listing().origin[1] == "folders"


def test_tables_of_other_things_leave_class_folders_alone():
    touch(*(f"{pet}/{n}.jpg" for n, pet in enumerate(PETS)))
    write("classes.csv", {"id": [0, 1], "label": ["dog", "cat"]})
    write("history.csv", {"epoch": range(6), "phase": [*"aaabbb"]})
    write("queries/batch.csv", {"path": ["cat/0.jpg"], "label": [""]})
    Path("set/log.jsonl").write_text("not JSON")
    assert labels() == sorted(PETS)


def test_corrected_labels_win_over_class_folders_with_a_note():
    write("labels.csv", {"file": in_folders(PETS)[0], "label": ["dog", *PETS[1:]]})
    assert labels()[0] == "dog" and "disagree on cat/p0.jpg" in listing().notes[0]


def test_namesakes_are_told_apart_by_a_column_and_never_stand_in():
    touch("north/1.jpg", "north/2.jpg", "south/1.jpg")
    sites = ["north", "south", "north"]
    write("a.csv", {"site": sites, "file": ["1.jpg", "1.jpg", "2.jpg"], "label": [*"aab"]})
    assert [Path(image).parent.name for image in listing().images()] == sites

    touch("thumbs/p0.jpg", "thumbs/lost.jpg", "more/late.png")
    write("a.csv", {"file": [*photos(1), "lost.jpg", "late.jpg"], "label": [*"aab"]})
    assert [Path(image).parent.name for image in listing().images()] == ["images", "images", "more"]

    write("a.csv", {"file": ["north/1.jpg", "south/2.jpg"], "label": [*"ab"]})
    assert [Path(image).exists() for image in listing().images()] == [True, False]


@pytest.mark.parametrize(
    "folders", [("part_1", "part_2"), ("images", "masks"), ("train", "train_masks"), ("images",)]
)
def test_folders_that_only_store_files_are_no_classes(folders):
    in_folders(folders)
    with pytest.raises(UserError, match="holds no labelled images"):
        listing()
    assert labels(format="folders") == list(folders)


@pytest.mark.parametrize("folders", [["part_3001", "part_3002"], ["clay_tile_1", "glass_tile_0"]])
def test_classes_may_be_named_like_parts(folders):
    in_folders(folders)
    assert labels() == folders


def test_a_folder_of_predators_holds_no_predictions():
    write("predators/labels.csv", {"image": photos(6, "predators"), "label": PETS})
    assert labels() == PETS


def test_codes_with_a_point_are_classes():
    table(class_id=(codes := [f"3.{n}" for n in range(1, 20)] * 3))
    assert labels() == codes


def test_the_sex_of_patients_is_not_taken_for_a_tag():
    table(sex=[0, 1, 1, 0], malignant=[1, 1, 0, 0])
    with pytest.raises(UserError, match="not clear which column"):
        listing()


@pytest.mark.parametrize(
    "folders", [("mask", "no_mask"), ("class_1", "class_2"), ("images", "text")]
)
def test_classes_may_be_named_almost_like_storage(folders):
    in_folders(folders)
    assert labels() == list(folders)


def test_masks_inside_class_folders_are_left_out():
    kept = ["a/1.png", "a/2_mask.png", "b/images/1.png", "b/images/2.png"]
    touch(*kept, "a/1_mask.png", "a/1_mask_1.png", "b/masks/1.png")
    assert listing().table["name"].to_pylist() == kept
    assert "for the task segmentation (3)" in listing().notes[0]


def test_classes_that_differ_in_case_are_one():
    in_folders(["train/car", "train/car", "train/bus", "val/Car", "val/bus"])
    assert set(labels()) == {"bus", "car"} and "Car as car" in listing().notes[0]
    assert labels(labels="tags")[0] == ["bus"]


def test_a_list_gives_the_classes_of_one_split():
    in_folders(["train/n1/images", "train/n2/images", "val/images", "val/images"])
    Path("set/val/val_annotations.txt").write_text("p2.jpg\tn2\t0\t9\np3.jpg\tn1\t0\t9\n")
    found = listing()
    assert found.table["label"].to_pylist() == ["n1", "n2", "n2", "n1"]
    assert found.table["split"].to_pylist()[2:] == ["val", "val"]
    assert len(used_files(found)) == 5 and found.notes == []


def test_parquet_with_named_tags_and_images_that_are_only_linked():
    a, b = photos(2)
    images = [{"bytes": None, "path": f"/old/{a}"}, {"bytes": b"x", "path": "c"}]
    images.append({"bytes": None, "path": f"images/{b}"})
    about = {"info": {"features": {"labels": {"feature": {"names": ["sea", "NA"]}}}}}
    columns = {"image": images, "labels": [[1, 0], [], [0]]}
    pq.write_table(pa.table(columns, metadata={"huggingface": json.dumps(about)}), "set/a.parquet")
    found, files = listing(), [str(Path("set/images", name).resolve()) for name in (a, b)]
    assert found.table["label"].to_pylist() == [["NA", "sea"], [], ["sea"]]
    assert list(found.images()) == [files[0], b"x", files[1]] and used_files(found) > set(files)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"fine": [0, 1], "coarse": ["a", "b"]}, "fine: 0, 1\n  coarse: a, b"),
        ({"annotation": [b"x", b"y"]}, "the task segmentation"),
        ({"objects": [{"bbox": [[1, 2, 3, 4]]}] * 2}, "the task detection"),
    ],
)
def test_parquet_without_a_plain_label(columns, message):
    write("a.parquet", {"image": [b"x", b"y"], **columns})
    with pytest.raises(UserError, match=message):
        listing()


def test_a_parquet_split_without_labels_is_passed_over():
    write("test.parquet", {"image": [b"t"]})
    write("train.parquet", {"image": [b"x", b"y"], "breed": PETS[:2]})
    assert labels() == PETS[:2] and list(listing().images()) == [b"x", b"y"]


def test_a_line_that_is_no_object_is_named():
    photos(1)
    Path("set/a.jsonl").write_text('{"image": "p0.jpg", "label": 1}\n\n[1]\n')
    with pytest.raises(UserError, match=r"a\.jsonl:3: each line should be one JSON object"):
        listing()


def column(name, **data):
    return listing(**data).table[name].to_pylist()


@pytest.mark.parametrize("path", ["{}/{}", "train/{}/{}", "{}/train/{}", "all/{}/photos/{}"])
def test_two_levels_of_folders_that_could_be_the_classes(path):
    in_folders([path.format(person, pet) for person in ("ann", "bob") for pet in PETS[:2]])
    with pytest.raises(UserError, match=r"ann, bob, add .*=outer\n.*cat, dog, add .*=inner"):
        listing()
    assert labels(class_level="outer") == labels(group="folder") == ["ann", "ann", "bob", "bob"]
    assert labels(class_level="inner") == PETS[:4]
    first, second, third, _ = column("group", class_level="inner", group="folder")
    assert first == second != third


@pytest.mark.parametrize("inner", [("train", "test"), ("day1", "day2"), ("part_1", "part_2")])
def test_subfolders_that_only_sort_a_class_raise_no_question(inner):
    in_folders([f"{pet}/{name}" for pet in PETS[:2] for name in inner])
    assert labels() == sorted(PETS[:4])


def test_class_folders_inside_storage_folders():
    in_folders([f"part_{n}/{pet}" for n in (1, 2) for pet in PETS[:2]])
    with pytest.raises(UserError, match=r"\(cat, dog\) as classes, add data.class_level=inner"):
        listing()
    assert labels(class_level="inner") == PETS[:4]


def test_a_copy_of_the_data_inside_itself_is_no_class():
    in_folders(["cat", "dog", "pets/cat", "pets/dog"])
    assert labels() == PETS[:2] and listing().notes[0].endswith("once more: pets")


@pytest.mark.parametrize("folders", [PETS[:2], ["train/cat", "train/dog"]])
def test_class_folders_a_few_levels_down(folders):
    touch("README.txt", *(f"pets/v2/{folder}/p.jpg" for folder in folders))
    assert labels() == PETS[:2]


def test_the_folders_of_a_camera_are_no_classes():
    in_folders(["DCIM/100APPLE", "DCIM/101APPLE"])
    with pytest.raises(UserError, match="only to store files"):
        listing()


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
@pytest.mark.parametrize(
    ("heading", "trained", "held_out", "split"),
    [
        ("Usage", "Training", "PublicTest", "test"),
        ("data set", "train", "valid", "val"),
        ("is_valid", False, True, "val"),
        ("is_train", 1, 0, "test"),
    ],
)
def test_other_columns_of_splits(name, heading, trained, held_out, split):
    table(name, label=PETS, **{heading: [trained] * 4 + [held_out] * 2})
    assert [each or "train" for each in column("split")] == ["train"] * 4 + [split] * 2


def test_columns_that_only_look_like_splits():
    table(label=["train", "test"] * 3, is_valid=[1, 1, 1, 1, 1, 0])
    assert column("split") == [None] * 6


@pytest.mark.parametrize("first", ["label", "label_1"])
def test_tags_in_numbered_columns(first):
    table(**{first: ["cat", "dog", "owl"]}, label2=["dog", "", "cat"], label3=["", "", "dog"])
    assert labels() == [["cat", "dog"], ["dog"], ["owl", "cat", "dog"]]
    assert labels(label_column=first) == ["cat", "dog", "owl"]
    assert labels(label_column=[first, "label3"]) == [["cat"], ["dog"], ["owl", "dog"]]


@pytest.mark.parametrize("second", [["cat"] * 6, ["tabby", "pug"] * 3])
def test_a_second_opinion_or_a_finer_class_is_no_tag(second):
    table(label=PETS, label2=second)
    assert labels() == PETS


def test_placeholders_are_no_test_split():
    names = photos(12)
    write("train.csv", {"image": names[:6], "label": [0, 1] * 3})
    write("test.csv", {"image": names[6:], "label": [0] * 6})
    assert column("split") == ["train"] * 6 and "placeholder" in listing().notes[0]
    assert column("split", labels="classes").count("test") == 6


def studio_task(name, pet):
    result = [{"type": "choices", "value": {"choices": [pet]}}]
    return {"data": {"image": f"/data/upload/1/{name}"}, "annotations": [{"result": result}]}


@pytest.mark.parametrize(
    ("name", "spell"),
    [
        ("labels.txt", lambda rows: "".join(f"{n} {pet}\n" for n, pet in rows)),
        ("a.txt", lambda rows: "file label\n" + "".join(f"{n}  {pet}\n" for n, pet in rows)),
        ("labels.txt", lambda rows: "".join(f"{n}\t{pet}\n" for n, pet in rows)),
        ("labels.json", lambda rows: json.dumps(dict(rows))),
        ("labels.json", lambda rows: json.dumps({p: [n for n, q in rows if q == p] for p in PETS})),
        ("a.json", lambda rows: json.dumps({n: {"class": pet} for n, pet in rows})),
        ("a.json", lambda rows: json.dumps([{"file": n, "label": pet} for n, pet in rows])),
        ("a.json", lambda rows: json.dumps([studio_task(*row) for row in rows])),
    ],
)
def test_labels_in_text_or_json_win_over_folders(name, spell):
    _, names = in_folders(sorted(["Leeds", "York"] * 3))
    Path("set", name).write_text(spell(list(zip(names, PETS, strict=True))))
    assert [label for _, label in sorted(zip(listing().images(), labels(), strict=True))] == PETS


def test_numbers_in_a_text_file_are_a_column_each():
    a, b = photos(2)
    Path("set/labels.txt").write_text(f"image cat dog\n{a} 1 0\n{b} 0 1\n")
    assert labels() == PETS[:2]


def test_text_and_json_that_only_repeat_class_folders():
    paths, _ = in_folders(PETS)
    Path("set/labels.txt").write_text("".join(f"{p} {n % 2}\n" for n, p in enumerate(paths)))
    Path("set/splits.txt").write_text(
        "".join(f"{p} {'test' if '5' in p else 'train'}\n" for p in paths)
    )
    Path("set/labels.json").write_text(json.dumps({"0": "cat", "1": "dog"}))
    assert labels() == sorted(PETS)


def test_numbers_that_lost_their_zeros():
    touch(*(f"{'ab'[n // 3]}/{n * 4:02}.jpg" for n in range(6)))
    write("a.csv", {"id": range(0, 24, 4), "label": PETS})
    assert labels() == PETS and all(map(Path.exists, map(Path, listing().images())))


@pytest.mark.parametrize(
    ("name", "cells", "asks"),
    [
        ("labels.xlsx", [], True),
        ("study.xlsx", ["p0.jpg", "p1.jpg"], True),
        ("study.xlsx", ["p0.jpg", "cat", "p1.jpg", "dog"], False),
        ("costs.xlsx", ["p0.jpg"], False),
    ],
)
def test_a_workbook_beside_class_folders(name, cells, asks):
    in_folders(PETS)
    with zipfile.ZipFile(Path("set", name), "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/sharedStrings.xml", "".join(f"<t>{cell}</t>" for cell in cells))
    if asks:
        with pytest.raises(UserError, match=rf"{name} seems to have the labels.*format=folders"):
            listing()
    assert labels(format="folders" if asks else "auto") == sorted(PETS)


def test_folders_never_stand_in_for_damaged_labels():
    in_folders(["Leeds", "York"])
    Path("set/labels.json").write_text('{"p0.jpg": "cat", "p1.jpg": "dog",}')
    with pytest.raises(UserError, match=r"labels\.json:1: not valid JSON.*format=folders"):
        listing()


def test_the_cause_is_named_when_a_list_cannot_be_used():
    write("train.csv", {"id": ["a.jpg", "b.jpg"], "label": PETS[:2]})
    touch("train.zip")
    with pytest.raises(UserError, match=r"If they are in train\.zip, unpack"):
        listing()
    write("train.csv", {"id": ["a", "b"], "label": PETS[:2]})
    touch("train/a_red.png", "train/a_blue.png")
    with pytest.raises(UserError, match="'a', which is not one image but several files"):
        listing()
    Path("set/labels.txt").write_text("a_red.png\tcat\n", encoding="utf-16")
    with pytest.raises(UserError, match=r"labels\.txt:1: not UTF-8"):
        listing()


def test_dicom_files_need_no_suffix():
    names = ["a/IM0001", "b/1.2.840.7"]
    touch(*names, "a/DICOMDIR", "b/LICENSE")
    for name in [*names, "a/DICOMDIR"]:
        Path("set", name).write_bytes(bytes(128) + b"DICM")
    assert column("name") == names
