"""`tunekit lr-find`."""

from dataclasses import asdict
from typing import Annotated

import typer

import tunekit
from tunekit.cli.arguments import AsJson, Data, Overrides, SpecName
from tunekit.cli.terminal import plain, print_json, progress, results, short_path


def lr_find(
    spec: SpecName,
    overrides: Overrides = None,
    data: Data = None,
    out: Annotated[
        str | None, typer.Option(metavar="FILE", help="The plot; by default runs/NAME-lr.png.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Find the learning rates that are worth searching."""
    found = tunekit.lr_find(spec, overrides or [], data=data, out=out)
    if as_json:
        print_json(asdict(found))
        return
    progress.print(plain(f"The plot is {short_path(found.plot)}. For the spec's `space`:"))
    results.print(f"  {found.as_yaml()}")
