"""The arguments that several commands take."""

from typing import Annotated

import typer

SpecName = Annotated[
    str,
    typer.Argument(metavar="SPEC", help="A YAML file, quickstart, or the name of a built-in task."),
]
Folder = Annotated[str, typer.Argument(metavar="DIR", help="A search's folder, or its URI.")]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Changes to the spec: search.time=10m."),
]
Data = Annotated[
    str | None, typer.Option(metavar="PATH", help="The labelled data, here or at a URI.")
]
Address = Annotated[
    str | None,
    typer.Option(metavar="auto|HOST:PORT", help="A Ray cluster that this machine belongs to."),
]
Fresh = Annotated[bool, typer.Option("--fresh", help="Move what is in that folder aside.")]
AcceptChanges = Annotated[
    bool, typer.Option("--accept-changes", help="Resume although the code has been edited.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
