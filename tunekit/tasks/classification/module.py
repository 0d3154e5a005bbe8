"""A classifier with its data: how it is built, trained, scored and exported."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn import functional

from tunekit.contract import Context, Metrics
from tunekit.data.augmentation import POLICIES, mix
from tunekit.data.batches import in_batches
from tunekit.data.cache import digest
from tunekit.data.nested import main_tensor, map_tensors
from tunekit.data.splits import Rows
from tunekit.export.mlmodel import NUMBER, TEXT, by_name
from tunekit.export.packaging import ExportInfo, example_image
from tunekit.export.predictor import array_file
from tunekit.models.backbones import BackboneConfig
from tunekit.models.checks import Problems, freeze_problems
from tunekit.models.feature_cache import FeatureTable, cached_features, features_folder
from tunekit.models.freezing import SplitModel, find_module, freeze_through
from tunekit.spec.model import Spec
from tunekit.spec.settings import Part
from tunekit.tasks.base.module import BaseModule, BuiltModel, TaskTrainer
from tunekit.tasks.classification.batches import Batch, OwnSource, StoredSource
from tunekit.tasks.classification.data import Dataset
from tunekit.tasks.classification.metrics import MetricAccumulator
from tunekit.tasks.classification.model import Classifier, build_cnn, build_head
from tunekit.tasks.classification.settings import ClassificationParams, Cnn, MlpHead
from tunekit.tasks.classification.task import TASK
from tunekit.training.hardware import Hardware
from tunekit.training.module import Terms
from tunekit.training.parts import accepted_arguments
from tunekit.training.seeding import seed_everything
from tunekit.training.settings import SharedSettings

_MIN_EVALUATION_BATCH = 64
_OUTPUTS = {"label": TEXT, "confidence": NUMBER, "probabilities": by_name(NUMBER)}
_NO_FILES = (
    "its input is neither a tensor nor a dict of them, so `predict` and MLflow cannot feed it; "
    "load it with load_classifier"
)


class ClassificationModule(BaseModule[ClassificationParams, Dataset | OwnSource, Classifier]):
    """A timm backbone or a cnn under a head, or the user's own model.

    The outputs of a frozen backbone for images that are not augmented come from the feature cache.
    """

    def __init__(
        self,
        params: ClassificationParams,
        dataset: Dataset | OwnSource,
        settings: SharedSettings,
        hardware: Hardware,
        context: Context,
    ) -> None:
        self.source = (
            dataset
            if isinstance(dataset, OwnSource)
            else StoredSource(dataset, params.image_size, context.device)
        )
        self._weights_digest: str | None = None
        """The digest of a timm backbone. The user's own model has none, as its code can change."""
        self._split_model: SplitModel | None = None
        super().__init__(params, dataset, settings, hardware, context)
        if params.balanced:
            self.sample_probabilities = balance(self.source.train_labels(self.rows))
        if self.trunk is not None:
            least = math.ceil(_MIN_EVALUATION_BATCH / context.micro_batches)
            self.eval_batch_size = max(self.eval_batch_size, least)
        loss = getattr(self.own_loss, "forward", self.own_loss)
        self._loss_wants_batch = bool(loss and accepted_arguments(loss, {"batch": None}))
        self._features: dict[str, FeatureTable] = {}
        for split in ["val"] if params.varies_images() else ["train", "val"]:
            self.keep_features(split)

    @classmethod
    def model_arguments(
        cls, dataset: Dataset | OwnSource, params: Mapping[str, Any]
    ) -> dict[str, Any]:
        return {"num_classes": len(dataset.classes), "image_size": params["image_size"]}

    @classmethod
    def model_problems(cls, spec: Spec) -> Problems:
        models = spec.space.extremes("model")
        if "timm" in models:
            yield from super().model_problems(spec)
        if "cnn" in models:
            find = partial(find_module, build_cnn(1, 8)[0])
            yield from freeze_problems("cnn", spec.space.extremes("freeze"), find)

    def build_model(self) -> BuiltModel[Classifier]:
        params, classes = self.params, self.dataset.classes
        config: dict[str, Any] = {"image_size": params.image_size, "classes": classes}
        mean, std = IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
        if isinstance(params.model, Part):
            network = self.build_own_model(params.model)
            config["model"] = params.model.model_dump()
        elif isinstance(params.model, Cnn):
            network, width = build_cnn(params.model.channels, params.image_size)
            network.to(memory_format=torch.channels_last)
            config |= {"cnn": params.model.channels, "width": width}
        else:
            backbone = self.load_backbone(BackboneConfig.of(params))
            network, self._weights_digest = backbone.copy(), backbone.weights_digest
            mean, std = cast(Any, (backbone.mean, backbone.std))
            config |= {"backbone": backbone.arguments, "width": backbone.width}
        head: nn.Module = nn.Identity()
        trunk = None if isinstance(params.model, Part) else network
        if trunk is not None:
            hidden = (
                [params.head.width] * params.head.depth if isinstance(params.head, MlpHead) else []
            )
            head = build_head(config["width"], hidden, len(classes), params.dropout)
            config["hidden"] = hidden
        scaling = (mean, std) if isinstance(self.source, StoredSource) else (None, None)
        config["mean"], config["std"] = scaling
        return BuiltModel(Classifier(network, head, classes, *scaling), config, trunk)

    def freeze(self, built: BuiltModel[Classifier]) -> list[nn.Module]:
        """Freeze the backbone, and note where the model can be split for the feature cache."""
        model, cut = self.model, self.params.freeze
        if cut == "none":
            return []
        if cut == "all":
            self._split_model = SplitModel(model.features, model.head)
            return [model.backbone.requires_grad_(False)]
        probe = map_tensors(lambda tensor: tensor[:1], self._first_inputs(2))
        if model.mean is not None:  # A blank image would hide what bypasses the cut.
            probe = torch.rand_like(probe, dtype=torch.float32) * 255
        frozen = freeze_through(model, cut, probe, within=model.backbone)
        self._split_model = frozen.halves
        return frozen.modules

    def keep_features(self, split: str) -> None:
        """From now on, take a frozen trunk's output for a split's plain images from the cache."""
        is_wanted = split not in self._features and len(self.splits[split])
        if is_wanted and (table := self._cached_features(split)):
            self._features[split] = table

    def batches(self, rows: Sequence[Rows], plain: bool = False) -> Iterator[Batch]:
        if plain:
            return self.plain_batches("train", rows)
        is_cached = "train" in self._features and not self.params.varies_images()
        found = self.plain_batches("train", rows) if is_cached else self.augmented_batches(rows)
        return (replace(batch, smoothing=self.params.label_smoothing) for batch in found)

    def plain_batches(self, split: str, rows: Sequence[Rows]) -> Iterator[Batch]:
        """Yield batches without augmentation, as cached features where there are such."""
        source, table = self.source, self._features.get(split)
        if table and isinstance(source, StoredSource):
            return (Batch(table.take(part), source.labels(part), is_features=True) for part in rows)
        return source.batches(split, rows)

    def augmented_batches(self, rows: Sequence[Rows]) -> Iterator[Batch]:
        """Yield training batches as the whole model would see them."""
        params = self.params
        for batch in self.source.batches("train", rows, POLICIES[params.augment]):
            if self.own_transform:
                batch = batch.with_images(self._transformed(batch.images))
            if params.mixup or params.cutmix:
                images, kept = mix(batch.images, params.mixup, params.cutmix)
                batch = replace(batch.with_images(images), kept=kept)
            yield batch

    def losses(self, batch: Batch) -> Terms:
        outputs = self.outputs(batch)
        terms = self._terms(outputs, batch.labels, batch)
        if batch.kept == 1:
            return terms
        others = self._terms(outputs, batch.labels.roll(1), batch)
        return {name: batch.kept * terms[name] + (1 - batch.kept) * others[name] for name in terms}

    def outputs(self, batch: Batch) -> Any:
        """Return what the model gives for a batch of inputs or of cached features."""
        if batch.is_features and self._split_model:
            return self._split_model.rest(batch.inputs)
        return self.model(self._model_inputs(batch))

    def predictions(self, split: str) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield logits, as (batch, classes), and labels, for this rank's part of the split."""
        rows = self.ranks.part(self.splits[split])
        for batch in self.plain_batches(split, in_batches(rows, self.eval_batch_size)):
            yield self._logits(self.outputs(batch), batch.labels), batch.labels

    def evaluate(self, split: str) -> Metrics:
        return self.measure(split, self.predictions(split))

    def measure(self, split: str, predictions: Iterable[tuple[Tensor, Tensor]]) -> Metrics:
        """Return the metrics of batches of logits and labels, over all ranks."""
        accumulator = MetricAccumulator(len(self.dataset.classes), self.device)
        kept = []
        for logits, labels in predictions:
            accumulator.add(logits, labels)
            if self.own_metric:
                kept.append((logits.float().cpu(), labels.cpu()))
        accumulator.join(self.ranks)
        scores = accumulator.result()
        scores["val_loss" if split == "val" else "loss"] = scores.pop("loss")
        if self.own_metric:
            scores |= self.own_metrics(
                *map(torch.cat, zip(*self.ranks.gathered(kept), strict=True))
            )
        return scores

    def one_inference(self) -> Callable[[], object]:
        return partial(self.model, self._first_inputs(1))

    def export_info(self) -> ExportInfo:
        config = {"batch_size": self.eval_batch_size, "dropout": self.params.dropout}
        info = partial(ExportInfo, config=config, outputs=_OUTPUTS)
        if isinstance(self.source, StoredSource):
            config["square_side"] = self.source.dataset.store.side
            size = self.params.image_size
            return info(example=example_image(), onnx_shape=(3, size, size))
        inputs = self._first_inputs(2)
        if isinstance(inputs, Tensor):
            shape = inputs.shape[1:] if inputs.dtype == torch.float32 else None
            return info(example={"input": array_file(_blank(inputs))}, onnx_shape=shape)
        if isinstance(inputs, Mapping) and all(
            isinstance(each, Tensor) for each in inputs.values()
        ):
            return info(example={"input": array_file({k: _blank(v) for k, v in inputs.items()})})
        return info(example={"input": array_file({})}, caveat=_NO_FILES)

    def _first_inputs(self, count: int) -> Any:
        return self._model_inputs(next(self.source.batches("train", [self.rows[:count]])))

    def _model_inputs(self, batch: Batch) -> Any:
        return batch.inputs if self.trunk is None else batch.images

    def _logits(self, outputs: Any, labels: Tensor) -> Tensor:
        if isinstance(outputs, Mapping) and len(outputs) > 1 and "logits" not in outputs:
            raise ValueError(f"the model gave {', '.join(map(repr, outputs))}, but no 'logits'")
        logits = main_tensor(outputs, ("logits",))
        if logits.shape != (wanted := (len(labels), len(self.dataset.classes))):
            first = " as its first output" if isinstance(outputs, list | tuple) else ""
            raise ValueError(
                f"the model gave the shape {tuple(logits.shape)}{first}; it should be {wanted}, "
                "a logit for each sample and class"
            )
        return logits

    def _terms(self, outputs: Any, labels: Tensor, batch: Batch) -> Terms:
        logits = self._logits(outputs, labels)
        if self.own_loss is None:
            loss = functional.cross_entropy(logits, labels, label_smoothing=batch.smoothing)
            return {"cross_entropy": loss}
        if not self._loss_wants_batch:
            return self.own_terms(outputs, labels)
        whole = (batch.inputs, labels) if batch.whole is None else batch.whole
        return self.own_terms(outputs, labels, batch=whole)

    def _transformed(self, images: Tensor) -> Tensor:
        scale = 255 if isinstance(self.source, StoredSource) else 1
        return torch.stack([self.own_transform(image) for image in images / scale]) * scale

    def _cached_features(self, split: str) -> FeatureTable | None:
        source, split_model, hardware = self.source, self._split_model, self.hardware
        if not (split_model and self._weights_digest and isinstance(source, StoredSource)):
            return None

        def compute(batches: list[Rows]) -> Iterator[Tensor]:
            for images in source.loader.images(batches):
                with torch.no_grad(), hardware.autocast():
                    features = split_model.front(images)
                yield features

        rows, store = self.splits[split], source.dataset.store
        trunk = self.params.backbone, self._weights_digest, self.params.freeze
        inputs = store.digests()[rows].data, store.side, self.params.image_size
        key = digest([*trunk, *inputs, hardware.dtype, hardware.device.type])
        folder = features_folder(self.context.cache) / key
        return cached_features(folder, store.entry, rows, self.sizes[split], compute, self.device)


class Trainer(TaskTrainer):
    """Runs a classification trial."""

    task = TASK
    module_class = ClassificationModule

    def load_data(self, params: Any, settings: Any, context: Context) -> Any:
        if isinstance(params.dataset, Part):
            seed_everything(context.seed)
            return OwnSource(params, settings, context)
        return super().load_data(params, settings, context)


def balance(labels: np.ndarray) -> np.ndarray:
    """Return a probability for each sample, under which every class is drawn equally often."""
    weights = 1 / np.bincount(labels)[labels]
    return weights / weights.sum()


def _blank(batch: Tensor) -> np.ndarray:
    """Return zeros like one input of `batch`. NumPy has no bfloat16."""
    dtype = torch.float32 if batch.dtype == torch.bfloat16 else None
    return torch.zeros_like(batch[0], dtype=dtype, device="cpu").numpy()
