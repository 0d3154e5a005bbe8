"""The base of every task: how a search is prepared, and where the task's other modules are.

A task is a package whose modules have fixed names, so that each is imported only when needed:

- `settings` has `SCHEMA`, by which a spec is checked.
- `task` has `TASK`, an instance of a subclass of `Task`. Neither module imports torch.
- `module` has `Trainer`, a subclass of `TaskTrainer`, unless the task's `trainer` names another.
- `plots` has the trainer's `pictures`, and may have `preview(dataset)`, the data with its labels.
- `inference` has `Predictor`, which is copied into the winner's folder with all that it imports.
- `predictions` has `Writer` for `tunekit predict`, and `Evaluator` for `tunekit evaluate`.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, TypeVar

from tunekit.contract import AdapterName, Context
from tunekit.data.cache import digest, file_digest
from tunekit.data.membership import Membership
from tunekit.data.splits import Codes, Splits
from tunekit.spec.model import Schema, Spec
from tunekit.spec.references import Reference
from tunekit.spec.sections import SplitSettings
from tunekit.spec.space import Group
from tunekit.spec.space_reader import read_space
from tunekit.tasks.base.guessing import Guesses
from tunekit.tasks.base.settings import (
    AUTO,
    Conflicts,
    DatasetKey,
    StoreSettings,
    values_of,
)
from tunekit.tasks.base.stages import StagePlanner
from tunekit.tasks.base.template import SpecDraft
from tunekit.tasks.user_code import check_parts, import_folders

if TYPE_CHECKING:
    from PIL.Image import Image

logger = logging.getLogger(__name__)


class SplitDataset(Protocol):
    """What the base needs of a task's data set."""

    @property
    def splits(self) -> Splits: ...

    def publish(self) -> DatasetKey:
        """Write the labels and splits into the cache, and return their key for trials."""


S = TypeVar("S", bound=SplitSettings)
D = TypeVar("D", bound=SplitDataset)


@dataclass(frozen=True, kw_only=True)
class Prepared:
    """What a search has to know of a task, once its models and data have been checked."""

    trainer: Reference
    """The class or function that runs a trial. A registered task's is a `BuiltInTrainer`."""
    adapter: AdapterName = "python"
    epochs: int
    """The most epochs that a trial gets."""
    is_class: bool
    """Whether the trainer is a class, whose trials can always be saved and continued later."""
    delivers: bool
    """Whether the trainer has `test` or `export`."""
    illustrates: bool
    """Whether the trainer has `illustrate`."""
    fingerprint: str | None = None
    """A digest of the data, its splits and any weights to start from.

    Results with different fingerprints are never mixed.
    """
    membership: Membership | None = None
    """Which sample is in which split."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Plain values, which each trial finds in `Context.settings`."""
    data_bytes: int = 0
    """The size of the stores that all trials map."""
    stores: tuple[Path, ...] = ()
    """Entries of the cache with all that trials need of the data. Without any, they read it."""
    describe: Callable[[], dict[str, str]] = dict
    """Returns facts about the data, by heading."""
    preview: Callable[[], "Image | None"] = lambda: None
    """Returns a contact sheet of the data with its labels."""
    guesses: Guesses = field(default_factory=dict)
    """What a model that has learned nothing scores on the validation split."""
    delivery_epochs: float = 0
    """How many of the winner's epochs its export takes, where that trains too."""
    cost_class: Callable[[dict[str, Any]], Hashable] = lambda params: None
    """Returns equal values for parameters whose epochs take about equally long."""
    planner: StagePlanner | None = None
    """What leads the search through stages, if it has any."""
    by_folds: bool = False
    """Whether each epoch is a fold of a cross-validation, and reports on all folds so far."""

    def in_folds(self, count: int) -> "Prepared":
        """Return this for the `FoldTrainer` beside its trainer, unless `count` is 0."""
        if not count:
            return self
        return replace(
            self,
            trainer=Reference(self.trainer.module, "FoldTrainer"),
            epochs=count,
            by_folds=True,
            delivery_epochs=count / (count - 1),
            settings={**self.settings, "fold_epochs": self.epochs},
        )


class Task(ABC, Generic[S, D]):
    """What is done for a task outside its trials. `S` is its `data` section and `D` its data set.

    A task on images extends `ImageTask`, which leaves less to write.
    """

    name: ClassVar[str]
    """What a spec gives as `task`."""
    sample: ClassVar[str] = "a built-in sample"
    """What a search without `data.path` runs on, in words. `{data.KEY}` is filled in."""
    trial_settings: ClassVar[type[StoreSettings]] = StoreSettings
    """The type of `Context.settings`. A task with its own `data` or `training` keys narrows it."""
    predict_options: ClassVar[tuple[str, ...]] = ()
    """Which of `pictures`, `uncertainty`, `threshold` and `fps` its `predict` takes."""
    predict_outputs: ClassVar[tuple[str, ...]] = ("predictions.csv",)
    """The files and folders that its `predict` may write. A user's own of such a name is kept."""
    data_keys: ClassVar[tuple[str, ...]] = ()
    """The keys of `data` that say how labelled data is read. `evaluate` can set them."""
    input_keys: ClassVar[tuple[str, ...]] = ()
    """The keys that say how inputs are read. They keep the search's values unless set."""
    no_training_on_val: ClassVar[str | None] = None
    """Why `train --with-val` is refused, if it is."""
    exports_on_demand: ClassVar[bool] = False
    """Whether `predict` may export a stopped search's leader. The export must not use `test`."""

    @property
    def package(self) -> str:
        """The name of the task's package."""
        return type(self).__module__.rpartition(".")[0]

    @property
    def schema(self) -> Schema:
        """What the task's specs can say."""
        return self.import_module("settings").SCHEMA

    @property
    def trainer(self) -> Reference:
        """The class that runs a trial. Loading it imports torch."""
        return Reference(f"{self.package}.module", "Trainer")

    def has_defaults(self, spec: Spec) -> bool:
        """Whether `spec` needs the task's `defaults`. Finding a GPU for them imports torch."""
        return type(self).defaults is not Task.defaults

    def has_stages(self, spec: Spec) -> bool:
        """Whether `prepare` will give a planner for `spec`, which has its defaults."""
        return False

    def with_default_metric(self, spec: Spec) -> Spec:
        """Return `spec` with the metric that fits its data, unless it names one itself."""
        return spec

    def import_module(self, name: str) -> ModuleType:
        """Import one of the task's modules, such as `inference`."""
        return import_module(f"{self.package}.{name}")

    @abstractmethod
    def load_data(self, spec: Spec) -> D:
        """Read, store and split the data of `spec`."""

    @abstractmethod
    def load_trial_data(self, settings: Any, context: Context) -> D:
        """Return the data set that `prepare` published. `settings` is a `trial_settings`."""

    @abstractmethod
    def announce(self, dataset: D) -> None:
        """Log what the user should know of the data before any search."""

    @abstractmethod
    def describe(self, dataset: D) -> dict[str, str]:
        """Return facts about the data, by heading."""

    @abstractmethod
    def digests(self, dataset: D) -> Codes:
        """Return a number for each sample, by which it is known again under any name."""

    @abstractmethod
    def draft_spec(self, data: S, has_gpu: bool) -> SpecDraft:
        """Return the task's own part of the spec that `tunekit init` writes."""

    def preview(self, dataset: D) -> "Image | None":
        """Return a contact sheet of the data with its labels, if the task's `plots` draws one."""
        plots = find_spec(f"{self.package}.plots") and self.import_module("plots")
        draw = getattr(plots, "preview", None)
        return draw(dataset) if draw else None

    def guesses(self, dataset: D) -> Guesses:
        """Return what a model that has learned nothing scores on the validation split."""
        return {}

    def defaults(self, spec: Spec, has_gpu: bool) -> dict[str, Any]:
        """Return values that fit the machine and the data, for settings that `spec` leaves out."""
        return {}

    def data_defaults(self, spec: Spec, has_gpu: bool) -> dict[str, Any]:
        """Return such values for the keys of `data`. It is asked if the task `has_defaults`."""
        return {}

    def stored_side(self, space: Group) -> int:
        """Return the side in pixels at which images are stored, or 0 if the data has none."""
        return 0

    def stores(self, dataset: D) -> Sequence[Any]:
        """Return the stores that hold all that trials need of the data, if there are such."""
        return []

    def data_conflicts(self, spec: Spec, dataset: D) -> Conflicts:
        """Yield each setting of `spec` that does not fit the data, with a message."""
        yield from ()

    def cost_class(self, params: Any) -> Hashable:
        """Return equal values for settings whose epochs take about equally long."""
        return None

    def prepare(self, spec: Spec) -> Prepared:
        """Check the data and the models of `spec`, and do the work that its trials share.

        It runs before Ray starts, and raises `UserError` for what no trial could get past.
        """
        dataset = self.load_and_check(spec)
        self.check_models(spec, dataset)
        return self.publish(spec, dataset)

    def load_and_check(self, spec: Spec) -> D | None:
        """Return the data set of `spec`, and complain about parts and settings that do not fit."""
        self.check_parts(spec)
        dataset = None
        if self.reads_data(spec):
            if spec.data.path is None:
                logger.info(
                    "No data was given, so this runs on %s", self.sample.format(data=spec.data)
                )
            dataset = self.load_data(spec)
            self.announce(dataset)
            for path, message in self.data_conflicts(spec, dataset):
                spec.document.complain(path, message)
        return dataset

    def reads_data(self, spec: Spec) -> bool:
        """Whether any trial takes the task's data set, and not one of the user's own."""
        return True

    def check_parts(self, spec: Spec) -> None:
        """Complain about the user's own parts. A task that calls one otherwise says so here."""
        check_parts(spec)

    def check_models(self, spec: Spec, dataset: D | None) -> None:
        """Raise `SpecError` with all complaints so far, and those about the models of the space.

        Only this step loads torch, so data that cannot be read is reported without waiting for
        that.
        """
        self.trainer.load().module_class.check_models(spec, dataset)

    def publish(self, spec: Spec, dataset: D | None) -> Prepared:
        """Make `dataset` available to the trials, and return what the search has to know."""
        key = None if dataset is None else dataset.publish()
        settings = self.trial_settings.model_validate(
            {
                "training": spec.training,
                "epoch_size": spec.search.epoch_size,
                "import_folders": import_folders(spec),
                "data": spec.data,
                "side": self.stored_side(spec.space),
                "split_seed": spec.search.seed,
                "dataset_key": key,
                "metric": spec.goal.metric,
                "mode": spec.goal.mode,
            }
        )
        prepared = Prepared(
            trainer=self.trainer,
            epochs=spec.search.epochs,
            is_class=True,
            delivers=True,
            illustrates=True,
            fingerprint=_fingerprint(spec, key),
            settings=settings.model_dump(),
            cost_class=lambda params: self.cost_class(self.read_params(params)),
        )
        if dataset is None:
            return prepared
        stores = self.stores(dataset)
        return replace(
            prepared,
            data_bytes=sum(store.table.nbytes for store in stores),
            stores=tuple(store.entry for store in stores),
            membership=Membership.of(self.digests(dataset), dataset.splits),
            describe=partial(self.describe, dataset),
            preview=partial(self.preview, dataset),
            guesses=self.guesses(dataset),
        )

    def read_params(self, params: Mapping[str, Any]) -> Any:
        """Return a trial's parameters as the task's typed settings."""
        assert self.schema.space is not None
        return self.schema.space.model_validate(params)

    def with_defaults(self, spec: Spec, defaults: Mapping[str, Any]) -> Spec:
        """Return `spec` with `defaults` for the settings that it leaves out.

        That includes `backbone: auto`, which also turns on the stages of a task that has any.
        """
        left_out = defaults.keys() - (spec.document.data.get("space") or {}).keys()
        if values_of(spec.space, "backbone") == [AUTO] and "backbone" in defaults:
            left_out.add("backbone")
            if self.schema.has_stages and spec.search.scheduler == "auto":
                spec = replace(spec, search=spec.search.model_copy(update={"scheduler": "stages"}))
        document = replace(spec.document, data={"space": dict(defaults)}, problems=[])
        constants = read_space(document, self.schema.space).members
        document.raise_problems()
        members = dict(spec.space.members) | {key: constants[key] for key in left_out}
        return replace(spec, space=Group(members))


def _fingerprint(spec: Spec, key: DatasetKey | None) -> str | None:
    """Return a digest of the data and of the checkpoints that the space names.

    Trials' checkpoints leave a frozen encoder out, so it must not change under them.
    """
    data = key.fingerprint if key else None
    encoders = [file_digest(file) for file in values_of(spec.space, "checkpoint") if file]
    return digest([data or spec.data.path, *encoders]) if encoders else data
