"""The commands for many searches: list them, compare them, read their logs and free their space."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

import tunekit
from tunekit.cli.arguments import AsJson, Folder
from tunekit.cli.terminal import plain, print_facts, print_json, short_path, stdout
from tunekit.plurals import counted

if TYPE_CHECKING:
    from tunekit.api.searches import Comparison

_COLOURS_AND_CURSOR_MOVES = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_WIDTH_IN_FILES = 200
_SAME_DATA = {True: "same", False: "other", None: "unknown"}


def list_searches(
    parent: Annotated[
        str | None,
        typer.Argument(metavar="[DIR]", help="The folder or URI that holds them; by default runs."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List searches with their best scores, oldest first."""
    from tunekit.report.formatting import format_score
    from tunekit.spec.durations import format_duration

    searches = tunekit.list_searches(parent)
    if as_json:
        print_json(list(map(asdict, searches)))
    elif not searches:
        stdout.print("There are no searches here. `tunekit list DIR` looks elsewhere")
    else:
        rows = (
            (
                *(short_path(each.folder), each.status, each.started[:16].replace("T", " ")),
                *(format_duration(each.seconds), str(each.trials), each.metric),
                *map(format_score, (each.value, each.confirmed, each.test)),
            )
            for each in searches
        )
        headings = (
            "search",
            "status",
            "started",
            "time",
            "trials",
            "metric",
            "best",
            "confirmed",
            "test",
        )
        _print_table(headings, rows)
        print_facts(("Unreadable", str(e.error)) for e in searches if e.status == "unreadable")


def compare(
    folders: Annotated[
        list[str], typer.Argument(metavar="DIR...", help="Two or more searches' folders, or URIs.")
    ],
    as_json: AsJson = False,
) -> None:
    """Compare searches. It shows their scores and spaces, and whether their data was the same."""
    comparison = tunekit.compare(*folders)
    if as_json:
        print_json(asdict(comparison))
        return
    names = [short_path(each.folder) for each in comparison.searches]
    _print_table(["", *names], _compared_rows(comparison))
    print_facts(("Caution", note) for note in comparison.notes)


def logs(
    folder: Folder,
    trial: Annotated[int | None, typer.Option(metavar="N", help="Show only this trial.")] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing until the search or trial ends.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print each line as JSON.")] = False,
) -> None:
    """Print the trials' output and their scores by epoch."""
    for line in tunekit.logs(folder, trial, follow):
        if as_json:
            print_json(asdict(line))
            continue
        # Of a progress bar, a terminal shows only what follows the last carriage return.
        text = _COLOURS_AND_CURSOR_MOVES.sub("", line.text.rpartition("\r")[2]).expandtabs()
        name = f"trial {line.trial}" if line.trial >= 0 else f"rerun {-line.trial}"
        if line.source == "ledger":
            text = f"[{name}] {text}"
        elif trial is None:
            text = f"{name} | {text}"
        print(plain(text).plain, flush=follow)


def clean(
    folder: Folder,
    keep: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many of the best trials keep everything.")
    ] = 1,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only say what would be deleted.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Delete the checkpoints and files of losing trials. The winner, scores and logs stay."""
    from rich.filesize import decimal

    from tunekit.data.files import some

    result = tunekit.clean(folder, keep, dry_run)
    if as_json:
        print_json(asdict(result))
        return
    sizes = {"checkpoints": result.checkpoint_bytes, "their own files": result.file_bytes}
    freed = " and ".join(f"{decimal(size)} of {what}" for what, size in sizes.items() if size)
    freed = f"{freed}, from {counted(len(result.trials), 'trial')}" if freed else "nothing"
    kept = "the ledger, winner/, logs and pictures"
    if result.kept:
        trials = "trial" if len(result.kept) == 1 else "trials"
        kept += f", and all of {trials} {some(list(map(str, result.kept)), 10)}"
    print_facts([("Would free" if dry_run else "Freed", freed), ("Kept", kept)])


def _compared_rows(comparison: "Comparison") -> Iterator[Sequence[str]]:
    from tunekit.report.formatting import format_score, format_value
    from tunekit.spec.durations import format_duration

    searches = comparison.searches
    yield "status", *(each.status for each in searches)
    yield (
        "budget used",
        *(f"{counted(e.trials, 'trial')}, {format_duration(e.seconds)}" for e in searches),
    )
    yield "data", "", *(_SAME_DATA[is_same] for is_same in comparison.same_data[1:])
    yield "goal", *(f"{each.mode} {each.metric}" for each in searches)
    for heading, scores in {
        "baseline": [each.baseline for each in searches],
        "winner": [each.value for each in searches],
        "on fresh seeds": [each.confirmed for each in searches],
        "test": [each.test for each in searches],
    }.items():
        if any(score is not None for score in scores):
            yield heading, *map(format_score, scores)
    for key, extents in comparison.spaces.items():
        values = comparison.winners.get(key, [None] * len(searches))
        cells = [
            extent or "-"
            if value is None or format_value(value) == extent
            else f"{format_value(value)} (of {extent})"
            for value, extent in zip(values, extents, strict=True)
        ]
        if len(set(cells)) > 1 or cells != extents:
            yield key, *cells


def _print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in headings:
        table.add_column(plain(heading), overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    if not stdout.is_terminal:
        stdout.width = _WIDTH_IN_FILES
    stdout.print(table, soft_wrap=False)
