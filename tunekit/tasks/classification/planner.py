"""What an expert would try next on a budget. docs/classification.md describes the plan.

It is a quick probe, a race of the backbones on a sample, a probe of the best one on all data at the
largest size that fits, and then fine-tuning.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from tunekit.goal import Goal
from tunekit.models.portfolio import SCRATCH_CNN, Entry, entry_for, usual_place
from tunekit.spec.model import FOOTPRINT
from tunekit.spec.space import Group, searched
from tunekit.tasks.base.stages import (
    DEPTHS,
    SPEED,
    TRAININGS_FOR_RUNGS,
    Params,
    PlannerByCosts,
    Stage,
    TrialView,
)
from tunekit.tasks.classification.costs import CostModel, DataShape, is_probe
from tunekit.tasks.classification.stages import LEAST_SIZE_SHARE, StageBuilder

_MARGIN = 1.07
_TINY_SIDE = 48
_FIRST_SECONDS, _FIRST_SHARE = 20, 0.025
"""The first model learns from a sample, if all data takes longer or more of the budget."""
_RACE_SHARE, _SCRATCH_SHARE = 0.25, 0.35
"""The shares of the budget for the race, and for the small CNN until it has proved itself."""
_LARGE_SIDE, _LARGE_SAMPLE = 168, 16
"""A large backbone has to get so many pixels, and so many times the race's sample, to gain."""
_CLOSE = 1.1
"""A backbone is a rival of the race's winner if its loss is at most so many times the winner's."""
_RIVAL_SHARE, _OUTSIDER_SHARE = 0.1, 0.01
"""Before any fine-tuning, a rival, or a backbone with little hope, may take this share."""
_TTA_SHARE = 0.04
"""Mirroring at test time is tried where that adds less than this share of the budget."""


@dataclass(frozen=True)
class ClassificationPlanner(PlannerByCosts):
    """The `StagePlanner` of a space that `can_probe`."""

    space: Group
    goal: Goal
    data: DataShape
    epochs: int

    def next_stage(
        self, trials: Sequence[TrialView], seconds_left: float, budget: float, slots: int
    ) -> Stage | None:
        builder = StageBuilder(self.space, self.costs(trials))
        return next(_Plan(builder, self.goal, trials, seconds_left, budget, slots).stages(), None)

    def with_likely_result(self, params: Params, trials: Sequence[TrialView]) -> list[TrialView]:
        costs, leader = self.costs(trials), trials[0]
        name, leading = params["backbone"], leader.params["backbone"]
        is_new = all(trial.params["backbone"] != name for trial in trials)
        leads = name == leading or (is_new and usual_place(name) < usual_place(leading))
        metrics = {**(leader.metrics or {}), **costs.footprint(params)}
        metrics["val_loss"] = metrics.get("val_loss", 1) * (0.9 if leads else 2)
        new = TrialView(params, metrics | {SPEED: 1 / costs.image_seconds(params)})
        return [new, *trials] if leads else [*trials, new]

    def is_exact(self, params: Params) -> bool:
        return is_probe(params)

    def costs(self, trials: Sequence[TrialView]) -> CostModel:
        return CostModel(self.data, self.epochs, trials)


class _Plan:
    """Yields the stages that are worth their time at this point, the most urgent first."""

    def __init__(
        self,
        builder: StageBuilder,
        goal: Goal,
        trials: Sequence[TrialView],
        seconds_left: float,
        budget: float,
        slots: int,
    ) -> None:
        self._builder, self._costs, self._goal, self._trials = builder, builder.costs, goal, trials
        self._left, self._budget, self._slots = seconds_left, budget, slots
        self._is_timed = budget < math.inf
        self._limits = [c for c in goal.constraints if c.metric in FOOTPRINT and "<" in c.sign]
        names = sorted(builder.space.extremes("backbone"), key=usual_place)
        self._entries = [entry_for(name) for name in names if name != SCRATCH_CNN]
        self._quickest = min(self._entries, key=lambda entry: entry.milliseconds)
        self._tries_scratch = SCRATCH_CNN in names and self._costs.data.side <= _TINY_SIDE
        self._is_untimed_cpu = not (self._is_timed or any(e.needs_gpu for e in self._entries))
        """Whether only a number of trials limits a CPU, which could then take days."""
        self._race_sample = builder.sample_sizes()[-1]
        self._reserved = sum(
            self._costs.delivery_seconds(t.params) for t in trials[:1] if t.metrics
        )
        """The time that has been set aside already, to deliver the present leader."""

    def stages(self) -> Iterator[Stage]:
        if not self._trials:
            yield self._first_probe()
        if self._is_timed and not self._scored() and _any_runs(self._trials):
            return  # Nothing is known of the machine's speed yet.
        if self._tries_scratch and not self._trials_of(SCRATCH_CNN):
            yield from self._training(entry_for(SCRATCH_CNN), _SCRATCH_SHARE * self._budget)
        yield from self._race()
        if _any_runs(trial for trial in self._trials if self._is_raced(trial.params)):
            return
        ranked = sorted((e for e in self._entries if self._scored(e.name)), key=self._race_loss)
        leader = next((trial.params["backbone"] for trial in self._scored()), None)
        if leader != SCRATCH_CNN:
            yield from self._favourite_alone()
            yield from self._larger_probes(ranked)
        if _any_runs(trial for trial in self._trials if is_probe(trial.params)):
            return
        if leader:
            yield from self._training(entry_for(leader), math.inf)
        for entry in ranked[:2] if self._is_timed else []:
            yield from self._larger_probe(entry, math.inf)
            if all(is_probe(trial.params) for trial in self._trials_of(leader or "")):
                yield from self._training(entry, math.inf)

    def _first_probe(self) -> Stage:
        size = self._builder.race_size(self._quickest)
        whole = self._builder.probe(self._quickest, size, None)
        if not self._is_timed or whole.seconds <= min(_FIRST_SECONDS, _FIRST_SHARE * self._budget):
            return whole
        return self._builder.probe(self._quickest, size, self._race_sample)

    # The race

    def _race(self) -> Iterator[Stage]:
        """Yield a probe on a sample for each backbone that would have time for more after it."""
        raced = [trial.params for trial in self._trials if self._is_raced(trial.params)]
        time_for_all = _RACE_SHARE * self._budget * self._slots
        time_for_all -= sum(map(self._costs.pass_seconds, raced))
        # The large ones come last, when the others have measured the machine.
        for entry in sorted(self._entries, key=lambda e: e.milliseconds if e.is_large else 0):
            trials = self._trials_of(entry.name)
            if any(self._is_raced(t.params) and not self._misses_limits(t) for t in trials):
                continue
            if entry == self._quickest:  # It has a score, which compares only on the same sample.
                most = math.inf if raced or not self._scored() else 0
            elif usual_place(entry.name) > usual_place(self._quickest.name):
                most = _OUTSIDER_SHARE * self._budget
            else:
                most = time_for_all
            stage = next(self._race_options(entry), None)
            if stage and stage.seconds <= most and self._fits(stage, self._follow_up(entry, stage)):
                yield stage

    def _follow_up(self, entry: Entry, raced: Stage) -> float:
        """Return the time that has to be left after `raced`, for a win to be of any use."""
        if not entry.is_large or entry == self._quickest:
            return raced.seconds if self._race_sample else 0
        costs, raced_size = self._costs, raced.params["image_size"]
        useful = max(raced_size, min(_LARGE_SIDE, costs.data.side))
        size = max(n for n in self._builder.image_sizes(entry) if n <= useful)
        samples = self._race_sample and self._race_sample * _LARGE_SAMPLE
        larger = {**raced.params, "image_size": size, "samples": samples}
        cached = raced.seconds if size == raced_size else 0
        delivery = costs.delivery_seconds(larger) - costs.delivery_seconds(raced.params)
        return costs.training_seconds(larger) - cached + delivery

    def _race_options(self, entry: Entry) -> Iterator[Stage]:
        """Yield the new probes on the race's sample that meet the limits, the largest first."""
        builder = self._builder
        sizes = [size for size in builder.image_sizes(entry) if size <= builder.race_size(entry)]
        stages = (builder.probe(entry, size, self._race_sample) for size in sizes)
        return (stage for stage in stages if self._meets_limits(stage) and self._is_new(stage))

    def _favourite_alone(self) -> Iterator[Stage]:
        """With no time for a race, yield the usual winner on a sample: it often wins even so."""
        favourite = min(self._entries, key=lambda entry: entry.is_large)
        tried = {trial.params["backbone"] for trial in self._trials}
        if favourite.name not in tried and tried <= {self._quickest.name, SCRATCH_CNN}:
            least = LEAST_SIZE_SHARE * self._builder.race_size(favourite)
            for stage in self._race_options(favourite):
                if stage.params["image_size"] >= least and self._fits(stage):
                    yield stage

    def _is_raced(self, params: Params) -> bool:
        is_small = params["image_size"] <= self._builder.race_size(entry_for(params["backbone"]))
        return is_probe(params) and params["samples"] == self._race_sample and is_small

    def _race_loss(self, entry: Entry) -> float:
        """Return its loss, which on a small sample tells backbones apart better than accuracy."""
        scored = self._scored(entry.name)
        raced = [trial for trial in scored if self._is_raced(trial.params)] or scored
        return min(trial.metrics["val_loss"] for trial in raced if trial.metrics)

    # After the race

    def _larger_probes(self, ranked: Sequence[Entry]) -> Iterator[Stage]:
        """Yield a larger probe of the race's winner, and of the others as far as that is cheap."""
        for entry in ranked:
            is_close = self._race_loss(entry) <= _CLOSE * self._race_loss(ranked[0])
            if entry == ranked[0]:
                yield from self._larger_probe(entry, math.inf)
            elif is_close or entry == min(ranked, key=self._entries.index):
                yield from self._larger_probe(entry, _RIVAL_SHARE * self._budget)
            elif self._is_timed and self._goal.others:  # It may yet be on the Pareto front.
                yield from self._larger_probe(entry, _OUTSIDER_SHARE * self._budget)

    def _larger_probe(self, entry: Entry, most_seconds: float) -> Iterator[Stage]:
        """Yield the probe with the most data, and then the largest images, if it is a step up."""
        builder, train_size = self._builder, self._costs.train_size
        probes = [trial for trial in self._trials_of(entry.name) if is_probe(trial.params)]
        usable = [t.params for t in probes if t.is_running or t in self._scored(entry.name)]
        least = min((trial.params["image_size"] for trial in probes), default=0)
        most = builder.race_size(entry) if self._is_untimed_cpu else math.inf
        for samples in builder.sample_sizes():
            for size in (size for size in builder.image_sizes(entry) if least <= size <= most):
                stage = builder.probe(entry, size, samples)
                images = train_size(stage.params)
                if any(p["image_size"] >= size and train_size(p) >= images for p in usable):
                    return
                is_affordable = stage.seconds <= most_seconds and self._fits(stage)
                if is_affordable and self._meets_limits(stage) and self._is_new(stage):
                    mirrored = self._with_cheap_tta(stage)
                    yield mirrored if self._fits(mirrored) else stage
                    return

    def _training(self, entry: Entry, most_seconds: float) -> Iterator[Stage]:
        """Yield the most thorough training of `entry` that fits, unless a better one has run."""
        trials = self._trials_of(entry.name)
        done = {self._effort(trial.params) for trial in trials if not is_probe(trial.params)}
        for stage in map(self._with_cheap_tta, self._training_options(entry)):
            if is_probe(stage.params) or not self._meets_limits(stage):
                continue
            effort = self._effort(stage.params)
            if effort in done and not searched(stage.space):
                return
            if effort not in done and any(effort < other for other in done):
                return
            if stage.seconds <= most_seconds and self._fits(stage):
                trainings = self._budget * self._slots / stage.seconds
                yield replace(stage, is_pruned=trainings > TRAININGS_FOR_RUNGS)
                return

    def _training_options(self, entry: Entry) -> Iterable[Stage]:
        if entry.name == SCRATCH_CNN:
            return self._builder.from_scratch(entry)
        probes = [trial.params for trial in self._scored(entry.name) if is_probe(trial.params)]
        if not probes:
            return []
        largest = max(probes, key=self._effort)
        if self._is_untimed_cpu:
            return [self._builder.light_fine_tuning(entry, largest)]
        return self._builder.fine_tunings(entry, largest)

    # What all stages share

    def _fits(self, stage: Stage, afterwards: float = 0) -> bool:
        """Whether there is time for a trial of `stage`, for `afterwards`, and to deliver it."""
        closing = self._costs.delivery_seconds(stage.params)
        closing += self._costs.picture_seconds(stage.params)
        needed = (stage.seconds + afterwards) * _MARGIN + max(0, closing - self._reserved)
        return needed <= self._left

    def _with_cheap_tta(self, stage: Stage) -> Stage:
        """Return `stage` with mirroring at test time, if that is cheap and latency no concern."""
        mirrored, seconds = self._builder.with_tta(stage), self._costs.delivery_seconds
        is_cheap = seconds(mirrored.params) - seconds(stage.params) <= _TTA_SHARE * self._budget
        # A model that is trained on all folds has no data left to show that mirroring helps.
        is_wanted = "latency_ms" not in self._goal.metrics and not self._costs.data.folds
        return mirrored if is_cheap and is_wanted else stage

    def _meets_limits(self, stage: Stage) -> bool:
        """Whether the model is expected to meet the upper limits on its latency and size."""
        return not self._misses_limits(TrialView(stage.params, self._costs.footprint(stage.params)))

    def _misses_limits(self, trial: TrialView) -> bool:
        metrics = trial.metrics
        return metrics is not None and any(c.excess(metrics[c.metric]) for c in self._limits)

    def _is_new(self, stage: Stage) -> bool:
        tried = (self._effort(trial.params) for trial in self._trials_of(stage.params["backbone"]))
        return self._effort(stage.params) not in tried

    def _effort(self, params: Params) -> tuple[float, ...]:
        """Return a key by which a more thorough trial of one backbone is greater."""
        depth = DEPTHS.index(params["freeze"]) if params["freeze"] in DEPTHS else -1
        epochs = 0 if is_probe(params) else self._costs.epochs_of(params)
        return self._costs.train_size(params), params["image_size"], epochs, depth

    def _trials_of(self, backbone: str) -> list[TrialView]:
        return [trial for trial in self._trials if trial.params["backbone"] == backbone]

    def _scored(self, backbone: str | None = None) -> list[TrialView]:
        """Return the trials that have a score and meet the limits, the best first."""
        trials = self._trials_of(backbone) if backbone else self._trials
        return [trial for trial in trials if trial.metrics and not self._misses_limits(trial)]


def _any_runs(trials: Iterable[TrialView]) -> bool:
    return any(trial.is_running for trial in trials)
