"""`tunekit ui`."""

import os
from typing import Annotated

import typer


def ui(
    folder: Annotated[
        str | None,
        typer.Argument(metavar="[DIR]", help="A search's folder; by default, this folder's store."),
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="By default the first free one from 5000.")
    ] = None,
) -> None:
    """Open the MLflow UI on a search's store, for this machine only."""
    from tunekit.api.show import user_interface
    from tunekit.cli.terminal import progress, results

    found = user_interface(folder, port)
    results.print(found.url)
    if server := found.server:
        progress.print("The MLflow UI answers there in a few seconds. Ctrl-C ends it.")
        os.execve(server.command[0], server.command, server.env)
