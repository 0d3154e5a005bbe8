"""Drivers that take a stored search from one another. They follow a script, and need no Ray."""

import gzip
import json
import os
import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path

import pytest
from support import own_spec
from support.commands import wait_for
from support.replay import opening

import tunekit
from tunekit.data.storage import Storage, StorageError
from tunekit.driver.specs import read_spec
from tunekit.ledger import log
from tunekit.ledger.events import EpochFinished, JobStarted, TrialProposed, WinnerDelivered
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.ledger import Ledger
from tunekit.ledger.storage import folders, lease, replica
from tunekit.ledger.storage.folders import StoredFolder, folder_at

EFFORT = int(os.environ.get("TUNEKIT_TEST_EFFORT", "1"))
OPENED = opening(read_spec(own_spec("Curve", epochs=99)))
WRITES = "put", "delete", "copy"


@pytest.fixture(autouse=True)
def without_waiting(monkeypatch):
    """A lease counts as silent at once, and a round is sent when the script says so."""
    monkeypatch.setattr(lease, "_SILENT_SECONDS", 0)
    monkeypatch.setattr(lease, "_RENEW_SECONDS", 3600)
    monkeypatch.setattr(replica, "_ROUND_SECONDS", 3600)
    monkeypatch.setattr(folders, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(log, "_SEGMENT_BYTES", 1200)
    monkeypatch.setattr("os.fsync", lambda _: None)


def machine(name, store="store"):
    """Each reaches the store under a URI of its own, by which its requests are known."""
    Path(store).mkdir(exist_ok=True)
    Path(name).mkdir(exist_ok=True)
    with suppress(FileExistsError):
        Path(name, "store").symlink_to(Path(store).resolve())
    return StoredFolder(Path(name, "copy").absolute(), Storage(f"file://{Path.cwd()}/{name}/store"))


class Script:
    """It trains one trial. All that it writes says who wrote it, and in which epoch."""

    def __init__(self, folder, ledger, who):
        self.folder, self.ledger, self.who = folder, ledger, who
        if not ledger.state.trials:
            ledger.record(TrialProposed(trial=0, point={}, params={}))

    def train(self, back=0, send=True):
        folder, start = self.folder, self.ledger.state.trials[0].epochs - back
        mark, work = f"{self.who} {start + 1}", folder.trial(0) / "work"
        Path(f"{self.who}.pt").write_text(mark)
        name = folder.name_of(folder.checkpoint(0, start + 1))
        folder.checkpoint_store().put(Path(f"{self.who}.pt").absolute(), name)
        self.ledger.record(JobStarted(trial=0, start=start, stop=99))
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir(parents=True)
        for file in (folder.output(0), work / ".state", work / mark, folder.spec):
            file.write_text(mark)
        found = {"metrics": {"score": start}, "seconds": 1, "checkpoint_bytes": 1, "node": self.who}
        self.ledger.record(EpochFinished(trial=0, epoch=start + 1, **found))
        folder.drop_checkpoints(0, start + 1, best=None, resumable=1)
        if send:
            self.folder._replica.send()

    def export(self):
        epoch = self.ledger.state.trials[0].epochs
        shutil.rmtree(self.folder.winner, ignore_errors=True)
        self.folder.winner.mkdir()
        for name in ("weights", "config", f"only {self.who} {epoch}"):
            (self.folder.winner / name).write_text(f"{self.who} {epoch}")
        self.ledger.record(WinnerDelivered(trial=0, epoch=epoch))
        self.folder._replica.send()


@contextmanager
def driving(folder, who):
    with folder.held(), closing(Ledger(folder, folder.read_state(), OPENED, 0)) as ledger:
        yield Script(folder, ledger, who)


def drive(folder, who):
    with driving(folder, who) as script:
        script.train()
        script.export()
        script.train()
        script.train(back=1)
        script.export()


def contents(folder):
    files = (file for file in Path(folder).rglob("*") if file.is_file())
    return {str(file.relative_to(folder)): file.read_text() for file in files}


def seen(folder):
    """Return who trained each epoch, having checked that the files are those of the last one."""
    if not (state := folder.read_state()) or not (state.trials and state.trials[0].history):
        return []
    last = state.trials[0].history[-1]
    mark, work = f"{last.node} {last.epoch}", folder.trial(0) / "work"
    address = str(folder.address(folder.checkpoint(0, last.epoch)))
    assert Path(address.removeprefix("file://")).read_text() == mark
    assert {file.name for file in folder.files(work)} == {".state", mark}
    for file in (folder.output(0), work / ".state", folder.spec):
        assert folder.read(file) == mark.encode()
    if folder.has(folder.winner):
        export = contents(folder.fetch_winner())
        mark = export["weights"]
        assert export == dict.fromkeys(["weights", "config", f"only {mark}"], mark)
    return [epoch.node for epoch in state.trials[0].history]


def assert_plain_copies_agree():
    folder = machine("reader")
    history = folder.read_state().trials[0].history
    assert SearchFolder(Path("store")).read_state().trials[0].history == history
    assert contents("store/winner") == contents(folder.fetch_winner())
    assert Path("store/trials/0000/output.log").read_bytes() == folder.read(folder.output(0))
    assert Path("store/spec.yaml").read_bytes() == folder.read(folder.spec)


class Network:
    """It holds back the writes of the machine called `old`, from the one numbered `cut` on."""

    def __init__(self, monkeypatch, cut=None):
        self.cut, self.numbers, self.requests, self.is_dead = cut, count(1), [], False
        self.is_cut, self.is_back = threading.Event(), threading.Event()
        for name in WRITES:
            monkeypatch.setattr(Storage, name, self._through(getattr(Storage, name)))

    def _through(self, write):
        def request(storage, *arguments, **options):
            if "/old/" in storage.uri:
                if isinstance(arguments[0], Path):  # What is on the wire no longer changes.
                    sent = Path(shutil.copy(arguments[0], f"wire-{os.urandom(8).hex()}"))
                    arguments = sent.absolute(), *arguments[1:]
                self.requests.append(lambda: write(storage, *arguments, **options))
                if self.cut and next(self.numbers) >= self.cut:
                    self.is_cut.set()
                    assert self.is_back.wait(60)
                    if self.is_dead:
                        raise StorageError("there is no network")
            return write(storage, *arguments, **options)

        return request


def cuts(monkeypatch, action, how_many):
    """Yield a new folder and network for each of a seeded choice among the writes of `action`."""
    home = Path.cwd()
    with monkeypatch.context() as patch:
        network = Network(patch)
        action()
    numbers = range(1, len(network.requests) + 1)
    for cut in random.Random(0).sample(numbers, min(len(numbers), how_many * EFFORT)):
        (home / str(cut)).mkdir()
        with monkeypatch.context() as patch, ThreadPoolExecutor(1) as thread:
            patch.chdir(home / str(cut))
            network = Network(patch, cut)
            running = thread.submit(action)
            try:
                assert network.is_cut.wait(60)
                yield network, running
            finally:
                network.is_back.set()


def wake(network, running):
    network.is_back.set()
    error = running.exception(60)
    assert error is None or any(words in str(error) for words in ("has taken", "is running"))
    return error


def test_a_driver_that_wakes_at_any_write_harms_nothing(monkeypatch):
    errors = []
    for network, running in cuts(monkeypatch, lambda: drive(machine("old"), "old"), 12):
        with driving(machine("new"), "new") as script:
            adopted = seen(machine("reader"))
            if network.cut % 2:  # The new driver still needs all that it has adopted.
                errors.append(wake(network, running))
                assert seen(machine("reader")) == adopted
            script.train(back=len(adopted[:1]))
            script.train()
            script.export()
        errors.append(wake(network, running))
        assert seen(machine("reader")) == [*adopted[:-1], "new", "new"]
        assert_plain_copies_agree()
        assert not machine("reader").is_held()

        with driving(machine("old"), "again"):  # Its working copy is of a history that was left.
            pass
        assert seen(machine("reader")) == [*adopted[:-1], "new", "new"]
        assert len(list(Path("store").glob("trials/*/*.pt"))) == 1
        assert len(list(Path("store").glob("versions/manifests/*"))) == 1
    assert any("another driver has taken" in str(error) for error in errors)


@pytest.mark.parametrize("fresh", [False, True])
def test_requests_that_arrive_again_and_in_any_order_harm_nothing(monkeypatch, fresh):
    network = Network(monkeypatch)
    drive(machine("old"), "old")
    if fresh:
        aside = machine("new").move_aside()
        assert machine("new").read_state() is None
        assert seen(folder_at(aside)) == ["old", "old"]
    drive(machine("new"), "new")
    before = seen(machine("reader"))
    assert before == ["old", "old", "new", "new"][2 * fresh :]
    for request in random.Random(0).sample(network.requests, len(network.requests)):
        with suppress(StorageError):
            request()
        assert seen(machine("reader")) == before
    with driving(machine("new"), "new"):
        pass
    assert contents("store/winner") == contents(machine("reader").fetch_winner())


def test_a_late_fresh_start_leaves_the_next_driver_s_search_alone(monkeypatch):
    def start_afresh():
        drive(machine("first"), "first")
        machine("old").move_aside()

    for network, running in cuts(monkeypatch, start_afresh, 5):
        drive(machine("new"), "new")
        before = seen(machine("reader"))
        wake(network, running)
        assert seen(machine("reader")) == before
        assert_plain_copies_agree()
        if "first" not in before:
            [aside] = Path("old").glob("store.*")
            assert seen(folder_at(aside.absolute().as_uri())) == ["first", "first"]


def test_a_kill_at_any_write_leaves_one_export_and_the_same_machine_loses_nothing(monkeypatch):
    for network, running in cuts(monkeypatch, lambda: drive(machine("old"), "old"), 10):
        assert len(set(contents("store/winner").values())) <= 1
        seen(machine("reader"))
        network.is_dead = True
        network.is_back.set()
        assert "there is no network" in str(running.exception(60))
        network.cut, recorded = None, SearchFolder(Path("old/copy")).read_state()
        with driving(machine("old"), "again"):
            pass
        epochs = recorded.trials[0].epochs if recorded else 0
        assert seen(machine("reader")) == ["old"] * epochs
        if Path("old/copy/winner").exists():
            assert contents("store/winner") == contents("old/copy/winner")


def test_a_working_copy_is_not_replayed_once_another_driver_has_gone_on(monkeypatch):
    monkeypatch.setattr(log, "_SEGMENT_BYTES", 6000)  # The old copy's segments are all longer.
    with (
        pytest.raises(tunekit.TunekitError, match="has taken"),
        driving(machine("old"), "old") as old,
    ):
        old.train()
        for _ in range(60):
            old.train(send=False)
        with driving(machine("new"), "new") as new:
            new.train()
    with driving(machine("old"), "again"):
        pass
    assert seen(machine("reader")) == ["old", "new"]


def test_a_checkpoint_outlasts_a_round_until_its_epoch_is_reported():
    folder = machine("old")
    with driving(folder, "old") as script:
        script.train(send=False)
        script.train(send=False)
        script.ledger.record(JobStarted(trial=0, start=0, stop=99))
        Path("again.pt").write_text("again")
        folder.checkpoint_store().put(Path("again.pt").absolute(), "trials/0000/epoch-1.pt")
        folder._replica.send()
        folder.checkpoint_store().get("trials/0000/epoch-1.pt", Path("fetched.pt").absolute())
    assert Path("fetched.pt").read_text() == "again"


def test_a_driver_that_has_lost_its_lease_is_asked_to_stop_within_an_epoch(monkeypatch):
    monkeypatch.setattr(lease, "_RENEW_SECONDS", 0.02)
    old = machine("old")
    message = rf"has taken .* over \(process {os.getpid()}"
    with pytest.raises(tunekit.TunekitError, match=message), old.held():
        machine("reader").write(Path("reader/copy/.note").absolute(), b"hello")
        assert old.read(old.path / ".note") == b"hello" and old.read(old.stop_request) is None
        with machine("new").held():
            wait_for(lambda: old.read(old.stop_request) is not None, 30)


def test_a_living_holder_keeps_others_out_and_one_that_has_ended_does_not(monkeypatch):
    monkeypatch.setattr(lease, "_RENEW_SECONDS", 0.05)
    monkeypatch.setattr(lease, "_SILENT_SECONDS", 30)
    with machine("old").held():
        assert machine("new").is_held() and folder_at("store").is_held()
        with pytest.raises(tunekit.UserError, match="is running"), machine("new").held():
            pass
        with pytest.raises(tunekit.UserError, match="is running"):
            machine("new").move_aside()
    assert not machine("new").is_held()


def test_a_copy_on_a_disk_ignores_late_files_and_goes_back_over_the_original():
    drive(machine("old"), "old")
    Path("store/ledger/000009.jsonl").write_text("late\n")
    Path("store/winner/late").write_text("late")
    shutil.copytree("store", "disk")
    assert seen(folder_at("disk")) == ["old", "old"]
    with folder_at("disk").held():
        pass
    disk = folder_at("disk")
    assert type(disk) is SearchFolder
    assert disk.checkpoint(0, 2).read_text() == "old 2" and not Path("disk/winner/late").exists()
    assert (disk.trial(0) / "work/.state").read_text() == "old 2"
    with disk.held(), closing(Ledger(disk, disk.read_state(), OPENED, 0)) as ledger:
        ledger.record(TrialProposed(trial=1, point={}, params={}))

    Path("store/ledger/000009.jsonl").unlink()
    Path("store/winner/late").unlink()
    shutil.copytree("disk", "store", dirs_exist_ok=True)
    drive(machine("new"), "new")
    assert seen(machine("reader")) == ["old", "old", "new", "new"]
    assert len(machine("reader").read_state().trials) == 2
    assert len(list(Path("store").glob("trials/*/*.pt"))) == 1


def test_a_reader_follows_a_driver_that_deletes_what_it_was_about_to_read():
    reader = machine("reader")
    with driving(machine("old"), "old") as script:
        script.train()
        script.export()
        reader.read_state()
        script.train()
        script.export()
        assert contents(reader.fetch_winner())["weights"] == "old 2"


def test_drafts_are_not_sent_and_deleting_the_list_of_data_files_counts():
    folder = machine("old")
    with pytest.raises(KeyError), driving(folder, "old"):
        (folder.path / ".draft").mkdir()
        (folder.path / ".draft/half").write_text("half")
        folder.data_files.write_text("{}")
        raise KeyError
    Path("store/data-files.json").unlink()
    assert not any(f.read_bytes() == b"half" for f in Path("store").rglob("*") if f.is_file())
    with folder.held():
        assert not folder.data_files.exists()


@pytest.mark.parametrize("content", [b"junk", {"../outside": ["spec.yaml", [1, 1]]}])
def test_a_damaged_manifest_names_a_remedy_that_works(content):
    drive(machine("old"), "old")
    [file] = Path("store/versions/manifests").iterdir()
    is_junk = isinstance(content, bytes)
    file.write_bytes(content if is_junk else gzip.compress(json.dumps(content).encode()))
    with pytest.raises(tunekit.UserError, match="is damaged"):
        machine("reader").read_state()
    shutil.rmtree(file.parent)
    reader = machine("reader")
    assert reader.read_state().trials[0].epochs == 2 and reader.has_checkpoint(0, 2)
