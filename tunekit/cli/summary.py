"""A search's result on standard output: the leaderboard, the winner, and what to run next."""

from collections.abc import Iterator, Sequence

from rich import box
from rich.table import Table

from tunekit.api.result import SearchResult, TradeOff, Winner
from tunekit.api.ui import mlflow_ui
from tunekit.cli.terminal import command_line, plain, print_facts, print_json, short_path, stdout
from tunekit.contract import COMMAND, is_own_code
from tunekit.data.files import some
from tunekit.goal import Goal
from tunekit.ledger.events import EXACT_FIT
from tunekit.ledger.storage.folders import folder_at
from tunekit.plurals import counted
from tunekit.report import formatting, wording
from tunekit.report.formatting import (
    TrialSummary,
    format_epochs,
    format_score,
    format_scores,
    format_value,
)
from tunekit.report.status import format_settings, leading_trials, searched_keys
from tunekit.spec.durations import format_duration

_WIDTH_IN_FILES = 200
_NAMED_FILES = 8
_STYLES = {"running": "cyan", "complete": "green", "failed": "red"}


def print_result(result: SearchResult, as_json: bool, top: int = 5) -> None:
    """Print a search's result as JSON, or as a table of its `top` trials and a list of facts."""
    if as_json:
        print_json(result.to_dict())
        return
    counts = formatting.count_states(trial.state for trial in result.trials)
    count = len(result.trials)
    took = f"{counted(count, 'trial')} in {format_duration(result.seconds)}"
    stdout.print()
    stdout.print(plain(f"{result.name}, {result.status}: {took} ({counts or 'none'})", "bold"))
    if not stdout.is_terminal:
        stdout.width = _WIDTH_IN_FILES
    if count > 1 or (count and not result.best):
        goal = Goal(result.metric, result.mode)
        winner = result.best.number if result.best else None
        trials = sorted(result.trials, key=lambda trial: trial.number != winner)  # It wins a tie.
        stdout.print()
        stdout.print(leaderboard(trials, goal, result.epochs, top, wrap=True), soft_wrap=False)
        stdout.print()
    if result.pareto and count > 1:
        keys = searched_keys(result.trials)
        stdout.print(
            _pareto_table(result.pareto, keys, result.epochs, max(top, 10)), soft_wrap=False
        )
        stdout.print()
    if result.backbones:
        stdout.print(_backbone_table(result), soft_wrap=False)
        stdout.print()
    print_facts(_facts(result))


def _facts(result: SearchResult) -> Iterator[tuple[str, str]]:
    if result.best:
        yield from _winner_facts(result, result.best)
        yield from _winner_files(result, result.best)
    for text in wording.trial_cautions({trial.number: trial.caution for trial in result.trials}):
        yield "Caution", text
    if result.no_learning:
        yield "Caution", result.no_learning
    if result.ended_early:
        yield "Ended early", result.ended_early
    if result.next_step:
        yield "More time", result.next_step
    if result.report:
        yield "Report", short_path(result.report)
    folder = short_path(result.folder)
    yield "Folder", folder
    if result.run_id and str(result.tracking_uri).startswith(("http://", "https://")):
        yield "MLflow", mlflow_ui(result.folder, port=None).url
    elif result.tracking_uri:
        yield "Next", command_line("ui", folder)
    elif result.status == "finished":
        yield "Next", command_line("show", folder, "--json")
    if result.status == "finished" and not is_own_code(result.task):
        yield "", command_line("predict", folder, "FILES")


def _winner_facts(result: SearchResult, best: Winner) -> Iterator[tuple[str, str]]:
    metric, trials = result.metric, result.trials
    heading = "Winner" if result.status == "finished" else "Best yet"
    if len(trials) == 1:
        yield heading, f"epoch {best.epoch}: {format_scores(best.metrics)}"
    else:
        value = f"{metric} {format_score(best.value)}"
        yield heading, f"trial {best.number}, {value} at epoch {best.epoch}"
        yield "", format_settings(best.params, searched_keys(trials))
    if last := wording.describe_last_score(metric, best.value, best.last_value, best.files):
        yield "Last", last
    if best.chosen:
        yield "Chosen", best.chosen
    if best.confirmed:
        yield "Confirmed", wording.describe_confirmation(best.confirmed, metric)
    if len(trials) > 1:
        yield "Baseline", _compare_with_baseline(result, best)
        is_task = not is_own_code(result.task)
        if is_task and (untuned := wording.describe_untuned(trials, best.number, metric)):
            yield "Untuned", untuned
        if result.unconfirmed and not best.confirmed:
            heading = "Not rerun" if result.unconfirmed == EXACT_FIT else "Unconfirmed"
            yield heading, wording.describe_unconfirmed(result.unconfirmed)
    if best.unfinished:
        yield "Caution", best.unfinished
    if result.constraints:
        met = sum(trial.meets_constraints for trial in trials)
        yield "Constraints", wording.describe_constraints(result.constraints, met, len(trials))
    if result.trained_on_val:
        yield "Caution", wording.describe_training_on_val(has_test=bool(best.test))
    if best.test:
        yield "Test", format_scores(best.test)
        if result.test_uses > 1:
            yield "", wording.describe_test_uses(result.test_uses)
    yield from best.findings.items()


def _winner_files(result: SearchResult, best: Winner) -> Iterator[tuple[str, str]]:
    folder = folder_at(result.folder)
    weights = folder.address(folder.winner) if best.model_uri else best.checkpoint
    if best.files:
        yield (
            "Files",
            f"{some(best.files, _NAMED_FILES)} in {short_path(folder.address(folder.winner))}",
        )
    elif result.task == COMMAND and result.status == "finished":
        yield "Files", "none; to get the model, have the command save it to a relative path"
    elif weights:
        yield "Weights", short_path(weights)
    if best.registered:
        yield "Registered", best.registered
    if (pictures := folder.pictures(best.number)).exists():
        yield "Pictures", short_path(pictures)


def _compare_with_baseline(result: SearchResult, best: Winner) -> str:
    defaults = wording.name_defaults(result.has_new_defaults)
    if best.confirmed:
        return wording.describe_gain(best.confirmed, result.metric, defaults)
    baseline = result.trials[0]
    text = wording.describe_baseline(baseline, result.metric, result.epochs)
    if baseline.value is None or baseline.state != "complete" or not baseline.meets_constraints:
        return text
    goal = Goal(result.metric, result.mode)
    if best.chosen and goal.loss(baseline.value) <= goal.loss(best.value):
        return text
    if best.value == baseline.value:
        return f"{text}: no trial beat the {defaults}"
    return f"{text}: the winner is better by {format_score(abs(best.value - baseline.value))}"


def leaderboard(
    trials: Sequence[TrialSummary], goal: Goal, epochs: int, top: int, wrap: bool
) -> Table:
    """Return a table of the `top` trials, followed by the baseline and those that are running."""

    shown = leading_trials(trials, goal, epochs, top)
    keys = searched_keys(shown)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, expand=not wrap)
    for heading in ("trial", "state", "epochs", goal.metric):
        table.add_column(plain(heading), no_wrap=True, min_width=len(heading))
    table.add_column("settings", no_wrap=not wrap, overflow="fold" if wrap else "ellipsis", ratio=1)
    for trial in shown:
        table.add_row(
            "0 baseline" if trial.number == 0 else str(trial.number),
            plain(trial.state, _STYLES.get(trial.state, "dim")),
            format_epochs(trial.epochs, trial.epochs if trial.state == "complete" else epochs),
            _marked_score(trial),
            plain(trial.error or format_settings(trial.params, keys)),
        )
    return table


def _marked_score(trial: TrialSummary) -> str:
    misses = trial.value is not None and not trial.meets_constraints
    return format_score(trial.value) + (" (misses)" if misses else "")


def _backbone_table(result: SearchResult) -> Table:
    """Return a table of what each backbone scores, and of what it costs to deploy."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    table.add_column("backbone", overflow="fold")
    for heading in ("trial", "pixels", "training", result.metric, "latency_ms", "parameters"):
        table.add_column(plain(heading), min_width=len(heading))
    for each in result.backbones:
        cells = (
            each.params["backbone"],
            each.number,
            each.params.get("image_size", "-"),
            wording.describe_training(each.params),
            _marked_score(result.trials[each.number]),
            format_value(each.metrics.get("latency_ms", "-")),
            format_score(each.metrics.get("parameters")),
        )
        table.add_row(*(plain(str(cell)) for cell in cells))
    return table


def _pareto_table(front: Sequence[TradeOff], keys: Sequence[str], epochs: int, most: int) -> Table:
    """Return a table of at most `most` trials, spread from one end of the front to the other."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in ("Pareto front", "epochs", *front[0].values):
        table.add_column(plain(heading), no_wrap=True, min_width=len(heading))
    table.add_column("settings", overflow="fold")
    for place in sorted({round(n * (len(front) - 1) / (most - 1)) for n in range(most)}):
        each = front[place]
        cells = (
            f"trial {each.number}",
            format_epochs(each.epochs, epochs),
            *map(format_score, each.values.values()),
        )
        table.add_row(*cells, plain(format_settings(each.params, keys)))
    return table
