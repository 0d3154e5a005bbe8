"""The kinds of trial that a classifier's plan is made of, each as a part of the search's space.

A probe fits a head on a frozen backbone, and a training runs epochs. Whatever a spec has fixed
stays as it is, so a stage may differ from what was asked for.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from tunekit.models.portfolio import SCRATCH_CNN, Entry
from tunekit.plurals import counted
from tunekit.spec.space import Group, Range, searched
from tunekit.tasks.base.stages import DEPTHS, Params, Stage
from tunekit.tasks.classification.auto_space import PROBE_KEYS, SAMPLES, USUAL_RATES
from tunekit.tasks.classification.costs import CostModel

LEAST_SIZE_SHARE = 0.65
"""A trial that has to shrink its images by more, for lack of time, is not worth it."""

_RACE_SAMPLES_A_CLASS = 8
_LEAST_EPOCHS = 3
_SCRATCH_LR = 3e-3


@dataclass(frozen=True)
class StageBuilder:
    """Narrows `space` to stages, with the time that `costs` expects of each."""

    space: Group
    costs: CostModel

    def image_sizes(self, entry: Entry) -> list[int]:
        """Return the sides that suit `entry` and that the space has, the largest first."""
        node, offered = self.space.members["image_size"], self.space.extremes("image_size")
        suitable = [n for n in entry.sizes if n in (node if isinstance(node, Range) else offered)]
        return sorted(suitable or set(offered), reverse=True)

    def race_size(self, entry: Entry) -> int:
        """Return the largest side at which `entry` is raced."""
        return max(entry.first_size, self.image_sizes(entry)[-1])

    def sample_sizes(self) -> list[int | None]:
        """Return the sizes of the training set to try, from all of it down to that of the race."""
        data = self.costs.data
        least, most = _RACE_SAMPLES_A_CLASS * data.classes, 0.75 * data.sizes["train"]
        wanted = [None, *(n for n in SAMPLES[::-1] if least <= n <= most and not data.folds)]
        offered = self.space.extremes("samples")
        return [size for size in wanted if size in offered] or offered[:1]

    def probe(self, entry: Entry, size: int, samples: int | None) -> Stage:
        """Return the stage of a single probe."""
        varied = {name.partition(".")[0] for name in searched(self.space)}
        space = self.space.without([(key,) for key in varied if key not in PROBE_KEYS])
        values = {"backbone": entry.name, "image_size": size, "samples": samples}
        values |= {"freeze": "all", "head": "logistic", "augment": "none", "tta": False}
        space = space.narrowed({key: [value] for key, value in values.items()})
        space = space.narrowed({name: [each.default] for name, each in searched(space).items()})
        params = space.baseline()
        images = f"{params['samples']:,} images" if params["samples"] else "all images"
        text = f"fit a head on {entry.name}, frozen, at {params['image_size']} px, on {images}"
        return Stage(space, text, self.costs.training_seconds(params))

    def fine_tunings(self, entry: Entry, probe: Params) -> Iterator[Stage]:
        """Yield ever cheaper trainings after `probe`. They give up blocks, epochs and pixels."""
        size, samples = probe["image_size"], probe["samples"]
        for depth in DEPTHS[:0:-1]:
            yield self._training(entry, size, depth, self.costs.epochs, samples)
        for side in (n for n in self.image_sizes(entry) if LEAST_SIZE_SHARE * size <= n <= size):
            for epochs in self._lengths():
                yield self._training(entry, side, self._offered(DEPTHS[0]), epochs, samples)

    def light_fine_tuning(self, entry: Entry, probe: Params) -> Stage:
        """Return a training of the top blocks alone, on the cached output of the others."""
        size, samples = probe["image_size"], probe["samples"]
        return self._training(
            entry, size, self._offered(DEPTHS[0]), self.costs.epochs, samples, ["none"]
        )

    def from_scratch(self, entry: Entry) -> Iterator[Stage]:
        """Yield ever cheaper trainings of the small CNN."""
        for samples in self.sample_sizes():
            for epochs in self._lengths():
                yield self._training(
                    entry, entry.first_size, "none", epochs, samples, ["affine", "light"]
                )

    def with_tta(self, stage: Stage) -> Stage:
        """Return `stage` with mirroring at test time, if the space has that."""
        tta = self.space.narrowed({"tta": [True]}).members["tta"]
        return replace(stage, space=Group({**stage.space.members, "tta": tta}))

    def _offered(self, depth: str) -> str:
        """Return `depth`, or else the one that the spec has in its place."""
        offered = [each for each in self.space.extremes("freeze") if each != "all"]
        return depth if depth in offered or not offered else offered[0]

    def _lengths(self) -> range:
        return range(self.costs.epochs, min(self.costs.epochs, _LEAST_EPOCHS) - 1, -1)

    def _training(
        self,
        entry: Entry,
        size: int,
        depth: str,
        epochs: int,
        samples: int | None,
        augment: list[str] | None = None,
    ) -> Stage:
        values = {"backbone": entry.name, "image_size": size, "freeze": depth, "samples": samples}
        values |= {"max_epochs": epochs, "head": "logistic", "tta": False}
        options: dict[str, list[Any]] = {key: [value] for key, value in values.items()}
        options["augment"] = augment or ["light", "medium", "affine"]
        if entry.name == SCRATCH_CNN:
            space = self.space.without([("trunk_lr",), ("layer_decay",)])
            key, rate, verb = "lr", _SCRATCH_LR, "train the small CNN"
        else:
            space = self.space
            key, rate, verb = "trunk_lr", entry.trunk_lr, f"fine-tune {entry.name}"
        is_usual = space.baseline()[key] == USUAL_RATES[key]
        space = space.narrowed(options, {key: rate} if is_usual else {})
        params = space.baseline()
        length = counted(self.costs.epochs_of(params), "epoch")
        text = f"{verb} at {params['image_size']} px for {length}"
        return Stage(space, text, self.costs.training_seconds(params))
