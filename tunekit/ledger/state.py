"""The state of a search, which is what the events of its ledger add up to."""

import math
import operator
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import chain, islice, takewhile
from typing import Any, Literal

from tunekit.goal import Goal, Rank
from tunekit.ledger.events import (
    CheckpointsLost,
    ConfirmationPlanned,
    ConfirmationSkipped,
    Confirmed,
    EarlierSearch,
    EndedEarly,
    EpochFinished,
    Event,
    JobEnded,
    JobStarted,
    NextStep,
    ParametersSuggested,
    SearchClosed,
    SearchOpened,
    TrialEvent,
    TrialIllustrated,
    TrialProposed,
    TrialResized,
    TrialRetried,
    TrialSpoiled,
    TrialStopped,
    WinnerConfirmed,
    WinnerDelivered,
)
from tunekit.ledger.extension import Extension
from tunekit.ledger.suggestions import SuggestedSpace
from tunekit.ledger.timings import Timings
from tunekit.ledger.trial import Change, Ranking, Trial
from tunekit.spec.space import Group, Point
from tunekit.spec.space_changes import space_changes

_WORST_RANK: Rank = (math.inf, math.inf)


class SearchState:
    """A search's trials, winner and stage. It changes as `apply` is given each event in turn."""

    def __init__(self, opened: SearchOpened) -> None:
        self.goal = Goal.of(opened.spec["search"])
        self.started = opened.time
        self.opened = opened
        """The latest driver's opening, whose spec holds the present budget."""
        self.stage: Literal["searching", "confirming", "closing"] = "searching"
        self.extended = 0.0
        """The seconds that were used when the budget or the space last grew."""
        self.provenance: list[dict[str, Any]] = []
        """The provenance of each driver that ran jobs."""
        self.latest: Event = opened
        self.closed: SearchClosed | None = None
        self.ended_early: str | None = None
        """Why no more trials were started, if not for the budget."""
        self.next_step: NextStep | None = None
        self.shared_file: str | None = None
        """A file that the latest driver's trials shared, which ends its run."""
        self.trials: list[Trial] = []
        self.reruns: list[Trial] = []
        """The reruns of all confirmations, which are numbered -1, -2 and so on."""
        self.confirmed: Confirmed | None = None
        self.unconfirmed: str | None = None
        """Why the confirmation was skipped."""
        self.has_new_confirm = False
        """Whether the spec has asked for another confirmation than the latest."""
        self.former_winner: int | None = None
        """The trial that was confirmed before the search was extended."""
        self.delivered: WinnerDelivered | None = None
        self.own_test_uses = 0
        """How often this search has scored the test split."""
        self.changes: list[Change] = []
        """Each change to a trial, in order. Followers remember how far they have read."""
        self._budget = opened.spec["search"]
        """The `search` section of the latest driver that had work to do."""
        self._planned_count = 0
        self._has_delivered = False
        self._reopened_at = 0.0
        """When the former winner's confirmation lapsed."""
        self.trials_at_best = 0
        """How many trials had begun when the best score was reached, or the space was widened."""
        self.before_widening: list[Point] = []
        """The points that had a score when the space was last widened, best first."""
        self.has_new_defaults = False
        """Whether the space's defaults are no longer those that the baseline has."""
        self.earlier: list[EarlierSearch] = []
        """What the warm start has taken from each earlier search."""
        self.suggested = SuggestedSpace()
        self._has_checkpoints = False
        self.timings = Timings(opened)
        self._ranking = Ranking()
        self._best_rank = _WORST_RANK

    def trial(self, number: int) -> Trial:
        """Return the trial with this number, or the rerun if it is negative."""
        return self.trials[number] if number >= 0 else self.reruns[-number - 1]

    @property
    def test_uses(self) -> int:
        """How often the test split has been scored, by this search and by others."""
        return self.own_test_uses + self.opened.earlier_test_uses

    @property
    def data_fingerprint(self) -> str | None:
        """A digest of a built-in task's data, or of the files that one's own code was given."""
        recorded = self.provenance[-1].get("data_fingerprint") if self.provenance else None
        return self.opened.fingerprint or recorded

    @property
    def can_pause(self) -> bool:
        """Whether the trainer is a class, or a function that has shown that it can be resumed."""
        return self.opened.is_class or self._has_checkpoints

    def space(self) -> Group:
        """Return the spec's space, with the parameters that an Optuna objective has asked for."""
        from tunekit.spec.space_reader import space_of  # It loads pydantic, which jobs do without.

        return self.suggested.added_to(space_of(self.opened.spec))

    def changed_since(self, count: int) -> list[Trial]:
        """Return the trials that have changed after the first `count` of `changes`."""
        return [self.trials[n] for n in {change.trial for change in self.changes[count:]}]

    def apply(self, event: Event) -> None:
        """Update the state with the ledger's next event."""
        self.latest = event
        match event:
            case SearchOpened():
                self._open(event)
            case SearchClosed():
                self.closed = event
                self.mark_stopped(final=event.outcome == "finished")
            case TrialProposed(trial=number, time=time):
                seed = self.opened.spec["search"]["seed"]
                trial = Trial(number, event.point, event.params, self.goal, time, time, seed)
                trial.counts_latest = self.opened.by_folds or self.opened.suggests
                trial.proposal = event.point
                self.trials.append(trial)
                self.changes.append(trial.as_change())
            case EarlierSearch():
                self.earlier.append(event)
            case EndedEarly():
                self.ended_early = event.reason
            case NextStep():
                self.next_step = event
            case ConfirmationPlanned():
                self._plan_reruns(event)
            case ConfirmationSkipped():
                self.stage = "closing"
                self.unconfirmed = None if self.confirmed else event.reason
            case TrialEvent():
                self._apply_to(self.trial(event.trial), event)

    def mark_stopped(self, final: bool = False) -> None:
        """Note that no driver runs any trial. If that is `final`, those that wait are pruned."""
        for trial in chain(self.trials, self.reruns):
            state = trial.state
            if state in ("running", "paused"):
                state = "pruned" if final else "paused"
                if self.opened.is_class and trial.epochs >= self.opened.epochs:
                    state = "complete"
            if state != trial.state:
                trial.state = state
                self._note_change(trial)

    def leaders(self, count: int | None = None) -> list[Trial]:
        """Return the `count` best trials that meet the constraints, best first.

        Among equals, the one that was trained most comes first, or in stages the one with the lower
        `val_loss`. A function saves its model at its end, and a mean over some folds may be luck,
        so there the complete ones come before all others.
        """
        return list(takewhile(lambda trial: trial.meets_constraints, self.scored(count)))

    def scored(self, count: int | None = None) -> list[Trial]:
        """Return the `leaders`, and then the trials that come nearest to the constraints."""
        ranked: Iterable[Trial] = (self.trials[number] for number in self._ranking)
        if leader := self.leader_by_loss():
            ranked = chain([leader], (trial for trial in ranked if trial is not leader))
        return list(islice(ranked, count))

    def leader_by_loss(self) -> Trial | None:
        """Return the trial that leads by its lower `val_loss`, though another scores higher.

        That happens in stages, among trials that report their score's standard error as
        `METRIC_se`, and are within one of the best score. A loss is less noisy than an accuracy.
        """
        key, ranked = f"{self.goal.metric}_se", (self.trials[n] for n in self._ranking)
        top = next(ranked, None)
        if not (self._is_staged() and top and top.best and top.rank and key in top.best.metrics):
            return None
        limit = top.rank[0], top.rank[1] + top.best.metrics[key]
        losses = {top.number: top.best.metrics["val_loss"]}
        for trial in takewhile(lambda trial: (trial.rank or _WORST_RANK) <= limit, ranked):
            if trial.state == "complete" and trial.best and key in trial.best.metrics:
                losses[trial.number] = trial.best.metrics["val_loss"]
        lowest = self.trials[min(losses, key=losses.__getitem__)]
        return None if lowest is top else lowest

    def pareto(self) -> list[Trial]:
        """Return the `leaders` on the Pareto front, in the order of the first objective."""
        front: list[tuple[list[float], Trial]] = []
        found = [
            (self.goal.losses(trial.best.metrics), trial) for trial in self.leaders() if trial.best
        ]
        for losses, trial in sorted(found, key=lambda pair: pair[0]):
            if not any(all(map(operator.le, better, losses)) for better, _ in reversed(front)):
                front.append((losses, trial))
        return [trial for _, trial in front]

    def failed(self) -> list[Trial]:
        """Return the trials that have failed, without reruns."""
        return [trial for trial in self.trials if trial.state == "failed"]

    def ranked(self) -> list[Trial]:
        """Return the winner, and then the other `leaders`."""
        winner = self.winner()
        return sorted(self.leaders(), key=lambda trial: trial is not winner)

    def winner(self) -> Trial | None:
        """Return the confirmed trial, or else the leader.

        In an extended search, a leader that has not changed since it lost a confirmation does not
        replace the former winner.
        """
        leader = next(iter(self.leaders(1)), None)
        number = None
        if self.confirmed:
            number = self.confirmed.number
        elif leader and leader.changed < self._reopened_at:
            number = self.former_winner
        # One that lost its checkpoints starts over, and may not come out the same.
        chosen = None if number is None else self.trials[number]
        return chosen if chosen and chosen.meets_constraints else leader

    def is_finished_with(self, search: Mapping[str, Any]) -> bool:
        """Whether the search has ended, and the `search` section of a spec asks for no more."""
        has_ended = self.closed is not None and self.closed.outcome == "finished"
        return has_ended and not self.extension(search).adds_work()

    def extension(self, search: Mapping[str, Any]) -> Extension:
        """Return what the `search` section of a spec asks for, beyond the present budget."""
        return Extension(self._budget, search, self.trials)

    def planned_reruns(self) -> list[Trial]:
        """Return the reruns of the confirmation that is under way, seed by seed."""
        return self.reruns[-self._planned_count :] if self.stage == "confirming" else []

    def infeasible_candidates(self) -> list[int]:
        """Return the present candidates that missed the constraints on most of their seeds."""
        balance = Counter[int]()
        for rerun in self.planned_reruns():
            if rerun.rerun_of is not None and rerun.state == "complete":
                balance[rerun.rerun_of] += -1 if rerun.meets_constraints else 1
        return sorted(number for number, misses in balance.items() if misses > 0)

    def delivery(self) -> WinnerDelivered | None:
        """Return the test and export of the present winner, if they have been done."""
        winner, delivered = self.winner(), self.delivered
        if winner and winner.best and delivered and not delivered.error:
            same = (delivered.trial, delivered.epoch) == (winner.number, winner.best.epoch)
            return delivered if same else None
        return None

    def failed_delivery(self) -> WinnerDelivered | None:
        """Return the latest driver's test and export if they failed. The next one tries again."""
        delivered = self.delivered if self._has_delivered else None
        return delivered if delivered and delivered.error else None

    def _is_staged(self) -> bool:
        return self.opened.spec["search"].get("scheduler") == "stages"

    def _open(self, event: SearchOpened) -> None:
        search = event.spec["search"]
        extension = self.extension(search)
        is_wider = event.spec["space"] != self.opened.spec["space"] and self._change_space(event)
        self.has_new_confirm |= extension.has_new_confirm()
        if is_wider or extension.adds_work():
            self.stage, self.ended_early, self.next_step = "searching", None, None
            self.extended = self.closed.elapsed if self.closed else event.elapsed
        if is_wider or not self.is_finished_with(search):
            self._budget = search
        for trial in extension.revived():
            trial.state = "paused"
            trial.pruned_by_scheduler = trial.timed_out = False
            self._note_change(trial)
        if search.get("warm_start") != self.opened.spec["search"].get("warm_start"):
            self.earlier = []
        is_ranked_anew = event.is_class != self.opened.is_class  # Earlier formats did not say.
        self.opened = event
        self.closed = self.shared_file = None
        self._has_delivered = False
        self.timings.reopen(event)
        if is_ranked_anew:
            for trial in self.trials:
                self._note_change(trial)
        if event.provenance:
            self.provenance.append(event.provenance)
        self.mark_stopped()

    def _change_space(self, event: SearchOpened) -> bool:
        """Place the trials in the space of `event`, and return whether that one is wider."""
        from tunekit.spec.space_reader import space_of  # It loads pydantic, which jobs do without.

        before, space = space_of(self.opened.spec), space_of(event.spec)
        for trial in chain(self.trials, self.reruns):
            suggested = self.suggested.part_of(trial.point, space)
            trial.point = space.known_point(trial.params) | suggested
            unused = set(before.missing_from(trial.params)) - set(trial.lacks)  # In its stage.
            lacks = tuple(keys for keys in space.missing_from(trial.params) if keys not in unused)
            if lacks != trial.lacks:
                trial.lacks = lacks
                self._note_change(trial)
        self.has_new_defaults = any(
            space.baseline() | first.params != space.baseline() or first.lacks
            for first in self.trials[:1]
        )
        if is_wider := bool(space_changes(before, space)):
            self.trials_at_best = len(self.trials)
            self.before_widening = [trial.point for trial in self.scored()]
        return is_wider

    def _reopen(self, time: float) -> None:
        """Let an extended search's result lapse, now that there is work that could change it."""
        if self.confirmed:
            self.former_winner, self._reopened_at = self.confirmed.number, time
        self.confirmed = self.unconfirmed = self.delivered = None

    def _plan_reruns(self, plan: ConfirmationPlanned) -> None:
        self._reopen(plan.time)
        self.has_new_confirm = False
        self.stage = "confirming"
        self._planned_count = len(plan.seeds) * len(plan.candidates)
        for seed in plan.seeds:
            for candidate in map(self.trial, plan.candidates):
                rerun = Trial(
                    number=-len(self.reruns) - 1,
                    point=candidate.point,
                    params=candidate.params,
                    goal=self.goal,
                    started=plan.time,
                    changed=plan.time,
                    seed=seed,
                    rerun_of=candidate.number,
                    lacks=candidate.lacks,
                    counts_latest=candidate.counts_latest,
                )
                self.reruns.append(rerun)

    def _apply_to(self, trial: Trial, event: TrialEvent) -> None:
        match event:
            case JobStarted():
                self._start_job(trial, event)
            case EpochFinished():
                trial.add(event)
                trial.changed, trial.files_bytes = event.time, event.files_bytes
                self._has_checkpoints |= event.is_resumable
            case ParametersSuggested():
                self.suggested.apply(trial, event, given=self.opened.spec["space"])
            case JobEnded():
                self._end_job(trial, event)
            case TrialSpoiled():
                self._invalidate(trial, event)
            case TrialResized():
                trial.micro_batches, trial.least_gpus = event.micro_batches, event.gpus
            case TrialRetried():
                trial.state, trial.error, trial.changed = "paused", None, event.time
                if self.stage != "searching":
                    self.stage, self.extended = "searching", event.elapsed
            case TrialStopped():
                trial.state, trial.changed = "pruned", event.time
                trial.pruned_by_scheduler = trial.stopped = True
            case CheckpointsLost():
                trial.lost.update(event.epochs)
                if event.files:
                    trial.files_bytes, trial.files_lost = 0, True
            case TrialIllustrated():
                trial.illustrated = event.epoch
            case WinnerConfirmed():
                self.confirmed = Confirmed.of(event, self.infeasible_candidates())
                self.stage = "closing"
            case WinnerDelivered():
                self.delivered = event
                self._has_delivered = True
                # With several objectives a new driver may rank the rungs a little differently. It
                # must not promote another trial now, and then use the test split a second time.
                self.stage = "closing"
                if event.test is not None:
                    self.own_test_uses += 1
        if trial.spans and isinstance(event, EpochFinished | JobEnded):
            trial.spans[-1] = trial.spans[-1][0], event.elapsed
        self.timings.observe(trial, event)
        self._note_change(trial)

    def _start_job(self, trial: Trial, event: JobStarted) -> None:
        if self.stage == "searching" and not event.repair:
            self._reopen(event.time)
        trial.rewind(event.start)
        trial.spans.append((event.elapsed, event.elapsed))
        trial.state = "running"
        trial.target = event.stop
        trial.changed = event.time
        trial.in_repair = event.repair
        if event.start == 0:
            trial.files_lost = False

    def _end_job(self, trial: Trial, event: JobEnded) -> None:
        trial.state = event.state
        trial.error = event.error
        trial.changed = event.time
        trial.pruned_by_scheduler = event.state == "pruned"
        trial.timed_out = event.timed_out
        trial.cut_off = event.cut_off
        if event.files_bytes is not None:
            trial.files_bytes = event.files_bytes
        if event.state == "failed":
            self._disqualify(trial)
        elif event.state == "paused" and not trial.in_repair:
            trial.restore()

    def _invalidate(self, trial: Trial, event: TrialSpoiled) -> None:
        self.shared_file = event.file
        trial.rewind(0)
        trial.undone.clear()
        trial.state, trial.changed, trial.files_bytes = "failed", event.time, 0
        trial.error = f"it shared {event.file} with other trials"
        self._disqualify(trial)

    def _disqualify(self, trial: Trial) -> None:
        others = (other.rank for other in self.scored(2) if other is not trial)
        self._best_rank = next(filter(None, others), _WORST_RANK)
        if self.former_winner == trial.number:
            self.former_winner = None
        if self.confirmed and self.confirmed.number == trial.number:
            self.confirmed, self.unconfirmed = None, f"{trial} won it, and then failed"

    def _note_change(self, trial: Trial) -> None:
        trial.revision += 1
        if trial.number >= 0:
            rank = trial.rank
            has_to_end = self.opened.by_folds or not self.opened.is_class
            lacks_model = has_to_end and trial.state != "complete"
            loss = trial.best.metrics.get("val_loss", 0) if self._is_staged() and trial.best else 0
            key = (rank[0], lacks_model, rank[1], loss, -trial.epochs) if rank else None
            self._ranking.update(trial.number, key)
            if rank and rank < self._best_rank:
                self._best_rank = rank
                self.trials_at_best = len(self.trials)
            self.changes.append(trial.as_change())
