"""`tunekit show`."""

from typing import Annotated

import typer

import tunekit
from tunekit.cli.arguments import AsJson, Folder
from tunekit.cli.terminal import print_facts


def show(
    folder: Folder,
    as_json: AsJson = False,
    top: Annotated[int, typer.Option(min=1, help="The number of trials to list.")] = 20,
) -> None:
    """Show the leaderboard of a running or finished search."""
    from tunekit.cli.summary import print_result

    print_result(result := tunekit.show(folder), as_json, top)
    if result.error and not as_json:
        print_facts([("Error", result.error.partition("\n")[0])])
