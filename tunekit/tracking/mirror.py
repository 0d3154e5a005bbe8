"""A search as MLflow runs: one parent, and a child for each trial.

The mirror compares the ledger's state with what each run's tags say it holds, and sends the
difference. So it can start at any point, and whatever it was doing when it died is done again.
"""

import getpass
import math
from dataclasses import dataclass
from time import monotonic

from mlflow.entities import Metric, Run

from tunekit.ledger.events import EpochFinished
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Trial
from tunekit.redaction import Redactor, without_secrets
from tunekit.spec.sections import ADJUSTABLE
from tunekit.spec.space import flatten, searched
from tunekit.spec.space_reader import space_of
from tunekit.tracking.client import (
    connect,
    delete_artifacts,
    get_or_create_experiment,
    log,
    metrics_at,
    milliseconds,
    runs_tagged,
    valid_key,
)
from tunekit.tracking.description import (
    data_input,
    provenance_tags,
    rerun_curve,
    run_name,
    search_description,
    search_links,
    trial_curves,
)
from tunekit.tracking.models import log_winner
from tunekit.tracking.own_runs import copy_own_runs
from tunekit.tracking.stores import Location, model_folder, winner_key
from tunekit.tracking.table_view import VIEW_TAG, table_view

_SEARCH, _TRIAL, _STATE = "tunekit.search", "tunekit.trial", "tunekit.state"
_REVISION, _KEPT, _WINNER = "tunekit.revision", "tunekit.kept", "tunekit.winner"
_NOTE, _PARENT, _ERROR = "mlflow.note.content", "mlflow.parentRunId", "tunekit.error"
_AS_OF = "tunekit.as_of"
"""The time of the latest epoch that a run holds, or else of its trial's beginning."""
_CAUTION = "tunekit.caution"
_NAME = "mlflow.runName"
_REFRESH_SECONDS = 10
_STATUS = {
    "running": "RUNNING",
    "paused": "SCHEDULED",
    "complete": "FINISHED",
    "finished": "FINISHED",
    "pruned": "FINISHED",
    "interrupted": "KILLED",
    "failed": "FAILED",
}


@dataclass
class _MirroredRun:
    """What a run is known to hold."""

    run_id: str
    status: str
    tags: dict[str, str]
    has_params: bool = False
    logged_until: EpochFinished | None = None
    copied_at: float = -math.inf

    @classmethod
    def of(cls, run: Run) -> "_MirroredRun":
        return cls(run.info.run_id, run.info.status, dict(run.data.tags), bool(run.data.params))

    def is_up_to_date_with(self, trial: Trial) -> bool:
        has_revision = self.tags.get(_REVISION) == str(trial.revision)
        return has_revision and self.status == _STATUS[trial.state]


class Mirror:
    """Keeps the MLflow runs of one search up to date with its state.

    Args:
        uri: The MLflow store.
        address: The path or URI at which users find `folder`.
        redactor: It hides secrets in what the trials' own code has logged.
    """

    def __init__(
        self, folder: SearchFolder, state: SearchState, uri: str, address: str, redactor: Redactor
    ) -> None:
        self._redactor = redactor
        self._folder = folder
        self._state = state
        self._address = address
        self._client = connect(uri)
        spec, search_id = state.opened.spec, state.opened.search_id
        self._data = data_input(state)
        self._keep = spec["tracking"]["keep"]
        self._searched = searched(space_of(spec))
        name = spec["tracking"]["experiment"] or spec["name"]
        self._experiment = get_or_create_experiment(self._client, name)
        found = self._existing_runs(search_id)
        parent = found.pop("", None)
        self._parent = parent or self._create(spec["name"], state.started, {})
        self._children = {int(number): child for number, child in found.items()}
        for child in self._children.values():  # Their parent may have been deleted.
            self._set_tag(child, _PARENT, self._parent.run_id)
        self._reruns: dict[int, int] = {}
        """The revision of each rerun that was sent, by its number."""
        self._described_at = self._report_mtime = 0.0
        self._sync_settings()
        self._view = ""
        self._sync_view()
        self._location = Location(
            without_secrets(uri), self._experiment, self._parent.run_id, view=search_id
        )
        self._location.write(folder)

    def sync(self, last: bool) -> None:
        """Send what MLflow lacks. `last` says that the driver has gone, and files are final."""
        for trial in self._state.trials:
            child = self._children.get(trial.number)
            if child is None or not child.is_up_to_date_with(trial):
                self._sync_trial(trial, child)
        self._sync_reruns()
        if last or monotonic() > self._described_at + _REFRESH_SECONDS:
            self._sync_view()
            self._sync_description()
        if last:
            self._sync_confirmation()
            self._sync_kept_artifacts()
            if model_id := self._sync_outcome():
                self._sync_description(model_id)

    def _existing_runs(self, search_id: str) -> dict[str, _MirroredRun]:
        """Return the runs by their trial's number, with "" for the parent, and delete stale ones.

        A request that a server fulfils but does not answer is repeated, and leaves an empty twin.
        And a ledger that lost its end no longer has all that some runs hold.
        """
        found: dict[str, _MirroredRun] = {}
        runs = runs_tagged(self._client, self._experiment, _SEARCH, search_id)
        for run in sorted(runs, key=lambda run: not run.data.params):
            trial, as_of = run.data.tags.get(_TRIAL, ""), run.data.tags.get(_AS_OF)
            if trial in found or (trial and not self._is_in_the_ledger(int(trial), as_of)):
                self._client.set_terminated(run.info.run_id, "KILLED")
                self._client.delete_run(run.info.run_id)
            else:
                found[trial] = _MirroredRun.of(run)
        return found

    def _is_in_the_ledger(self, number: int, as_of: str | None) -> bool:
        if number >= len(self._state.trials):
            return False
        trial = self._state.trials[number]
        times = (epoch.time for epoch in [*trial.history, *trial.undone.values()])
        return as_of is None or float(as_of) in (trial.started, *times)

    def _create(self, name: str, time: float, tags: dict[str, str]) -> _MirroredRun:
        tags = tags | {_SEARCH: self._state.opened.search_id, "mlflow.user": getpass.getuser()}
        tags |= {"mlflow.source.name": "tunekit"}
        run = self._client.create_run(self._experiment, milliseconds(time), tags, name)
        return _MirroredRun.of(run)

    def _sync_settings(self) -> None:
        spec, parent = self._state.opened.spec, self._parent
        # A parameter cannot change, so what a resume may change is in tags.
        search = dict(spec["search"])
        tags = {f"tunekit.{key}": search.pop(key, None) for key in ADJUSTABLE}
        tags = {k: v for k, v in tags.items() if v is not None or k in parent.tags}
        params = flatten(
            {
                "task": spec["task"],
                "command": spec.get("command"),
                "data": spec["data"],
                "search": search,
            }
        )
        params = {k: v for k, v in params.items() if v is not None and not parent.has_params}
        tags |= provenance_tags(self._state) | {"tunekit.folder": self._address}
        log(self._client, parent.run_id, (), params, tags)
        self._client.log_artifact(parent.run_id, str(self._folder.spec))
        if self._data:
            self._client.log_inputs(parent.run_id, [self._data])
        self._set_status(parent, "running", self._state.latest.time)

    def _sync_view(self) -> None:
        """Save the view of the search's runs. An objective's parameters join it as they appear."""
        search_id = self._state.opened.search_id
        view = table_view(self._state, f"tags.`{_SEARCH}` = '{search_id}'")
        if view != self._view:
            self._client.set_experiment_tag(self._experiment, VIEW_TAG + search_id, view)
            self._view = view

    def _sync_trial(self, trial: Trial, child: _MirroredRun | None) -> None:
        tags = _trial_tags(trial)
        if child is None:
            place = {_TRIAL: str(trial.number), _PARENT: self._parent.run_id}
            name = run_name(trial, self._searched, is_winner=False)
            child = self._children[trial.number] = self._create(name, trial.started, tags | place)
        output = self._folder.output(trial.number)
        if trial.state != "running" and output.exists() and output.stat().st_size:
            self._client.log_artifact(child.run_id, str(output))
        # A batch of many parameters is sent in parts, so having some does not mean having all.
        has_all = child.logged_until and not self._state.opened.suggests
        params = {} if has_all else flatten(trial.params)
        if not child.logged_until and self._data:
            self._client.log_inputs(child.run_id, [self._data])
        changed = {key: value for key, value in tags.items() if child.tags.get(key) != value}
        log(self._client, child.run_id, self._new_metrics(trial, child), params, changed)
        self._sync_own_runs(trial, child)
        if not trial.error:
            self._set_tag(child, _ERROR, None)
        # The status goes last. Together with the revision, it says that all the rest has arrived.
        self._set_status(child, trial.state, trial.changed)
        child.tags |= tags
        child.logged_until = trial.history[-1] if trial.history else None

    def _sync_own_runs(self, trial: Trial, child: _MirroredRun) -> None:
        """Copy what the trial logged itself.

        While the trial runs, its store may be half written, and is only read now and then.
        """
        if trial.state == "running" and monotonic() < child.copied_at + _REFRESH_SECONDS:
            return
        store = self._folder.own_runs(trial.number)
        copy_own_runs(self._client, child.run_id, store, trial, self._redactor)
        child.copied_at = monotonic()

    def _new_metrics(self, trial: Trial, child: _MirroredRun) -> list[Metric]:
        known = child.logged_until
        # A trial that went back to a checkpoint may no longer have the epoch that was sent last.
        if known and known in trial.history[known.epoch - 1 : known.epoch]:
            return list(trial_curves(trial, known.epoch))
        return list(trial_curves(trial, 0))

    def _sync_reruns(self) -> None:
        """Log reruns as curves on their trial's run, since runs would count as more trials."""
        for rerun in self._state.reruns:
            if rerun.rerun_of is None or self._reruns.get(rerun.number, 0) == rerun.revision:
                continue
            log(self._client, self._children[rerun.rerun_of].run_id, rerun_curve(rerun))
            self._sync_own_runs(rerun, self._children[rerun.rerun_of])
            self._reruns[rerun.number] = rerun.revision

    def _sync_description(self, model_id: str | None = None) -> None:
        """Update the parent's description and report."""
        state, parent, report = self._state, self._parent, self._folder.report
        if report.exists() and (written := report.stat().st_mtime) != self._report_mtime:
            for file in (report, self._folder.narrowed):
                if file.exists():
                    self._client.log_artifact(parent.run_id, str(file))
            self._report_mtime = written
        runs = {number: child.run_id for number, child in self._children.items()}
        links = search_links(state, self._location, runs, model_id)
        note = search_description(state, {*self._searched, *state.suggested.dimensions}, links)
        if parent.tags.get(_NOTE) != note:
            log(self._client, parent.run_id, tags={_NOTE: note})
        parent.tags[_NOTE] = note
        self._described_at = monotonic()

    def _sync_confirmation(self) -> None:
        state, name = self._state, self._state.goal.metric
        if (confirmed := state.confirmed) is None:
            return
        when = max(rerun.changed for rerun in state.reruns)
        step = len(state.trials)
        for each in confirmed.candidates:
            mean = metrics_at({name: each.mean}, when, step, "confirmed_")
            log(self._client, self._children[each.number].run_id, mean)
        low, high = confirmed.interval
        found = {name: confirmed.mean, f"{name}_low": low, f"{name}_high": high}
        if confirmed.gain is not None and confirmed.gain_interval:
            low, high = confirmed.gain_interval
            found |= {"gain": confirmed.gain, "gain_low": low, "gain_high": high}
        log(self._client, self._parent.run_id, metrics_at(found, when, step, "confirmed_"))

    def _sync_kept_artifacts(self) -> None:
        """Give the best trials their best checkpoint and pictures, and take them from others."""
        ranked = self._state.ranked()
        kept = {t.number: t.best.epoch for t in ranked[: self._keep] if t.best}
        for number, child in self._children.items():
            is_winner = bool(ranked) and number == ranked[0].number
            if is_winner or _WINNER in child.tags:
                name = run_name(self._state.trials[number], self._searched, is_winner)
                self._set_tag(child, _NAME, name)
            self._set_tag(child, _WINNER, "true" if is_winner else None)
            epoch = kept.get(number)
            pictured = ", with pictures" if self._state.trials[number].illustrated == epoch else ""
            holds = f"epoch {epoch}{pictured}" if epoch else None
            if child.tags.get(_KEPT) == holds:
                continue
            if _KEPT in child.tags:
                delete_artifacts(self._client, child.run_id, ["checkpoint", "pictures"])
            file = self._folder.checkpoint(number, epoch or 0)
            is_in_the_model = not self._state.opened.is_class and is_winner
            if epoch and file.exists() and not is_in_the_model:
                self._client.log_artifact(child.run_id, str(file), "checkpoint")
            if epoch and (pictures := self._folder.pictures(number)).exists():
                self._client.log_artifacts(child.run_id, str(pictures), "pictures")
            self._set_tag(child, _KEPT, holds)

    def _sync_outcome(self) -> str | None:
        """Close the parent with its scores and files, and return the id of any logged model."""
        state, parent = self._state, self._parent
        winner, delivery = state.winner(), state.delivery()
        baseline = state.trials[0] if state.trials else None
        metrics = []
        for prefix, trial in [("best_", winner), ("baseline_", baseline)]:
            if trial and trial.value is not None:
                score = {state.goal.metric: trial.value}
                metrics += metrics_at(score, trial.changed, len(state.trials), prefix)
        if delivery and delivery.test:
            tested = metrics_at(delivery.test, delivery.time, 0, "test_")
            log(self._client, self._children[delivery.trial].run_id, tested)
            metrics += tested
        outcome = state.closed.outcome if state.closed else "interrupted"
        tags = {_STATE: outcome, "tunekit.confirmed": str(bool(state.confirmed)).lower()}
        if winner:
            tags["tunekit.best_trial"] = str(winner.number)
        log(self._client, parent.run_id, metrics, tags=tags)
        exported = winner_key(delivery) if delivery else None
        if exported and parent.tags.get(_KEPT) != exported and self._folder.winner.exists():
            delete_artifacts(self._client, parent.run_id, ["winner"])
            files = self._folder.winner
            if model_folder(files) != files:  # Otherwise the logged model holds them all.
                self._client.log_artifacts(parent.run_id, str(files), "winner")
            self._set_tag(parent, _KEPT, exported)
        for file in (self._folder.table, self._folder.provenance):
            if state.closed and file.exists():
                self._client.log_artifact(parent.run_id, str(file))
        self._set_status(parent, outcome, state.latest.time)
        if not (winner and delivery):
            return None
        scores = [each for each in metrics if not each.key.startswith("baseline_")]
        trial_run = self._children[delivery.trial].run_id
        return log_winner(self._client, self._folder, state, parent.run_id, trial_run, scores)

    def _set_status(self, run: _MirroredRun, state: str, time: float) -> None:
        if run.status == _STATUS[state] == "RUNNING":
            return
        if _STATUS[state] == "RUNNING":
            self._client.update_run(run.run_id, "RUNNING")
        else:
            self._client.set_terminated(run.run_id, _STATUS[state], milliseconds(time))
        run.status = _STATUS[state]

    def _set_tag(self, run: _MirroredRun, key: str, value: str | None) -> None:
        if value is None and run.tags.pop(key, None) is not None:
            self._client.delete_tag(run.run_id, key)
        elif value is not None and run.tags.get(key) != value:
            self._client.set_tag(run.run_id, key, value)
            run.tags[key] = value


def _trial_tags(trial: Trial) -> dict[str, str]:
    tags = {
        _STATE: trial.state,
        "tunekit.epochs": str(trial.epochs),
        "tunekit.rung": str(trial.epochs if trial.pruned_by_scheduler else trial.target),
    }
    tags |= {valid_key(f"user_attrs.{key}"): str(value) for key, value in trial.user_attrs.items()}
    if trial.error:
        tags[_ERROR] = trial.error
    if trial.caution:
        tags[_CAUTION] = trial.caution
    tags[_AS_OF] = str(trial.history[-1].time if trial.history else trial.started)
    tags[_REVISION] = str(trial.revision)
    return tags
