"""The base of a task's trials: a model with its data, and the trainer that runs and exports it."""

import gc
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar, cast

import numpy as np
import torch
from numpy.typing import NDArray
from PIL.Image import Image
from torch import nn

from tunekit.contract import Context, Metrics
from tunekit.data.splits import Rows, Splits
from tunekit.data.store import ImageStore
from tunekit.export.packaging import ExportInfo, add_findings, package_model
from tunekit.models.backbones import Backbone, BackboneConfig, forget_backbones, load_backbone
from tunekit.models.checks import (
    Problems,
    backbone_configs,
    backbone_problems,
    freeze_problems,
    own_model_problems,
)
from tunekit.models.freezing import freeze_through
from tunekit.progress import mean_seconds
from tunekit.spec.model import Spec
from tunekit.spec.settings import Part
from tunekit.spec.space import Group
from tunekit.tasks.base.settings import Conflicts, refuse_conflicts, values_of
from tunekit.tasks.base.task import Task
from tunekit.tasks.user_code import as_in_a_trial, import_folders
from tunekit.training.distributed import Ranks
from tunekit.training.footprint import footprint
from tunekit.training.hardware import Hardware, release_freed_memory
from tunekit.training.loop import Loop
from tunekit.training.module import Terms, as_metrics, as_terms
from tunekit.training.parts import Parts, short_name
from tunekit.training.sampling import limit_splits
from tunekit.training.seeding import seed_everything
from tunekit.training.settings import LoopParams, SharedSettings
from tunekit.training.trainer import write_model

P = TypeVar("P", bound=LoopParams)
D = TypeVar("D")
M = TypeVar("M", bound=nn.Module)


@dataclass(frozen=True)
class BuiltModel(Generic[M]):
    """A trial's new model, with what the loop and the export need to know of it."""

    model: M
    config: dict[str, Any]
    """The start of `model.json`: what the task's `model` module needs to build it again."""
    trunk: nn.Module | None = None
    """The part that starts from trained weights, to which `trunk_lr` and `freeze` apply."""
    network: nn.Module | None = None
    """Where `freeze` looks for its module if there is no trunk."""
    probe_shape: Sequence[int] | None = None
    """The shape of a batch of one input, by which `freeze` finds what runs before its module.

    It is None for a task that has no such setting.
    """
    always_frozen: Sequence[nn.Module] = ()


class BaseModule(ABC, Generic[P, D, M]):
    """A `TaskModule` on the settings `P`, the data set `D` and the model `M`.

    It seeds, builds, places and freezes the model, and builds the user's own `loss`, `metric` and
    `transform` where the settings have such keys. A task adds the abstract methods.
    """

    sample_probabilities: NDArray[np.float64] | None = None
    has_static_losses = False

    def __init__(
        self, params: P, dataset: D, settings: SharedSettings, hardware: Hardware, context: Context
    ) -> None:
        self.params, self.dataset = params, dataset
        self.settings, self.hardware, self.context = settings, hardware, context
        self.device = hardware.device
        self.ranks = Ranks.of(context)
        self.parts = Parts(settings.import_folders)
        whole: Splits = cast(Any, dataset).splits
        self.sizes = {split: len(rows) for split, rows in whole.items()}
        """The samples in each whole split, which a `sample_limit` does not change."""
        self.splits = self.limited(whole)
        self.rows = self.splits["train"]
        self.eval_batch_size = math.ceil(params.batch_size / context.micro_batches)
        self.bands = bands_of(dataset)

        seed_everything(context.seed)
        built = self.build_model()
        self.config, self.trunk = built.config, built.trunk
        if isinstance(store := getattr(dataset, "store", None), ImageStore):
            self.config["pixels"] = store.pixels.to_config()
        self.model = hardware.place(built.model).eval()
        self.frozen = self.freeze(built)
        self.own_loss = self._own_part("loss")
        self.own_metric = self._own_part("metric")
        self.own_transform = self._own_part("transform")
        self.extras: dict[str, nn.Module] = {}
        if isinstance(self.own_loss, nn.Module):
            self.extras["loss"] = hardware.place(self.own_loss)

    @abstractmethod
    def build_model(self) -> BuiltModel[M]:
        """Build the trial's model on the CPU. The generators have been seeded."""

    @abstractmethod
    def batches(self, rows: Sequence[Rows], plain: bool = False) -> Iterator[Any]:
        """Yield a batch on the device for each of `rows`. A `plain` one is not augmented."""

    @abstractmethod
    def losses(self, batch: Any) -> Terms:
        """Return each term of the loss by name, as its mean over the batch."""

    @abstractmethod
    def evaluate(self, split: str) -> Metrics:
        """Return the metrics on a split. The model is in eval mode, without gradients."""

    @abstractmethod
    def one_inference(self) -> Callable[[], object]:
        """Return a function that runs the whole model on one sample, which is on the device."""

    @abstractmethod
    def export_info(self) -> ExportInfo:
        """Return what the winner's folder needs besides the weights and `config`."""

    def limited(self, splits: Splits) -> Splits:
        """Return the splits, cut down to `sample_limit` if the trial is only being timed."""
        return limit_splits(splits, self.settings.sample_limit)

    def load_backbone(self, config: BackboneConfig) -> Backbone:
        """Load a backbone for the data's bands.

        The generators end up the same whether or not it was loaded before.
        """
        backbone = load_backbone(replace(config, bands=self.bands), self.context.seed)
        seed_everything(self.context.seed)
        return backbone

    def build_own_model(self, part: Part) -> Any:
        """Build the user's own network."""
        offered = self.model_arguments(self.dataset, dict(self.params))
        return self.parts.build(part, **offered, bands=self.bands)

    def freeze(self, built: BuiltModel[M]) -> list[nn.Module]:
        """Apply the setting `freeze`, and return the modules that stay in eval mode."""
        frozen = []
        if built.probe_shape is not None:
            cut = cast(Any, self.params).freeze
            probe = torch.rand(*built.probe_shape, device=self.device) * 255
            within = built.network if built.trunk is None else built.trunk
            assert within is not None
            if cut == "all":
                frozen = [within]
            elif cut != "none":
                frozen = freeze_through(built.model, cut, probe, within).modules
        return [module.requires_grad_(False) for module in [*frozen, *built.always_frozen]]

    def part_arguments(self) -> dict[str, Any]:
        """Return what the user's own loss, metric and transform get if they have names for it."""
        classes = getattr(self.dataset, "classes", None)
        return {} if classes is None else {"num_classes": len(classes)}

    def own_terms(self, *arguments: Any, **named: Any) -> Terms:
        """Return the terms of the user's own loss."""
        return as_terms(self.own_loss(*arguments, **named), self._part_name("loss"))

    def own_metrics(self, *arguments: Any) -> Metrics:
        """Return the values of the user's own metric, which is computed in full precision."""
        with torch.autocast("cpu", enabled=False):
            return as_metrics(self.own_metric(*arguments), self._part_name("metric"))

    @classmethod
    def model_arguments(cls, dataset: D, params: Mapping[str, Any]) -> dict[str, Any]:
        """Return what the user's own model gets if it has names for it."""
        return {}

    @classmethod
    def model_problems(cls, spec: Spec) -> Problems:
        """Yield each setting with which a built-in model of the space would fail, and why.

        By default it tries each timm backbone, pooled and at a fixed size, with each `freeze`.
        """
        if "backbone" in spec.space.members:
            yield from problems_of_backbones(spec, partial(_pooled_problems, spec.space))

    @classmethod
    def check_models(cls, spec: Spec, dataset: D | None) -> None:
        """Raise `SpecError` for any model that no trial could build. It downloads their weights.

        Without a data set, the arguments of the user's own models are known only in a trial.
        """
        refuse_conflicts(spec, _in_space(cls.model_problems(spec)))
        if dataset is not None and spec.space.parts("model"):
            offered = cls.model_arguments(dataset, spec.space.baseline())
            offered |= {"bands": bands_of(dataset)}
            refuse_conflicts(spec, _in_space(_problems_of_own_models(spec, offered)))
        _release_backbones()

    def _own_part(self, kind: str) -> Any:
        chosen = getattr(self.params, kind, None)
        if not isinstance(chosen, Part):
            return None
        return self.parts.callable(chosen, **self.part_arguments())

    def _part_name(self, kind: str) -> str:
        return short_name(getattr(self.params, kind))


def bands_of(dataset: object) -> int:
    """Return the channels of a data set's images. Without an image store, they count as RGB."""
    store = getattr(dataset, "store", None)
    return store.pixels.bands if isinstance(store, ImageStore) else 3


def problems_of_backbones(
    spec: Spec, try_out: Callable[[BackboneConfig, Backbone], Problems], any_size: bool = False
) -> Problems:
    """Yield why each backbone of the space does not load, or what `try_out` finds if it does."""
    for config in backbone_configs(spec.space, any_size):
        yield from backbone_problems(config, spec.search.seed, partial(try_out, config))


def _pooled_problems(space: Group, config: BackboneConfig, backbone: Backbone) -> Problems:
    assert config.image_size is not None
    probe = torch.rand(1, 3, config.image_size, config.image_size)
    return freeze_problems(
        config.backbone,
        space.extremes("freeze"),
        lambda cut: freeze_through(backbone.copy(), cut, probe),
    )


def _problems_of_own_models(spec: Spec, offered: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Return what is wrong with each of the user's own models, when built with its defaults."""
    problems = []
    with as_in_a_trial(spec):
        for name, settings in spec.space.parts("model").items():
            part = Part(name=name, **settings.baseline())
            build = partial(Parts(import_folders(spec)).build, part, **offered)
            for key, message in own_model_problems(build, values_of(spec.space, "freeze")):
                problems.append((key, f"{short_name(part)} {message}"))
    return problems


def _release_backbones() -> None:
    """Make room, in a process that will start no trial soon."""
    if forget_backbones():
        release_freed_memory()


def _in_space(problems: Iterable[tuple[str, str]]) -> Conflicts:
    return ((("space", key), message) for key, message in problems)


class TaskTrainer:
    """The trainer of a task whose step is an epoch. A subclass sets the two class attributes."""

    task: ClassVar[Task[Any, Any]]
    module_class: ClassVar[type[BaseModule[Any, Any, Any]]]
    module: BaseModule[Any, Any, Any]

    def __init__(self, params: Mapping[str, Any], context: Context) -> None:
        self._max_epochs: int | None = params.get("max_epochs")
        context = replace(context, epochs=min(context.epochs, self._max_epochs or context.epochs))
        settings = self.task.trial_settings.model_validate(context.settings)
        chosen = self.task.read_params(params)
        hardware = Hardware(context.device, settings.training)
        dataset = self.load_data(chosen, settings, context)
        self.module = self.module_class(chosen, dataset, settings, hardware, context)
        self.loop = Loop(self.module, chosen, settings, hardware, context)
        self.sizes, self.context = self.module.sizes, context

    def load_data(self, params: Any, settings: Any, context: Context) -> Any:
        """Return the trial's data set."""
        return self.task.load_trial_data(settings, context)

    def step(self) -> Metrics:
        """Train for an epoch, and return its metrics with the model's size and latency."""
        return self.loop.run_epoch() | footprint(self.module, self.module.config, self.context)

    def is_done(self) -> bool:
        """Whether the trial has reached its own `max_epochs`, or its patience has run out."""
        return self.loop.epoch >= (self._max_epochs or math.inf) or self.loop.is_done()

    def state_dict(self) -> dict[str, Any]:
        return self.loop.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.loop.load_state_dict(state)

    def evaluate(self, split: str) -> Metrics:
        """Return the metrics of `split`."""
        return self.loop.evaluate(split)

    def test(self) -> Metrics:
        """Return the metrics of the test split, or none if there is no such split."""
        return self.evaluate("test") if self.sizes["test"] else {}

    def step_seconds(self, shared: SharedSettings, limit: int) -> float:
        """Estimate the seconds of a `step` on the whole data, from splits cut down to `limit`."""
        train, val = self.sizes["train"], self.sizes["val"]
        training = (
            mean_seconds(self.loop.train_epoch) * (shared.epoch_size or train) / min(limit, train)
        )
        evaluating = mean_seconds(lambda: self.evaluate("val")) * val / min(limit, val)
        return training + evaluating / shared.training.eval_every

    def pictures(self) -> Iterator[tuple[str, Image]]:
        """Yield the `pictures` of the task's `plots`, which is imported late for its libraries."""
        return self.task.import_module("plots").pictures(self.module)

    def illustrate(self) -> None:
        """Log the task's pictures."""
        with self.loop.evaluating():
            for name, picture in self.pictures():
                self.context.log_image(name, picture)

    def export(self, folder: Path) -> None:
        """Package the model in `folder`, with its averaged weights if there are any."""
        gc.collect()  # An earlier job's model may still be there, and an export needs its room.
        _release_backbones()
        with self.loop.evaluating():
            write_model(self.loop.model, self.module.config, folder)
        package_model(
            folder, self.task.name, self.task.package, self.module.export_info(), self.context
        )
        if licence := self.module.config.get("licence"):
            published = f"{self.module.params.backbone} is published under {licence}"
            add_findings(folder, {"Licence": published})

    def note_training_on_val(self, count: int, things: str) -> dict[str, str]:
        """Record in the model that it has seen the validation split, and return the finding."""
        self.module.config["trained_on"] = ["train", "val"]
        return {"Trained on": f"{count:,} {things} of the training and validation splits together"}
