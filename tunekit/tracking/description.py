"""What MLflow shows of a search: its description, its runs' names and curves, and its data."""

import json
import re
from collections.abc import Container, Iterator, Mapping
from typing import Any
from urllib.parse import quote

from mlflow.entities import Dataset, DatasetInput, Metric

from tunekit.data.cache import digest
from tunekit.ledger.events import EpochFinished
from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Trial
from tunekit.report import formatting, wording
from tunekit.report.advice import group_failures
from tunekit.tracking.client import metrics_at
from tunekit.tracking.stores import VIEW, Location

_NAMED_PARAMETERS = _LINKED_FAILURES = 3
_COMPARED = 3, 30
_DESCRIBED_PARAMETERS = 20
_MAX_TEXT_LENGTH = 400
"""A description is a tag, and MLflow limits those."""
_PACKAGES = ("tunekit", "torch", "ray", "optuna", "mlflow")
_MARKUP = re.compile(r"[\\`*\[\]<>&|~#$@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.")


def run_name(trial: Trial, searched: Container[str], is_winner: bool) -> str:
    """Return the name of a trial's run: its number and its first few searched parameters."""
    if trial.number == 0:
        return "trial-0 (baseline, winner)" if is_winner else "trial-0 (baseline)"
    named = [item for item in trial.point.items() if item[0] in searched][:_NAMED_PARAMETERS]
    settings = (
        f"{name.rpartition('.')[2]}={formatting.format_value(value)[:24]}" for name, value in named
    )
    mark = ["(winner)"] if is_winner else []
    return " ".join([f"trial-{trial.number}", *mark, *settings])[:100]


def search_links(
    state: SearchState, location: Location, runs: Mapping[int, str], model_id: str | None
) -> dict[str, str]:
    """Return the pages that a reviewer wants, by their titles. `runs` has the trials' run ids."""
    experiment = f"#/experiments/{location.experiment_id}"
    best = [runs[trial.number] for trial in state.ranked()[: max(_COMPARED)]]
    links = {}
    if state.closed:
        links["Report"] = f"{experiment}/runs/{location.run_id}/artifacts/report.html?{VIEW}"
    if best:
        links["Winner"] = f"{experiment}/runs/{best[0]}?{VIEW}"
    if model_id:
        links["Model"] = f"{experiment}/models/{model_id}?{VIEW}"
    for ids in (best[:count] for count in _COMPARED if len(best) > 1):
        compared, where = (quote(json.dumps(each)) for each in (ids, [location.experiment_id]))
        page = f"#/compare-runs?runs={compared}&experiments={where}&{VIEW}"
        links[f"Compare the best {len(ids)}"] = page
    for trial, *_ in group_failures(state)[:_LINKED_FAILURES]:
        if trial.number >= 0:
            page = f"{experiment}/runs/{runs[trial.number]}/artifacts/output.log?{VIEW}"
            links[f"Why trial {trial.number} failed"] = page
    return links


def search_description(
    state: SearchState, searched: Container[str], links: Mapping[str, str]
) -> str:
    """Return the Markdown that describes the search's parent run.

    The links share the first paragraph with the answer, since the UI folds the rest away.
    """
    linked = " · ".join(f"[{title}]({page})" for title, page in links.items())
    lines = [f"{linked}  ", f"**{_escape(wording.headline(state))}**", ""]
    lines += [f"- **{heading}**: {_escape(text)}" for heading, text in wording.facts(state)]
    winner = state.winner()
    point = winner.point if winner else {}
    if named := [item for item in point.items() if item[0] in searched][:_DESCRIBED_PARAMETERS]:
        settings = ", ".join(f"{name} = {formatting.format_value(value)}" for name, value in named)
        lines.append(f"- **Settings**: {_escape(settings)}")
    return "\n".join(lines)


def provenance_tags(state: SearchState) -> dict[str, Any]:
    """Return the versions and the git commit of the latest run that had jobs, as tags."""
    if not state.provenance:
        return {}
    latest = state.provenance[-1]
    versions = {name: latest["packages"].get(name) for name in _PACKAGES}
    versions["python"] = latest["python"]
    tags = {f"tunekit.version.{name}": found for name, found in versions.items() if found}
    if git := latest["git"]:
        tags["mlflow.source.git.commit"] = git["commit"]
        tags["mlflow.source.git.dirty"] = str(git["uncommitted_changes"]).lower()
    return tags


def data_input(state: SearchState) -> DatasetInput | None:
    """Return the search's data set, or None for one's own trainer that names no data."""
    path = state.opened.spec["data"]["path"]
    fingerprint = state.data_fingerprint
    if not (path or fingerprint):
        return None
    name = path.rstrip("/").rpartition("/")[2] if path else "built-in sample"
    kind = path.partition("://")[0] if "://" in (path or "") else "local"
    source = json.dumps({"uri": path or name})
    return DatasetInput(Dataset(name or path, (fingerprint or digest([path]))[:32], kind, source))


def trial_curves(trial: Trial, start: int) -> Iterator[Metric]:
    """Yield a trial's metrics after epoch `start`: by epoch, by step, and the best so far."""
    for epoch in trial.history[start:]:
        # The UI's parallel coordinates open on the metric that was logged first.
        if (best := trial.value_after(epoch.epoch)) is not None:
            time = _first_seen(trial, epoch, name := trial.goal.metric)
            yield from metrics_at({name: best}, time, epoch.epoch, "best_")
        for name, value in epoch.metrics.items():
            yield from metrics_at({name: value}, _first_seen(trial, epoch, name), epoch.epoch)
        first = trial.undone.get(epoch.epoch, epoch)
        time = first.time if first.steps == epoch.steps else epoch.time
        for step, values in epoch.steps:
            yield from metrics_at(values, time, step, "step/")
        yield from metrics_at(_system_metrics(first), first.time, epoch.epoch, "system/")


def _system_metrics(epoch: EpochFinished) -> dict[str, float]:
    if epoch.gpu_share is None:
        return epoch.usage
    return epoch.usage | {"gpu_memory_percentage": 100 * epoch.gpu_share}


def rerun_curve(rerun: Trial) -> Iterator[Metric]:
    """Yield a rerun's score at each epoch, under a name that has its seed."""
    name = rerun.goal.metric
    for epoch in (each for each in rerun.history if name in each.metrics):
        point = {f"rerun/{name}/seed_{rerun.seed}": epoch.metrics[name]}
        yield from metrics_at(point, _first_seen(rerun, epoch, name), epoch.epoch)


def _first_seen(trial: Trial, epoch: EpochFinished, name: str) -> float:
    """Return the time of a point.

    MLflow cannot forget a point. So an epoch that is trained again, with the same result, keeps its
    first time, and is stored once.
    """
    first = trial.undone.get(epoch.epoch, epoch)
    return first.time if first.metrics.get(name) == epoch.metrics.get(name) else epoch.time


def _escape(text: str) -> str:
    """Escape Markdown with entities, since the UI does not honour every backslash."""
    line = " ".join(text.split())[:_MAX_TEXT_LENGTH]
    return _MARKUP.sub(lambda found: f"&#{ord(found[0])};", line)
