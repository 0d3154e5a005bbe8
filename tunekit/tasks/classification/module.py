"""A classifier with its data: how it is built, trained, scored and exported."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, cast

import numpy as np
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from tunekit.contract import Context, Metrics
from tunekit.data.augmentation import POLICIES, mix
from tunekit.data.batches import in_batches
from tunekit.data.folds import strata_of
from tunekit.data.nested import main_tensor, map_tensors
from tunekit.data.splits import Rows, Splits
from tunekit.export.mlmodel import NUMBER, TEXT, by_name, list_of
from tunekit.export.packaging import ExportInfo, example_image
from tunekit.export.predictor import array_file
from tunekit.models.backbones import BackboneConfig, for_bands
from tunekit.models.checks import Problems, freeze_problems
from tunekit.models.cross_entropy import cross_entropy
from tunekit.models.feature_cache import FeatureTable
from tunekit.models.freezing import SplitModel, find_module, freeze_through
from tunekit.models.linear_probe import fit_probe
from tunekit.models.portfolio import SCRATCH_CNN
from tunekit.spec.model import Spec
from tunekit.spec.settings import Part
from tunekit.tasks.base.module import BaseModule, BuiltModel
from tunekit.tasks.classification.batches import Batch, OwnSource, StoredSource
from tunekit.tasks.classification.data import Dataset
from tunekit.tasks.classification.features import INFERENCE_BATCH, FeatureExtractor, inference_batch
from tunekit.tasks.classification.metrics import MetricAccumulator, TagAccumulator
from tunekit.tasks.classification.model import Classifier, build_cnn, build_head, intermediate_layer
from tunekit.tasks.classification.settings import ClassificationParams, Cnn, LogisticHead, MlpHead
from tunekit.training.hardware import Hardware
from tunekit.training.module import Terms
from tunekit.training.parts import accepted_arguments
from tunekit.training.sampling import limit_splits
from tunekit.training.settings import SharedSettings

_OUTPUTS = {"label": TEXT, "confidence": NUMBER, "probabilities": by_name(NUMBER)}
_TAG_OUTPUTS = {"tags": list_of(TEXT), "probabilities": by_name(NUMBER)}
_NO_FILES = (
    "its input is neither a tensor nor a dict of them, so `predict` and MLflow cannot feed it; "
    "load it with load_classifier"
)


class ClassificationModule(BaseModule[ClassificationParams, Dataset | OwnSource, Classifier]):
    """A timm backbone or a cnn under a head, or the user's own model.

    The outputs of a frozen backbone for images that are not augmented come from the feature cache.
    """

    has_static_losses = True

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
        self._intermediate_width = 0
        """How many of the head's inputs, at their end, come from within the backbone."""
        self._split_model: SplitModel | None = None
        super().__init__(params, dataset, settings, hardware, context)
        self.extractor = FeatureExtractor(
            model=self.model,
            weights_digest=self._weights_digest,
            params=params,
            source=self.source,
            splits=self.splits,
            uncut_sizes=self.sizes if settings.sample_limit else {},
            hardware=hardware,
            cache=context.cache,
        )
        if params.balanced:
            self.sample_probabilities = balance(self.source.train_labels(self.rows))
        if self.trunk is not None and dataset.has_tags:
            self._start_from_tag_shares()
        if self.trunk is not None:
            at_once = inference_batch(INFERENCE_BATCH, params.image_size, self.device)
            least = math.ceil(at_once / context.micro_batches)
            self.eval_batch_size = max(self.eval_batch_size, least)
        loss = getattr(self.own_loss, "forward", self.own_loss)
        self._loss_wants_batch = bool(loss and accepted_arguments(loss, {"batch": None}))
        self._features: dict[str, FeatureTable] = {}
        is_pretrained = self._weights_digest is not None
        self.has_fitted_head = isinstance(params.head, LogisticHead) and (
            is_pretrained or params.is_probe()
        )
        """Whether `fit_head` is due before the first epoch."""
        self._unkept = ["val"] if params.varies_images() else ["train", "val"]
        """The splits whose features have yet to be looked for in the cache."""
        if not self.has_fitted_head:  # Otherwise the time for that counts as the first epoch's.
            self._keep_all_features()

    @classmethod
    def model_arguments(
        cls, dataset: Dataset | OwnSource, params: Mapping[str, Any]
    ) -> dict[str, Any]:
        return {"num_classes": len(dataset.classes), "image_size": params["image_size"]}

    @classmethod
    def model_problems(cls, spec: Spec) -> Problems:
        models = spec.space.extremes("model")
        backbones = spec.space.extremes("backbone")
        if "timm" in models and (named := [name for name in backbones if name != SCRATCH_CNN]):
            space = spec.space.narrowed({"backbone": named})
            yield from super().model_problems(replace(spec, space=space))
        if "cnn" in models or backbones == [SCRATCH_CNN]:
            find = partial(find_module, build_cnn(1, 8)[0])
            yield from freeze_problems("cnn", spec.space.extremes("freeze"), find)

    def limited(self, splits: Splits) -> Splits:
        sample = limit_splits({"train": splits["train"]}, self.params.samples)
        return super().limited(splits | sample)

    def build_model(self) -> BuiltModel[Classifier]:
        params, classes = self.params, self.dataset.classes
        config: dict[str, Any] = {"image_size": params.image_size, "classes": classes}
        mean, std = (
            for_bands(each, self.bands) for each in (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
        )
        if isinstance(params.model, Part):
            network = self.build_own_model(params.model)
            config["model"] = params.model.model_dump()
        elif isinstance(cnn := params.chosen_model(), Cnn):
            network, width = build_cnn(cnn.channels, params.image_size, self.bands)
            network.to(memory_format=torch.channels_last)
            config |= {"cnn": cnn.channels, "width": width}
        else:
            backbone = self.load_backbone(BackboneConfig.of(params))
            network, self._weights_digest = backbone.copy(), backbone.weights_digest
            mean, std = cast(Any, (backbone.mean, backbone.std))
            if isinstance(params.head, LogisticHead):
                config["intermediate"], self._intermediate_width = intermediate_layer(network)
            config["backbone"] = backbone.arguments
            config["width"] = backbone.width + self._intermediate_width
            if backbone.licence:
                config["licence"] = backbone.licence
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
        model = Classifier(network, head, classes, *scaling)
        model.intermediate = config.get("intermediate")
        return BuiltModel(model, config, trunk)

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
        halves, is_wanted = self._split_model, split not in self._features
        if halves and is_wanted and len(self.splits[split]):
            table = self.extractor.table(split, self.params.freeze, halves.front)
            self._features |= {split: table} if table else {}

    def fit_head(self, with_val: bool = False) -> None:
        """Set the last layer to a logistic regression on the backbone's present features."""
        self.model.eval()
        splits = ["train", "val"] if with_val else ["train"]
        batches = (self.extractor.pooled(split, self.eval_batch_size) for split in splits)
        features, labels = zip(*chain.from_iterable(batches), strict=True)
        classes, balanced = len(self.dataset.classes), self.params.balanced
        probe = fit_probe(
            torch.cat(features), torch.cat(labels), classes, balanced, self._intermediate_width
        )
        layer = self._last_layer()
        layer.weight.copy_(probe.weight)
        layer.bias.copy_(probe.bias)
        self.ranks.broadcast(layer.parameters())

    def clear_head(self) -> None:
        """Set the last layer to zeros."""
        for weight in self._last_layer().parameters():
            weight.data.zero_()

    def divide_logits(self, temperature: float) -> None:
        """Fold a temperature into the last layer."""
        for weight in self._last_layer().parameters():
            weight.data /= temperature

    def batches(self, rows: Sequence[Rows], plain: bool = False) -> Iterator[Batch]:
        self._keep_all_features()
        if plain:
            return self.plain_batches("train", rows)
        is_cached = "train" in self._features and not self.params.varies_images()
        found = self.plain_batches("train", rows) if is_cached else self.augmented_batches(rows)
        return (batch._replace(smoothing=self.params.label_smoothing) for batch in found)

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
                batch = batch.with_images(images)._replace(kept=kept)
            yield batch

    def losses(self, batch: Batch) -> Terms:
        outputs = self.outputs(batch)
        terms = self._terms(outputs, batch.labels, batch)
        if batch.kept == 1:
            return terms
        others = self._terms(outputs, batch.labels.roll(1, 0), batch)
        return {name: batch.kept * terms[name] + (1 - batch.kept) * others[name] for name in terms}

    def outputs(self, batch: Batch) -> Any:
        """Return what the model gives for a batch of inputs or of cached features."""
        if batch.is_features and self._split_model:
            return self._split_model.rest(batch.inputs)
        return self.model(self._model_inputs(batch))

    def predictions(self, split: str) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield logits, as (batch, classes), and labels, for this rank's part of the split."""
        self._keep_all_features()
        rows = self.ranks.part(self.splits[split])
        for batch in self.plain_batches(split, in_batches(rows, self.eval_batch_size)):
            yield self._logits(self.outputs(batch), batch.labels), batch.labels

    def mirrored_predictions(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the `predictions` for the mirror images of the validation split."""
        rows = self.ranks.part(self.splits["val"])
        for batch in self.source.batches("val", in_batches(rows, self.eval_batch_size)):
            yield self._logits(self.model(batch.images.flip(-1)), batch.labels), batch.labels

    def evaluate(self, split: str) -> Metrics:
        return self.measure(split, self.predictions(split))

    def measure(self, split: str, predictions: Iterable[tuple[Tensor, Tensor]]) -> Metrics:
        """Return the metrics of batches of logits and labels, over all ranks."""
        classes = self.dataset.classes
        accumulator = (
            TagAccumulator(classes, self.config.get("thresholds"))
            if self.dataset.has_tags
            else MetricAccumulator(len(classes), self.device)
        )
        kept = []
        for logits, labels in predictions:
            accumulator.add(logits, labels)
            if self.own_metric:
                kept.append((logits.float().cpu(), labels.cpu()))
        accumulator.join(self.ranks)
        scores = accumulator.result()
        # The losses of probes compare, as none is smoothed.
        if split == "val" and self.params.is_probe() and isinstance(accumulator, MetricAccumulator):
            scores["acc1_se"] = accumulator.accuracy_error()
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
        outputs = _TAG_OUTPUTS if self.dataset.has_tags else _OUTPUTS
        info = partial(ExportInfo, config=config, outputs=outputs)
        if isinstance(self.source, StoredSource):
            config["square_side"] = self.source.dataset.store.side
            size = self.params.image_size
            return info(example=example_image(self.bands), onnx_shape=(self.bands, size, size))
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
            return {"cross_entropy": cross_entropy(logits, labels, batch.smoothing)}
        if not self._loss_wants_batch:
            return self.own_terms(outputs, labels)
        whole = (batch.inputs, labels) if batch.whole is None else batch.whole
        return self.own_terms(outputs, labels, batch=whole)

    def _transformed(self, images: Tensor) -> Tensor:
        scale = 255 if isinstance(self.source, StoredSource) else 1
        return torch.stack([self.own_transform(image) for image in images / scale]) * scale

    def _last_layer(self) -> nn.Linear:
        return cast(nn.Linear, cast(nn.Sequential, self.model.head)[-1])

    def _start_from_tag_shares(self) -> None:
        """Give the last layer each tag's odds as its bias, which would take epochs to learn."""
        labels = self.source.train_labels(self.rows)
        shares = (labels.sum(0) + 1) / (len(labels) + 2)
        self._last_layer().bias.data.copy_(torch.from_numpy(shares).logit())

    def _keep_all_features(self) -> None:
        while self._unkept:
            self.keep_features(self._unkept.pop(0))


def balance(labels: np.ndarray) -> np.ndarray:
    """Return a probability for each sample, under which every class is drawn equally often.

    A sample with tags counts for the rarest of them.
    """
    strata = strata_of(labels)
    weights = 1 / np.bincount(strata)[strata]
    return weights / weights.sum()


def _blank(batch: Tensor) -> np.ndarray:
    """Return zeros like one input of `batch`. NumPy has no bfloat16."""
    dtype = torch.float32 if batch.dtype == torch.bfloat16 else None
    return torch.zeros_like(batch[0], dtype=dtype, device="cpu").numpy()
