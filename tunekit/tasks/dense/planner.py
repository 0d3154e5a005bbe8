"""What an expert would try next on a budget. docs/segmentation.md describes the plan.

It is a quick probe, a race of the backbones, one probe that is as thorough as the time allows, a
fine-tuning if that fits, and then Optuna's proposals for the better of the two.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from tunekit.goal import Goal
from tunekit.models.portfolio import Entry, entry_for, usual_place
from tunekit.spec.model import FOOTPRINT
from tunekit.spec.space import Choice, Group, Range, searched
from tunekit.tasks.base.stages import TRAININGS_FOR_RUNGS, Params, PlannerByCosts, Stage, TrialView
from tunekit.tasks.dense.auto_space import (
    FINE_TUNING_KEYS,
    SIZE_STEP,
    crop_for,
    enough_views,
)
from tunekit.tasks.dense.costs import CostModel, DataShape, is_probe
from tunekit.tasks.dense.geometry import longer_side
from tunekit.tasks.dense.settings import REFIT_SHARE

_MARGIN = 1.05
_QUICK_SAMPLES, _QUICK_VIEWS, _QUICK_EPOCHS, _QUICK_SIZE_SHARE = 64, 640, 2, 0.5
"""The race's trials learn from so many images, for so long, at this share of the largest size."""
_FIRST_SECONDS, _FIRST_SHARE = 35, 0.06
"""The usual winner gives the first model, unless that takes longer and more of the budget."""
_RIVAL_SHARE, _OUTSIDER_SHARE = 0.04, 0.005
"""The race may give this share of the budget to a backbone, or to one with little hope."""
_HANDICAP = 0.05
"""A quick probe is noisy, so it has to win by this share of its score to upset the usual order."""
_LEAST_SIZE_SHARE, _LEAST_SAMPLES = 0.7, 256
"""A probe gives up images, down to so many, before it shrinks them to less than this share."""
_HEAD_SHARE = 0.35
"""The decoder gets at least this share of a probe's time, unless it needs less."""
_SCORING_SHARE, _STEP_UP = 0.08, 1.5
_STAGE_KEYS = ("backbone", "image_size", "crop_size", "freeze", "samples", "repeats", "max_epochs")


@dataclass(frozen=True)
class DensePlanner(PlannerByCosts):
    """The `StagePlanner` of detection and segmentation."""

    space: Group
    goal: Goal
    data: DataShape
    epochs: int

    def next_stage(
        self, trials: Sequence[TrialView], seconds_left: float, budget: float, slots: int
    ) -> Stage | None:
        builder = _StageBuilder(self.space, self.costs(trials))
        return next(_Plan(builder, self.goal, trials, seconds_left, budget, slots).stages(), None)

    def with_likely_result(self, params: Params, trials: Sequence[TrialView]) -> list[TrialView]:
        costs, leader = self.costs(trials), trials[0]
        metrics = {**(leader.metrics or {}), **costs.footprint(params), **costs.speeds(params)}
        new = TrialView(params, metrics)
        leads = costs.seen_pixels(params) > costs.seen_pixels(leader.params)
        return [new, *trials] if leads else [*trials, new]

    def is_exact(self, params: Params) -> bool:
        return False

    def costs(self, trials: Sequence[TrialView]) -> CostModel:
        return CostModel(self.data, self.epochs, trials)


@dataclass(frozen=True)
class _StageBuilder:
    """Narrows `space` to stages, with the time that `costs` expects of each."""

    space: Group
    costs: CostModel

    def image_sizes(self, least_share: float) -> list[Any]:
        """Return the sizes to try, from the largest down to `least_share` of it."""
        node = self.space.members["image_size"]
        if not isinstance(node, Range):
            return sorted(self.space.extremes("image_size"), key=longer_side, reverse=True)
        sizes, least = [int(node.high)], max(node.low, least_share * node.high)
        while (size := SIZE_STEP * (sizes[-1] * 15 // 16 // SIZE_STEP)) >= least:
            sizes.append(size)
        return sizes

    def sample_sizes(self, least: int) -> list[int | None]:
        """Return the sizes of the training set to try, from all of it down to `least`."""
        most = 0.75 * self.costs.data.sizes["train"]
        offered = self.space.extremes("samples")
        counts = sorted((n for n in offered if n and least <= n <= most), reverse=True)
        return [*([None] if None in offered else []), *counts] or offered[:1]

    def quick_probe(self, entry: Entry) -> Stage:
        """Return the stage of a backbone in the race."""
        size, samples = self.image_sizes(_QUICK_SIZE_SHARE)[-1], self.sample_sizes(_QUICK_SAMPLES)
        stage = self.probe(entry, size, samples[-1])
        return self.with_length(stage, _QUICK_VIEWS, _QUICK_EPOCHS)

    def probes(self, entry: Entry) -> Iterator[Stage]:
        """Yield ever cheaper probes. They give up pixels and images."""
        sizes = self.image_sizes(_LEAST_SIZE_SHARE)
        for samples in self.sample_sizes(_LEAST_SAMPLES):
            yield from (self.probe(entry, size, samples) for size in sizes)
        for samples in self.sample_sizes(_QUICK_SAMPLES):
            for size in self.image_sizes(_QUICK_SIZE_SHARE)[len(sizes) :]:
                yield self.probe(entry, size, samples)

    def probe(self, entry: Entry, size: Any, samples: int | None) -> Stage:
        """Return the stage of a single probe, whose length has yet to be set."""
        values = {"backbone": entry.name, "image_size": size, "samples": samples}
        values |= {"freeze": "all", "augment": "fixed", "crop_size": self._crop_for(size)}
        varied = [(key,) for key in FINE_TUNING_KEYS if key in searched(self.space)]
        return self._stage(_with(self.space.without(varied), values))

    def fine_tunings(self, probe: Params) -> Iterator[Stage]:
        """Yield ever cheaper trainings of the backbone of `probe`. No cache limits their data."""
        most = self.image_sizes(1)[0], self.sample_sizes(0)[0]
        rate = {"trunk_lr": entry_for(probe["backbone"]).trunk_lr}
        cuts = [cut for cut in self.space.extremes("freeze")[::-1] if cut != "all"]
        for (size, samples), cut in product([most, (probe["image_size"], probe["samples"])], cuts):
            values = {"backbone": probe["backbone"], "image_size": size, "samples": samples}
            values |= {"freeze": cut, "crop_size": self._crop_for(size)}
            values |= {"augment": "light"}
            yield self._stage(_with(self.space, values).narrowed({}, rate))

    def tuning(self, params: Params) -> Stage:
        """Return the stage in which Optuna varies how a trial's model is trained."""
        space = self.space.without([(key,) for key in self.space.members if key not in params])
        space = _with(space, {key: params[key] for key in _STAGE_KEYS})
        augment = ["fixed"] if is_probe(params) else ["light", "medium"]
        rates = {key: params[key] for key in FINE_TUNING_KEYS if params.get(key)}
        stage = self._stage(space.narrowed({"augment": augment}, rates))
        return replace(stage, description=f"{stage.description}, with other settings")

    def with_length(self, stage: Stage, views: float, epochs: int) -> Stage:
        """Return `stage` with a training on about so many `views`, in at most `epochs`."""
        costs = self.costs
        passes = max(1, int(views / costs.epoch_views({**stage.params, "repeats": 1})))
        epochs = max(1, min(epochs, costs.epochs, passes))
        # Of the last few numbers of epochs, the one that leaves the fewest passes over is taken.
        epochs = max(range(epochs, epochs // 2, -1), key=lambda count: passes // count * count)
        length = {"repeats": 1 if costs.data.epoch_size else passes // epochs, "max_epochs": epochs}
        lengths = _with(self.space, length).members
        return self._stage(Group({**stage.space.members, **{key: lengths[key] for key in length}}))

    def _crop_for(self, size: Any) -> int | None:
        most = max(filter(None, self.space.extremes("crop_size")), default=None)
        return most and crop_for(longer_side(size), most, self.space.baseline()["tile_overlap"])

    def _stage(self, space: Group) -> Stage:
        params = space.baseline()
        name, size = params["backbone"], params["image_size"]
        images = f"{params['samples']:,} images" if params["samples"] else "all images"
        verb = f"train a decoder on {name}, frozen," if is_probe(params) else f"fine-tune {name}"
        text = f"{verb} at {size} px, on {images}"
        return Stage(space, text, self.costs.training_seconds(params))


def _with(space: Group, values: Params) -> Group:
    return space.narrowed({key: [Choice.label(value)] for key, value in values.items()})


class _Plan:
    """Yields the stages that are worth their time at this point, the most urgent first."""

    def __init__(
        self,
        builder: _StageBuilder,
        goal: Goal,
        trials: Sequence[TrialView],
        seconds_left: float,
        budget: float,
        slots: int,
    ) -> None:
        self._builder, self._costs, self._goal, self._trials = builder, builder.costs, goal, trials
        self._budget, self._slots = budget, slots
        self._limits = [c for c in goal.constraints if c.metric in FOOTPRINT and "<" in c.sign]
        names = sorted(builder.space.extremes("backbone"), key=usual_place)
        self._entries = [entry_for(name) for name in names]
        self._favourite = min(self._entries, key=lambda entry: entry.is_large)
        self._quickest = min(self._entries, key=lambda entry: entry.milliseconds)
        self._scored = [t for t in trials if t.metrics and self._meets_limits(t.metrics)]
        self._reserved = sum(self._closing_seconds(t.params) for t in trials[:1] if t.metrics)
        self._left = seconds_left + self._reserved
        """The time for the next trial, and for delivering that or the present leader."""

    def stages(self) -> Iterator[Stage]:
        if not self._trials:
            yield self._first_probe()
        if self._budget < math.inf and not self._scored and self._any_runs():
            return  # Nothing is known of the machine's speed yet.
        yield from self._race()
        if not self._scored or self._any_runs(raced=True):
            return
        yield from self._larger_probe(winner := self._race_winner())
        if self._entries.index(winner) > self._entries.index(self._favourite):
            yield from self._larger_probe(self._favourite)
        leader = self._scored[0].params
        if any(t.is_running and self._is_more(t.params, leader) for t in self._trials):
            return
        yield from self._fine_tuning(leader)
        tuning = self._builder.tuning(leader)
        if searched(tuning.space) and self._fits(tuning):
            trainings = self._budget * self._slots / tuning.seconds
            yield replace(tuning, is_pruned=trainings > TRAININGS_FOR_RUNGS)

    def _first_probe(self) -> Stage:
        stage = self._builder.quick_probe(self._favourite)
        is_quick = stage.seconds <= max(_FIRST_SECONDS, _FIRST_SHARE * self._budget)
        if is_quick and self._fits(stage):
            return stage
        return self._builder.quick_probe(self._quickest)

    def _race(self) -> Iterator[Stage]:
        """Yield a quick probe of each backbone that would have time for a thorough one after it."""
        has_trade_off = not FOOTPRINT.keys().isdisjoint(self._goal.metrics)
        for entry in sorted(self._entries, key=lambda entry: entry.is_large):
            stage = self._builder.quick_probe(entry)
            is_outsider = usual_place(entry.name) >= usual_place(self._quickest.name)
            most = self._budget * (_OUTSIDER_SHARE if is_outsider else _RIVAL_SHARE)
            is_wanted = entry == self._favourite or has_trade_off or stage.seconds <= most
            if self._trials_of(entry) or not (is_wanted and self._is_possible(stage)):
                continue
            if not entry.is_large or self._has_time_for_all_data(entry, after=stage.seconds):
                yield stage

    def _has_time_for_all_data(self, entry: Entry, after: float) -> bool:
        builder = self._builder
        size, samples = builder.image_sizes(_LEAST_SIZE_SHARE)[0], builder.sample_sizes(0)[0]
        return self._lengthened(builder.probe(entry, size, samples), after) is not None

    def _race_winner(self) -> Entry:
        losses: dict[Entry, float] = {}
        for trial in self._scored:
            if trial.metrics and self._is_raced(trial.params):
                loss = self._goal.loss(trial.metrics[self._goal.metric])
                losses.setdefault(entry_for(trial.params["backbone"]), loss)
        least = min(losses.values(), default=0)
        close = [entry for entry, loss in losses.items() if loss <= least + _HANDICAP * abs(least)]
        return min(close, key=self._entries.index, default=self._favourite)

    def _larger_probe(self, entry: Entry) -> Iterator[Stage]:
        """Yield the most thorough probe of `entry` that fits, if that is a step up."""
        done = [t.params for t in self._trials_of(entry) if is_probe(t.params)]
        too_slow = [t.params for t in self._trials_of(entry) if t.metrics and t not in self._scored]
        for probe in self._builder.probes(entry):
            size = longer_side(probe.params["image_size"])
            if any(longer_side(each["image_size"]) <= size for each in too_slow):
                continue
            if stage := self._lengthened(probe):
                usable = [each for each in done if each not in too_slow]
                if done and all(self._is_more(stage.params, each) for each in usable):
                    yield stage
                return

    def _fine_tuning(self, leader: Params) -> Iterator[Stage]:
        """Yield one training of the leader's backbone, if there is time for it to converge."""
        if all(is_probe(trial.params) for trial in self._trials):
            for stage in self._builder.fine_tunings(leader):
                views = enough_views(self._costs.views(stage.params))
                if self._fits(whole := self._builder.with_length(stage, views, self._costs.epochs)):
                    yield whole

    def _lengthened(self, probe: Stage, after: float = 0) -> Stage | None:
        """Return `probe` with the longest training that fits and helps, or None if too short."""
        costs, params = self._costs, probe.params
        each, available = costs.view_seconds(params), (self._left - after) / _MARGIN
        spare = available - costs.setup_seconds(params)
        closing = self._closing_seconds({**params, "repeats": 0})
        longer = 1 + REFIT_SHARE if params["refit"] else 1
        training = (1 - _SCORING_SHARE) * min((spare - closing) / longer, spare - self._reserved)
        enough = enough_views(costs.views(params))
        if training < enough * each and training * longer < _HEAD_SHARE * available:
            return None
        views = min(enough, training / each)
        epochs = _SCORING_SHARE * min(training, 2 * views * each) / costs.scoring_seconds(params)
        if self._budget == math.inf:  # The plan is then the same on any machine.
            epochs = costs.epochs
        stage = self._builder.with_length(probe, views, max(_QUICK_EPOCHS, int(epochs)))
        return stage if self._is_possible(stage) else None

    def _is_more(self, params: Params, other: Params) -> bool:
        """Whether a trial is clearly more thorough than the `other`."""
        costs = self._costs
        pixels = costs.seen_pixels(params) / costs.seen_pixels(other)
        return pixels >= 1 and pixels * costs.seen_views(params) > _STEP_UP * costs.seen_views(
            other
        )

    def _is_possible(self, stage: Stage) -> bool:
        footprint = self._costs.footprint(stage.params)
        has_room = self._costs.fits_the_cache(stage.params)
        return has_room and self._fits(stage) and self._meets_limits(footprint)

    def _fits(self, stage: Stage) -> bool:
        closing = max(self._reserved, self._closing_seconds(stage.params))
        return (stage.seconds + closing) * _MARGIN <= self._left

    def _closing_seconds(self, params: Params) -> float:
        return self._costs.delivery_seconds(params) + self._costs.picture_seconds(params)

    def _meets_limits(self, metrics: Params) -> bool:
        return not any(limit.excess(metrics[limit.metric]) for limit in self._limits)

    def _is_raced(self, params: Params) -> bool:
        quick = self._builder.quick_probe(entry_for(params["backbone"])).params
        return all(params[key] == quick[key] for key in _STAGE_KEYS)

    def _any_runs(self, raced: bool = False) -> bool:
        running = (trial.params for trial in self._trials if trial.is_running)
        return any(not raced or self._is_raced(params) for params in running)

    def _trials_of(self, entry: Entry) -> list[TrialView]:
        return [trial for trial in self._trials if trial.params["backbone"] == entry.name]
