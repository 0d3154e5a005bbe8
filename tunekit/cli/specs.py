"""The commands that help to write a spec before a search: `init`, `check` and `lr-find`."""

import sys
from collections.abc import Iterator
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

import tunekit
from tunekit.cli.arguments import AsJson, Data, Overrides, SpecName
from tunekit.cli.terminal import (
    command_line,
    plain,
    print_facts,
    print_json,
    short_path,
    stderr,
    stdout,
)
from tunekit.errors import TunekitError
from tunekit.plurals import counted
from tunekit.spec.durations import format_duration

if TYPE_CHECKING:
    from tunekit.api.check import CheckResult
    from tunekit.api.estimate import Estimate


Preview = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="The contact sheet; by default runs/NAME.preview.png."),
]


class InitCommand(TyperCommand):
    """Lists the installed tasks in the help of `init`. No other command waits to look them up."""

    def get_help(self, ctx: Any) -> str:
        from tunekit.tasks.registry import TASKS

        self.epilog = f"Tasks: {', '.join(TASKS)}"
        return super().get_help(ctx)


def init(
    task: Annotated[
        str,
        typer.Argument(
            metavar="TASK|COMMAND", help="A task below, or a command: 'python train.py'."
        ),
    ],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="How to read the data: data.group=patient."),
    ] = None,
    data: Data = None,
    out: Annotated[
        str | None, typer.Option(metavar="FILE", help="By default named after the data's folder.")
    ] = None,
    preview: Preview = None,
) -> None:
    """Write a spec for your data or your script. It reads the data, or the script's --help."""
    from tunekit.api.init import write_spec
    from tunekit.data.inventory import HEADINGS

    written = write_spec(task, overrides or [], data, out, preview)
    file = str(written.file)
    files = [(heading, text) for heading, text in written.facts.items() if heading in HEADINGS]
    steps = [("Next", command_line("check", file)), ("", command_line("search", file))]
    print_facts([*files, *_preview_facts(written.preview), ("Wrote", file), *steps])


def check(
    spec: SpecName,
    overrides: Overrides = None,
    data: Data = None,
    preview: Preview = None,
    as_json: AsJson = False,
) -> None:
    """Check a spec before you search. It tries the data and the training, and gives the cost."""
    result = tunekit.check(spec, overrides or [], data=data, preview=preview)
    if as_json:
        print_json(asdict(result))
    else:
        print_facts(_check_facts(result))
    if result.problem:
        raise TunekitError(result.problem)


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
    stderr.print(plain(f"The plot is {short_path(found.plot)}. For the spec's `space`:"))
    stdout.print(f"  {found.as_yaml()}")


def _check_facts(result: "CheckResult") -> Iterator[tuple[str, str]]:
    yield "Spec", f"{result.name} has no mistakes"
    yield from result.data.items()
    yield from _preview_facts(result.preview)
    if result.training and (estimate := result.estimate):
        yield "Training", result.training
        yield "Time", _describe_time(estimate)
        memory = f"about {estimate.memory / 1e9:.1f} GB"
        if estimate.device_memory:
            memory += f", and {estimate.device_memory / 1e9:.1f} GB of a GPU for each trial"
        yield "Memory", memory
        yield "Machine", estimate.placement
        yield "Next", command_line("search", *_without_preview(sys.argv[2:]))


def _preview_facts(file: Path | None) -> Iterator[tuple[str, str]]:
    if file:
        yield "Preview", f"{short_path(file)} shows the labels as they were read"


def _without_preview(words: list[str]) -> Iterator[str]:
    """Yield the words of a `check` that `search` takes too."""
    for before, word in pairwise(["", *words]):
        if "--preview" not in (before, word.partition("=")[0]):
            yield word


def _describe_time(estimate: "Estimate") -> str:
    trials = counted(estimate.trials, "trial")
    if estimate.ends_by_time:
        return f"{format_duration(estimate.seconds)}, which is search.time, for about {trials}"
    low, high = estimate.spread
    text = f"about {_rounded_duration(estimate.seconds)} for {trials}"
    if high > 1.3 * low:
        spread = f"{_rounded_duration(low)} to {_rounded_duration(high)}"
        text += f"; {spread}, depending on which kinds do well"
    return text


def _rounded_duration(seconds: float) -> str:
    unit = next((unit for unit in (3600, 60) if seconds >= 3 * unit), 1)
    return format_duration(round(seconds / unit) * unit)
