"""A `file://` URI takes the way of any storage, with no server."""

import shutil
import zipfile
from pathlib import Path

import pytest
from support import ROOT, own_spec
from support.images import class_folders
from support.trainers import true_score

import tunekit
from tunekit.data.storage import Stamp, Storage, local_copy
from tunekit.ledger import log
from tunekit.ledger.storage import folders, lease
from tunekit.ledger.storage.folders import StoredFolder


def test_a_stored_search_goes_on_without_its_working_copy(tmp_path, monkeypatch):
    monkeypatch.setattr(log, "_SEGMENT_BYTES", 2000)
    monkeypatch.setenv("TUNEKIT_STORAGE", (tmp_path / "store").as_uri())
    spec = own_spec("Tested", trials=6, epochs=9)
    first = tunekit.search(spec)
    assert first.folder == (tmp_path / "store/test").as_uri() and not Path("runs").exists()
    assert len(log.segments(Path("store/test/ledger"))) > 2
    assert len(list(Path("store/test").rglob("*.pt"))) == 6
    shutil.rmtree(".cache")
    assert tunekit.show(first.folder) == first
    assert tunekit.show("store/test").trials == first.trials
    second = tunekit.search(spec, ["search.trials=18"])
    assert all(t.value == true_score(t.params["x"], t.epochs) for t in second.trials)
    for trial in second.trials:
        lines = Path(f"store/test/trials/{trial.number:04}/output.log").read_text().splitlines()
        assert len(lines) == trial.epochs
    assert Path("store/test/winner/x.txt").read_text() == str(second.best.params["x"])
    assert len(tunekit.train(spec, out=first.folder, fresh=True).trials) == 1
    assert [len(tunekit.show(old).trials) for old in Path("store").glob("test.*")] == [18]


def test_a_driver_that_was_taken_for_dead_stops_and_the_search_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "_SILENT_SECONDS", 0)
    uri, spec = (tmp_path / "store").as_uri(), own_spec("Curve", {"sleep": 0.1}, trials=999)
    other, adopted = StoredFolder(tmp_path / "elsewhere", Storage(uri)), []

    def usurp(state, event):
        if not adopted and (stored_state := other.read_state()) and stored_state.scored(1):
            with other.held():
                adopted.append(other.read_state())

    with pytest.raises(tunekit.TunekitError, match="another driver has taken"):
        tunekit.search(spec, out=uri, watch=usurp)
    assert other.read_state().latest == adopted[0].latest
    trials = len(adopted[0].trials) + 1
    result = tunekit.search(spec, {"search.trials": trials}, out=uri)
    assert [t.value for t in result.trials] == [
        true_score(t.params["x"], t.epochs) for t in result.trials
    ]


@pytest.mark.parametrize(("release", "on_a_disk_too"), [("format-1", False), ("format-2", True)])
def test_a_released_search_goes_on_in_storage(tmp_path, release, on_a_disk_too):
    shutil.copytree(ROOT / "tests/stored" / release / "search", "store")
    shutil.copy(ROOT / "tests/stored/trainer.py", ".")
    shutil.copy("store/spec.yaml", ".")
    uri = (tmp_path / "store").as_uri()
    assert tunekit.show(uri).trials == tunekit.show("store").trials

    def extend(out, trials):
        keys = ["task=trainer.py:Trainer", f"search.trials={trials}", "search.confirm=false"]
        result = tunekit.search("spec.yaml", keys, out=out)
        scored = [trial for trial in result.trials if trial.state != "failed"]
        assert len(result.trials) == trials
        assert all(trial.value == trial.params["x"] * trial.epochs for trial in scored)
        assert zipfile.is_zipfile(str(result.best.checkpoint).removeprefix("file://"))
        return result

    first = extend(uri, 7)
    shutil.copytree("store", "disk")
    assert tunekit.show("disk").trials == first.trials
    if on_a_disk_too:
        best = extend("disk", 8).best
        assert best.checkpoint == tmp_path / f"disk/trials/{best.number:04}/epoch-{best.epoch}.pt"
        shutil.copytree("disk", "store", dirs_exist_ok=True)
        assert len(tunekit.show(uri).trials) == 8


def test_storage_that_fails_stops_the_search_and_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "PATIENCE_SECONDS", 1)
    recorded = []

    def break_storage(state, event):
        recorded.append(event)
        if len(state.trials) == 4 and Path("place").is_dir():
            Path("place").rename("away")
            Path("place").touch()

    uri, spec = (tmp_path / "place/store").as_uri(), own_spec("Curve", trials=12)
    with pytest.raises(tunekit.TunekitError, match=r"Not a directory|File exists"):
        tunekit.search(spec, out=uri, watch=break_storage)
    Path("place").unlink()
    Path("away").rename("place")
    result = tunekit.search(spec, out=uri)
    assert len(result.trials) == 12 and "failed" not in result.counts()
    kept = list(log.LedgerReader(Path("place/store/ledger")).read())
    assert [e.time for e in kept[: len(recorded)]] == [e.time for e in recorded]


def test_storage_that_holds_other_files_or_is_unknown_is_refused(tmp_path):
    Path("thesis").mkdir()
    Path("thesis/draft.txt").touch()
    with pytest.raises(tunekit.UserError, match="holds other files"):
        tunekit.search(own_spec("plain"), out=(tmp_path / "thesis").as_uri(), fresh=True)
    with pytest.raises(tunekit.UserError, match="nowhere://host/x: Unrecognized") as refusal:
        tunekit.search(own_spec("plain"), out="nowhere://me:sesame@host/x")
    assert "sesame" not in str(refusal.value)


def test_a_copy_of_stored_data_follows_it(tmp_path):
    source = Storage(class_folders(tmp_path / "photos", count=2).as_uri())
    copy = local_copy(source, tmp_path / "cache", with_neighbours=True)
    gone, changed, kept, *_ = (file.relative_to(copy) for file in sorted(copy.glob("*/*")))
    inode = (copy / kept).stat().st_ino
    Path("photos", gone).unlink()
    Path("photos", changed).write_text("new")
    assert local_copy(source, tmp_path / "cache", with_neighbours=True) == copy
    assert not (copy / gone).exists() and (copy / changed).read_text() == "new"
    assert (copy / kept).stat().st_ino == inode and Stamp.of(copy / kept) == Stamp.of(
        "photos" / kept
    )
    Path("photos/labels.csv").touch()
    for with_neighbours, entries in [(True, 4), (False, 1)]:
        file = local_copy(source / "labels.csv", tmp_path / "cache", with_neighbours)
        assert file.is_file() and len(list(file.parent.iterdir())) == entries
    with pytest.raises(tunekit.UserError, match="there is no file"):
        local_copy(source / "else", tmp_path / "cache", with_neighbours=True)


def test_stored_checkpoints_keep_to_their_budget(tmp_path):
    spec = own_spec("Heavy", trials=9, epochs=9, disk="2.5MB", concurrency=1, sampler="random")
    result = tunekit.search(spec, out=f"file://{tmp_path}/my store")
    sizes = [file.stat().st_size for file in Path("my store/trials").rglob("*.pt")]
    assert sum(sizes) <= 2.5e6 < len(result.trials) * min(sizes)
    assert result.best.test["score"] == result.best.value
