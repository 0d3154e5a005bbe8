"""`tunekit check`."""

import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

import tunekit
from tunekit.cli.arguments import AsJson, Data, Overrides, SpecName
from tunekit.cli.terminal import command_line, print_facts, print_json
from tunekit.errors import TunekitError
from tunekit.spec.durations import format_duration

if TYPE_CHECKING:
    from tunekit.api.check import CheckResult
    from tunekit.api.estimate import Estimate


def check(
    spec: SpecName, overrides: Overrides = None, data: Data = None, as_json: AsJson = False
) -> None:
    """Check a spec, its data and its training, and estimate the search's cost."""
    result = tunekit.check(spec, overrides or [], data=data)
    if as_json:
        print_json(asdict(result))
    else:
        print_facts(_facts(result))
    if result.problem:
        raise TunekitError(result.problem)


def _facts(result: "CheckResult") -> Iterator[tuple[str, str]]:
    yield "Spec", f"{result.name} has no mistakes"
    yield from result.data.items()
    if result.training and (estimate := result.estimate):
        yield "Training", result.training
        yield "Time", _time(estimate)
        on_gpu = f", and {estimate.device_memory / 1e9:.1f} GB of a GPU for each trial"
        yield (
            "Memory",
            f"about {estimate.memory / 1e9:.1f} GB{on_gpu * bool(estimate.device_memory)}",
        )
        yield "Machine", estimate.placement
        yield "Next", command_line("search", *sys.argv[2:])


def _time(estimate: "Estimate") -> str:
    trials = f"{estimate.trials:,} trial{'s' * (estimate.trials != 1)}"
    if estimate.ends_by_time:
        return f"{format_duration(estimate.seconds)}, which is search.time, for about {trials}"
    low, high = estimate.spread
    text = f"about {_rough(estimate.seconds)} for {trials}"
    if high > 1.3 * low:
        text += f"; {_rough(low)} to {_rough(high)}, depending on which kinds do well"
    return text


def _rough(seconds: float) -> str:
    unit = 1 if seconds < 180 else 60 if seconds < 3 * 3600 else 3600
    return format_duration(round(seconds / unit) * unit)
