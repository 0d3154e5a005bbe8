"""Run single jobs as an engine does, without Ray."""

from pathlib import Path

from tunekit.contract import Context, Job
from tunekit.engine.job_config import JobConfig
from tunekit.engine.sync.exchange import run_anywhere
from tunekit.goal import Goal
from tunekit.spec.references import Reference


def start_job(host, file, trainer, folder, job, epochs=3, context=None, **options):
    """Return the job's reports. It works in the present folder, unless `options` name another."""
    usual = {"working_dir": Path.cwd(), "threads": 1}
    config = JobConfig(
        trainer=Reference(str(file), trainer),
        goal=Goal("score", "max"),
        context=Context(epochs=epochs, cache=Path(".cache").resolve(), **context or {}),
        folder=folder,
        **usual | options,
    )
    usual = {"trial": 0, "params": {}, "seed": 0, "start": 0, "stop": epochs}
    return run_anywhere(host, Job(**usual | job), config)
