"""Each trial has a folder of its own."""

import os
import time
from pathlib import Path

import pytest
from support import HABITS
from support.jobs import start_job

from tunekit.engine.shared_files import SharedFiles, SharedWrite
from tunekit.ledger.events import JobStarted, SearchOpened, TrialProposed
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.state import SearchState


@pytest.fixture
def project(tmp_path):
    (project := tmp_path / "a/b/project").mkdir(parents=True)
    return project


@pytest.fixture
def folder(project):
    (project / "runs/test").mkdir(parents=True)
    (project / "runs/test/.driver.lock").touch()
    return SearchFolder(project / "runs/test")


@pytest.fixture
def run(host, folder, project):
    def run(code, trial=0, trainer="script", searched=None, **options):
        job = {"trial": trial, "params": code if isinstance(code, dict) else {"code": code}}
        job["searched"] = searched or {"x": trial}
        reports = start_job(host, HABITS, trainer, folder, job, working_dir=project, **options)
        events = [event for report in reports for event in report]
        assert events[-1].error is None, folder.output(trial).read_text()
        return events

    return run


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)


def written(folder, trial=0):
    workspace = folder.workspace(trial)
    return {os.path.relpath(file, workspace.folder) for file in workspace.written()}


def test_relative_reads_work_and_leave_nothing_behind(run, project, folder):
    files = ["config.yaml", ".env", "lib/a/b.txt", "../data/x.csv", "../../up.txt", "../../../top"]
    write(project, dict.fromkeys([*files, *(f"photos/{n % 2}/{n}" for n in range(600))], "1"))
    code = f"score = sum(int(Path(name).read_text()) for name in {files})"
    code += "+ len(list(Path('photos').rglob('*/*'))); assert context.folder == Path.cwd()"
    assert run(code)[0].metrics == {"score": 606}
    assert [path.name for path in folder.workspace(0).root.rglob("*")] == ["_", "_", "cwd"]


def test_relative_writes_are_private_also_after_a_run_by_hand(run, project, folder):
    by_hand = ["best.pt", "checkpoints/last.pt", "runs/log.txt", "../outputs/model.pt"]
    write(project, dict.fromkeys([*by_hand, "checkpoints/old.pt"], "by hand"))
    names = [*by_hand, "checkpoints/new.pt", "../new.txt"]
    for trial in range(2):
        code = "assert Path('best.pt').read_text() == 'by hand'\n"
        code += f"for n in {names}: Path(n).write_text('{trial}')"
        events = run(code, trial)
        assert written(folder, trial) == set(names) and events[-1].files_bytes == len(names)
    assert {(project / name).read_text() for name in by_hand} == {"by hand"}
    assert not (project / "checkpoints/new.pt").exists()

    code = "last = Path('checkpoints/last.pt').read_text()\n"
    code += "score = last + Path('checkpoints/old.pt').read_text() == '0by hand'"
    assert run(code)[0].metrics == {"score": 1}
    folder.workspace(1).copy_to(winner := Path("winner"))
    copied = {str(file.relative_to(winner)) for file in winner.rglob("*.*")}
    assert copied == {name.removeprefix("../") for name in names}


def test_the_data_stays_shared_and_the_spec_with_secrets_stays_out(run, project, folder):
    write(project, {"sets/mine/a.txt": "1", "spec.yaml": "secret"})
    code = "Path('sets/mine/index').touch(); score = Path('spec.yaml').exists()"
    data = {"data": project / "sets/mine"}
    assert run(code, context=data, spec_file=project / "spec.yaml")[0].metrics == {"score": 0}
    assert (project / "sets/mine/index").exists() and not written(folder)


def test_what_a_dead_machine_left_of_the_overlay_is_not_taken_for_the_trial_s(run, project, folder):
    write(project, {"config.yaml": "old"})
    run(f"os.system('cp -a {folder.trial(0)} {folder.trial(1)}')")
    assert (folder.workspace(1).folder / "config.yaml").exists() and not written(folder, 1)
    write(project, {"config.yaml": "newer"})
    assert run("score = len(Path('config.yaml').read_text())", 1)[0].metrics == {"score": 5}


def test_large_folders_do_not_make_small_ones_or_new_output_shared(run, project, folder):
    logs = [f"logs/{n % 9}/{n}" for n in range(5100)]
    notes = [f"annotations/{n}" for n in range(499)]
    write(project, dict.fromkeys([*logs, *notes, "bin/model.pt", "logs/model.pt"], "by hand"))
    names = ["bin/model.pt", "logs/model.pt", "logs/new.txt"]
    run(f"for n in {names}: Path(n).write_text(Path('logs/0/0').read_text() + '!')")
    assert written(folder) == set(names) and (project / names[0]).read_text() == "by hand"


@pytest.mark.parametrize("place", ["data/raw", "../datasets", "MNIST/raw"])
def test_a_download_is_not_repeated_in_every_trial(run, folder, place):
    code = f"""
if not Path('{place}').exists():
    Path('{place}').mkdir(parents=True)
    if 'MNIST' in '{place}':
        from urllib.request import urlopen; urlopen(Path(__file__).as_uri())
    Path('{place}/images').write_bytes(bytes(200_000)); Path('{place}/labels').write_text('1')
    score = 1
assert Path('{place}/labels').read_text() == '1' and not Path('best.pt').exists()
Path('best.pt').write_bytes(os.urandom(200_000))
"""
    assert sum(run(code, trial)[0].metrics["score"] for trial in range(5)) == 2
    assert written(folder, 4) == {"best.pt"}


def test_files_that_depend_on_a_parameter_are_never_passed_on(run):
    code = """
Path('data').mkdir(exist_ok=True)
if not Path('data/images').exists():
    Path('data/images').write_bytes(bytes(200_000))
    score = 1
if not Path('data/done').exists():
    Path('data/features').write_bytes(bytes(200_000 + {0})); Path('data/done').touch()
assert Path('data/features').stat().st_size == 200_000 + {0}
"""
    jobs = [
        (code.format(size), n, "script", {"x": n, "size": size}) for n, size in enumerate("11234")
    ]
    assert [run(*job)[0].metrics["score"] for job in jobs] == [1, 1, 1, 0, 0]


def test_a_cache_that_two_trials_happen_to_fill_alike_is_not_passed_on(run, folder):
    code = "Path('cache').mkdir(); Path('cache/tokens').write_bytes(bytes(200_000))"
    for trial in range(3):
        run(code, trial)
        assert written(folder, trial) == {"cache/tokens"}


def test_what_every_trial_writes_alike_is_still_the_winner_s(run, folder):
    code = "Path('data').mkdir(exist_ok=True); Path('data/scaler').write_text('1')"
    for trial in range(3):
        run(code, trial)
        assert written(folder, trial) == {"data/scaler"}


def test_a_script_that_always_writes_its_data_anew_never_shares_the_file(run):
    code = "Path('data.bin').write_bytes(bytes(2**25)); score = Path('data.bin').is_symlink()"
    assert not any(run(code, trial)[0].metrics["score"] for trial in range(4))


def test_small_files_that_trials_write_alike_stay_private(run):
    for trial in range(3):
        run("Path('done').open('x').write('yes')", trial)


def shared_writes(events):
    return [event for event in events if isinstance(event, SharedWrite)]


def spoiled(writes):
    """The trials that these writes fail, in a search with two that are running."""
    spec = {"search": {"metric": "score", "mode": "max", "seed": 0}}
    state = SearchState(SearchOpened(format=3, search_id="", spec=spec, epochs=1, fingerprint=None))
    for trial in range(2):
        state.apply(TrialProposed(trial=trial, point={}, params={}))
        state.apply(JobStarted(trial=trial, start=0, stop=1))
    record = SharedFiles()
    return {trial.number for write in writes for trial in record.record_write(write, state)}


def test_a_write_through_a_link_is_noticed_at_once(run, project):
    for name in ("features.npy", "train.log"):
        with (project / name).open("wb") as file:
            file.truncate(2**25)
    harmless = "open('features.npy').close(); open('train.log', 'a').write('more')"
    assert not shared_writes(run(harmless, began=time.time() + 1))
    [write] = shared_writes(run("np.save('features.npy', 1)", began=time.time() + 1))
    assert write.file == str(project / "features.npy")
    assert spoiled([write]) == {0, 1}


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("a/b/project/best.pt", (1, 1), {0, 1}),
        ("best.pt", (1, 2), {0, 1}),
        ("pretrained.pt", (1, 1), set()),
        (".cache/best.pt", (1, 2), set()),
    ],
)
def test_one_file_at_an_absolute_path_is_noticed(run, tmp_path, name, values, expected):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    params = [{"x": x, "file": str(tmp_path / name)} for x in values]
    events = [e for n, each in enumerate(params) for e in run(each, n, "early_stopping")]
    assert spoiled(shared_writes(events)) == expected


def test_a_log_that_all_trials_add_to_is_no_fault(run, tmp_path):
    code = f"open('{tmp_path}/log', 'a').write('x'); score = len(open('{tmp_path}/log').read())"
    assert not shared_writes(run(code) + run(code, trial=1))
