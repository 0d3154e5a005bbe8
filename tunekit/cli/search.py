"""`tunekit search`."""

import sys
from contextlib import closing
from typing import Annotated

import typer

from tunekit.errors import Interrupted, SearchFailed


def search(
    spec: Annotated[
        str,
        typer.Argument(
            metavar="SPEC", help="A YAML file, or built in: quickstart, classification."
        ),
    ],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="Changes to the spec: search.time=10m."),
    ] = None,
    data: Annotated[str | None, typer.Option(metavar="PATH", help="The labelled data.")] = None,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="The search's folder; by default runs/NAME.")
    ] = None,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Move an earlier search in that folder aside.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Search for the best model. The same command again resumes."""
    from tunekit import workflows
    from tunekit.cli.progress import Progress
    from tunekit.cli.summary import print_result
    from tunekit.cli.terminal import command_line, progress

    try:
        with closing(Progress()) as watch:
            result = workflows.search(
                spec, overrides or [], data=data, out=out, fresh=fresh, watch=watch
            )
    except SearchFailed as failure:
        print_result(failure.result, as_json)
        raise
    except Interrupted as interruption:
        print_result(interruption.result, as_json)
        again = command_line(*(argument for argument in sys.argv[1:] if argument != "--fresh"))
        progress.print(f"Stopped. To resume: {again}")
        raise typer.Exit(interruption.exit_status) from None
    print_result(result, as_json)
