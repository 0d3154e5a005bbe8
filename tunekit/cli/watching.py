"""Run a search with its progress on show, and print its result however it ends."""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import closing
from typing import NoReturn

import typer

from tunekit.api.result import SearchResult
from tunekit.cli.progress import Progress
from tunekit.cli.summary import print_result
from tunekit.cli.terminal import command_line, progress
from tunekit.errors import Interrupted, SearchFailed
from tunekit.ledger.events import Event
from tunekit.ledger.state import SearchState

_ONLY_ONCE = ("--fresh", "--retry-failed", "--accept-changes")


def watch(run: Callable[..., SearchResult], as_json: bool) -> None:
    shown, has_begun = Progress(), False

    def watcher(state: SearchState, event: Event) -> None:
        nonlocal has_begun
        has_begun = True
        shown(state, event)

    try:
        with closing(shown):
            result = run(watch=watcher)
    except SearchFailed as failure:
        print_result(failure.result, as_json)
        raise
    except Interrupted as interruption:
        if as_json or interruption.result.trials:
            print_result(interruption.result, as_json)
        # A stop during the preparation comes before these options have had their effect.
        done = _ONLY_ONCE if has_begun else ()
        again = command_line(*(word for word in sys.argv[1:] if word not in done))
        progress.print(f"Stopped. To resume: {again}")
        _exit(interruption.exit_status)
    print_result(result, as_json)


def _exit(status: int) -> NoReturn:
    """Python would wait for the threads of an abandoned preparation, such as a long download."""
    if sum(not thread.daemon for thread in threading.enumerate()) > 1:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    raise typer.Exit(status)
