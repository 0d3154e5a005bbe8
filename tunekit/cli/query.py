"""`tunekit query`."""

from dataclasses import asdict
from typing import Annotated

import typer

import tunekit
from tunekit.cli.arguments import AsJson, Overrides
from tunekit.cli.terminal import print_facts, print_json, short_path


def query(
    source: Annotated[
        str, typer.Argument(metavar="SPEC|DIR", help="An active-learning search, or its spec.")
    ],
    overrides: Overrides = None,
    data: Annotated[
        str | None, typer.Option(metavar="PATH", help="The partly labelled images.")
    ] = None,
    n: Annotated[int, typer.Option("-n", metavar="N", help="How many to ask for.")] = 50,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="The batches; by default queries/DATA.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write what to label next. With the labels filled in, the same command goes on."""
    found = tunekit.query(source, overrides or [], data=data, n=n, out=out)
    if as_json:
        print_json(asdict(found))
        return
    picked = f"{len(found.items):,} by {found.heuristic}"
    facts = {
        "Picked": f"{picked}, with {found.labelled:,} labelled and {found.unlabelled:,} left",
        "Classes": ", ".join(found.classes) or "none yet",
        "List": short_path(found.csv),
        "Pictures": short_path(found.sheet),
        "Tasks": f"{short_path(found.label_studio)}, for Label Studio",
        "": f"LOCAL_FILES_DOCUMENT_ROOT={found.document_root}",
        "Next": "fill in the list's label column, or label the data itself, and repeat the command",
    }
    print_facts(facts.items())
