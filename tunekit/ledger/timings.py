"""How long training takes, as far as the jobs of a search have shown it."""

from collections import defaultdict, deque
from itertools import islice
from statistics import fmean, median_low

from tunekit.contract import is_own_code
from tunekit.ledger.events import EpochFinished, Event, JobEnded, JobStarted, SearchOpened
from tunekit.ledger.trial import Trial

_RECENT_JOBS, _RECENT_EPOCHS = 15, 3


class Timings:
    """Estimates how long jobs take, in seconds and without a margin.

    A job costs a start-up, a first epoch that may be slower than the others, and its steady
    epochs. The jobs that begin a run of the command are cold: they also pay for imports and for
    filling caches, so their start is no guide to that of later jobs.
    """

    def __init__(self, opened: SearchOpened) -> None:
        self._opened = opened
        self._is_cold = True
        self._jobs: dict[int, tuple[JobStarted, bool]] = {}
        """Each trial's latest job, and whether that began cold."""
        self._steady = defaultdict[int, dict[int, float]](dict)
        """Each epoch's share of the seconds since the report before it, by trial and epoch."""
        self._report_starts: dict[int, int] = {}
        """The first epoch of each trial's latest report. Short epochs are reported together."""
        self._start_ups = deque[float](maxlen=_RECENT_JOBS)
        self._warm_ups = deque[float](maxlen=_RECENT_JOBS)
        self._lengths = deque[int](maxlen=_RECENT_JOBS)
        self._warm_up = 0.0
        self.start_up = 0.0
        """The time that a job usually takes before its first epoch."""
        self.longest_start_up = 0.0
        """The slowest start so far, which bounds what a job loses when it needs a new worker."""

    def reopen(self, opened: SearchOpened) -> None:
        """Note that a new driver has begun, whose first jobs are cold."""
        self._opened = opened
        self._is_cold = True

    def observe(self, trial: Trial, event: Event) -> None:
        """Take note of an event that has been applied to `trial`."""
        match event:
            case JobStarted():
                self._jobs[trial.number] = event, self._is_cold
            case EpochFinished() if trial.number in self._jobs:
                self._observe_epoch(trial, event)
            case JobEnded(state="complete"):
                self._lengths.append(trial.epochs)

    @property
    def overhead(self) -> float:
        """The time that a job takes besides its epochs at their steady pace."""
        return self.start_up + self._warm_up

    def has_steady_pace(self, trial: Trial) -> bool:
        """Whether `trial` has had an epoch that was not the first of a job."""
        return bool(self._steady.get(trial.number))

    def epoch(self, trial: Trial) -> float:
        """Return the time of one more epoch of `trial`, which is 0 while it has had none."""
        if steady := self._steady.get(trial.number):
            is_going_on = self._opened.is_class and trial.state != "complete"
            return fmean(islice(reversed(steady.values()), _RECENT_EPOCHS if is_going_on else None))
        seconds = trial.history[-1].seconds if trial.history else 0
        return seconds - self._warm_up if seconds > self._warm_up else seconds

    def length(self, trial: Trial) -> int:
        """Return the epochs that `trial` will have. A function's go by those that have ended."""
        if trial.state == "complete":
            return trial.epochs
        if self._opened.is_class:
            is_built_in = not is_own_code(self._opened.spec["task"]) and not self._opened.by_folds
            own = trial.params.get("max_epochs") if is_built_in else None
            return min(self._opened.epochs, own or self._opened.epochs)
        return max(trial.epochs, median_low(self._lengths or [self._opened.epochs]))

    def job(self, trial: Trial, stop: float) -> float:
        """Return the time to take `trial` to epoch `stop`. Without a checkpoint it starts over."""
        starts_over = trial.epochs in trial.lost or not (self._opened.is_class or trial.is_saved)
        start = 0 if starts_over else trial.epochs
        return self.overhead + (stop - start) * self.epoch(trial)

    def remaining(self, trial: Trial) -> float:
        """Return the time of a job that takes `trial` to its end."""
        return self.job(trial, self.length(trial))

    def total(self, trial: Trial) -> float:
        """Return the time to train the configuration of `trial` from the start to the end."""
        return self.overhead + self.length(trial) * self.epoch(trial)

    def _observe_epoch(self, trial: Trial, epoch: EpochFinished) -> None:
        job, is_cold = self._jobs[trial.number]
        self._is_cold = False
        if epoch.epoch == job.start + 1:
            start_up = max(0, epoch.elapsed - job.elapsed - epoch.seconds)
            self.longest_start_up = max(self.longest_start_up, start_up)
            if not is_cold:
                self._start_ups.append(start_up)
                self.start_up = median_low(self._start_ups)
        elif trial.epochs > 1:
            before = trial.history[-2]
            came_with_the_last = epoch.elapsed - before.elapsed < epoch.seconds / 2
            if epoch.epoch == job.start + 2 or not came_with_the_last:
                self._report_starts[trial.number] = epoch.epoch
            self._observe_report(trial, self._report_starts.get(trial.number, epoch.epoch))
            if epoch.epoch == job.start + 2 and not is_cold:
                self._warm_ups.append(max(0, before.seconds - epoch.seconds))
                self._warm_up = median_low(self._warm_ups)

    def _observe_report(self, trial: Trial, first: int) -> None:
        """Share the time since the report before `first` among that epoch and all later ones."""
        before, *epochs = trial.history[min(first, trial.epochs) - 2 :]
        seconds = max(sum(each.seconds for each in epochs), epochs[-1].elapsed - before.elapsed)
        for each in epochs:
            self._steady[trial.number][each.epoch] = seconds / len(epochs)
