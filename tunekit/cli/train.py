"""`tunekit train`."""

from functools import partial
from typing import Annotated

import typer

import tunekit
from tunekit.cli.arguments import Address, AsJson, Data, Fresh, Overrides, SpecName


def train(
    spec: SpecName,
    overrides: Overrides = None,
    data: Data = None,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="Its folder; by default runs/NAME-train.")
    ] = None,
    fresh: Fresh = False,
    address: Address = None,
    as_json: AsJson = False,
) -> None:
    """Train a spec's defaults. The same command again resumes."""
    from tunekit.cli.watching import watch

    run = partial(tunekit.train, data=data, out=out, fresh=fresh, address=address)
    watch(partial(run, spec, overrides or []), as_json)
