"""Everything that can happen in a search. The events' names and fields are the stored format."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import mean
from typing import Any, Literal, Self

from tunekit.contract import Metrics
from tunekit.spec.space import Point

TrialState = Literal["running", "paused", "complete", "pruned", "failed"]
Outcome = Literal["finished", "interrupted", "failed"]

EXACT_FIT = "the winner is fitted exactly, so other seeds would give the same score"
"""The reason for a `ConfirmationSkipped` that leaves no doubt about the seed."""


@dataclass(frozen=True, kw_only=True)
class Event:
    """One line of the ledger, which sets both of these times when it records the event."""

    time: float = 0.0
    """When the event was recorded, in seconds since 1970."""
    elapsed: float = 0.0
    """The seconds of the time budget that were used by then, over all resumes."""


@dataclass(frozen=True, kw_only=True)
class SearchOpened(Event):
    """A driver took the folder, to start, resume or extend its search."""

    format: int
    search_id: str
    spec: dict[str, Any]
    """The resolved spec, whose budget may differ from an earlier driver's, and space be wider."""
    epochs: int
    fingerprint: str | None
    """A digest of the data, or None if the search has none."""
    provenance: dict[str, Any] = field(default_factory=dict)
    """What it takes to repeat this driver's work. It is empty if there was none to do."""
    earlier_test_uses: int = 0
    """How often other searches had used the test split by then, as far as that is known."""
    code: dict[str, str] = field(default_factory=dict)
    """A digest of each file of code that the spec names."""
    edited: list[str] = field(default_factory=list)
    """The files among `code` that have changed since a driver last ran jobs."""
    env_names: list[str] = field(default_factory=list)
    """The names in `runtime.env`. Their values are never stored."""
    pausable: bool = True
    """Whether the trainer is a class, whose trials can always be paused and have a model at any
    epoch. A function's trial is complete only once it has returned."""
    suggests: bool = False
    """Whether the trainer is an Optuna objective, which names its parameters as it runs."""
    by_folds: bool = False
    """Whether each epoch is a fold and reports on all folds so far, so that the latest counts."""
    reading: int = 1
    """The version of the rules by which a built-in task has read and split its data."""
    data: dict[str, str] = field(default_factory=dict)
    """Facts about a built-in task's data, by heading."""
    guesses: dict[str, list[float]] = field(default_factory=dict)
    """For some metrics, the score of a constant answer, and what guesses may reach by luck."""

    @property
    def is_class(self) -> bool:
        """Whether the trainer is a class. The ledger stores this as `pausable`."""
        return self.pausable


@dataclass(frozen=True, kw_only=True)
class SearchClosed(Event):
    """A driver gave the folder up. One that crashed has recorded no such event."""

    outcome: Outcome
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class EndedEarly(Event):
    """No more trials start, though the budget would allow them."""

    reason: str


@dataclass(frozen=True, kw_only=True)
class NextStep(Event):
    """A search in stages has used its time, and would go on in this way with more."""

    budget: float
    """A `search.time` that would pay for it."""
    description: str


@dataclass(frozen=True, kw_only=True)
class EarlierSearch(Event):
    """What a warm start takes from an earlier search, so that its folder is not needed again."""

    points: list[Point]
    """The best comes first. They have the dimensions that both spaces share, perhaps out of
    range."""
    places: list[float]
    """For each point, the share of that search's trials that did better."""


@dataclass(frozen=True, kw_only=True)
class TrialEvent(Event):
    """An event that concerns one trial, whose number is negative if it is a rerun."""

    trial: int


@dataclass(frozen=True, kw_only=True)
class TrialProposed(TrialEvent):
    """A new trial was given a point of the space, and the parameters that this stands for."""

    point: Point
    params: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class ParametersSuggested(TrialEvent):
    """An Optuna objective has asked for parameters, or set attributes. These are all so far."""

    params: dict[str, Any]
    ranges: dict[str, dict[str, Any] | list[Any]]
    """For each parameter, the fields of its `Range`, or the values of its `Choice`."""
    user_attrs: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class JobStarted(TrialEvent):
    """A job began to train a trial from epoch `start` to epoch `stop`.

    Epochs that were recorded past `start` no longer count, since they are trained again.
    """

    start: int
    stop: int
    repair: bool = False
    """Whether the job makes the winner's weights again, which were lost."""


@dataclass(frozen=True, kw_only=True)
class EpochFinished(TrialEvent):
    """A trial finished an epoch. A second event for the same epoch replaces the first."""

    epoch: int
    """Epochs are counted from 1."""
    metrics: Metrics
    seconds: float
    steps: list[tuple[int, Metrics]] = field(default_factory=list)
    """The values that were logged within the epoch, each with its step."""
    node: str | None = None
    """Ray's id of the node that the epoch ran on."""
    usage: Metrics = field(default_factory=dict)
    """The cores and the memory that its processes used, if those were measured."""
    gpu_share: float | None = None
    """The largest share of its GPU's memory that the epoch needed."""
    checkpoint_bytes: int = 0
    """The size of the epoch's checkpoint, or 0 if none was saved."""
    files_bytes: int = 0
    """The size of all that the trial has written into its working folder."""
    starts_over: bool = False
    """Whether the trainer is a function that never asks for its checkpoint."""

    @property
    def is_resumable(self) -> bool:
        """Whether a later job can go on from this epoch."""
        return self.checkpoint_bytes > 0 and not self.starts_over


@dataclass(frozen=True, kw_only=True)
class JobEnded(TrialEvent):
    """A job ended, and left its trial in `state`."""

    state: TrialState
    error: str | None = None
    """The error in one line. Its traceback is in the trial's output."""
    hopeless: bool = False
    """Whether other parameters would fail in the same way."""
    out_of_memory: bool = False
    timed_out: bool = False
    cut_off: bool = False
    """Whether the trial is a function that was stopped for reporting without end."""
    files_bytes: int | None = None
    """The same size as in `EpochFinished`, or None if the job was ended from outside."""
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class TrialSpoiled(TrialEvent):
    """A trial shared a file with other trials, so it has failed and none of its epochs count."""

    file: str


@dataclass(frozen=True, kw_only=True)
class TrialResized(TrialEvent):
    """A trial ran out of memory, and goes on with more micro-batches or more of a GPU."""

    micro_batches: int
    gpus: float
    """The least share of a GPU that the trial gets from now on."""


@dataclass(frozen=True, kw_only=True)
class TrialRetried(TrialEvent):
    """A trial that had failed waits for another attempt."""


@dataclass(frozen=True, kw_only=True)
class TrialStopped(TrialEvent):
    """The user has stopped a trial, which keeps its score and gets no more epochs."""


@dataclass(frozen=True, kw_only=True)
class CheckpointsLost(TrialEvent):
    """Checkpoints were deleted for disk space, or could not be read. Their epochs still count."""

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
    """The search is over, and each of the candidates gets a rerun on each seed."""

    candidates: list[int]
    seeds: list[int]


@dataclass(frozen=True, kw_only=True)
class ConfirmationSkipped(Event):
    """The search ends without a new confirmation."""

    reason: str


@dataclass(frozen=True, kw_only=True)
class WinnerConfirmed(TrialEvent):
    """A trial had the best mean over its reruns. The intervals allow for its being picked so."""

    seeds: list[int]
    candidates: list[int]
    failed: list[int] = field(default_factory=list)
    """The trials that were candidates too, until they failed on a seed."""
    scores: list[list[float]]
    """A list for each candidate, with its score on each seed."""
    mean: float
    interval: list[float]
    gain: float | None
    """The gain over the baseline's mean, which is positive if better. None if the baseline
    failed."""
    gain_interval: list[float] | None


@dataclass(frozen=True, kw_only=True)
class WinnerDelivered(TrialEvent):
    """The winner was scored on the test split, and exported, as far as its trainer can."""

    epoch: int
    test: Metrics | None = None
    error: str | None = None


@dataclass(frozen=True)
class Candidate:
    """One trial's scores in a confirmation."""

    number: int
    mean: float
    values: list[float]
    """Its score on each seed."""


@dataclass(frozen=True)
class Confirmed:
    """The winner's score on fresh seeds, as a search's result shows it. It is not stored.

    Its intervals hold the true value 95% of the time.
    """

    number: int
    mean: float
    interval: list[float]
    gain: float | None
    """The gain over the baseline's mean, which is positive if better. None if the baseline
    failed."""
    gain_interval: list[float] | None
    within_noise: bool | None
    """Whether the gain could be none."""
    seeds: list[int]
    candidates: list[Candidate]
    failed: list[int]
    """The trials that failed on one of the seeds, and are out."""
    missed: list[int] = field(default_factory=list)
    """The trials that missed the constraints on most seeds. One wins only if no other can."""

    @classmethod
    def of(cls, event: WinnerConfirmed, missed: Sequence[int] = ()) -> Self:
        """Return what `event` says, with the candidates that `missed` the constraints."""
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
