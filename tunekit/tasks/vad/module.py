"""A scorer with its videos: how it is built, trained and scored."""

import io
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tunekit.contract import Context, Metrics
from tunekit.data.cache import mark_used
from tunekit.data.splits import Rows, Splits
from tunekit.errors import UserError
from tunekit.export.mlmodel import NUMBER, list_of
from tunekit.export.packaging import ExportInfo
from tunekit.export.predictor import array_file
from tunekit.spec.settings import Part
from tunekit.tasks.base.module import BaseModule, BuiltModel
from tunekit.tasks.vad.bags import Bags
from tunekit.tasks.vad.data import Clip, Dataset
from tunekit.tasks.vad.losses import Distillation, weak_terms
from tunekit.tasks.vad.metrics import Outcome, measure
from tunekit.tasks.vad.model import Scorer, over_frames
from tunekit.tasks.vad.settings import Distil, TrialSettings, VadParams
from tunekit.tasks.vad.task import chosen_streams
from tunekit.tasks.vad.teacher import load_teacher
from tunekit.training.hardware import Hardware
from tunekit.training.module import Terms
from tunekit.training.sampling import limit_splits

_LEAST_DEVIATION = 0.1
"""A share of a stream's mean deviation. It keeps a channel that hardly varies from blowing up."""
_VIDEOS_AT_ONCE = 32


class Batch(NamedTuple):
    """The bags of some anomalous videos, and then those of as many normal ones."""

    bags: Tensor
    """Their features, as (bags, segments, channels)."""
    teacher_outputs: Tensor | None
    """When distilling, what `Teacher.outputs` gives for them."""


class VadModule(BaseModule[VadParams, Dataset, Scorer]):
    """A scorer that trains on pairs of an anomalous and a normal video.

    Each training video is in at least one pair of an epoch, with a partner drawn at random.
    """

    has_static_losses = True

    def __init__(
        self,
        params: VadParams,
        dataset: Dataset,
        settings: TrialSettings,
        hardware: Hardware,
        context: Context,
    ) -> None:
        self._labels = dataset.labels
        super().__init__(params, dataset, settings, hardware, context)
        # All folds share one table of bags.
        rows = dataset.rows_ever_in("train") if settings.sample_limit is None else self.rows
        self._bags = Bags(dataset, rows, params.segments, context.cache, self.device)
        self._features = self._bags.features(self.model.streams)
        self._teacher_outputs = None
        if isinstance(params.loss, Distil):
            teacher = load_teacher(str(params.teacher), settings.import_folders, is_checked=True)
            if teacher.digest != settings.teachers[str(params.teacher)]:
                raise UserError(f"the teacher {params.teacher} changed while the search ran")
            self._teacher_outputs = teacher.outputs(self._bags)
            self.extras["loss"] = hardware.place(self._distillation(params.loss))

    def limited(self, splits: Splits) -> Splits:
        """Give each label half of the limit, since nothing can be paired or scored without both."""
        limit = self.settings.sample_limit
        half = None if limit is None else max(1, limit // 2)
        normal, anomalous = (
            limit_splits(
                {name: rows[self._labels[rows] == label] for name, rows in splits.items()}, half
            )
            for label in (False, True)
        )
        return {name: np.union1d(normal[name], anomalous[name]) for name in splits}

    @classmethod
    def model_arguments(cls, dataset: Dataset, params: Mapping[str, Any]) -> dict[str, Any]:
        return {"channels": sum(chosen_streams(params["streams"], dataset.facts.channels).values())}

    def build_model(self) -> BuiltModel[Scorer]:
        params, facts = self.params, self.dataset.facts
        streams = chosen_streams(params.streams, facts.channels)
        kept = {"model", "width", "dropout", "window", "overlap", "smoothing", "discount_scene"}
        config = params.model_dump(include=kept) | {"streams": streams, "snippet": facts.snippet}
        config |= {"extraction": facts.extraction, "data": facts.fingerprint}
        own = self.build_own_model(params.model) if isinstance(params.model, Part) else None
        model = Scorer(config, own)
        if params.standardise:
            means, deviations = (self._by_stream(each, streams) for each in (facts.mean, facts.std))
            scales = [1 / (std + (_LEAST_DEVIATION * std.mean() or 1)) for std in deviations]
            model.mean.copy_(torch.from_numpy(np.concatenate(means)))
            model.scale.copy_(torch.from_numpy(np.concatenate(scales)))
        return BuiltModel(model, config, model.network.encoder if own is None else None)

    def batches(self, rows: Sequence[Rows], plain: bool = False) -> Iterator[Batch]:
        kinds = [self.rows[self._labels[self.rows] == label] for label in (True, False)]
        for given in rows:
            drawn = [kind[torch.randint(len(kind), [len(given)]).numpy()] for kind in kinds]
            is_anomalous = self._labels[given]
            pairs = np.where([is_anomalous, ~is_anomalous], given, drawn).ravel()
            bags = pairs * self._bags.crops + torch.randint(self._bags.crops, pairs.shape).numpy()
            targets = self._teacher_outputs(bags) if self._teacher_outputs else None
            features = self._features(bags)
            if self.params.scene_swap and not plain:
                features = swap_scenes(features, self.params.scene_swap)
            yield Batch(features, targets)

    def losses(self, batch: Batch) -> Terms:
        logits, features = self.model(batch.bags)
        with torch.autocast(self.device.type, enabled=False):
            match loss := self.params.loss:
                case Part():
                    return self.own_terms(*logits.chunk(2))
                case Distil():
                    targets = batch.teacher_outputs
                    assert targets is not None
                    return self.extras["loss"](logits, features, targets[..., 0], targets[..., 1:])
            return weak_terms(loss, logits, features)

    def snippet_scores(self, split: str) -> list[np.ndarray]:
        """Return the scores of the snippets of each video of a split."""
        mark_used(self.dataset.entry)  # Its files are opened anew for each read.
        # In bfloat16 a logit has three digits, and thousands of frames would tie.
        with torch.autocast(self.device.type, enabled=False):
            return self.model.score([self.dataset.clips[row].streams for row in self.splits[split]])

    def outcomes_of(self, clips: Sequence[Clip], scores: Sequence[np.ndarray]) -> list[Outcome]:
        """Return the labels and the frames' scores of videos, from their snippets' scores."""
        snippet = self.dataset.facts.snippet
        return [
            Outcome(clip.is_anomalous, over_frames(each, clip.frames, snippet), clip.truth())
            for clip, each in zip(clips, scores, strict=True)
        ]

    def measure(self, outcomes: Sequence[Outcome]) -> Metrics:
        """Return the task's metrics, and the user's own."""
        metrics = measure(outcomes, self.dataset.has_frame_labels("val"))
        return metrics | (self.own_metrics(*as_tensors(outcomes)) if self.own_metric else {})

    def evaluate(self, split: str) -> Metrics:
        clips = [self.dataset.clips[row] for row in self.splits[split]]
        return self.measure(self.outcomes_of(clips, self.snippet_scores(split)))

    def one_inference(self) -> Callable[[], object]:
        shape = 1, self.config["window"], len(self.model.mean)
        return partial(self.model, torch.randn(shape, device=self.device))

    def export_info(self) -> ExportInfo:
        config = {
            "batch_size": _VIDEOS_AT_ONCE,
            "precision": "float32",
            "smooth_by_frame": self.dataset.has_frame_labels("val"),
        }
        outputs = {"scores": list_of(NUMBER)}
        if self.config["extraction"]:
            outputs["seconds"] = list_of(NUMBER)
            return ExportInfo(config=config, example={"video": _blank_video()}, outputs=outputs)
        example = {
            name: array_file(np.zeros((2, channels), np.float32))
            for name, channels in self.config["streams"].items()
        }
        return ExportInfo(config=config, example=example, outputs=outputs)

    def _by_stream(self, values: Sequence[float], streams: Collection[str]) -> list[np.ndarray]:
        """Split a value for each of the data's channels into an array for each of `streams`."""
        channels = self.dataset.facts.channels
        arrays = np.split(np.array(values), np.cumsum(list(channels.values()))[:-1])
        return [array for name, array in zip(channels, arrays, strict=True) if name in streams]

    @torch.no_grad()
    def _distillation(self, loss: Distil) -> Distillation:
        """Build the loss. Only a run tells how wide the features of the user's own model are."""
        batch = next(self.batches([self.rows[:1]]))
        assert batch.teacher_outputs is not None
        width = self.model(batch.bags)[1].shape[2]
        return Distillation(loss, width, batch.teacher_outputs.shape[2] - 1)


def swap_scenes(bags: Tensor, most: float) -> Tensor:
    """Move each bag's mean by up to the share `most` towards that of one of the normal bags.

    What happens within a video stays, so that has to tell the label, and not where it was filmed.
    """
    scenes, count = bags.mean(dim=1, keepdim=True), len(bags)
    others = scenes[torch.randint(count // 2, count, [count], device=bags.device)]
    return bags + most * torch.rand(count, 1, 1, device=bags.device) * (others - scenes)


def as_tensors(outcomes: Sequence[Outcome]) -> tuple[list[Tensor], Tensor]:
    """Return what the user's own metric gets: each video's frame scores, and the videos' labels."""
    labels = torch.tensor([outcome.is_anomalous for outcome in outcomes]).long()
    return [torch.from_numpy(outcome.scores) for outcome in outcomes], labels


def _blank_video() -> bytes:
    import av

    file = io.BytesIO()
    with av.open(file, "w", "mp4") as container:
        stream = container.add_stream("mpeg4", rate=25, width=32, height=32)
        for _ in range(4):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), "u1"))))
        container.mux(stream.encode())
    return file.getvalue()
