"""What the events of a ledger add up to."""

import math
import operator
from collections import Counter
from collections.abc import Mapping
from itertools import chain, islice, takewhile
from typing import Any, Literal

from tunekit.goal import Goal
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
    SearchClosed,
    SearchOpened,
    TrialEvent,
    TrialIllustrated,
    TrialProposed,
    TrialResized,
    TrialRetried,
    TrialSpoiled,
    WinnerConfirmed,
    WinnerDelivered,
)
from tunekit.ledger.timings import Timings
from tunekit.ledger.trial import Ranking, Trial


class SearchState:
    def __init__(self, opened: SearchOpened) -> None:
        self.goal = Goal.of(opened.spec["search"])
        self.started = opened.time
        self.opened = opened
        """The latest, whose spec holds the present budget."""
        self.stage: Literal["searching", "confirming", "closing"] = "searching"
        self.extended = 0.0
        """The seconds that were used when the budget last grew."""
        self.provenance: list[dict[str, Any]] = []
        """Of each driver that ran jobs."""
        self.latest: Event = opened
        self.closed: SearchClosed | None = None
        self.ended_early: str | None = None
        """Why no more trials were started, if not for the budget."""
        self.shared_file: str | None = None
        """A file that the latest driver's trials shared, which ends its run."""
        self.trials: list[Trial] = []
        self.reruns: list[Trial] = []
        """Of all confirmations, numbered -1, -2 and so on."""
        self.confirmed: Confirmed | None = None
        self.unconfirmed: str | None = None
        """Why the confirmation was skipped."""
        self.has_new_confirm = False
        """Whether the spec has asked for another confirmation than the latest."""
        self.former_winner: int | None = None
        """The one that was confirmed before the search was extended."""
        self.delivered: WinnerDelivered | None = None
        self.test_uses = opened.earlier_test_uses
        self.changes: list[int] = []
        """A trial's number for each change to it. Followers remember how far they have read."""
        self._budget = opened.spec["search"]
        """That of the latest driver that had work to do."""
        self._planned, self._has_delivered = 0, False
        self._reopened = 0.0
        """When the former winner's confirmation lapsed."""
        self.improved = 0
        """How many trials had begun when the best score was reached."""
        self.earlier: list[EarlierSearch] = []
        self.timings = Timings(opened)
        self._ranking, self._record = Ranking(), (math.inf, math.inf)

    def trial(self, number: int) -> Trial:
        return self.trials[number] if number >= 0 else self.reruns[-number - 1]

    def apply(self, event: Event) -> None:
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
                self.trials.append(trial)
                self.changes.append(number)
            case EarlierSearch():
                self.earlier.append(event)
            case EndedEarly():
                self.ended_early = event.reason
            case ConfirmationPlanned():
                self._plan_reruns(event)
            case ConfirmationSkipped():
                self.stage = "closing"
                self.unconfirmed = None if self.confirmed else event.reason
            case TrialEvent():
                self._apply_to(self.trial(event.trial), event)

    def mark_stopped(self, final: bool = False) -> None:
        """No driver is running any trial. If the search is over, those that wait are pruned."""
        for trial in chain(self.trials, self.reruns):
            state = trial.state
            if state in ("running", "paused"):
                state = "pruned" if final else "paused"
                if self.opened.pausable and trial.epochs >= self.opened.epochs:
                    state = "complete"
            if state != trial.state:
                trial.state = state
                self._note_change(trial)

    def leaders(self, count: int | None = None) -> list[Trial]:
        """Those that meet the constraints, best first. Among equals, the one trained most.

        A function saves its model at its end, so those that got there come before all others.
        """
        return list(takewhile(lambda trial: trial.meets_constraints, self.scored(count)))

    def scored(self, count: int | None = None) -> list[Trial]:
        """The `leaders`, and then those that come nearest to meeting the constraints."""
        return [self.trials[number] for number in islice(self._ranking, count)]

    def pareto(self) -> list[Trial]:
        """The `leaders` that no other matches in every objective, by the first."""
        front: list[tuple[list[float], Trial]] = []
        found = [
            (self.goal.losses(trial.best.metrics), trial) for trial in self.leaders() if trial.best
        ]
        for losses, trial in sorted(found, key=lambda pair: pair[0]):
            if not any(all(map(operator.le, better, losses)) for better, _ in reversed(front)):
                front.append((losses, trial))
        return [trial for _, trial in front]

    def failed(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.state == "failed"]

    def ranked(self) -> list[Trial]:
        """The winner, and then the other `leaders`."""
        winner = self.winner()
        return sorted(self.leaders(), key=lambda trial: trial is not winner)

    def winner(self) -> Trial | None:
        """The confirmed one, or else the leader, unless that has lost a confirmation as it is."""
        leader, number = next(iter(self.leaders(1)), None), None
        if self.confirmed:
            number = self.confirmed.number
        elif leader and leader.changed < self._reopened:
            number = self.former_winner
        # One that lost its checkpoints starts over, and may not come out the same.
        chosen = None if number is None else self.trials[number]
        return chosen if chosen and chosen.meets_constraints else leader

    def is_finished_with(self, search: Mapping[str, Any]) -> bool:
        """Whether it ended, and the `search` section of a spec asks for nothing more."""
        has_ended = self.closed is not None and self.closed.outcome == "finished"
        return has_ended and not self._is_extended_by(search)

    def planned_reruns(self) -> list[Trial]:
        """Those of the present confirmation, seed by seed."""
        return self.reruns[-self._planned :] if self.stage == "confirming" else []

    def missing_on_reruns(self) -> list[int]:
        """The present candidates that missed the constraints on most of their fresh seeds."""
        balance = Counter[int]()
        for rerun in self.planned_reruns():
            if rerun.rerun_of is not None and rerun.state == "complete":
                balance[rerun.rerun_of] += -1 if rerun.meets_constraints else 1
        return sorted(+balance)

    def delivery(self) -> WinnerDelivered | None:
        """The test and export of the present winner, if they have been done."""
        winner, delivered = self.winner(), self.delivered
        if winner and winner.best and delivered and not delivered.error:
            same = (delivered.trial, delivered.epoch) == (winner.number, winner.best.epoch)
            return delivered if same else None
        return None

    def failed_delivery(self) -> WinnerDelivered | None:
        """That of the latest driver. The next one tries again."""
        delivered = self.delivered if self._has_delivered else None
        return delivered if delivered and delivered.error else None

    def _open(self, event: SearchOpened) -> None:
        search = event.spec["search"]
        self.has_new_confirm |= self._has_new_confirm(search)
        if self._is_extended_by(search):
            self.stage, self.ended_early = "searching", None
            self.extended = self.closed.elapsed if self.closed else event.elapsed
        revived = self._revived_by(search)
        if not self.is_finished_with(search):
            self._budget = search
        for trial in revived:
            trial.state, trial.pruned_by_scheduler, trial.timed_out = "paused", False, False
            self._note_change(trial)
        if search.get("warm_start") != self.opened.spec["search"].get("warm_start"):
            self.earlier = []
        is_ranked_anew = event.pausable != self.opened.pausable  # Earlier formats did not say.
        self.opened, self.closed, self._has_delivered = event, None, False
        self.shared_file = None
        self.timings.reopen(event)
        for trial in self.trials if is_ranked_anew else ():
            self._note_change(trial)
        self.provenance += [event.provenance] if event.provenance else []
        self.mark_stopped()

    def _is_extended_by(self, search: Mapping[str, Any]) -> bool:
        """With a larger budget, another reason to end, or a confirmation that it has not had."""
        before = self._budget
        if any(search.get(key) != before.get(key) for key in ("target", "plateau")):
            return True
        is_larger = self._raises(search, "trials") or self._raises(search, "time")
        return is_larger or self._has_new_confirm(search) or bool(self._revived_by(search))

    def _raises(self, search: Mapping[str, Any], limit: str) -> bool:
        return (search.get(limit) or math.inf) > (self._budget.get(limit) or math.inf)

    def _revived_by(self, search: Mapping[str, Any]) -> list[Trial]:
        has_grown = self._raises(search, "trial_timeout")
        return [trial for trial in self.trials if trial.timed_out] if has_grown else []

    def _has_new_confirm(self, search: Mapping[str, Any]) -> bool:
        before, now = self._budget["confirm"], search["confirm"]
        return now != before if isinstance(now, dict) else bool(now and not before)

    def _reopen(self, time: float) -> None:
        """The result of an extended search stands until there is new work that could change it."""
        if self.confirmed:
            self.former_winner, self._reopened = self.confirmed.number, time
        self.confirmed = self.unconfirmed = self.delivered = None

    def _plan_reruns(self, plan: ConfirmationPlanned) -> None:
        self._reopen(plan.time)
        self.has_new_confirm = False
        self.stage, self._planned = "confirming", len(plan.seeds) * len(plan.candidates)
        for seed in plan.seeds:
            for first in map(self.trial, plan.candidates):
                described = first.point, first.params, self.goal, plan.time, plan.time
                self.reruns.append(Trial(-len(self.reruns) - 1, *described, seed, first.number))

    def _apply_to(self, trial: Trial, event: TrialEvent) -> None:
        match event:
            case JobStarted():
                if self.stage == "searching" and not event.repair:
                    self._reopen(event.time)
                trial.rewind(event.start)
                trial.spans.append((event.elapsed, event.elapsed))
                trial.state, trial.target, trial.changed = "running", event.stop, event.time
                trial.in_repair = event.repair
                trial.files_lost &= event.start > 0
            case EpochFinished():
                trial.add(event)
                trial.changed, trial.files_bytes = event.time, event.files_bytes
            case JobEnded():
                trial.state, trial.error, trial.changed = event.state, event.error, event.time
                trial.pruned_by_scheduler, trial.timed_out = (
                    event.state == "pruned",
                    event.timed_out,
                )
                trial.cut_off = event.cut_off
                if event.files_bytes is not None:
                    trial.files_bytes = event.files_bytes
                if event.state == "failed":
                    self._disqualify(trial)
                elif event.state == "paused" and not trial.in_repair:
                    trial.restore()
            case TrialSpoiled():
                self._spoil(trial, event)
            case TrialResized():
                trial.micro_batches, trial.least_gpus = event.micro_batches, event.gpus
            case TrialRetried():
                trial.state, trial.error, trial.changed = "paused", None, event.time
                if self.stage != "searching":
                    self.stage, self.extended = "searching", event.elapsed
            case CheckpointsLost():
                trial.lost.update(event.epochs)
                if event.files:
                    trial.files_bytes, trial.files_lost = 0, True
            case TrialIllustrated():
                trial.illustrated = event.epoch
            case WinnerConfirmed():
                self.confirmed = Confirmed.of(event, self.missing_on_reruns())
                self.stage = "closing"
            case WinnerDelivered():
                self.delivered, self._has_delivered = event, True
                self.test_uses += event.test is not None
        if trial.spans and isinstance(event, EpochFinished | JobEnded):
            trial.spans[-1] = trial.spans[-1][0], event.elapsed
        self.timings.observe(trial, event)
        self._note_change(trial)

    def _spoil(self, trial: Trial, event: TrialSpoiled) -> None:
        self.shared_file = event.file
        trial.rewind(0)
        trial.undone.clear()
        trial.state, trial.changed, trial.files_bytes = "failed", event.time, 0
        trial.error = f"it shared {event.file} with other trials"
        self._disqualify(trial)

    def _disqualify(self, trial: Trial) -> None:
        others = (other.rank for other in self.scored(2) if other is not trial)
        self._record = next(filter(None, others), (math.inf, math.inf))
        if self.former_winner == trial.number:
            self.former_winner = None
        if self.confirmed and self.confirmed.number == trial.number:
            self.confirmed, self.unconfirmed = None, f"{trial} won it, and then failed"

    def _note_change(self, trial: Trial) -> None:
        trial.revision += 1
        if trial.number >= 0:
            rank = trial.rank
            lacks_model = not self.opened.pausable and trial.state != "complete"
            key = rank and (rank[0], lacks_model, rank[1], -trial.epochs)
            self._ranking.update(trial.number, key)
            if rank and rank < self._record:
                self._record, self.improved = rank, len(self.trials)
            self.changes.append(trial.number)
