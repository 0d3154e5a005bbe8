"""Single jobs of a command."""

import sys
import time
from pathlib import Path

import psutil
import pytest

from tunekit.contract import Context, Job
from tunekit.engine.job_config import JobConfig
from tunekit.engine.sync.exchange import run_anywhere
from tunekit.goal import Goal
from tunekit.ledger.events import EpochFinished
from tunekit.ledger.folder import SearchFolder
from tunekit.spec.references import Reference


def start(host, *words, epochs=3, **options):
    settings = {"words": words, "pattern": None, "pip": []}
    config = JobConfig(
        trainer=Reference("tunekit.adapters.command", "CommandAdapter"),
        adapter="command",
        goal=Goal("score", "max"),
        context=Context(epochs=epochs, cache=Path(".cache").resolve(), settings=settings),
        folder=SearchFolder(Path("search").resolve()),
        working_dir=Path.cwd(),
        threads=3,
        **options,
    )
    return run_anywhere(host, Job(trial=0, params={}, seed=0, start=0, stop=epochs), config)


def python(source):
    return sys.executable, "-S", "-c", source


def run(host, *words, **options):
    return [event for report in start(host, *words, **options) for event in report]


def output():
    return Path("search/trials/0000/output.log").read_text()


def test_a_program_gets_its_threads_no_gpu_and_the_variables_of_its_command(host):
    script = 'echo "score=$OMP_NUM_THREADS gpus=${#CUDA_VISIBLE_DEVICES} own=$OWN"'
    events = run(host, "OWN=7", "sh", "-c", script)
    assert events[0].metrics == {"score": 3, "gpus": 0, "own": 7} and events[-1].state == "complete"


def test_a_program_that_buffers_for_a_pipe_is_heard_as_it_prints(host):
    reports = start(host, "perl", "-e", 'print "score: 1\\n"; sleep 600')
    assert next(reports)[0].metrics == {"score": 1}
    reports.close()


@pytest.mark.parametrize(
    ("words", "error"),
    [
        (python("print('score: 1'); 1 / 0"), "status 1: ZeroDivisionError: division by zero"),
        (python("import os; os.kill(os.getpid(), 9)"), "killed, perhaps for lack of memory"),
        (["sh", "-c", "echo last words; exit 3"], "exited with status 3: last words"),
        (["sh", "-c", "echo score: nan"], "score became nan in epoch 1"),
        (["sh", "-c", "echo loss: 1"], "it printed loss"),
        (["train.py"], "cannot be run: No such file or directory; did you mean 'python train.py'"),
    ],
)
def test_a_failure_says_why(host, words, error):
    ended = run(host, *words)[-1]
    assert ended.state == "failed" and error in ended.error


def test_a_secret_in_the_last_words_is_blanked_out(host):
    script = "printf 'made-' ; echo noise >&2; sleep 0.1; echo up-secret; echo $KEY >&2; exit 1"
    ended = run(host, "sh", "-c", script, env={"KEY": "made-up-secret"})[-1]
    assert "noise" in ended.error and "secret" not in ended.error + output()


FAMILY = """
import os, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit(print('asked to end')))
if not os.fork():
    os.setsid()
    if os.fork():
        os._exit(0)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    print('score: 1 pid:', os.getpid())
time.sleep(600)
"""


@pytest.mark.slow
def test_a_pruned_program_is_asked_to_end_and_its_orphans_are_killed(host):
    reports = start(host, *python(FAMILY))
    orphan, began = int(next(reports)[0].metrics["pid"]), time.monotonic()
    reports.close()
    assert "asked to end" in output() and not psutil.pid_exists(orphan)
    assert time.monotonic() - began >= 5


def test_what_a_program_leaves_running_does_not_hold_its_trial_up(host):
    events = run(host, "sh", "-c", "setsid sleep 600 & echo score: 1 pid: $!")
    assert events[-1].state == "complete" and not psutil.pid_exists(int(events[0].metrics["pid"]))


def test_a_program_that_reports_very_often_runs_to_its_end_and_keeps_its_best_and_last(host):
    events = run(host, *python("for n in range(5000): print('score:', -abs(n - 3000))"), epochs=1)
    scores = {e.epoch: e.metrics["score"] for e in events if isinstance(e, EpochFinished)}
    assert len(scores) < 60 and max(scores.values()) == 0 and scores[len(scores)] == -1999
    assert events[-1].state == "complete" and not events[-1].cut_off
