"""A trial as far as it has come, and a ranking that keeps trials in order as they change."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from tunekit.contract import REPORTS_AN_EPOCH, Metrics
from tunekit.goal import Goal, Rank
from tunekit.ledger.events import EpochFinished, TrialState
from tunekit.spec.space import Keys, Point


class Change(NamedTuple):
    """Where a trial stood after one of its events."""

    trial: int
    state: TrialState
    epochs: int
    jobs: int
    """How many of its jobs had begun."""


@dataclass
class Trial:
    """One training of one configuration, as the ledger's events describe it."""

    number: int
    """Its number, which is negative for a rerun that confirms another trial's configuration."""
    point: Point
    """Its place in the search's present space, without the dimensions of what it `lacks`."""
    params: dict[str, Any]
    """What it was given, or has asked for. All of its jobs and reruns get the same."""
    goal: Goal
    started: float
    changed: float
    """The time of its latest start, epoch or end. Like `started`, it is in seconds since 1970."""
    seed: int
    rerun_of: int | None = None
    lacks: tuple[Keys, ...] = ()
    """The parameters that were added to the space after it was proposed."""
    counts_latest: bool = False
    """Whether its result is its latest score and not its best, as for a mean over folds."""
    proposal: Point = field(default_factory=dict)
    """Its point as it was proposed, of which an Optuna objective may use only a part."""
    user_attrs: dict[str, Any] = field(default_factory=dict)
    """What an Optuna objective has passed to `set_user_attr`."""
    state: TrialState = "paused"
    target: int = 0
    """The epoch at which its latest job was to stop. A function that cannot pause there goes on."""
    error: str | None = None
    pruned_by_scheduler: bool = False
    """Whether the scheduler pruned it, and not the end of the search."""
    timed_out: bool = False
    stopped: bool = False
    """Whether the user has stopped it. It then counts as pruned by the scheduler."""
    cut_off: bool = False
    """Whether it is a function that was stopped for reporting without end."""
    files_bytes: int = 0
    """The size of what it has written into its working folder."""
    files_lost: bool = False
    """Whether those files were deleted for disk space."""
    illustrated: int | None = None
    """The epoch that its pictures show."""
    micro_batches: int = 1
    least_gpus: float = 0
    """The least share of a GPU that it gets, since it ran out of memory with less."""
    in_repair: bool = False
    """Whether its latest job was to make lost weights again."""
    lost: set[int] = field(default_factory=set)
    """The epochs whose checkpoints are gone."""
    undone: dict[int, EpochFinished] = field(default_factory=dict)
    """The first result of each epoch that had to be trained again."""
    revision: int = 0
    """A counter that grows with each change."""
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
        """The number of epochs that it has finished."""
        return len(self.history)

    @property
    def best(self) -> EpochFinished | None:
        """Its best epoch, or None if it has failed or has no score.

        That is the earliest with the best score, of those that are nearest to the constraints.
        """
        return None if self.state == "failed" else self._best_so_far[-1]

    @property
    def value(self) -> float | None:
        """The goal's metric at its best epoch."""
        return self.best.metrics[self.goal.metric] if self.best else None

    @property
    def best_epoch(self) -> int | None:
        """The number of its best epoch."""
        return self.best.epoch if self.best else None

    @property
    def metrics(self) -> Metrics:
        """All the metrics of its best epoch."""
        return self.best.metrics if self.best else {}

    @property
    def last_value(self) -> float | None:
        """The goal's metric at the last epoch that has it."""
        scores = (epoch.metrics.get(self.goal.metric) for epoch in reversed(self.history))
        return next((score for score in scores if score is not None), None)

    @property
    def is_saved(self) -> bool:
        """Whether its latest epoch has a checkpoint that it would go on from."""
        last = self.history[-1] if self.history else None
        return bool(last and last.is_resumable and last.epoch not in self.lost)

    @property
    def kept_epoch(self) -> EpochFinished | None:
        """The epoch whose checkpoint is its model.

        That is the best, unless a function handed over none then. Then it is the last with one.
        """
        best = self.best_within(self.epochs)
        if best is None or best.checkpoint_bytes:
            return best
        return next((epoch for epoch in reversed(self.history) if epoch.checkpoint_bytes), best)

    @property
    def rank(self) -> Rank | None:
        """The rank of its best epoch, by which trials are compared."""
        return self.goal.rank(self.best.metrics) if self.best else None

    @property
    def meets_constraints(self) -> bool:
        """Whether it has a best epoch, and that meets all constraints."""
        return (rank := self.rank) is not None and not rank[0]

    @property
    def can_go_on(self) -> bool:
        """Whether it waits for a job. In an extended search, so do those that the end pruned."""
        return self.state == "paused" or (self.state == "pruned" and not self.pruned_by_scheduler)

    @property
    def caution(self) -> str | None:
        """A note on how its training differed from what its parameters and the space describe."""
        notes = ["stopped with `tunekit stop`"] if self.stopped else []
        if self.cut_off:
            notes.append(
                f"cut off after {self.epochs:,} reports, "
                f"which is {REPORTS_AN_EPOCH} times search.epochs"
            )
        if self.micro_batches > 1:
            notes.append(f"trained in up to {self.micro_batches} micro-batches, for lack of memory")
        if self.lacks:
            names = ", ".join(".".join(keys) for keys in self.lacks)
            notes.append(f"trained without {names}, which the space did not have yet")
        return "; ".join(notes) or None

    @property
    def seconds(self) -> float:
        """The time that its epochs took."""
        return sum(epoch.seconds for epoch in self.history)

    @property
    def latest_kept(self) -> int:
        """How many of its latest checkpoints it needs. Within a job, one is in reserve."""
        if self.state == "complete":
            return 0
        return 2 if self.epochs < self.target else 1

    def as_change(self) -> Change:
        """Return where it stands now."""
        return Change(self.number, self.state, self.epochs, len(self.spans))

    def checkpoints(self) -> dict[int, int]:
        """Return the size in bytes of each checkpoint that it keeps, by epoch."""
        saved = (epoch for epoch in reversed(self.history) if epoch.checkpoint_bytes)
        kept = filter(None, [*islice(saved, self.latest_kept), self.kept_epoch])
        return {each.epoch: each.checkpoint_bytes for each in kept if each.epoch not in self.lost}

    def node_at(self, epochs: int) -> str | None:
        """Return the node that wrote the checkpoint of that epoch, and may still have it."""
        return self.history[epochs - 1].node if epochs else None

    def best_within(self, epochs: int) -> EpochFinished | None:
        """Return the best of its first `epochs` epochs, which is what rungs compare."""
        return self._best_so_far[min(epochs, self.epochs)]

    def value_after(self, epochs: int) -> float | None:
        """Return its best score within its first `epochs` epochs."""
        best = self.best_within(epochs)
        return best.metrics[self.goal.metric] if best else None

    def add(self, epoch: EpochFinished) -> None:
        """Add an epoch to the history, in place of that one and any later ones."""
        self.rewind(epoch.epoch - 1)
        best, goal = None if self.counts_latest else self._best_so_far[-1], self.goal
        has_score = goal.metric in epoch.metrics
        if has_score and (best is None or goal.rank(epoch.metrics) < goal.rank(best.metrics)):
            best = epoch
        self._best_so_far.append(best)
        self.history.append(epoch)
        self.lost.discard(epoch.epoch)

    def restore(self) -> None:
        """Let the earlier results count again, as a job was cut short before it had caught up."""
        while epoch := self.undone.get(self.epochs + 1):
            self.add(epoch)
            self.lost.add(epoch.epoch)

    def rewind(self, epochs: int) -> None:
        """Keep only the first `epochs` epochs, and note the later ones in `undone`."""
        for epoch in self.history[epochs:]:
            self.undone.setdefault(epoch.epoch, epoch)
        del self.history[epochs:]
        del self._best_so_far[epochs + 1 :]


Key = tuple[float, ...]


class Ranking:
    """The numbers of trials, by a key that can change, without sorting them all anew.

    The lowest key comes first, and among equal keys the earliest trial.
    """

    def __init__(self) -> None:
        self._keys: dict[int, Key] = {}
        self._order: list[tuple[Key, int]] = []

    def __len__(self) -> int:
        return len(self._order)

    def __iter__(self) -> Iterator[int]:
        return (number for _, number in self._order)

    def __contains__(self, number: int) -> bool:
        return number in self._keys

    def position(self, number: int) -> int:
        """Return how many trials come before this one."""
        return bisect_left(self._order, (self._keys[number], number))

    def update(self, number: int, key: Key | None) -> None:
        """Give a trial a new key, or take it out if `key` is None."""
        if self._keys.get(number) == key:
            return
        if number in self._keys:
            del self._order[self.position(number)]
            del self._keys[number]
        if key is not None:
            self._keys[number] = key
            insort(self._order, (key, number))
