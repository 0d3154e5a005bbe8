"""`tunekit evaluate`."""

from dataclasses import asdict
from typing import Annotated

import typer

import tunekit
from tunekit.cli.arguments import AsJson, Data, Folder
from tunekit.cli.terminal import print_facts, print_json
from tunekit.data.files import some


def evaluate(
    folder: Folder,
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="How to read the data: data.format=coco."),
    ] = None,
    data: Data = None,
    split: Annotated[
        str | None, typer.Option(metavar="train|val|test", help="Only this part of --data.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Score a search's winner on other labelled data, or on its validation split."""
    from tunekit.report.formatting import score, scores

    found = tunekit.evaluate(folder, overrides or [], data=data, split=split)
    if as_json:
        print_json(asdict(found))
        return
    part = f"the {found.split} split of " if found.split else ""
    facts = {
        "Scored": f"{found.count:,} in {part}{found.data or 'the search'}",
        "Metrics": ", ".join(f"{k} {score(v)}" for k, v in found.metrics.items() if "/" not in k),
        "By class": ", ".join(f"{k} {score(v)}" for k, v in found.metrics.items() if "/" in k),
        "Overlap": ", ".join(f"{n:,} in the search's {name}" for name, n in found.overlap.items()),
        "Unknown": found.unknown_classes and f"{some(found.unknown_classes, 10)}: not scored",
        "Absent": some(found.absent_classes, 10),
        "Skipped": some(found.skipped),
        "Test": found.test and not found.data and f"{scores(found.test)}, as the search recorded",
    }
    print_facts((heading, str(text)) for heading, text in facts.items() if text)
