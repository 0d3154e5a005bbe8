"""The commands that run a search, stop it and look at it."""

import os
from functools import partial
from typing import Annotated

import typer

import tunekit
from tunekit.cli.arguments import (
    AcceptChanges,
    Address,
    AsJson,
    Data,
    Folder,
    Fresh,
    Overrides,
    SpecName,
)
from tunekit.cli.terminal import command_line, plain, print_facts, short_path, stderr, stdout
from tunekit.errors import IncompatibleSearch, UserError
from tunekit.plurals import counted


def search(
    spec: SpecName,
    overrides: Overrides = None,
    data: Data = None,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="The search's folder; by default runs/NAME.")
    ] = None,
    fresh: Fresh = False,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Run the trials that failed again.")
    ] = False,
    accept_changes: AcceptChanges = False,
    address: Address = None,
    as_json: AsJson = False,
) -> None:
    """Search for the best model. Run the same command again to resume."""
    from tunekit.cli.progress import run_with_progress

    run = partial(
        tunekit.search,
        spec,
        overrides or [],
        data=data,
        out=out,
        fresh=fresh,
        address=address,
        retry_failed=retry_failed,
        accept_changes=accept_changes,
    )
    try:
        run_with_progress(run, as_json)
    except IncompatibleSearch as error:
        if (successor := error.successor) is None:
            raise
        replaced = {word.partition("=")[0] for word in successor.overrides}
        words = [word for word in overrides or [] if word.partition("=")[0] not in replaced]
        words += successor.overrides
        for option, value in {"--data": data, "--out": successor.out, "--address": address}.items():
            words += [option, value] if value else []
        command = command_line("search", spec, *words, *(["--json"] if as_json else []))
        raise UserError(error.with_remedy(f"run:\n  {command}")) from None


def train(
    spec: Annotated[
        str, typer.Argument(metavar="SPEC|DIR", help="A spec, or the folder of a search.")
    ],
    overrides: Overrides = None,
    data: Data = None,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="By default runs/NAME-train, or -winner.")
    ] = None,
    with_val: Annotated[
        bool, typer.Option("--with-val", help="Train on the validation split too.")
    ] = False,
    trial: Annotated[
        int | None, typer.Option(metavar="N", help="Train this trial of DIR, and not its winner.")
    ] = None,
    fresh: Fresh = False,
    accept_changes: AcceptChanges = False,
    address: Address = None,
    as_json: AsJson = False,
) -> None:
    """Train a spec's defaults, or a search's winner again. Run the same command again to resume."""
    from tunekit.cli.progress import run_with_progress

    run = partial(
        tunekit.train,
        spec,
        overrides or [],
        data=data,
        out=out,
        fresh=fresh,
        address=address,
        with_val=with_val,
        trial=trial,
        accept_changes=accept_changes,
    )
    run_with_progress(run, as_json)


def show(
    folder: Folder,
    as_json: AsJson = False,
    top: Annotated[int, typer.Option(min=1, help="The number of trials to list.")] = 20,
) -> None:
    """Show the leaderboard of a running or finished search."""
    from tunekit.cli.summary import print_result

    result = tunekit.show(folder)
    print_result(result, as_json, top)
    if result.error and not as_json:
        print_facts([("Error", result.error.partition("\n")[0])])


def stop(
    folder: Folder,
    trial: Annotated[
        int | None, typer.Option(metavar="N", help="Stop only this trial. The search goes on.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Stop a search, or one trial. It works from any machine that sees the folder."""
    from tunekit.cli.summary import print_result
    from tunekit.data.storage import is_uri

    result = tunekit.stop(folder, trial)
    if trial is not None and not as_json:
        stopped = result.trials[trial]
        stdout.print(f"Trial {trial} is {stopped.state} after {counted(stopped.epochs, 'epoch')}")
        return
    print_result(result, as_json)
    if result.status == "interrupted":
        stderr.print("The command that started it resumes it")
        if len(result.trials) > 1 and not is_uri(place := short_path(result.folder)):
            again = command_line("search", f"{place}/spec.yaml", "--out", place)
            stderr.print(f"So does this, with any runtime.env added: {again}")


def report(
    folder: Folder,
    out: Annotated[
        str | None, typer.Option(metavar="FILE", help="By default report.html in DIR.")
    ] = None,
) -> None:
    """Write a search's HTML report. The search may still be running."""
    stdout.print(plain(short_path(tunekit.write_report(folder, out))))


def ui(
    folder: Annotated[
        str | None,
        typer.Argument(metavar="[DIR]", help="A search's folder; by default the latest in runs."),
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="By default the first free one from 5000.")
    ] = None,
) -> None:
    """Open a search's trials in MLflow. Only this machine can reach the server."""
    from tunekit.api.ui import mlflow_ui

    found = mlflow_ui(folder, port)
    stdout.print(found.url)
    if server := found.server:
        stderr.print("The MLflow UI is starting, which can take half a minute. Ctrl-C ends it.")
        os.execve(server.command[0], server.command, server.env)
