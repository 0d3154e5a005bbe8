"""`tunekit search`."""

from functools import partial
from typing import Annotated

import typer

import tunekit
from tunekit.cli.arguments import AcceptChanges, Address, AsJson, Data, Fresh, Overrides, SpecName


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
    """Search for the best model. The same command again resumes."""
    from tunekit.cli.progress import watch

    run = partial(tunekit.search, data=data, out=out, fresh=fresh, address=address)
    run = partial(run, accept_changes=accept_changes)
    watch(partial(run, spec, overrides or [], retry_failed=retry_failed), as_json)
