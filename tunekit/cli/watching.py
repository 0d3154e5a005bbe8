"""Run a search with its progress on show, and print its result however it ends."""

import sys
from collections.abc import Callable
from contextlib import closing

import typer

from tunekit.cli.progress import Progress
from tunekit.cli.summary import print_result
from tunekit.cli.terminal import command_line, progress
from tunekit.errors import Interrupted, SearchFailed
from tunekit.workflows.result import SearchResult

_ONLY_ONCE = ("--fresh", "--retry-failed")


def watch(run: Callable[..., SearchResult], as_json: bool) -> None:
    try:
        with closing(Progress()) as watcher:
            result = run(watch=watcher)
    except SearchFailed as failure:
        print_result(failure.result, as_json)
        raise
    except Interrupted as interruption:
        print_result(interruption.result, as_json)
        again = command_line(*(word for word in sys.argv[1:] if word not in _ONLY_ONCE))
        progress.print(f"Stopped. To resume: {again}")
        raise typer.Exit(interruption.exit_status) from None
    print_result(result, as_json)
