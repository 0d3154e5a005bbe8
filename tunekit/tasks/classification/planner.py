"""What an expert would try next on a budget. docs/classification.md describes the stages.

A probe is a trial that fits a head on a frozen backbone. The plan is a quick probe, a race of the
backbones on a sample, the best one on all data at the largest size that fits, and then fine-tuning.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tunekit.goal import Goal
from tunekit.models.portfolio import SCRATCH_CNN, Entry, entry_for, portfolio
from tunekit.plurals import counted
from tunekit.spec.model import FOOTPRINT
from tunekit.spec.space import Group, Range, searched
from tunekit.tasks.base.stages import Params, Stage, TrialView
from tunekit.tasks.classification.auto_space import DEPTHS, SAMPLES
from tunekit.tasks.classification.costs import CostModel, DataShape, is_probe
from tunekit.tasks.classification.settings import SPEED

_MARGIN = 1.07
_TINY_SIDE = 48
_FIRST_SECONDS, _FIRST_SHARE = 20, 0.025
"""The first model learns from a sample, if all data takes longer or more of the budget."""
_RACE_SHARE, _SCRATCH_SHARE = 0.25, 0.35
"""The shares of the budget for the race, and for the small CNN until it has proved itself."""
_RACE_SAMPLES_A_CLASS = 8
_RUNNER_UP_SHARE, _OTHERS_SHARE = 0.1, 0.02
"""Before any fine-tuning, a backbone that lost the race may take so much of the budget."""
_TTA_SHARE = 0.04
"""Mirroring at test time is tried where that adds less than this share of the budget."""
_LEAST_EPOCHS = 3
_LEAST_SIZE_SHARE = 0.65
"""A trial that has to shrink its images by more, for lack of time, is not worth it."""
_TRAININGS_FOR_A_SEARCH = 8
"""With time for fewer trainings, each one runs to its end."""
_HEAD_LR, _SCRATCH_LR = 3e-4, 3e-3
_PROBE_KEYS = ("backbone", "image_size", "freeze", "head", "samples", "tta", "augment", "balanced")
"""The settings that a probe has, besides those that are the same for all trials."""


@dataclass(frozen=True)
class ClassificationPlanner:
    """The `StagePlanner` of a space that `can_probe`."""

    space: Group
    goal: Goal
    data: DataShape
    epochs: int

    @property
    def has_gpu(self) -> bool:
        """Whether the space was made for a GPU, and so has backbones that need one."""
        return any(entry_for(name).needs_gpu for name in self.space.extremes("backbone"))

    def next_stage(
        self, trials: Sequence[TrialView], seconds_left: float, budget: float, slots: int
    ) -> Stage | None:
        return next(_Decision(self, trials, seconds_left, budget, slots).stages(), None)

    def training_seconds(self, params: Params, trials: Sequence[TrialView]) -> float:
        return self.costs(trials).training_seconds(self.complete(params))

    def closing_seconds(self, trials: Sequence[TrialView], illustrated: int) -> float:
        costs, best = self.costs(trials), [self.complete(t.params) for t in trials if t.metrics]
        pictures = sum(map(costs.picture_seconds, best[:illustrated]))
        return pictures + sum(map(costs.delivery_seconds, best[:1]))

    def with_likely_result(self, params: Params, trials: Sequence[TrialView]) -> list[TrialView]:
        costs, leader = self.costs(trials), trials[0]
        name, leading = params["backbone"], leader.params["backbone"]
        is_new = all(trial.params["backbone"] != name for trial in trials)
        leads = name == leading or (is_new and _usual_place(name) < _usual_place(leading))
        metrics = {**(leader.metrics or {}), **costs.footprint(params)}
        metrics["val_loss"] = metrics.get("val_loss", 1) * (0.9 if leads else 2)
        new = TrialView(params, metrics | {SPEED: 1 / costs.image_seconds(params)})
        return [new, *trials] if leads else [*trials, new]

    def is_exact(self, params: Params) -> bool:
        return is_probe(params)

    def costs(self, trials: Sequence[TrialView]) -> CostModel:
        """Return what predicts times, after `trials`."""
        return CostModel(self.data, [t._replace(params=self.complete(t.params)) for t in trials])

    def complete(self, params: Params) -> Params:
        """Return `params` with the number of epochs that they stand for."""
        return {**params, "max_epochs": min(self.epochs, params.get("max_epochs") or self.epochs)}


class _Decision:
    """Yields the stages that are worth their time, the most urgent first."""

    def __init__(
        self,
        planner: ClassificationPlanner,
        trials: Sequence[TrialView],
        seconds_left: float,
        budget: float,
        slots: int,
    ) -> None:
        self._planner, self._space, self._data = planner, planner.space, planner.data
        self._trials = [t._replace(params=planner.complete(t.params)) for t in trials]
        self._costs = planner.costs(trials)
        self._left, self._budget, self._slots = seconds_left, budget, slots
        self._is_timed = budget < math.inf
        names = sorted(self._space.extremes("backbone"), key=_usual_place)
        self._entries = [entry_for(name) for name in names if name != SCRATCH_CNN]
        self._quickest = entry_for(self._space.baseline()["backbone"])
        self._tries_scratch = SCRATCH_CNN in names and self._data.side <= _TINY_SIDE
        self._reserved = sum(
            self._costs.delivery_seconds(t.params) for t in self._trials[:1] if t.metrics
        )
        """The time that has been set aside already, to deliver the present leader."""

    def stages(self) -> Iterator[Stage]:
        if not self._trials:
            yield self._first_probe()
        if self._is_timed and not self._scored() and self._awaits(self._trials):
            return  # Nothing is known of the machine's speed yet.
        if self._tries_scratch and not self._of(SCRATCH_CNN):
            yield from self._trainings(entry_for(SCRATCH_CNN), _SCRATCH_SHARE * self._budget)
        yield from self._race()
        if self._awaits(t for t in self._trials if self._is_raced(t.params)):
            return
        ranked = self._by_race()
        leader = next((trial.params["backbone"] for trial in self._scored()), None)
        if leader != SCRATCH_CNN:
            yield from self._long_shot()
            yield from self._larger_probes(ranked)
        if self._awaits(t for t in self._trials if is_probe(t.params)):
            return
        if leader:
            yield from self._trainings(entry_for(leader), math.inf)
        for entry in ranked[:2] if self._is_timed else []:
            yield from self._larger_probe(entry, math.inf)

    # Probes

    def _first_probe(self) -> Stage:
        size = self._space.baseline()["image_size"]
        whole = self._probe(self._quickest, size, None)
        if not self._is_timed or whole.seconds <= min(_FIRST_SECONDS, _FIRST_SHARE * self._budget):
            return whole
        return self._probe(self._quickest, size, self._sample_sizes()[-1])

    def _race(self) -> Iterator[Stage]:
        """Yield a probe on a sample for each backbone that would have time for more after it."""
        raced = [trial.params for trial in self._trials if self._is_raced(trial.params)]
        time_for_all = _RACE_SHARE * self._budget * self._slots
        time_for_all -= sum(map(self._costs.pass_seconds, raced))
        for place, entry in enumerate(self._entries):
            if any(self._is_raced(trial.params) for trial in self._scored(entry.name)):
                continue
            stage = next(self._race_options(entry), None)
            if stage is None or self._was_tried(stage):
                continue
            if entry == self._quickest:  # It has a score, which compares only on the same sample.
                most = math.inf if raced or not self._scored() else 0
            elif place > self._entries.index(self._quickest):  # It is slower, and usually worse.
                most = _OTHERS_SHARE * self._budget
            else:
                most = time_for_all
            more = stage.seconds if self._sample_sizes()[-1] else 0
            if stage.seconds <= most and self._fits(stage, extra=more):
                yield stage

    def _race_options(self, entry: Entry) -> Iterator[Stage]:
        """Yield the probes on the race's sample that meet the limits, the largest images first."""
        sizes = [size for size in self._sizes(entry) if size <= self._race_size(entry)]
        stages = (self._probe(entry, size, self._sample_sizes()[-1]) for size in sizes)
        return filter(self._meets_limits, stages)

    def _long_shot(self) -> Iterator[Stage]:
        """With no time for a race, yield the usual winner on a sample: it often wins even so."""
        favourite = self._entries[0]
        if all(
            trial.params["backbone"] in (self._quickest.name, SCRATCH_CNN) for trial in self._trials
        ):
            for stage in self._race_options(favourite) if not self._of(favourite.name) else ():
                size = stage.space.baseline()["image_size"]
                if size >= _LEAST_SIZE_SHARE * self._race_size(favourite) and self._fits(stage):
                    yield stage

    def _larger_probes(self, ranked: Sequence[Entry]) -> Iterator[Stage]:
        """Yield a larger probe of the race's winner, and of the others as far as that is cheap."""
        for place, entry in enumerate(ranked):
            if place == 0:
                yield from self._larger_probe(entry, math.inf)
            elif place == 1 or entry == self._entries[0]:
                yield from self._larger_probe(entry, _RUNNER_UP_SHARE * self._budget)
            elif self._is_timed:
                yield from self._larger_probe(entry, _OTHERS_SHARE * self._budget)

    def _by_race(self) -> list[Entry]:
        """Return the backbones that meet the constraints, by their loss in the race.

        On a small sample, the loss tells them apart far better than accuracy does.
        """

        def loss(entry: Entry) -> float:
            scored = self._scored(entry.name)
            raced = [t for t in scored if self._is_raced(t.params)] or scored
            return min(t.metrics["val_loss"] for t in raced if t.metrics)

        return sorted((e for e in self._entries if self._scored(e.name)), key=loss)

    def _larger_probe(self, entry: Entry, most_seconds: float) -> Iterator[Stage]:
        """Yield the probe with the most data, and then the largest images, if it is a step up."""
        sizes = self._sizes(entry)
        if not (self._is_timed or self._planner.has_gpu):
            sizes = [size for size in sizes if size <= self._race_size(entry)]
        probes = [t.params for t in self._of(entry.name) if is_probe(t.params)]
        running = (trial for trial in self._of(entry.name) if trial.is_running)
        usable = [t.params for t in [*self._scored(entry.name), *running] if is_probe(t.params)]
        least = min(params["image_size"] for params in probes)
        for samples in self._sample_sizes():
            for size in (size for size in sizes if size >= least):
                stage = self._probe(entry, size, samples)
                if any(self._covers(done, stage.space.baseline()) for done in usable):
                    return
                is_affordable = stage.seconds <= most_seconds and self._fits(stage)
                if is_affordable and self._meets_limits(stage) and not self._was_tried(stage):
                    yield mirrored if self._fits(mirrored := self._with_tta(stage)) else stage
                    return

    def _probe(self, entry: Entry, size: int, samples: int | None) -> Stage:
        space = self._space.without([(k,) for k in self._varied_keys() if k not in _PROBE_KEYS])
        values = {"backbone": entry.name, "image_size": size, "samples": samples}
        values |= {"freeze": "all", "head": "logistic", "augment": "none", "tta": False}
        space = space.narrowed({key: [value] for key, value in values.items()})
        space = space.narrowed({name: [each.default] for name, each in searched(space).items()})
        params = self._planner.complete(space.baseline())
        images = f"{params['samples']:,} images" if params["samples"] else "all images"
        text = f"fit a head on {entry.name}, frozen, at {params['image_size']} px, on {images}"
        return Stage(space, text, self._costs.training_seconds(params))

    def _sample_sizes(self) -> list[int | None]:
        """Return the sizes of the training set to try, from all of it down to that of the race."""
        least, whole = _RACE_SAMPLES_A_CLASS * self._data.classes, self._data.sizes["train"]
        sizes = [] if self._data.folds else [n for n in SAMPLES if least <= n <= 0.75 * whole]
        return [None, *sizes[::-1]]

    def _is_raced(self, params: Params) -> bool:
        sample = self._space.narrowed({"samples": [self._sample_sizes()[-1]]}).baseline()["samples"]
        size = self._race_size(entry_for(params["backbone"]))
        return is_probe(params) and params["samples"] == sample and params["image_size"] <= size

    def _race_size(self, entry: Entry) -> int:
        return max(entry.first_size, self._sizes(entry)[-1])

    def _covers(self, done: Params, new: Params) -> bool:
        sizes = map(self._costs.train_size, (done, new))
        return done["image_size"] >= new["image_size"] and next(sizes) >= next(sizes)

    # Training with gradients

    def _trainings(self, entry: Entry, most_seconds: float) -> Iterator[Stage]:
        """Yield the most thorough training of `entry` that fits, unless a better one has run."""
        done = [t.params for t in self._of(entry.name) if not is_probe(t.params)]
        for stage in map(self._with_tta, self._training_options(entry)):
            params = self._planner.complete(stage.space.baseline())
            if is_probe(params) or not self._meets_limits(stage):
                continue
            is_repeated = any(_effort(each) == _effort(params) for each in done)
            if any(_effort(each) > _effort(params) for each in done) and not is_repeated:
                return
            if is_repeated and not searched(stage.space):
                return
            if stage.seconds <= most_seconds and self._fits(stage):
                trainings = self._budget * self._slots / stage.seconds
                yield replace(stage, is_pruned=trainings > _TRAININGS_FOR_A_SEARCH)
                return

    def _training_options(self, entry: Entry) -> Iterator[Stage]:
        """Yield ever cheaper trainings, which give up blocks, then epochs, and then pixels."""
        epochs = self._planner.epochs
        lengths = range(epochs, min(epochs, _LEAST_EPOCHS) - 1, -1)
        if entry.name == SCRATCH_CNN:
            for samples in self._sample_sizes():
                for length in lengths:
                    yield self._training(entry, entry.first_size, "none", length, samples)
            return
        probes = [t.params for t in self._scored(entry.name) if is_probe(t.params)]
        if not probes:
            return
        best = max(
            probes, key=lambda params: (self._costs.train_size(params), params["image_size"])
        )
        size, samples = best["image_size"], best["samples"]
        if not (self._is_timed or self._planner.has_gpu):
            yield self._training(entry, size, DEPTHS[0], epochs, samples, augment="none")
            return
        for depth in DEPTHS[:1:-1]:
            yield self._training(entry, size, depth, epochs, samples)
        for side in self._sizes(entry):
            if _LEAST_SIZE_SHARE * size <= side <= size:
                yield from (self._training(entry, side, DEPTHS[1], n, samples) for n in lengths)

    def _training(
        self,
        entry: Entry,
        size: int,
        depth: str,
        epochs: int,
        samples: int | None,
        augment: str | None = None,
    ) -> Stage:
        is_scratch = entry.name == SCRATCH_CNN
        values = {"backbone": entry.name, "image_size": size, "freeze": depth, "samples": samples}
        values |= {"max_epochs": epochs, "head": "logistic", "tta": False}
        options: dict[str, list[Any]] = {key: [value] for key, value in values.items()}
        options["augment"] = ["affine", "light"] if is_scratch else ["light", "medium", "affine"]
        if augment:
            options["augment"] = [augment]
        starts = {"lr": _SCRATCH_LR} if is_scratch else {"lr": _HEAD_LR, "trunk_lr": entry.trunk_lr}
        space = self._space.narrowed(options, starts)
        if is_scratch:
            space = space.without([("trunk_lr",), ("layer_decay",)])
        params = self._planner.complete(space.baseline())
        verb = "train the small CNN" if is_scratch else f"fine-tune {entry.name}"
        length = counted(params["max_epochs"], "epoch")
        text = f"{verb} at {params['image_size']} px for {length}"
        return Stage(space, text, self._costs.training_seconds(params))

    # What all stages share

    def _fits(self, stage: Stage, extra: float = 0) -> bool:
        """Whether there is time for a trial of `stage`, for `extra` seconds, and to deliver it."""
        params = self._planner.complete(stage.space.baseline())
        closing = self._costs.delivery_seconds(params) + self._costs.picture_seconds(params)
        return (stage.seconds + extra) * _MARGIN + max(0, closing - self._reserved) <= self._left

    def _with_tta(self, stage: Stage) -> Stage:
        """Return `stage` with mirroring at test time, if that is cheap and latency no concern."""
        if "tta" not in searched(self._space) or "latency_ms" in self._planner.goal.metrics:
            return stage
        params = self._planner.complete(stage.space.baseline())
        mirrored = self._costs.delivery_seconds({**params, "tta": True})
        extra = mirrored - self._costs.delivery_seconds(params)
        if extra > _TTA_SHARE * self._budget:
            return stage
        members = {
            **stage.space.members,
            "tta": self._space.narrowed({"tta": [True]}).members["tta"],
        }
        return replace(stage, space=Group(members))

    def _has_limits(self) -> bool:
        return any(each.metric in FOOTPRINT for each in self._planner.goal.constraints)

    def _meets_limits(self, stage: Stage) -> bool:
        """Whether the model is expected to meet the upper limits on its latency and size."""
        expected = self._costs.footprint(stage.space.baseline())
        limits = (c for c in self._planner.goal.constraints if "<" in c.sign)
        return not any(c.excess(expected[c.metric]) for c in limits if c.metric in expected)

    def _sizes(self, entry: Entry) -> list[int]:
        """Return the sides that suit `entry` and that the space has, the largest first."""
        node, offered = self._space.members["image_size"], self._space.extremes("image_size")
        suitable = [n for n in entry.sizes if n in (node if isinstance(node, Range) else offered)]
        return sorted(suitable or set(offered), reverse=True)

    def _varied_keys(self) -> set[str]:
        return {name.partition(".")[0] for name in searched(self._space)}

    def _was_tried(self, stage: Stage) -> bool:
        params = self._planner.complete(stage.space.baseline())
        return any(_effort(t.params) == _effort(params) for t in self._of(params["backbone"]))

    def _of(self, backbone: str) -> list[TrialView]:
        return [trial for trial in self._trials if trial.params["backbone"] == backbone]

    def _scored(self, backbone: str | None = None) -> list[TrialView]:
        """Return the trials that meet the limits on latency and size, the best first."""
        limits = [c for c in self._planner.goal.constraints if c.metric in FOOTPRINT]
        return [
            trial
            for trial in (self._of(backbone) if backbone else self._trials)
            if trial.metrics and not any(c.excess(trial.metrics[c.metric]) for c in limits)
        ]

    @staticmethod
    def _awaits(trials: Iterable[TrialView]) -> bool:
        return any(trial.is_running for trial in trials)


def _usual_place(backbone: str) -> int:
    """Return its place in the portfolio. One that a user has added is expected to be good."""
    return list(portfolio()).index(backbone) if backbone in portfolio() else -1


def _effort(params: Mapping[str, Any]) -> tuple[float, ...]:
    """Return a key by which a more thorough trial of one backbone is greater."""
    depth = DEPTHS.index(params["freeze"]) if params["freeze"] in DEPTHS else -1
    return params["samples"] or math.inf, params["image_size"], params["max_epochs"], depth
