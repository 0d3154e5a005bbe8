"""A classifier with its data: what the loop trains, and how a split is scored."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tunekit.contract import Context, Metrics
from tunekit.data.augmentation import POLICIES, mix
from tunekit.data.batches import in_batches
from tunekit.data.cache import digest
from tunekit.data.nested import main_tensor, map_tensors
from tunekit.data.splits import Rows
from tunekit.models.feature_cache import FeatureTable, cached_features, features_folder
from tunekit.spec.settings import Part
from tunekit.tasks.classification.assembly import assemble, freeze
from tunekit.tasks.classification.metrics import MetricAccumulator, own_metrics
from tunekit.tasks.classification.settings import ClassificationParams
from tunekit.tasks.classification.sources import Batch, Source, StoredSource
from tunekit.training.distributed import Ranks
from tunekit.training.hardware import Hardware
from tunekit.training.module import Terms, as_terms
from tunekit.training.parts import Parts, accepted_arguments, short_name

IMAGE_KEYS = ("image", "images", "pixel_values", "input", "x")
_MIN_EVALUATION_BATCH = 64


class ClassificationModule:
    def __init__(
        self,
        params: ClassificationParams,
        source: Source,
        parts: Parts,
        hardware: Hardware,
        context: Context,
    ) -> None:
        self.source, self._params, self._hardware = source, params, hardware
        self._cache, self._ranks = context.cache, Ranks.of(context)
        self.rows = source.splits["train"]
        self.sample_probabilities = balance(source.train_labels()) if params.balanced else None
        self.assembly = assemble(params, source, parts, context.seed)
        self.model = hardware.place(self.assembly.model).eval()
        self.trunk = None if isinstance(params.model, Part) else self.model.backbone
        size = max(params.batch_size, _MIN_EVALUATION_BATCH if self.trunk else 1)
        self.eval_batch_size = math.ceil(size / context.micro_batches)
        frozen = freeze(self.model, params.freeze, self.first_inputs)
        self.frozen, self._halves = frozen.modules, frozen.halves
        self._loss, self._metric, self._transform = (
            parts.callable(part, num_classes=len(source.classes))
            if isinstance(part, Part)
            else None
            for part in (params.loss, params.metric, params.transform)
        )
        is_module = isinstance(self._loss, nn.Module)
        self.extras = {"loss": self._loss.to(hardware.device)} if self._loss and is_module else {}
        self._loss_wants_batch = bool(
            self._loss
            and accepted_arguments(getattr(self._loss, "forward", self._loss), {"batch": None})
        )
        self._policy = POLICIES[params.augment]
        self._features: dict[str, FeatureTable] = {}
        for split in ["val"] if params.varies_images() else ["train", "val"]:
            self.keep_features(split)

    def keep_features(self, split: str) -> None:
        """From now on, a frozen trunk's output for the plain images comes from the cache."""
        if split not in self._features and len(self.source.splits[split]):
            self._features |= {split: table} if (table := self._cached(split)) else {}

    def batches(self, rows: Sequence[Rows], plain: bool = False) -> Iterator[Batch]:
        if plain:
            return self.plain_batches("train", rows)
        is_cached = "train" in self._features and not self._params.varies_images()
        found = self.plain_batches("train", rows) if is_cached else self.seen(rows)
        return (replace(batch, smoothing=self._params.label_smoothing) for batch in found)

    def plain_batches(self, split: str, rows: Sequence[Rows]) -> Iterator[Batch]:
        source, table = self.source, self._features.get(split)
        if table and isinstance(source, StoredSource):
            return (Batch(table.take(part), source.labels(part), is_features=True) for part in rows)
        return source.batches(split, rows)

    def seen(self, rows: Sequence[Rows]) -> Iterator[Batch]:
        """Training batches as the whole model would see them."""
        params = self._params
        for batch in self.source.batches("train", rows, self._policy):
            if self._transform:
                batch = _with_images(
                    batch, self._transformed(main_tensor(batch.inputs, IMAGE_KEYS))
                )
            if params.mixup or params.cutmix:
                images, kept = mix(
                    main_tensor(batch.inputs, IMAGE_KEYS), params.mixup, params.cutmix
                )
                batch = replace(_with_images(batch, images), kept=kept)
            yield batch

    def losses(self, batch: Batch) -> Terms:
        outputs = self.outputs(batch)
        terms = self._terms(outputs, batch.labels, batch)
        if batch.kept == 1:
            return terms
        others = self._terms(outputs, batch.labels.roll(1), batch)
        return {name: batch.kept * terms[name] + (1 - batch.kept) * others[name] for name in terms}

    def outputs(self, batch: Batch) -> Any:
        if batch.is_features and self._halves:
            return self._halves.rest(batch.inputs)
        return self.model(self._model_inputs(batch))

    def predictions(self, split: str) -> Iterator[tuple[Tensor, Tensor]]:
        """Logits and labels, in the order of this rank's part of the split."""
        rows, size = self._ranks.part(self.source.splits[split]), self.eval_batch_size
        for batch in self.plain_batches(split, in_batches(rows, size) if len(rows) else []):
            yield self._logits(self.outputs(batch), batch.labels), batch.labels

    def evaluate(self, split: str) -> Metrics:
        return self.measure(split, self.predictions(split))

    def measure(self, split: str, predictions: Iterable[tuple[Tensor, Tensor]]) -> Metrics:
        tally, kept = MetricAccumulator(len(self.source.classes), self._hardware.device), []
        for logits, labels in predictions:
            tally.add(logits, labels)
            kept += [(logits.cpu(), labels.cpu())] if self._metric else []
        tally.join(self._ranks)
        scores = tally.result()
        scores["val_loss" if split == "val" else "loss"] = scores.pop("loss")
        if self._metric and isinstance(self._params.metric, Part):
            scores |= own_metrics(
                self._metric, short_name(self._params.metric), self._ranks.gathered(kept)
            )
        return scores

    def first_inputs(self, count: int = 2) -> Any:
        return self._model_inputs(next(self.source.batches("train", [self.rows[:count]])))

    def one_inference(self) -> Callable[[], object]:
        return partial(self.model, self.first_inputs(1))

    def _model_inputs(self, batch: Batch) -> Any:
        return main_tensor(batch.inputs, IMAGE_KEYS) if self.trunk else batch.inputs

    def _logits(self, outputs: Any, labels: Tensor) -> Tensor:
        if isinstance(outputs, Mapping) and len(outputs) > 1 and "logits" not in outputs:
            raise ValueError(f"the model gave {', '.join(map(repr, outputs))}, but no 'logits'")
        logits = main_tensor(outputs, ("logits",))
        if logits.shape != (wanted := (len(labels), len(self.source.classes))):
            first = " as its first output" * isinstance(outputs, list | tuple)
            raise ValueError(
                f"the model gave the shape {tuple(logits.shape)}{first}; it should be {wanted}, "
                "a logit for each sample and class"
            )
        return logits

    def _terms(self, outputs: Any, labels: Tensor, batch: Batch) -> Terms:
        logits = self._logits(outputs, labels)
        if self._loss is None:
            loss = functional.cross_entropy(logits, labels, label_smoothing=batch.smoothing)
            return {"cross_entropy": loss}
        assert isinstance(self._params.loss, Part)
        whole = (batch.inputs, labels) if batch.whole is None else batch.whole
        found = self._loss(outputs, labels, **{"batch": whole} if self._loss_wants_batch else {})
        return as_terms(found, short_name(self._params.loss))

    def _transformed(self, images: Tensor) -> Tensor:
        assert self._transform is not None
        scale = 255 if isinstance(self.source, StoredSource) else 1
        return torch.stack([self._transform(image) for image in images / scale]) * scale

    def _cached(self, split: str) -> FeatureTable | None:
        source, halves, hardware = self.source, self._halves, self._hardware
        if not (halves and self.assembly.weights_digest and isinstance(source, StoredSource)):
            return None

        def compute(batches: list[Rows]) -> Iterator[Tensor]:
            for images in source.loader.images(batches):
                with torch.no_grad(), hardware.autocast():
                    features = halves.front(images)
                yield features

        rows, store = source.splits[split], source.dataset.store
        trunk = self._params.backbone, self.assembly.weights_digest, self._params.freeze
        inputs = store.digests()[rows].data, store.side, self._params.image_size
        key = digest([*trunk, *inputs, hardware.dtype, hardware.device.type])
        folder = features_folder(self._cache) / key
        size = source.sizes[split]
        return cached_features(folder, store.entry, rows, size, compute, hardware.device)


def balance(labels: np.ndarray) -> np.ndarray:
    """Chances under which every class is drawn equally often."""
    weights = 1 / np.bincount(labels)[labels]
    return weights / weights.sum()


def _with_images(batch: Batch, images: Tensor) -> Batch:
    """`batch` with `images` in the place where its inputs had theirs."""
    before = main_tensor(batch.inputs, IMAGE_KEYS)
    return replace(batch, inputs=map_tensors(lambda t: images if t is before else t, batch.inputs))
