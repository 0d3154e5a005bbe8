"""`tunekit report`."""

from typing import Annotated

import typer

import tunekit


def report(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A search's folder, or its URI.")],
    out: Annotated[
        str | None, typer.Option(metavar="FILE", help="By default report.html in DIR.")
    ] = None,
) -> None:
    """Write the HTML report of a running or finished search, and print where it is."""
    from tunekit.cli.terminal import plain, results, short_path

    results.print(plain(short_path(tunekit.write_report(folder, out))))
