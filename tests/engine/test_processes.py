"""Each job of a user's code has a clean process."""

import os
import signal
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from support import HABITS
from support.commands import survivors, wait_for
from support.jobs import start_job

from tunekit.engine.host_client import HostClient, ProcessLost
from tunekit.ledger.folder import SearchFolder


def results(host, folder, trainer, file=HABITS, job=None, **options):
    reports = start_job(host, file, trainer, folder, job or {}, **options)
    *epochs, ended = (event for report in reports for event in report)
    assert ended.error is None, folder.output(ended.trial).read_text()
    return [epoch.metrics for epoch in epochs]


def test_no_job_inherits_from_another(host, folder):
    for _ in range(2):
        assert not any(results(host, folder, "dirty")[0].values())


def test_a_spawned_job_inherits_nothing_either(folder, monkeypatch):
    monkeypatch.setenv("TUNEKIT_START_METHOD", "spawn")
    with closing(HostClient()) as host:
        test_no_job_inherits_from_another(host, folder)


@pytest.mark.usefixtures("fork_servers")
def test_a_reused_process_keeps_its_modules_but_not_its_folder(folder):
    with closing(HostClient()) as host:
        for trial in range(2):
            job = {
                "trial": trial,
                "params": {"code": "LAYERS.append(open('a', 'x')); score = len(LAYERS)"},
            }
            [found] = results(host, folder, "script", job=job, reuses_processes=True)
            assert found == {"score": 2 + trial}


def test_a_job_leaves_no_process_and_no_unwritten_file_and_memory_stays_flat(host, folder):
    found = [results(host, folder, "messy")[0] for _ in range(20)]
    left = [int(each["sleeper"]) for each in found if psutil.pid_exists(int(each["sleeper"]))]
    assert survivors(map(psutil.Process, left)) == []
    assert (folder.workspace(0).folder / "notes.txt").read_text() == "unflushed"
    assert found[-1]["host_bytes"] - found[2]["host_bytes"] < 2**21


AT_EXIT = """
import atexit, multiprocessing.util, threading
def after_the_main_thread():
    threading.main_thread().join()
    Path("thread").touch()
threading.Thread(target=after_the_main_thread).start()
atexit.register(Path("handler").touch)
multiprocessing.util.Finalize(None, Path("finalizer").touch, exitpriority=0)
"""


def test_a_job_ends_as_a_script_does(host, folder):
    results(host, folder, "script", job={"params": {"code": AT_EXIT}})
    written = {file.name for file in folder.workspace(0).written()}
    assert written == {"thread", "handler", "finalizer"}


def test_persistent_loader_workers_draw_the_same_after_a_pause(host, folder):
    whole = results(host, folder, "Loading")
    results(host, folder, "Loading", job={"stop": 1})
    assert results(host, folder, "Loading", job={"start": 1}) == whole[1:]
    assert len({each["score"] for each in whole}) == 3


def test_numpy_values_that_appear_late_are_saved_and_come_back(host, folder):
    results(host, folder, "Remembering", job={"stop": 2})
    assert results(host, folder, "Remembering", job={"start": 2}) == [{"score": 3, "kept": 4.5}]


AT_IMPORT = """
import concurrent.futures, torch
torch.set_num_threads(2)
torch.ones(10**6).exp()
POOL = concurrent.futures.ThreadPoolExecutor(1)
POOL.submit(int).result()
LINES = open(__file__)

def objective(params):
    torch.ones(10**6).exp()
    return POOL.submit(len, LINES.readlines()).result(60)
"""


def test_a_module_that_cannot_be_forked_is_imported_by_each_job(folder):
    (file := Path("threaded.py").resolve()).write_text(AT_IMPORT)
    with closing(HostClient()) as host:
        found = [results(host, folder, "objective", file, threads=2) for _ in range(2)]
    assert found == [[{"score": len(AT_IMPORT.splitlines())}]] * 2


def test_what_one_job_had_to_import_is_ready_for_the_next(host, folder):
    job = {"params": {"code": "score = 'sched' in sys.modules; import sched"}}
    assert [results(host, folder, "script", job=job)[0]["score"] for _ in range(2)] == [0, 1]


@pytest.mark.usefixtures("fork_servers")
def test_output_is_redacted_before_it_is_written_and_a_job_dies_with_its_host(folder, monkeypatch):
    monkeypatch.setenv("DB_PASS", "open sesame")
    code = "os.system('echo $DB_PASS'); context.report(os.getpid()); time.sleep(600)"
    with closing(HostClient()) as host:
        reports = start_job(host, HABITS, "script", folder, {"params": {"code": code}})
        job = psutil.Process(int(next(reports)[0].metrics["score"]))
        wait_for(folder.output(0).exists)
        os.kill(job.ppid(), signal.SIGKILL)
        with pytest.raises(ProcessLost):
            next(reports)
    assert folder.output(0).read_text() == "***********\n" and survivors([job]) == []


@pytest.mark.parametrize("fresh", [False, True])
@pytest.mark.usefixtures("fork_servers")
def test_the_next_driver_waits_until_a_late_host_has_left_the_folder(folder, fresh):
    for number in range(400):
        Path(f"{number}.txt").touch()
    code = "context.report(0); time.sleep(600)"
    with closing(HostClient()) as host:
        reports = start_job(host, HABITS, "script", folder, {"params": {"code": code}})
        next(reports)
        assert (folder.workspace(0).folder / "0.txt").exists()
        host._connection.close()  # As when Ray kills its actor.
        folder = SearchFolder(folder.move_aside()) if fresh else folder
        with folder.held():
            assert list(folder.workspace(0).folder.iterdir()) == []
