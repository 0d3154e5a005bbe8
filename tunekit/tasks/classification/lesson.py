"""A classifier with its data: what the loop trains, and how a split is scored."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from tunekit.contract import Context, Metrics
from tunekit.data.augmentation import POLICIES
from tunekit.data.batches import ImageFeed, gather, in_batches
from tunekit.data.blobs import Rows
from tunekit.data.cache import digest
from tunekit.data.features import MAX_FEATURE_BYTES, FeatureTable
from tunekit.tasks.classification.dataset import Dataset
from tunekit.tasks.classification.metrics import Tally
from tunekit.tasks.classification.model import Classifier
from tunekit.tasks.classification.settings import ClassificationParams
from tunekit.training.backbones import Backbone, load_backbone
from tunekit.training.freezing import Frozen, Halves, freeze_through
from tunekit.training.hardware import Hardware

_MIN_EVALUATION_BATCH = 64


@dataclass(frozen=True)
class _Route:
    """From rows to logits: images through the whole model, or cached features through the rest."""

    inputs: Callable[[Rows], Tensor]
    logits: Callable[[Tensor], Tensor]


class ClassificationLesson:
    def __init__(
        self, params: ClassificationParams, dataset: Dataset, hardware: Hardware, context: Context
    ) -> None:
        self._params, self._dataset, self._hardware = params, dataset, hardware
        self._cache = context.cache
        self._labels = torch.from_numpy(dataset.labels)
        self._feed = ImageFeed(dataset.store, params.image_size, hardware.device)
        self.rows = dataset.splits["train"]
        self.backbone = load_backbone(
            params.backbone, params.pretrained, params.image_size, context.seed
        )
        torch.manual_seed(context.seed)
        self.model, frozen = build_model(params, self.backbone, dataset.classes, hardware.device)
        self.frozen = frozen.modules

        live = _Route(self._feed.plain, self.model)
        self._routes = {"train": live, "val": live, "test": live}
        if policy := POLICIES[params.augment]:
            self._routes["train"] = _Route(
                lambda rows: self._feed.augmented(rows, policy), self.model
            )
        if frozen.halves:
            for split in ["val"] if policy else ["train", "val"]:
                self._routes[split] = self._cached_route(split, frozen.halves) or live

    def load(self, rows: Rows, split: str = "train") -> tuple[Tensor, Tensor]:
        return self._routes[split].inputs(rows), gather(self._labels, rows, self._hardware.device)

    def loss(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        inputs, labels = batch
        logits = self._routes["train"].logits(inputs)
        return functional.cross_entropy(
            logits, labels, label_smoothing=self._params.label_smoothing
        )

    @torch.no_grad()
    def evaluate(self, split: str) -> Metrics:
        self.model.eval()
        tally = Tally(len(self._dataset.classes), self._hardware.device)
        size = max(self._params.batch_size, _MIN_EVALUATION_BATCH)
        with self._hardware.autocast():
            for rows in in_batches(self._dataset.splits[split], size):
                inputs, labels = self.load(rows, split)
                tally.add(self._routes[split].logits(inputs), labels)
        return tally.result()

    def _cached_route(self, split: str, halves: Halves) -> _Route | None:
        params, store, hardware = self._params, self._dataset.store, self._hardware
        rows = self._dataset.splits[split]

        @torch.no_grad()
        def compute(batch: Rows) -> Tensor:
            images = self._feed.plain(batch)
            with hardware.autocast():
                return halves.front(images)

        trunk = params.backbone, self.backbone.weights_digest, params.freeze
        inputs = store.digests[rows].tobytes(), store.side, params.image_size
        key = digest([*trunk, *inputs, hardware.dtype, hardware.device.type])
        folder = self._cache / "features" / key
        if not folder.exists() and compute(rows[:1]).nbytes * len(rows) > MAX_FEATURE_BYTES:
            return None
        return _Route(FeatureTable(folder, rows, compute, hardware.device).take, halves.rest)


def build_model(
    params: ClassificationParams, backbone: Backbone, classes: list[str], device: torch.device
) -> tuple[Classifier, Frozen]:
    """The model in eval mode, frozen as `params` says."""
    network: nn.Module = backbone.copy()
    model = Classifier(
        network, backbone.width, classes, backbone.mean, backbone.std, params.dropout
    )
    model.to(device).eval()
    if params.freeze == "none":
        return model, Frozen([])
    if params.freeze == "all":
        return model, Frozen([network.requires_grad_(False)], Halves(model.features, model.head))
    probe = torch.rand(1, 3, params.image_size, params.image_size, device=device) * 255
    return model, freeze_through(model, f"backbone.{params.freeze}", probe)
