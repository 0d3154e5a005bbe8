"""What a search found, as `tunekit.search` returns it and `--json` prints it."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tunekit.contract import Metrics
from tunekit.driver.outcome import EndedRun, with_traceback
from tunekit.driver.stopping import outline
from tunekit.errors import TunekitError
from tunekit.goal import Mode
from tunekit.ledger.events import Confirmed, Outcome, TrialState
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.state import SearchState
from tunekit.ledger.storage.folders import folder_at
from tunekit.ledger.trial import Trial
from tunekit.ledger.views import table_rows
from tunekit.plurals import counted
from tunekit.report import wording
from tunekit.tracking.stores import Location, find_model, recorded_uri

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_MAX_LISTED_FILES = 100


@dataclass(frozen=True)
class TrialResult:
    """One trial of a search: its parameters, how far it got, and its score."""

    number: int
    state: TrialState
    params: dict[str, Any]
    epochs: int
    value: float | None
    """The score of the trial's best epoch. A trial that failed has none."""
    error: str | None
    meets_constraints: bool = True
    """Whether its best epoch meets the constraints. It is false while the trial has no score."""
    caution: str | None = None
    """How its training differed from what its parameters and the space describe."""
    best_epoch: int | None = None
    metrics: Metrics = field(default_factory=dict)
    """All the metrics of its best epoch."""
    seconds: float = 0
    user_attrs: dict[str, Any] = field(default_factory=dict)
    """What an Optuna objective has passed to `set_user_attr`."""


@dataclass(frozen=True)
class TradeOff:
    """A trial on the Pareto front, or the best of its backbone, at its best epoch."""

    number: int
    params: dict[str, Any]
    epochs: int
    value: float
    """The score in the first objective."""
    values: Metrics
    """The score in each objective."""
    metrics: Metrics


@dataclass(frozen=True)
class Winner:
    """The best trial of a search, with its scores and its exported model."""

    number: int
    params: dict[str, Any]
    value: float
    metrics: Metrics
    epoch: int
    """The epoch that `value`, `metrics` and the weights belong to."""
    confirmed: Confirmed | None
    """Its scores on fresh seeds, if the search confirmed it."""
    test: Metrics | None
    """Its scores on the test split, if there is one."""
    checkpoint: Path | str | None
    model_uri: str | None
    """What the trainer exported: a logged MLflow model, or without tracking a folder."""
    registered: str | None = None
    """The URI of its version in MLflow's registry."""
    findings: dict[str, str] = field(default_factory=dict)
    """What the export has to tell, by heading."""
    unfinished: str | None = None
    """If its trial did not run to its end, how far it got and what would finish it."""
    chosen: str | None = None
    """Why it has won, if another trial has a slightly better score."""
    last_value: float | None = None
    """The score of its last epoch, which may be the one that a script has saved."""
    files: list[str] = field(default_factory=list)
    """The names of up to 100 files in `winner/`, if the winner is a function or a command."""


@dataclass(frozen=True)
class SearchResult:
    """What a search has found so far. `best` is None until a trial can win."""

    name: str
    task: str
    metric: str
    mode: Mode
    status: Outcome | Literal["running"]
    seconds: float
    epochs: int
    """The most epochs that a trial gets."""
    folder: Path | str
    """A local folder is a `Path` and a URI is text, here and in `Winner.checkpoint`."""
    tracking_uri: str | None
    run_id: str | None
    """The id of the search's parent run in MLflow."""
    best: Winner | None
    trials: list[TrialResult]
    unconfirmed: str | None = None
    """Why the confirmation was skipped."""
    test_uses: int = 0
    """How often the test split has been scored, also by the searches that lie beside this one."""
    trained_on_val: bool = False
    """Whether the validation split was trained on. Then only `best.test` rates the model."""
    report: Path | str | None = None
    """The HTML report, once there is one."""
    pareto: list[TradeOff] | None = None
    """With several objectives, the trials that no other matches in all, best first by the first."""
    constraints: list[str] = field(default_factory=list)
    error: str | None = None
    """Why the search failed."""
    ended_early: str | None = None
    """Why it started no more trials, if it had budget left."""
    has_new_defaults: bool = False
    """Whether the spec's defaults have changed since the baseline was trained."""
    backbones: list[TradeOff] = field(default_factory=list)
    """The best trial of each backbone, best first, if the search has compared several."""
    next_step: str | None = None
    """What a search in stages would do with a larger `search.time`."""
    no_learning: str | None = None
    """A warning with its remedy, if the best score is zero or what guessing would give."""

    @property
    def baseline(self) -> TrialResult | None:
        """The first trial, which has the defaults that the search began with."""
        return self.trials[0] if self.trials else None

    def counts(self) -> Counter[TrialState]:
        """Return the number of trials in each state."""
        return Counter(trial.state for trial in self.trials)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain data, ready for JSON."""

        def plain(fields: list[tuple[str, Any]]) -> dict[str, Any]:
            return {key: str(value) if isinstance(value, Path) else value for key, value in fields}

        return asdict(self, dict_factory=plain)

    def dataframe(self) -> "pd.DataFrame":
        """Return a row for each trial, with the columns of `trials.parquet`."""
        import pandas as pd

        return pd.DataFrame(table_rows(self.trials, has_constraints=bool(self.constraints)))

    def plots(self) -> "dict[str, Figure]":
        """Return the report's charts as Matplotlib figures, such as `progress` and `score/lr`."""
        from tunekit.report.page import all_charts

        state = folder_at(self.folder).read_state()
        return dict(all_charts(state)) if state else {}

    def _repr_html_(self) -> str:
        from tunekit.api.notebook import result_as_html

        return result_as_html(self)


class SearchFailed(TunekitError):
    """A search ended without a usable winner. `result` holds what it did."""

    def __init__(self, message: str, result: SearchResult) -> None:
        super().__init__(message)
        self.result = result


class Interrupted(KeyboardInterrupt):
    """A signal stopped a search cleanly. `result` holds the trials so far."""

    def __init__(self, signal_number: int, result: SearchResult) -> None:
        super().__init__()
        self.exit_status = 128 + signal_number
        self.result = result

    def _render_traceback_(self) -> list[str]:
        """Return what IPython shows in place of a traceback."""
        return [
            f"Stopped after {counted(len(self.result.trials), 'trial')}. The same call resumes."
        ]


def result_or_raise(run: EndedRun) -> SearchResult:
    """Return the result of a run that finished, or else raise `Interrupted` or `SearchFailed`."""
    folder, state = run.folder, run.state
    result = summarise(folder, state) if state else empty_result(folder, outline(run.spec))
    if run.signal_number:
        raise Interrupted(run.signal_number, result)
    if state and result.error:
        raise SearchFailed(with_traceback(folder, state, result.error), result)
    return result


def empty_result(folder: SearchFolder, known: dict[str, Any]) -> SearchResult:
    """Return the result of a search that stopped before it had a ledger, from its `outline`."""
    return SearchResult(
        **known,
        status="interrupted",
        seconds=0.0,
        folder=folder.address(),
        tracking_uri=None,
        run_id=None,
        best=None,
        trials=[],
    )


def summarise(folder: SearchFolder, state: SearchState, running: bool = False) -> SearchResult:
    """Return the result of the search in `folder`, whose ledger adds up to `state`."""
    spec = state.opened.spec
    uri = recorded_uri(state)
    location = Location.read(folder, uri)
    finding = wording.describe_no_learning(state)
    return SearchResult(
        name=spec["name"],
        task=spec["task"],
        metric=state.goal.metric,
        mode=state.goal.mode,
        status=wording.status(state, running),
        seconds=state.latest.elapsed,
        epochs=state.opened.epochs,
        folder=folder.address(),
        tracking_uri=uri,
        run_id=location.run_id if location else None,
        best=_winner(folder, state, location),
        trials=list(map(_trial_result, state.trials)),
        unconfirmed=state.unconfirmed,
        test_uses=state.test_uses,
        trained_on_val=spec["data"].get("train_on_val", False),
        report=folder.address(folder.report) if folder.has(folder.report) else None,
        pareto=list(map(_trade_off, state.pareto())) if state.goal.others else None,
        constraints=list(map(str, state.goal.constraints)),
        error=state.closed.error if state.closed else None,
        ended_early=state.ended_early,
        has_new_defaults=state.has_new_defaults,
        backbones=list(map(_trade_off, wording.best_by_backbone(state))),
        next_step=wording.describe_next_step(state.next_step) if state.next_step else None,
        no_learning=finding and f"{finding}. {wording.advise_on_no_learning(state)}",
    )


def _trial_result(trial: Trial) -> TrialResult:
    return TrialResult(
        number=trial.number,
        state=trial.state,
        params=trial.params,
        epochs=trial.epochs,
        value=trial.value,
        error=trial.error,
        meets_constraints=trial.meets_constraints,
        caution=trial.caution,
        best_epoch=trial.best_epoch,
        metrics=trial.metrics,
        seconds=trial.seconds,
        user_attrs=trial.user_attrs,
    )


def _trade_off(trial: Trial) -> TradeOff:
    assert trial.best is not None
    metrics = trial.best.metrics
    values = {each.metric: metrics[each.metric] for each in trial.goal.objectives}
    return TradeOff(
        trial.number, trial.params, trial.epochs, values[trial.goal.metric], values, metrics
    )


def _winner(folder: SearchFolder, state: SearchState, location: Location | None) -> Winner | None:
    trial = state.winner()
    if trial is None or trial.best is None:
        return None
    delivery, confirmed = state.delivery(), state.confirmed
    checkpoint = folder.checkpoint(trial.number, trial.best.epoch)
    has_checkpoint = folder.has_checkpoint(trial.number, trial.best.epoch)
    model, files = None, []
    if delivery and folder.has(folder.winner):
        model = find_model(folder, delivery, location.run_id if location else None)
        if not state.opened.is_class:
            files = folder.files_within(folder.winner)[:_MAX_LISTED_FILES]
    return Winner(
        number=trial.number,
        params=trial.params,
        value=trial.best.metrics[state.goal.metric],
        metrics=trial.best.metrics,
        epoch=trial.best.epoch,
        confirmed=confirmed if confirmed and confirmed.number == trial.number else None,
        test=delivery.test if delivery else None,
        checkpoint=folder.address(checkpoint) if has_checkpoint else None,
        model_uri=model.uri if model else None,
        registered=model.registered if model else None,
        findings=wording.read_findings(folder, state),
        unfinished=wording.describe_unfinished(state),
        chosen=wording.describe_overtaking(state),
        last_value=trial.last_value,
        files=[file.relative_to(folder.winner).as_posix() for file in files],
    )
