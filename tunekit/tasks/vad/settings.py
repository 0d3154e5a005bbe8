"""What a spec for video anomaly detection can say."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from tunekit.spec.model import Schema, Spec
from tunekit.spec.sections import FoldSettings, LocalPath
from tunekit.spec.settings import IsFile, Off, Part, Settings, omitted_at
from tunekit.tasks.base.settings import (
    AUTO,
    Conflicts,
    StoreSettings,
    split_conflicts,
    unknown_terms,
)
from tunekit.training.settings import (
    Fraction,
    Idle,
    LoopParams,
    TrainingSettings,
    branch_extremes,
    idle_with_term,
    loop_conflicts,
    unused,
)

_TERMS = {
    "mil": ["ranking", "smoothness", "sparsity"],
    "top_k": ["ranking", "smoothness", "sparsity"],
    "bce": ["bce"],
    "rtfm": ["bce", "magnitude", "smoothness", "sparsity"],
    "pel": ["bce"],
    "distil": ["bce", "timeline", "contrast"],
}


class VadData(FoldSettings):
    """The `data` section of a spec for video anomaly detection."""

    format: Literal["auto", "features", "videos"] = "auto"
    """Whether to read features or raw videos. `auto` takes the features if there are both."""
    streams: list[str] = Field(default_factory=list)
    """The folders that each hold one stream, where their names do not say so."""
    lists: list[str] = Field(default_factory=list)
    """The list and label files that count, if not all do."""
    snippet: Annotated[int, Field(ge=1, le=1024)] = 16
    """The frames that one row of features stands for."""
    fps: Annotated[float, Field(gt=0, le=100_000)] | None = omitted_at(None)
    """The frames in a second, for spans in seconds beside features or folders of frames."""
    backbone: str = "resnet18.a1_in1k"
    """A timm model, or `auto` for the portfolio's best that has the time."""
    extractor: str | None = None
    """Your own feature extractor, as `file.py:name`. It takes the backbone's place."""
    image_size: Annotated[int, Field(ge=8, le=2048)] = 160
    """The side of the square to which frames are scaled, without cropping."""


class Mlp(Settings):
    """A model that scores each snippet alone."""

    name: Literal["mlp"] = "mlp"


class Attention(Settings):
    """A model in which the snippets of a window attend to one another.

    `pel` mixes that with attention to the snippets within `reach` alone, as PEL4VAD does.
    """

    name: Literal["attention", "pel"] = "attention"
    heads: Literal[1, 2, 4, 8] = 4
    reach: PositiveInt = 8
    """The distance in snippets beyond which all distances count alike."""


class Mil(Settings):
    """A loss that ranks an anomalous bag's highest score above a normal bag's."""

    name: Literal["mil"] = "mil"
    smoothness: NonNegativeFloat = 8e-5
    sparsity: NonNegativeFloat = 8e-5


class TopK(Settings):
    """The ranking loss on the mean of each bag's `k` highest scores."""

    name: Literal["top_k"] = "top_k"
    k: PositiveInt = 3
    smoothness: NonNegativeFloat = 8e-5
    sparsity: NonNegativeFloat = 8e-5


class Bce(Settings):
    """Binary cross-entropy on the mean of each bag's `k` highest logits."""

    name: Literal["bce"] = "bce"
    k: PositiveInt = 3


class Pel(Settings):
    """PEL4VAD's cross-entropy, on an anomalous bag's top sixteenth and a normal one's maximum."""

    name: Literal["pel"] = "pel"


class Rtfm(Settings):
    """A loss that also separates the bags by the magnitude of their features."""

    name: Literal["rtfm"] = "rtfm"
    k: PositiveInt = 3
    margin: PositiveFloat = 100.0
    smoothness: NonNegativeFloat = 8e-4
    sparsity: NonNegativeFloat = 8e-3


class Distil(Settings):
    """A loss that learns the videos' labels, and a teacher's timelines and features."""

    name: Literal["distil"] = "distil"
    alpha: NonNegativeFloat = 0.03
    """The contrastive term is weighted by `alpha` times `tau` squared."""
    tau: PositiveFloat = 10.0
    threshold: Annotated[float, Field(gt=0, le=1)] = 0.9
    """The pseudo-label from which a segment counts as anomalous in the contrastive term."""


class VadParams(LoopParams):
    """The space of a spec for video anomaly detection."""

    batch_size: PositiveInt = 16
    """The pairs of an anomalous and a normal video in a batch. In an epoch, each video is paired
    once with a random one of the other kind."""
    model: Attention | Mlp | Part = Attention()
    """The network. Each stream first passes through an MLP, which learns at `trunk_lr`."""
    streams: str = "all"
    """The streams to use: `all`, `first` (which is `rgb`, if there is one), a name, or names joined
    by `+`."""
    width: Annotated[int, Field(ge=8, multiple_of=8)] = 64
    """The channels of the hidden layers."""
    dropout: Fraction = 0.3
    """The rate of dropout on the input's channels, and before the head."""
    standardise: bool = True
    """Whether each channel is scaled by its mean and deviation in the training videos."""
    segments: Annotated[int, Field(ge=2, le=4096)] = 32
    """A training video is averaged into so many segments, which make up its bag."""
    scene_swap: Annotated[float, Field(ge=0, le=1)] = 0
    """The most by which a bag's mean is moved to that of a random normal video, as a share."""
    loss: Bce | Mil | TopK | Pel | Rtfm | Distil | Part = Bce()
    """The loss that is trained on."""
    teacher: Annotated[LocalPath | None, IsFile] = None
    """For the loss `distil`: a search's folder, its `winner`, or a trial's checkpoint."""
    window: Annotated[int, Field(ge=1, le=4096)] = 30
    """The snippets that are scored together."""
    overlap: Fraction = 0.5
    """The share by which windows overlap. A snippet's score is the mean over its windows and
    crops."""
    smoothing: PositiveInt = 1
    """The snippets that a moving average of the scores spans."""
    discount_scene: bool = False
    """Whether a video that looks anomalous throughout is scored against its own background."""
    metric: Off | Part = Off()
    """Your own metric, which is reported beside the built-in ones."""
    refit: bool = False
    """Whether the winner is trained anew with the validation videos too, as it is with folds."""
    ensemble: Annotated[int, Field(ge=1, le=16)] = 1
    """The number of models that the winner averages, which have the best trials' settings."""

    size_keys = (*LoopParams.size_keys, "model", "width", "streams")
    latency_keys = ("window",)

    @classmethod
    def idle(cls, spec: Spec) -> Iterator[Idle]:
        space, segments = spec.space, max(spec.space.extremes("segments"))
        yield from super().idle(spec)
        for key in ("refit", "ensemble"):
            yield Idle(key, "it acts after the search, on the winner alone", "give it one value")
        if space.extremes("window") == [1]:
            yield Idle("overlap", "windows of one snippet cannot overlap", "raise space.window")
        for loss in ("top_k", "bce", "rtfm"):
            if min(branch_extremes(space, "loss", loss, "k"), default=0) >= segments:
                reason = f"a bag has only {segments} segments"
                yield Idle(f"loss.{loss}.k", reason, "search values below space.segments")
        for term in ("smoothness", "sparsity"):
            names = [f"loss.{loss}.{term}" for loss in _TERMS if term in _TERMS[loss]]
            yield from idle_with_term(space, term, *names)
        yield from idle_with_term(space, "ranking", "loss.top_k.k")
        yield from idle_with_term(space, "magnitude", "loss.rtfm.margin")
        of_contrast = ["loss.distil.tau", "loss.distil.threshold"]
        yield from idle_with_term(space, "contrast", "loss.distil.alpha", *of_contrast)
        if branch_extremes(space, "loss", "distil", "alpha") == [0]:
            for name in of_contrast:
                yield Idle(name, "the term 'contrast' has no weight", "raise alpha")


class TrialSettings(StoreSettings):
    """What the trials of one search share, as `Context.settings`."""

    data: VadData = VadData()
    teachers: dict[str, str] = Field(default_factory=dict)
    """The digest of each teacher, by path."""
    may_average: bool = True
    """It is false if the search judges a model's size or latency, which an average would exceed."""


def _conflicts(spec: Spec) -> Conflicts:
    space, losses = spec.space, spec.space.extremes("loss")
    own = len(space.parts("model")) == len(space.extremes("model"))
    alone = space.extremes("model") == ["mlp"] and "an mlp scores each snippet alone"
    reasons: dict[str, bool | str] = {
        **dict.fromkeys(["width", "dropout", "trunk_lr"], own and "every trial has its own model"),
        **dict.fromkeys(["window", "overlap"], alone),
        "teacher": "distil" not in losses and "only the loss 'distil' learns from it",
    }
    yield from unused(space, VadParams, reasons)
    yield from loop_conflicts(space, spec.search.epochs)
    if "distil" in losses and None in space.extremes("teacher"):
        yield ("space", "teacher"), "distilling needs one, as in space.teacher=runs/vad-DATA"
    if not space.parts("loss"):
        shared = [t for t in _TERMS[losses[0]] if all(t in _TERMS[loss] for loss in losses)]
        yield from unknown_terms(space, shared)
    data = spec.data
    assert isinstance(data, VadData)
    if data.extractor and data.backbone not in (AUTO, VadData().backbone):
        yield ("data", "backbone"), "data.extractor takes its place; leave one of them out"
    yield from split_conflicts(data)


SCHEMA = Schema(
    data=VadData,
    space=VadParams,
    training=TrainingSettings,
    metrics=dict.fromkeys(
        ["smooth_auc", "moment_auc", "video_auc", "frame_auc", "frame_ap"], "max"
    ),
    conflicts=_conflicts,
    no_workers="its models are too small to gain from more",
)
