"""One training of one configuration, as far as it has come."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from tunekit.contract import REPORTS_AN_EPOCH
from tunekit.goal import Goal, Rank
from tunekit.ledger.events import EpochFinished, TrialState
from tunekit.spec.space import Point


@dataclass
class Trial:
    number: int
    """Negative for a rerun, which trains a trial's configuration again to confirm it."""
    point: Point
    params: dict[str, Any]
    goal: Goal
    started: float
    changed: float
    seed: int
    rerun_of: int | None = None
    state: TrialState = "paused"
    target: int = 0
    """The epoch at which its latest job was to stop."""
    error: str | None = None
    pruned_by_scheduler: bool = False
    """Whether the scheduler pruned it, and not the end of the search."""
    timed_out: bool = False
    cut_off: bool = False
    """Whether it is a function that was stopped for reporting without end."""
    files_bytes: int = 0
    """The size of what it has written into its working folder."""
    files_lost: bool = False
    """Whether those files were given up for room."""
    illustrated: int | None = None
    """The epoch that its pictures show."""
    micro_batches: int = 1
    least_gpus: float = 0
    in_repair: bool = False
    """Whether its latest job was to make lost weights again."""
    lost: set[int] = field(default_factory=set)
    """Epochs whose checkpoints are gone."""
    undone: dict[int, EpochFinished] = field(default_factory=dict)
    """The first result of each epoch that had to be trained again."""
    revision: int = 0
    """Grows with each change."""
    history: list[EpochFinished] = field(default_factory=list)
    spans: list[tuple[float, float]] = field(default_factory=list)
    """For each job, the search's elapsed seconds at its start and at the last news of it."""
    _best_so_far: list[EpochFinished | None] = field(default_factory=lambda: [None])

    def __str__(self) -> str:
        if self.rerun_of is None:
            return f"trial {self.number}"
        return f"trial {self.rerun_of} on seed {self.seed}"

    @property
    def epochs(self) -> int:
        return len(self.history)

    @property
    def best(self) -> EpochFinished | None:
        """The earliest with the best score, of those nearest the constraints. None if it failed."""
        return None if self.state == "failed" else self._best_so_far[-1]

    @property
    def value(self) -> float | None:
        return self.best.metrics[self.goal.metric] if self.best else None

    @property
    def rank(self) -> Rank | None:
        return self.goal.rank(self.best.metrics) if self.best else None

    @property
    def meets_constraints(self) -> bool:
        return (rank := self.rank) is not None and not rank[0]

    @property
    def can_go_on(self) -> bool:
        """Whether it waits. In an extended search, so do those that the end had pruned."""
        return self.state == "paused" or (self.state == "pruned" and not self.pruned_by_scheduler)

    @property
    def caution(self) -> str | None:
        """How its training differed from the one that its parameters describe."""
        notes = []
        if self.cut_off:
            notes.append(
                f"cut off after {self.epochs:,} reports, "
                f"which is {REPORTS_AN_EPOCH} times search.epochs"
            )
        if self.micro_batches > 1:
            notes.append(f"trained in up to {self.micro_batches} micro-batches, for lack of memory")
        return "; ".join(notes) or None

    @property
    def seconds(self) -> float:
        return sum(epoch.seconds for epoch in self.history)

    @property
    def latest_kept(self) -> int:
        """How many of its latest checkpoints it needs. Within a job, one is in reserve."""
        return 0 if self.state == "complete" else 1 + (self.epochs < self.target)

    def checkpoints(self) -> dict[int, int]:
        """The bytes of each that it keeps, by epoch."""
        saved = (epoch for epoch in reversed(self.history) if epoch.checkpoint_bytes)
        kept = filter(None, [*islice(saved, self.latest_kept), self.best_within(self.epochs)])
        return {each.epoch: each.checkpoint_bytes for each in kept if each.epoch not in self.lost}

    def node_at(self, epochs: int) -> str | None:
        """The one that wrote the checkpoint of that epoch, and may still have it."""
        return self.history[epochs - 1].node if epochs else None

    def best_within(self, epochs: int) -> EpochFinished | None:
        """It is what rungs compare."""
        return self._best_so_far[min(epochs, self.epochs)]

    def value_after(self, epochs: int) -> float | None:
        best = self.best_within(epochs)
        return best.metrics[self.goal.metric] if best else None

    def add(self, epoch: EpochFinished) -> None:
        self.rewind(epoch.epoch - 1)
        best, rank = self._best_so_far[-1], self.goal.rank
        if self.goal.metric in epoch.metrics and (
            not best or rank(epoch.metrics) < rank(best.metrics)
        ):
            best = epoch
        self._best_so_far.append(best)
        self.history.append(epoch)
        self.lost.discard(epoch.epoch)

    def restore(self) -> None:
        """A job was cut short before it had caught up, so the earlier results count again."""
        while epoch := self.undone.get(self.epochs + 1):
            self.add(epoch)
            self.lost.add(epoch.epoch)

    def rewind(self, epochs: int) -> None:
        for epoch in self.history[epochs:]:
            self.undone.setdefault(epoch.epoch, epoch)
        del self.history[epochs:], self._best_so_far[epochs + 1 :]


Key = tuple[float, ...]


class Ranking:
    """Of trials' numbers, lowest key first. Among equals, the earliest."""

    def __init__(self) -> None:
        self._keys: dict[int, Key] = {}
        self._order: list[tuple[Key, int]] = []

    def __len__(self) -> int:
        return len(self._order)

    def __iter__(self) -> Iterator[int]:
        return (number for _, number in self._order)

    def __contains__(self, number: int) -> bool:
        return number in self._keys

    def place(self, number: int) -> int:
        """Counted from 0."""
        return bisect_left(self._order, (self._keys[number], number))

    def update(self, number: int, key: Key | None) -> None:
        """None takes the trial out."""
        if self._keys.get(number) == key:
            return
        if number in self._keys:
            del self._order[self.place(number)], self._keys[number]
        if key is not None:
            self._keys[number] = key
            insort(self._order, (key, number))
