"""`tunekit show`."""

from pathlib import Path
from typing import Annotated

import typer


def show(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A search's folder.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    top: Annotated[int, typer.Option(min=1, help="The number of trials to list.")] = 20,
) -> None:
    """Show the leaderboard of a running or finished search."""
    from tunekit import workflows
    from tunekit.cli.summary import print_result

    print_result(workflows.show(folder), as_json, top)
