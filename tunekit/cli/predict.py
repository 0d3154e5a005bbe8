"""`tunekit predict`."""

import os
import re
from dataclasses import asdict
from typing import Annotated

import typer

import tunekit
from tunekit.cli.arguments import AsJson, Folder
from tunekit.cli.terminal import print_facts, print_json, short_path
from tunekit.data.files import some


def predict(
    folder: Folder,
    arguments: Annotated[
        list[str],
        typer.Argument(metavar="INPUT... [KEY=VALUE]...", help="Files, folders or their URIs."),
    ],
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="By default a new one in predictions/.")
    ] = None,
    pictures: Annotated[bool, typer.Option("--pictures", help="Draw the predictions.")] = False,
    uncertainty: Annotated[
        bool, typer.Option("--uncertainty", help="For classes and masks: by Monte Carlo dropout.")
    ] = False,
    passes: Annotated[int, typer.Option(metavar="N", help="For --uncertainty.")] = 20,
    threshold: Annotated[
        float | None, typer.Option(metavar="SCORE", help="For boxes and anomalous frames.")
    ] = None,
    fps: Annotated[
        float | None, typer.Option(metavar="N", help="For video features; by default 30.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run a search's winner on new files."""
    overrides = [a for a in arguments if re.match(r"\w+\.[\w.]+=", a) and not os.path.lexists(a)]
    found = tunekit.predict(
        folder,
        [argument for argument in arguments if argument not in overrides],
        overrides,
        out=out,
        pictures=pictures,
        uncertainty=uncertainty,
        passes=passes,
        threshold=threshold,
        fps=fps,
    )
    if as_json:
        print_json(asdict(found))
        return
    facts = [("Predicted", f"{found.count:,}; {found.summary}")]
    facts += [("Skipped", some(list(found.skipped)))] if found.skipped else []
    facts += [("" if n else "Written", short_path(file)) for n, file in enumerate(found.files)]
    print_facts(facts)
