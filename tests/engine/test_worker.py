from pathlib import Path

import pytest
from support import TRAINERS
from support.jobs import start_job
from support.trainers import true_score

from tunekit.engine.host_client import ProcessLost


@pytest.fixture
def start(host, folder):
    def start(trainer, start=0, stop=3, epochs=3, every=1, **params):
        job = {"params": {"x": 0.5} | params, "start": start, "stop": stop}
        return start_job(host, TRAINERS, trainer, folder, job, epochs, checkpoint_every=every)

    return start


@pytest.fixture
def run(start):
    return lambda *job, **params: [event for report in start(*job, **params) for event in report]


def test_a_paused_trial_continues_exactly(run):
    *whole, completed = run("Curve")
    first, paused = run("Curve", 0, 1)
    *rest, _ = run("Curve", 1, 3)
    assert (paused.state, completed.state) == ("paused", "complete")
    assert [epoch.metrics for epoch in [first, *rest]] == [epoch.metrics for epoch in whole]
    assert len({epoch.metrics["noise"] for epoch in whole}) == 3


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ("init", "KeyError: 'no such thing'"),
        ("raise", "RuntimeError: it broke <here>"),
        ("exit", "SystemExit: 3"),
        ("nan", "score became nan in epoch 2"),
        ("text", "'score' should be a number, not 'good'"),
        ("other metric", "the result lacks search.metric, 'score'; it has accuracy"),
        ("unsafe state", "NumPy arrays and plain values, but it needs pathlib"),
    ],
)
def test_every_fault_ends_in_a_failed_job(run, folder, fault, error):
    ended = run("Curve", fault=fault)[-1]
    assert ended.state == "failed" and error in ended.error
    assert error in folder.output(0).read_text()


def test_a_traceback_starts_in_the_users_code(run, folder):
    run("Curve", fault="raise")
    assert folder.output(0).read_text().splitlines()[2].startswith(f'  File "{TRAINERS}"')


def test_all_output_and_logs_are_kept(run, folder):
    epoch = run("Chatty", 0, 1)[0]
    assert folder.output(0).read_text() == "from a C library\nfrom a child\ntrial 0 epoch 1\n"
    assert epoch.steps == [(0, {"loss": 0.5})] and "grad norm" not in epoch.metrics
    assert [file.name for file in folder.pictures(0).iterdir()] == ["_a_picture.png"]


def test_a_returned_number_is_the_score(run):
    epoch, ended = run("plain")
    assert (epoch.epoch, epoch.metrics, ended.state) == (
        1,
        {"score": true_score(0.5, 1)},
        "complete",
    )


@pytest.mark.parametrize(("loops", "epochs"), [(3, 3), (2, 2), (15, 15), (10**9, 150)])
def test_a_function_runs_to_its_end_unless_it_has_none(run, loops, epochs):
    *reports, ended = run("reporting", loops=loops)
    assert {report.epoch: report.metrics["score"] for report in reports} == {
        epoch: true_score(0.5, epoch) for epoch in range(1, epochs + 1)
    }
    assert (ended.state, ended.cut_off) == ("complete", loops > epochs)
    assert ("returned_score" in reports[-1].metrics) != ended.cut_off


def test_the_last_words_of_a_process_that_dies_are_kept_and_the_next_job_runs(run, folder):
    with pytest.raises(ProcessLost, match="its process died"):
        run("Curve", fault="segfault")
    assert folder.output(0).read_text() == "trial 0 epoch 1\nlast words"
    assert run("Curve")[-1].state == "complete"


def test_a_gpu_that_torch_cannot_use_is_an_error(host, folder):
    options = {"context": {"device_type": "cuda"}, "env": {"CUDA_VISIBLE_DEVICES": ""}}
    [[ended]] = start_job(host, TRAINERS, "Curve", folder, {"params": {"x": 1}}, **options)
    assert ended.hopeless and "resources.gpus=0" in ended.error


def test_a_function_that_is_stopped_cleans_up(start, folder):
    reports = start("reporting")
    next(reports)
    reports.close()
    assert folder.output(0).read_text() == "cleaned up\n"


def test_an_optional_second_argument_is_not_taken_for_the_context(run):
    assert run("with_an_option")[0].metrics == {"score": 1}


def test_a_side_metric_that_is_no_number_is_left_out_with_a_warning(run):
    *_, last, ended = run("Curve", fault="side metric")
    assert list(last.metrics) == ["score"] and "'matrix'" in ended.warnings[0]


def test_checkpoints_are_saved_when_due_at_the_best_epoch_and_at_the_end(run, folder):
    run("Curve", 0, 9, epochs=20, every=4, fault="peak early")
    assert [n for n in range(10) if folder.checkpoint(0, n).exists()] == [1, 2, 4, 8, 9]
    folder.checkpoint(0, 8).write_bytes(folder.checkpoint(0, 8).read_bytes()[:100])
    assert [folder.latest_checkpoint(0, until) for until in (0, 7, 8, 9)] == [0, 4, 4, 9]


def test_a_function_has_the_main_thread_and_may_end_with_exit(host, folder):
    Path("own.py").write_text(
        "import signal, sys\n"
        "def function(params, context):\n"
        "    signal.signal(signal.SIGUSR1, lambda *_: context.report({'score': 1}))\n"
        "    signal.raise_signal(signal.SIGUSR1)\n"
        "    sys.exit(params['status'])\n"
    )
    for status, state in [(0, "complete"), (None, "complete"), (2, "failed")]:
        job = {"params": {"status": status}}
        reports = list(start_job(host, Path("own.py").resolve(), "function", folder, job))
        assert reports[0][0].metrics == {"score": 1} and reports[-1][-1].state == state
