"""The commands that use a search's winner: `evaluate`, `predict` and `query`."""

import os
import re
from dataclasses import asdict
from typing import Annotated

import typer

import tunekit
from tunekit.cli.arguments import AsJson, Data, Folder, Overrides
from tunekit.cli.terminal import print_facts, print_json, short_path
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
    """Score a search's winner on labelled data. Without --data, that is its validation split."""
    from tunekit.report.formatting import format_score, format_scores

    found = tunekit.evaluate(folder, overrides or [], data=data, split=split)
    if as_json:
        print_json(asdict(found))
        return
    part = f"the {found.split} split of " if found.split else ""
    metrics = [f"{name} {format_score(value)}" for name, value in found.metrics.items()]
    facts = {
        "Scored": f"{found.count:,} in {part}{found.data or 'the search'}",
        "Metrics": ", ".join(text for text in metrics if "/" not in text),
        "By class": ", ".join(text for text in metrics if "/" in text),
        "Overlap": ", ".join(f"{n:,} in the search's {name}" for name, n in found.overlap.items()),
    }
    if found.unknown_classes:
        facts["Unknown"] = f"{some(found.unknown_classes, 10)}: not scored"
    facts["Absent"] = some(found.absent_classes, 10)
    facts["Skipped"] = some(found.skipped)
    if found.test and not found.data:
        facts["Test"] = f"{format_scores(found.test)}, as the search recorded"
    print_facts((heading, text) for heading, text in facts.items() if text)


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
        bool, typer.Option("--uncertainty", help="Rate classes or masks by Monte Carlo dropout.")
    ] = False,
    passes: Annotated[
        int, typer.Option(metavar="N", help="The number of passes for --uncertainty.")
    ] = 20,
    threshold: Annotated[
        float | None,
        typer.Option(metavar="SCORE", help="The least score for a box, a tag or an anomaly."),
    ] = None,
    fps: Annotated[
        float | None,
        typer.Option(metavar="N", help="The frame rate of video features; by default 30."),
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
    if found.skipped:
        facts.append(("Skipped", some(list(found.skipped))))
    facts += [("" if n else "Written", short_path(file)) for n, file in enumerate(found.files)]
    print_facts(facts)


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
    """Choose the images to label next. Fill in their labels, and run the same command again."""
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
