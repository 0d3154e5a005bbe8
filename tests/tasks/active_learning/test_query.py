import csv
import json
import shutil
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from support.building import ROUNDS
from support.images import COLOURS, partly_labelled, picture

import tunekit

SPEC = {"task": "active_learning", "space": ROUNDS | {"min_batches": 8, "batch_size": 8}}


@pytest.fixture
def photos():
    return partly_labelled(Path("photos"))


def query(data="photos", n=4, *overrides):
    return tunekit.query(SPEC, overrides, data=data, n=n)


def truth(name):
    return Path(name).name.partition("-")[0]


def read(file):
    return list(csv.DictReader(file.read_text(encoding="utf-8-sig").splitlines()))


def write(file, rows, **dialect):
    with Path(file).open("w", newline="", encoding="utf-8") as stream:
        writer = csv.DictWriter(stream, rows[0], **dialect)
        writer.writeheader()
        writer.writerows(rows)


def by_moving(batch):
    for number, item in enumerate(batch.items):
        item.file.rename(Path("photos", truth(item.name), f"{batch.labelled + number}.png"))


def by_copying(batch):
    for item in batch.items:
        shutil.copy(item.file, Path("photos", truth(item.name)))


def in_the_list(batch):
    rows = [row | {"label": f" {truth(row['path'])}"} for row in read(batch.csv)]
    write(batch.csv, rows[::-1], delimiter=";")


def in_label_studio(batch):
    tasks = json.loads(batch.label_studio.read_text())
    for task in tasks:
        value = {"choices": [truth(task["data"]["path"])]}
        task["annotations"] = [{"result": [{"type": "choices", "value": value}]}]
    batch.csv.with_name("project-1.json").write_text(json.dumps(tasks))


def in_label_studio_s_short_form(batch):
    tasks = [task["data"] for task in json.loads(batch.label_studio.read_text())]
    labelled = [task | {"label": truth(task["path"])} for task in tasks]
    batch.csv.with_name("project-1.json").write_text(json.dumps(labelled))


@pytest.mark.parametrize(
    "label", [by_moving, by_copying, in_the_list, in_label_studio, in_label_studio_s_short_form]
)
def test_labels_that_are_filled_in_are_trained_on_and_nothing_is_repeated(photos, label):
    asked = []
    for labelled in (9, 14, 19):
        batch = query(n=5)
        assert (batch.labelled, batch.classes) == (labelled, list(COLOURS))
        asked += [item.name for item in batch.items]
        assert batch.unlabelled == 12 - len(asked)
        label(batch)
    assert len(set(asked)) == len(asked) == 12
    with pytest.raises(tunekit.UserError, match="no image left"):
        query()


def test_what_got_no_label_is_not_asked_for_again_even_if_renamed(photos, caplog):
    first = query(n=8)
    first.items[0].file.rename(photos / "unlabelled" / "renamed.png")
    second = query(n=8)
    assert second.labelled == 9 and len(second.items) == 4
    assert not {item.name for item in second.items} & {item.name for item in first.items}
    assert "no label yet, and that are left out (8)" in caplog.text


def test_an_edited_image_keeps_its_label_and_a_lost_one_is_named(photos, caplog):
    in_the_list(first := query(n=8))
    edited, lost = first.items[:2]
    Image.open(edited.file).rotate(180).save(edited.file)
    lost.file.unlink()
    second = query(n=8)
    assert (second.labelled, len(second.items)) == (16, 4)
    assert f"keep their label (1): {edited.name}" in caplog.text
    assert f"no longer has (1): {lost.name}" in caplog.text


def test_a_spreadsheet_s_numbers_find_their_classes_and_a_new_class_is_named(photos, caplog):
    for number, label in enumerate(COLOURS):
        (photos / label).rename(photos / f"0{number}")
    rows = read((batch := query()).csv)
    write(batch.csv, [row | {"label": label} for row, label in zip(rows, "012?", strict=True)])
    assert query().classes == ["00", "01", "02", "?"]
    assert "Only the batches have these classes: '?' (1)" in caplog.text


def test_one_export_labels_several_batches_and_a_typed_class_outranks_a_choice(photos):
    batches = query(), query()
    tasks = [task for batch in batches for task in json.loads(batch.label_studio.read_text())]
    result = [{"value": {"choices": ["red"]}}, {"value": {"text": ["violet"]}}]
    export = [task | {"annotations": [{"result": result}]} for task in tasks]
    batches[1].csv.with_name("project.json").write_text(json.dumps(export))
    third = query()
    assert third.labelled == 17 and "violet" in third.classes


def test_a_workbook_is_not_passed_over(photos):
    query().csv.with_suffix(".xlsx").touch()
    with pytest.raises(tunekit.UserError, match="save it there as CSV"):
        query()


def test_a_csv_with_empty_labels_is_read_and_filled_in(photos):
    files = sorted(photos.glob("*/*.png"))
    rows = [{"path": f, "label": f.parent.name.replace("unlabelled", "")} for f in files]
    write("all.csv", rows)
    first = query("all.csv")
    asked = {Path(item.name) for item in first.items}
    assert {file.parent.name for file in asked} == {"unlabelled"}
    write("all.csv", [r | {"label": truth(r["path"])} if r["path"] in asked else r for r in rows])
    second = query("all.csv", 20)
    assert (second.labelled, len(second.items)) == (13, 8)


def test_a_batch_is_ranked_drawn_and_ready_for_label_studio(photos):
    batch = query(n=12)
    rows, tasks = read(batch.csv), json.loads(batch.label_studio.read_text())
    scores = [float(row["score"]) for row in rows]
    assert scores == sorted(scores, reverse=True) and scores[0] > scores[-1]
    assert [row["prediction"] for row in rows] == [truth(row["path"]) for row in rows]
    for row, task in zip(rows, tasks, strict=True):
        served = unquote(task["data"]["image"].removeprefix("/data/local-files/?d="))
        assert (batch.document_root / served).samefile(photos / row["path"])
    choices = ElementTree.parse(batch.label_studio_config).findall("Choices/Choice")
    assert [choice.get("value") for choice in choices] == list(COLOURS)
    assert len(Image.open(batch.sheet).getcolors(2**24)) > 100


def test_names_that_look_like_formulas_stay_text_and_are_read_back():
    labels = {"=1+1.png": "", "@sum & #2.png": "", "-a.png": "", "a.png": "=x", "b.png": "+<y>"}
    for number, name in enumerate(labels):
        picture("red", number).save(name)
    write("all.csv", [{"path": name, "label": label} for name, label in labels.items()])
    rows = read((batch := query("all.csv", 2)).csv)
    assert not any(cell.startswith(tuple("=+-@")) for row in rows for cell in row.values())
    assert all(Path(row["path"]).exists() for row in rows)
    write(batch.csv, [row | {"label": row["prediction"]} for row in rows])
    second = query("all.csv")
    assert (second.labelled, second.classes) == (4, ["+<y>", "=x"])


def test_only_the_labelled_images_and_a_sample_reach_the_model(photos, caplog):
    caplog.set_level("INFO")
    shutil.copy(next((photos / "red").iterdir()), photos / "blue" / "copy.png")
    batch = query("photos", 2, "space.pool_size=5")
    assert "Running the model on 15 images" in caplog.text and batch.unlabelled == 10
    assert "Equal images have different labels" in caplog.text


def test_without_any_label_it_asks_for_typical_images(photos):
    (photos / "unlabelled").rename("loose")
    shutil.rmtree(photos)
    Path("loose").rename(photos)
    batch = query(n=3)
    assert batch.heuristic == "typicality" and batch.items[0].prediction is None
    assert sorted(truth(item.name) for item in batch.items) == list(COLOURS)
    in_the_list(batch)
    assert query().heuristic == "margin"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("more.csv", "path,label\nelse.png,red", "which no batch asked for"),
        ("more.csv", "path,label\n{path},violet", "two labels"),
        ("labels.csv", "file,kind\n{path},red", "should have the columns path and label"),
        ("export.json", "[\n{{", "export.json:2: not valid JSON"),
        ("export.json", "[1]", "not Label Studio's export"),
        ("more.csv", 'path,new_class\n{path},"[""a"", ""b""]"', "two labels, '.*' and, in .*, 'a'"),
        ("asked.json", "", "missing or damaged"),
    ],
)
def test_a_batch_that_cannot_be_read_stops_the_next(photos, name, content, message):
    in_the_list(batch := query())
    batch.csv.with_name(name).write_text(content.format(path=batch.items[0].name))
    with pytest.raises(tunekit.UserError, match=message):
        query()
    assert [folder.name for folder in Path("queries/photos").glob("b*")] == ["batch-001"]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("classification", {"data": "photos"}, "not of classification"),
        ("active_learning", {}, "give them with --data"),
        ("active_learning", {"data": "photos", "n": 0}, "from 1 to 2,000"),
        ("active_learning", {"data": "photos", "out": "photos/q"}, "read as part of the data"),
    ],
)
def test_a_wrong_request_is_refused(photos, source, options, message):
    with pytest.raises(tunekit.UserError, match=message):
        tunekit.query(source, **options)


@pytest.mark.parametrize("no_label", [None, -1])
def test_images_in_parquet_are_written_out_and_their_labels_count_in_the_next_round(
    photos, no_label
):
    files, names = sorted(photos.rglob("*.png")), list(COLOURS)
    labels = [names.index(f.parent.name) if f.parent.name in names else no_label for f in files]
    images = [{"bytes": file.read_bytes(), "path": None} for file in files]
    features = {"info": {"features": {"label": {"names": names, "_type": "ClassLabel"}}}}
    table = pa.table(
        {"image": images, "label": labels}, metadata={"huggingface": json.dumps(features)}
    )
    Path("pool").mkdir()
    pq.write_table(table, "pool/images.parquet")
    originals = {file.read_bytes(): file for file in files}

    first = query("pool")
    asked = [originals[item.file.read_bytes()] for item in first.items]
    assert all(file.parent.name not in names for file in asked)
    rows = zip(read(first.csv), asked, strict=True)
    write(first.csv, [row | {"label": truth(file)} for row, file in rows])
    second = query("pool")
    assert second.labelled == first.labelled + 4
    assert not set(asked) & {originals[item.file.read_bytes()] for item in second.items}
