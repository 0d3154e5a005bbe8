"""What a search found, as `tunekit.search` returns it and `--json` prints it."""

import json
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from tunekit.contract import FINDINGS, Metrics
from tunekit.driver.outcome import EndedRun, with_traceback
from tunekit.driver.stopping import outline
from tunekit.errors import TunekitError
from tunekit.goal import Mode
from tunekit.ledger.events import Confirmed, Outcome, TrialState
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Trial
from tunekit.report import formatting
from tunekit.tracking.stores import Location, find_model, recorded_uri


@dataclass(frozen=True)
class TrialResult:
    number: int
    state: TrialState
    params: dict[str, Any]
    epochs: int
    value: float | None
    """The score of its best epoch. A trial that failed has none."""
    error: str | None
    meets_constraints: bool = True
    """False too while it has no score."""
    caution: str | None = None
    """How its training differed from the one that its parameters describe."""


@dataclass(frozen=True)
class TradeOff:
    """A trial on the Pareto front, at its best epoch."""

    number: int
    params: dict[str, Any]
    epochs: int
    value: float
    """Of the first objective."""
    values: Metrics
    """Of all objectives."""
    metrics: Metrics


@dataclass(frozen=True)
class Winner:
    number: int
    params: dict[str, Any]
    value: float
    metrics: Metrics
    epoch: int
    """The one that `value`, `metrics` and the weights belong to."""
    confirmed: Confirmed | None
    test: Metrics | None
    checkpoint: Path | str | None
    model_uri: str | None
    """What the trainer exported: a logged MLflow model, or without tracking a folder."""
    registered: str | None = None
    """The URI of its version in MLflow's registry."""
    findings: dict[str, str] = field(default_factory=dict)
    """By heading: what its export has to tell."""
    unfinished: str | None = None
    """If its trial did not run to its end, how far it got and what would finish it."""


@dataclass(frozen=True)
class SearchResult:
    name: str
    task: str
    metric: str
    mode: Mode
    status: Outcome | Literal["running"]
    seconds: float
    epochs: int
    """The most that a trial gets."""
    folder: Path | str
    """A URI is text, here and in `Winner.checkpoint`."""
    tracking_uri: str | None
    run_id: str | None
    best: Winner | None
    trials: list[TrialResult]
    unconfirmed: str | None = None
    """Why the confirmation was skipped."""
    test_uses: int = 0
    """How often the test split has been scored, also by the search that a winner came from."""
    trained_on_val: bool = False
    """If so, only `best.test` tells how good the model is."""
    report: Path | str | None = None
    """The HTML report, once there is one."""
    pareto: list[TradeOff] | None = None
    """With several objectives, the trials that no other matches in all, best first by the first."""
    constraints: list[str] = field(default_factory=list)
    error: str | None = None
    """Why the search failed."""
    ended_early: str | None = None
    """Why it started no more trials, if it had budget left."""

    @property
    def baseline(self) -> TrialResult | None:
        return self.trials[0] if self.trials else None

    def counts(self) -> Counter[TrialState]:
        return Counter(trial.state for trial in self.trials)

    def to_dict(self) -> dict[str, Any]:
        """Plain data, ready for JSON."""

        def plain(fields: list[tuple[str, Any]]) -> dict[str, Any]:
            return {key: str(value) if isinstance(value, Path) else value for key, value in fields}

        return asdict(self, dict_factory=plain)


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
    spec = state.opened.spec
    uri = recorded_uri(state)
    location = Location.read(folder, uri)
    return SearchResult(
        name=spec["name"],
        task=spec["task"],
        metric=state.goal.metric,
        mode=state.goal.mode,
        status=state.closed.outcome if state.closed else "running" if running else "interrupted",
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
    )


def _trade_off(trial: Trial) -> TradeOff:
    assert trial.best is not None
    metrics = trial.best.metrics
    values = {each.metric: metrics[each.metric] for each in trial.goal.objectives}
    return TradeOff(
        trial.number, trial.params, trial.epochs, values[trial.goal.metric], values, metrics
    )


def _winner(folder: SearchFolder, state: SearchState, location: Location | None) -> Winner | None:
    trial, delivery, verdict = state.winner(), state.delivery(), state.confirmed
    if trial is None or trial.best is None:
        return None
    checkpoint, model = folder.checkpoint(trial.number, trial.best.epoch), None
    is_whole = folder.has_checkpoint(trial.number, trial.best.epoch)
    if delivery and folder.has(folder.winner):
        model = find_model(folder, delivery, location.run_id if location else None)
    return Winner(
        number=trial.number,
        params=trial.params,
        value=trial.best.metrics[state.goal.metric],
        metrics=trial.best.metrics,
        epoch=trial.best.epoch,
        confirmed=verdict if verdict and verdict.number == trial.number else None,
        test=delivery.test if delivery else None,
        checkpoint=folder.address(checkpoint) if is_whole else None,
        model_uri=model.uri if model else None,
        registered=model.registered if model else None,
        findings=json.loads(folder.read(folder.winner / FINDINGS) or "{}") if delivery else {},
        unfinished=formatting.unfinished(state),
    )
