"""`tunekit train`."""

from functools import partial
from typing import Annotated

import typer

import tunekit
from tunekit.cli.arguments import AcceptChanges, Address, AsJson, Data, Fresh, Overrides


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
    """Train a spec's defaults, or a search's winner again. The same command again resumes."""
    from tunekit.cli.progress import watch

    run = partial(tunekit.train, data=data, out=out, fresh=fresh, address=address)
    run = partial(run, accept_changes=accept_changes)
    watch(partial(run, spec, overrides or [], with_val=with_val, trial=trial), as_json)
