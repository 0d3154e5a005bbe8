"""What the events of a ledger add up to."""

from dataclasses import dataclass, field
from typing import Any

from tunekit.contract import Goal
from tunekit.ledger.events import (
    EpochFinished,
    Event,
    JobEnded,
    JobStarted,
    SearchClosed,
    SearchOpened,
    TrialEvent,
    TrialIllustrated,
    TrialProposed,
    TrialResized,
    TrialState,
    WinnerDelivered,
)
from tunekit.spec.space import Point


@dataclass
class Trial:
    number: int
    point: Point
    params: dict[str, Any]
    goal: Goal
    started: float
    changed: float
    state: TrialState = "paused"
    target: int = 0
    """The epoch at which its latest job was to stop."""
    error: str | None = None
    dismissed: bool = False
    """Whether the scheduler pruned it, and not the end of the search."""
    illustrated: int | None = None
    """The epoch that its pictures show."""
    micro_batches: int = 1
    least_gpus: float = 0
    revision: int = 0
    """Grows with each change."""
    history: list[EpochFinished] = field(default_factory=list)
    _best_so_far: list[EpochFinished | None] = field(default_factory=lambda: [None])

    @property
    def epochs(self) -> int:
        return len(self.history)

    @property
    def best(self) -> EpochFinished | None:
        """The epoch with the best score, the earliest among equals. A failed trial has none."""
        return None if self.state == "failed" else self._best_so_far[-1]

    @property
    def value(self) -> float | None:
        return self.best.metrics[self.goal.metric] if self.best else None

    @property
    def seconds(self) -> float:
        return sum(epoch.seconds for epoch in self.history)

    def node_at(self, epochs: int) -> str | None:
        """The one that wrote the checkpoint of that epoch, and may still have it."""
        return self.history[epochs - 1].node if epochs else None

    def value_after(self, epochs: int) -> float | None:
        """The best score within the first `epochs`, which is what rungs compare."""
        best = self._best_so_far[min(epochs, self.epochs)]
        return best.metrics[self.goal.metric] if best else None

    def add(self, epoch: EpochFinished) -> None:
        self.rewind(epoch.epoch - 1)
        value = epoch.metrics.get(self.goal.metric)
        better = value is not None and self.goal.improves(value, self.value_after(self.epochs))
        self._best_so_far.append(epoch if better else self._best_so_far[-1])
        self.history.append(epoch)

    def rewind(self, epochs: int) -> None:
        del self.history[epochs:], self._best_so_far[epochs + 1 :]


class SearchState:
    def __init__(self, opened: SearchOpened) -> None:
        self.goal = Goal(opened.spec["search"]["metric"], opened.spec["search"]["mode"])
        self.started = opened.time
        self.opened = opened
        """The latest, whose spec holds the present budget."""
        self.latest: Event = opened
        self.closed: SearchClosed | None = None
        self.delivered: WinnerDelivered | None = None
        self.trials: list[Trial] = []

    def apply(self, event: Event) -> None:
        self.latest = event
        match event:
            case SearchOpened():
                self.opened, self.closed = event, None
                self.settle()
            case SearchClosed():
                self.closed = event
                self.settle(final=event.outcome == "finished")
            case TrialProposed(trial=number, time=time):
                self.trials.append(Trial(number, event.point, event.params, self.goal, time, time))
            case TrialEvent():
                self._apply_to(self.trials[event.trial], event)

    def settle(self, final: bool = False) -> None:
        """No driver is running any trial. If the search is over, those that wait are pruned."""
        for trial in self.trials:
            state = trial.state
            if state in ("running", "paused"):
                state = "pruned" if final else "paused"
                state = "complete" if trial.epochs >= self.opened.epochs else state
            if state != trial.state:
                trial.state = state
                trial.revision += 1

    def ranked(self) -> list[Trial]:
        """The trials that have a score, best first. Among equals, the one that was trained most."""
        scored = [
            (self.goal.loss(value), -trial.epochs, trial.number)
            for trial in self.trials
            if (value := trial.value) is not None
        ]
        return [self.trials[number] for *_, number in sorted(scored)]

    def winner(self) -> Trial | None:
        return next(iter(self.ranked()), None)

    def delivery(self) -> WinnerDelivered | None:
        """The test and export of the present winner, if they have been done."""
        winner, delivered = self.winner(), self.delivered
        if winner and winner.best and delivered and not delivered.error:
            same = (delivered.trial, delivered.epoch) == (winner.number, winner.best.epoch)
            return delivered if same else None
        return None

    def _apply_to(self, trial: Trial, event: TrialEvent) -> None:
        trial.revision += 1
        match event:
            case JobStarted():
                trial.rewind(event.start)
                trial.state, trial.target, trial.changed = "running", event.stop, event.time
            case EpochFinished():
                trial.add(event)
                trial.changed = event.time
            case JobEnded():
                trial.state, trial.error, trial.changed = event.state, event.error, event.time
                trial.dismissed = event.state == "pruned"
            case TrialResized():
                trial.micro_batches, trial.least_gpus = event.micro_batches, event.gpus
            case TrialIllustrated():
                trial.illustrated = event.epoch
            case WinnerDelivered():
                self.delivered = event
