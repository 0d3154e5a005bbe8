"""A scorer with its videos: what the loop trains, and how a split is scored."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tunekit.contract import Context, Metrics
from tunekit.data.cache import mark_used
from tunekit.data.splits import Rows
from tunekit.errors import UserError
from tunekit.spec.settings import Off, Part
from tunekit.tasks.vad.assembly import assemble
from tunekit.tasks.vad.bags import Bags
from tunekit.tasks.vad.data import Dataset
from tunekit.tasks.vad.losses import Distillation, weak_terms
from tunekit.tasks.vad.metrics import Outcome, measure
from tunekit.tasks.vad.model import over_frames
from tunekit.tasks.vad.settings import Distil, TrialSettings, VadParams
from tunekit.tasks.vad.teacher import load_teacher
from tunekit.training.hardware import Hardware
from tunekit.training.module import Terms, as_metrics, as_terms
from tunekit.training.parts import Parts, short_name
from tunekit.training.sampling import limit_splits
from tunekit.training.seeding import seed_everything


class Batch(NamedTuple):
    bags: Tensor
    """Those of the anomalous videos, and then as many of normal ones."""
    taught: Tensor | None


class VadModule:
    """Each training video is in one pair of an epoch by right, with a partner drawn at random."""

    sample_probabilities, frozen = None, ()

    def __init__(
        self,
        params: VadParams,
        dataset: Dataset,
        settings: TrialSettings,
        hardware: Hardware,
        context: Context,
    ) -> None:
        self.dataset, self._params, self._labels = dataset, params, dataset.labels
        self.sizes = {split: len(rows) for split, rows in dataset.splits.items()}
        self.splits = _thinned_by_label(dataset, settings.sample_limit)
        self.rows = self.splits["train"]
        parts, self._device = Parts(settings.import_folders), hardware.device
        seed_everything(context.seed)
        self.model = hardware.place(assemble(params, dataset.facts, parts)).eval()
        self.trunk = None if isinstance(params.model, Part) else self.model.network.encoder
        self._bags = Bags(dataset, self.rows, params.segments, context.cache, hardware.device)
        self._features, self._taught = self._bags.features(self.model.streams), None
        self.extras: dict[str, nn.Module] = {}
        if isinstance(params.loss, Distil):
            teacher = load_teacher(str(params.teacher), settings.import_folders, is_checked=True)
            if teacher.digest != settings.teachers[str(params.teacher)]:
                raise UserError(f"the teacher {params.teacher} changed while the search ran")
            self._taught = teacher.lessons(self._bags, self._labels)
            self.extras["loss"] = hardware.place(self._distillation(params.loss))
        elif isinstance(params.loss, Part):
            self._own_loss = parts.callable(params.loss)
            if isinstance(self._own_loss, nn.Module):
                self.extras["loss"] = hardware.place(self._own_loss)
        self._metric = None if isinstance(params.metric, Off) else parts.callable(params.metric)

    def batches(self, rows: Sequence[Rows], plain: bool = False) -> Iterator[Batch]:
        kinds = [self.rows[self._labels[self.rows] == label] for label in (True, False)]
        for given in rows:
            drawn = [kind[torch.randint(len(kind), [len(given)]).numpy()] for kind in kinds]
            is_anomalous = self._labels[given]
            pairs = np.where([is_anomalous, ~is_anomalous], given, drawn).ravel()
            bags = pairs * self._bags.crops + torch.randint(self._bags.crops, pairs.shape).numpy()
            yield Batch(self._features(bags), self._taught(bags) if self._taught else None)

    def losses(self, batch: Batch) -> Terms:
        logits, features = self.model(batch.bags)
        with torch.autocast(self._device.type, enabled=False):
            match loss := self._params.loss:
                case Part():
                    return as_terms(self._own_loss(*logits.chunk(2)), short_name(loss))
                case Distil():
                    assert batch.taught is not None
                    targets, taught = batch.taught[..., 0], batch.taught[..., 1:]
                    return self.extras["loss"](logits, features, targets, taught)
            return weak_terms(loss, logits, features)

    def outcomes(self, split: str) -> list[Outcome]:
        clips, snippet = (
            [self.dataset.clips[r] for r in self.splits[split]],
            self.dataset.facts.snippet,
        )
        mark_used(self.dataset.entry)  # Its files are opened anew for each read.
        # In bfloat16 a logit has three digits, and thousands of frames would tie.
        with torch.autocast(self._device.type, enabled=False):
            scores = self.model.score([clip.streams for clip in clips])
        return [
            Outcome(clip.is_anomalous, over_frames(each, clip.frames, snippet), clip.truth())
            for clip, each in zip(clips, scores, strict=True)
        ]

    def evaluate(self, split: str) -> Metrics:
        metrics = measure(outcomes := self.outcomes(split), self.dataset.has_frame_labels("val"))
        if self._metric and isinstance(chosen := self._params.metric, Part):
            scores = [torch.from_numpy(outcome.scores) for outcome in outcomes]
            labels = torch.tensor([outcome.is_anomalous for outcome in outcomes]).long()
            metrics |= as_metrics(self._metric(scores, labels), short_name(chosen))
        return metrics

    def one_inference(self) -> Callable[[], object]:
        shape = 1, self.model.config["window"], len(self.model.mean)
        return partial(self.model, torch.randn(shape, device=self._device))

    @torch.no_grad()
    def _distillation(self, loss: Distil) -> Distillation:
        """Only a run tells how wide the features of one's own model are."""
        batch = next(self.batches([self.rows[:1]]))
        assert batch.taught is not None
        return Distillation(loss, self.model(batch.bags)[1].shape[2], batch.taught.shape[2] - 1)


def _thinned_by_label(dataset: Dataset, limit: int | None) -> dict[str, Rows]:
    """Half of `limit` for each label, since nothing can be paired or scored without both."""
    labels, half = dataset.labels, limit and max(1, limit // 2)
    normal, anomalous = (
        limit_splits(
            {name: rows[labels[rows] == label] for name, rows in dataset.splits.items()}, half
        )
        for label in (False, True)
    )
    return {name: np.union1d(normal[name], anomalous[name]) for name in dataset.splits}
