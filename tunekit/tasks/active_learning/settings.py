"""What an active-learning spec can say."""

from collections.abc import Iterator
from typing import Annotated, Literal, TypeVar

from pydantic import Field, PositiveFloat, PositiveInt

from tunekit.goal import Mode
from tunekit.spec.model import Spec
from tunekit.spec.settings import Off, Part, Settings
from tunekit.tasks.base.settings import BackboneParams, StoreSettings, idle_in_the_backbone
from tunekit.tasks.classification.settings import (
    ClassificationData,
    Cnn,
    LinearHead,
    MlpHead,
    TimmModel,
)
from tunekit.tasks.segmentation.settings import OnEncoder, SegmentationData, Terms
from tunekit.training.settings import Fraction, Idle, branch_extremes, idle_in_the_loop

P = TypeVar("P", bound=BackboneParams)

Score = Literal["bald", "entropy", "margin", "least_confidence", "variance"]
Reduction = Literal["mean", "sum", "max"]

DISAGREEMENTS = ("bald", "batch_bald", "variance")
"""The heuristics that measure how passes differ, and so are 0 without dropout."""

RANDOM_RUNS = 3
"""Of random labelling, beside which the winner is shown."""

METRICS: dict[str, Mode] = {
    "label_auc": "max",
    "acc1": "max",
    "macro_f1": "max",
    "miou": "max",
    "ece": "min",
    "nll": "min",
}


class ActiveData(ClassificationData, SegmentationData):
    task: Literal["classification", "segmentation"] = "classification"
    first_labels: Annotated[int, Field(ge=2)] = 20
    """They are drawn at random, and are the same for all trials."""
    label_budget: PositiveInt = 200
    """With the first ones."""
    val_limit: PositiveInt = 2000
    test_fraction: Annotated[float, Field(ge=0, lt=1)] = 0.2


class Top(Settings):
    name: Literal["top"] = "top"


class Drawn(Settings):
    name: Literal["power", "softmax", "rank"] = "power"
    temperature: PositiveFloat = 1.0


class Uncertainty(Settings):
    name: Score = "margin"
    sampling: Top | Drawn = Top()


class BatchBald(Settings):
    name: Literal["batch_bald"] = "batch_bald"
    candidates: Annotated[int, Field(ge=1, le=10_000)] = 500
    """The batch is chosen among this many items with the highest BALD."""


class Coverage(Settings):
    name: Literal["coreset", "typicality"] = "typicality"
    candidates: Annotated[int, Field(ge=1, le=10_000)] = 2000
    """A sample of the pool stands for it, since each pair of its items is compared."""


class Random(Settings):
    name: Literal["random"] = "random"


class ActiveParams(BackboneParams):
    heuristic: Uncertainty | BatchBald | Coverage | Random = Uncertainty()
    reduce: Reduction = "mean"
    """From the scores of pixels to that of their image."""
    round_size: PositiveInt = 20
    pool_size: PositiveInt | None = 4000
    """A round looks at a new sample of this many unlabelled items, or at all of them."""
    passes: Annotated[int, Field(ge=2, le=1000)] = 20
    dropout: Fraction | None = 0.3
    """Without a rate, the model's own dropout layers keep theirs."""
    average_passes: bool = False
    reset: Literal["all", "head"] = "all"
    round_epochs: PositiveInt = 10
    min_batches: PositiveInt = 1
    """An epoch repeats the labels until it has this many batches."""

    model: TimmModel | Cnn | OnEncoder | Part = TimmModel()
    head: LinearHead | MlpHead = LinearHead()
    width: Annotated[int, Field(ge=8, multiple_of=8)] = 64
    image_size: Annotated[int, Field(ge=16, le=2048)] = 128
    batch_size: PositiveInt = 32
    augment: Literal["none", "light", "medium", "strong", "affine"] = "none"
    flip: Literal["none", "horizontal", "all"] = "horizontal"
    label_smoothing: Fraction = 0.0
    balanced: bool = False
    loss: Terms | Part = Terms()
    metric: Off | Part = Off()
    transform: Off | Part = Off()

    @classmethod
    def idle(cls, spec: Spec) -> Iterator[Idle]:
        space, data = spec.space, spec.data
        assert isinstance(data, ActiveData)
        yield from idle_in_the_loop(
            space, max(space.extremes("round_epochs")), "space.round_epochs"
        )
        yield from idle_in_the_backbone(space)
        if space.extremes("dropout") == [0]:
            for name in ("passes", "average_passes"):
                yield Idle(name, "all passes are alike without dropout", "raise space.dropout")
        if min(space.extremes("round_size")) >= (added := data.label_budget - data.first_labels):
            yield Idle("round_size", f"one round picks all {added} labels", "search lower values")
        if None not in (samples := space.extremes("pool_size")):
            for name in ("batch_bald", "coreset", "typicality"):
                if min(branch_extremes(space, "heuristic", name, "candidates"), default=0) >= max(
                    samples
                ):
                    reason = f"a round looks at only {max(samples)} items"
                    yield Idle(f"heuristic.{name}.candidates", reason, "raise space.pool_size")

    def for_module(self, kind: type[P], **changes: object) -> P:
        """Those settings that the task which trains the model has too."""
        return kind.model_validate(self.model_dump(include=set(kind.model_fields)) | changes)


class TrialSettings(StoreSettings):
    data: ActiveData = ActiveData()
