"""`tunekit init`."""

from typing import Annotated

import typer

import tunekit
from tunekit.cli.arguments import Data
from tunekit.cli.terminal import command_line, print_facts


def init(
    task: Annotated[
        str,
        typer.Argument(
            metavar="TASK", help="classification, detection, segmentation, vad or active_learning."
        ),
    ],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="How to read the data: data.group=patient."),
    ] = None,
    data: Data = None,
    out: Annotated[
        str | None, typer.Option(metavar="FILE", help="By default named after the data's folder.")
    ] = None,
) -> None:
    """Write a commented spec that is fitted to the data."""
    file = str(tunekit.init(task, overrides or [], data=data, out=out))
    steps = [("Next", command_line("check", file)), ("", command_line("search", file))]
    print_facts([("Wrote", file), *steps])
