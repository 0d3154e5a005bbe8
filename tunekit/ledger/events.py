"""Everything that can happen in a search. Their names and fields are part of the stored format."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import mean
from typing import Any, Literal, Self

from tunekit.contract import Metrics
from tunekit.spec.space import Point

TrialState = Literal["running", "paused", "complete", "pruned", "failed"]
Outcome = Literal["finished", "interrupted", "failed"]


@dataclass(frozen=True, kw_only=True)
class Event:
    time: float = 0.0
    """When the ledger took it, in seconds since 1970."""
    elapsed: float = 0.0
    """The seconds of the time budget that were used by then, over all resumes."""


@dataclass(frozen=True, kw_only=True)
class SearchOpened(Event):
    """A driver took the folder, to start, resume or extend its search."""

    format: int
    search_id: str
    spec: dict[str, Any]
    epochs: int
    fingerprint: str | None
    provenance: dict[str, Any] = field(default_factory=dict)
    """What it takes to repeat this driver's work. Empty if it had none to do."""
    earlier_test_uses: int = 0
    """By the search whose winner this one trains again."""
    code: dict[str, str] = field(default_factory=dict)
    """A digest of each file of code that the spec names."""
    edited: list[str] = field(default_factory=list)
    """Those of them that have changed since a driver last ran jobs."""
    env_names: list[str] = field(default_factory=list)
    """The names in `runtime.env`. Their values are never stored."""
    pausable: bool = True
    """False for a function, whose trial is complete only once it has returned."""


@dataclass(frozen=True, kw_only=True)
class SearchClosed(Event):
    outcome: Outcome
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class EndedEarly(Event):
    """No more trials start, though the budget would allow them."""

    reason: str


@dataclass(frozen=True, kw_only=True)
class EarlierSearch(Event):
    """What a warm start takes from it, so that its folder is not needed again."""

    points: list[Point]
    """Best first. They have the dimensions that both spaces share, perhaps out of range."""
    places: list[float]
    """For each, the share of that search's trials that did better."""


@dataclass(frozen=True, kw_only=True)
class TrialEvent(Event):
    trial: int


@dataclass(frozen=True, kw_only=True)
class TrialProposed(TrialEvent):
    point: Point
    params: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class JobStarted(TrialEvent):
    """Epochs that were recorded past `start` no longer count, since they are trained again."""

    start: int
    stop: int
    repair: bool = False
    """Whether it makes the winner's weights again, which were lost."""


@dataclass(frozen=True, kw_only=True)
class EpochFinished(TrialEvent):
    """A second event for the same epoch replaces the first."""

    epoch: int
    """Counted from 1."""
    metrics: Metrics
    seconds: float
    steps: list[tuple[int, Metrics]] = field(default_factory=list)
    node: str | None = None
    """Ray's id of the node that it ran on."""
    gpu_share: float | None = None
    """The most of its GPU's memory that the epoch needed."""
    checkpoint_bytes: int = 0
    """0 if it was not saved."""
    files_bytes: int = 0
    """The size of all that the trial has written into its working folder."""


@dataclass(frozen=True, kw_only=True)
class JobEnded(TrialEvent):
    state: TrialState
    error: str | None = None
    """One line. The traceback is in the trial's output."""
    hopeless: bool = False
    """Whether other parameters would fail in the same way."""
    out_of_memory: bool = False
    timed_out: bool = False
    cut_off: bool = False
    """Whether it is a function that was stopped for reporting without end."""
    files_bytes: int | None = None
    """As in `EpochFinished`, or None if the job was ended from outside."""
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class TrialSpoiled(TrialEvent):
    """It shared a file with other trials, so it has failed and none of its epochs count."""

    file: str


@dataclass(frozen=True, kw_only=True)
class TrialResized(TrialEvent):
    """It ran out of memory, and goes on with these."""

    micro_batches: int
    gpus: float
    """The least that it gets."""


@dataclass(frozen=True, kw_only=True)
class TrialRetried(TrialEvent):
    """It had failed, and waits for another attempt."""


@dataclass(frozen=True, kw_only=True)
class CheckpointsLost(TrialEvent):
    """They were given up for room, or could not be read. Their epochs still count."""

    epochs: list[int]
    files: bool = False
    """Whether what the trial wrote into its working folder has gone too."""


@dataclass(frozen=True, kw_only=True)
class TrialIllustrated(TrialEvent):
    """The trial's pictures were drawn, with the weights of `epoch`."""

    epoch: int
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class ConfirmationPlanned(Event):
    """The search is over, and each of these trials gets a rerun on each seed."""

    candidates: list[int]
    seeds: list[int]


@dataclass(frozen=True, kw_only=True)
class ConfirmationSkipped(Event):
    reason: str


@dataclass(frozen=True, kw_only=True)
class WinnerConfirmed(TrialEvent):
    """It had the best mean over the reruns. Intervals allow for its having been picked by that."""

    seeds: list[int]
    candidates: list[int]
    failed: list[int] = field(default_factory=list)
    """Those that were candidates too, until they failed on a seed."""
    scores: list[list[float]]
    """For each candidate and seed."""
    mean: float
    interval: list[float]
    gain: float | None
    """Over the baseline's mean, and positive if better. None if the baseline failed."""
    gain_interval: list[float] | None


@dataclass(frozen=True, kw_only=True)
class WinnerDelivered(TrialEvent):
    """The winner was scored on the test split, and exported, as far as its trainer can."""

    epoch: int
    test: Metrics | None = None
    error: str | None = None


@dataclass(frozen=True)
class Candidate:
    number: int
    mean: float
    values: list[float]
    """For each seed."""


@dataclass(frozen=True)
class Confirmed:
    """The winner's score on fresh seeds. Its intervals hold the true value 95% of the time."""

    number: int
    mean: float
    interval: list[float]
    gain: float | None
    """Over the baseline's mean, and positive if better. None if the baseline failed."""
    gain_interval: list[float] | None
    within_noise: bool | None
    """Whether the gain could be none."""
    seeds: list[int]
    candidates: list[Candidate]
    failed: list[int]
    """Trials that failed on one of the seeds, and are out."""
    missed: list[int] = field(default_factory=list)
    """Trials that missed the constraints on most seeds. One of them wins only if no other can."""

    @classmethod
    def of(cls, event: WinnerConfirmed, missed: Sequence[int] = ()) -> Self:
        scored = zip(event.candidates, event.scores, strict=True)
        return cls(
            number=event.trial,
            mean=event.mean,
            interval=event.interval,
            gain=event.gain,
            gain_interval=event.gain_interval,
            within_noise=event.gain_interval[0] <= 0 if event.gain_interval else None,
            seeds=event.seeds,
            failed=event.failed,
            missed=list(missed),
            candidates=[Candidate(number, mean(values), values) for number, values in scored],
        )
