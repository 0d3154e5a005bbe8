"""A classifier's predictions: written as a table of probabilities, or scored against labels."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tunekit.contract import Context, Metrics
from tunekit.data.batches import in_batches
from tunekit.data.decoding import IMAGE_SUFFIXES, decode, in_colour
from tunekit.data.files import printable
from tunekit.data.sheets import text_cell
from tunekit.data.splits import Codes, Rows
from tunekit.errors import UserError
from tunekit.export.predictor import Item
from tunekit.export.uncertainty import MEASURES, Uncertainty
from tunekit.tasks.base.evaluation import UNKNOWN, ClassEvaluator, ClassMatch, Evaluation
from tunekit.tasks.base.prediction import BaseWriter, PredictRequest, most_common
from tunekit.tasks.base.prediction_files import Input
from tunekit.tasks.classification.batches import OwnSource
from tunekit.tasks.classification.data import Dataset
from tunekit.tasks.classification.inference import Prediction, Predictor
from tunekit.tasks.classification.metrics import MetricAccumulator
from tunekit.tasks.classification.settings import ClassificationParams, TrialSettings
from tunekit.training.drawing import INK, Caption, contact_sheet

_TILE, _COLUMNS, _TILES = 160, 8, 48


class Writer(BaseWriter[Predictor]):
    """Writes `predictions.csv`, and contact sheets if pictures are wanted."""

    def __init__(self, predictor: Predictor, request: PredictRequest) -> None:
        super().__init__(predictor, request)
        if request.pictures and not predictor.takes_images:
            raise UserError("the winner takes arrays of one's own data set, which cannot be drawn")
        passes = request.passes
        logits = predictor.unmirrored_logits
        self._uncertainty = Uncertainty(predictor, logits, passes) if passes else None
        self._labels = Counter[str]()
        self._captions: dict[Input, Caption] = {}

    def find_inputs(self) -> list[Input]:
        suffixes = IMAGE_SUFFIXES if self.predictor.takes_images else (".npy", ".npz")
        return self.request.inputs(suffixes)

    def headers(self) -> Mapping[str, Sequence[str]]:
        measures = MEASURES if self._uncertainty else ()
        probabilities = [f"p({name})" for name in self.config["classes"]]
        return {"predictions.csv": ["path", "label", "confidence", *measures, *probabilities]}

    def predict(self, items: Sequence[Item]) -> Sequence[Any]:
        return self.predictor.map(self._forward, items)

    def write(self, source: Input, answer: tuple[Prediction, list[float]]) -> None:
        prediction, measures = answer
        numbers = [prediction.confidence, *measures, *prediction.probabilities]
        self.add_row(source, text_cell(prediction.label), *(f"{n:.6g}" for n in numbers))
        self._labels[prediction.label] += 1
        if self.request.pictures:
            self._captions[source] = _caption(source, prediction, measures)

    def finish(self) -> str:
        sources, folder = list(self._captions), self.request.out / "pictures"
        for number, start in enumerate(range(0, len(sources), _TILES), 1):
            shown = sources[start : start + _TILES]
            images = [in_colour(decode(source.file, _TILE, whole=True)[0]) for source in shown]
            captions = [self._captions[source] for source in shown]
            title = f"Predictions {start + 1} to {start + len(shown)}"
            folder.mkdir(exist_ok=True)
            sheet = contact_sheet(title, images, captions, (_TILE, _TILE), _COLUMNS)
            sheet.save(folder / f"sheet-{number:03}.png")
        return most_common(self._labels)

    def _forward(self, items: Sequence[Item]) -> list[tuple[Prediction, list[float]]]:
        measures: list[list[float]] = [[] for _ in items]
        if self._uncertainty:
            measures = self._uncertainty(self.predictor.inputs(items), len(items)).tolist()
        return list(zip(self.predictor.forward(items), measures, strict=True))


def _caption(source: Input, prediction: Prediction, measures: Sequence[float]) -> Caption:
    label = f"{prediction.label} ({prediction.confidence:.0%})"
    lines = [(label, INK), (printable(source.stem), "grey")]
    if measures:
        named = (f"{name} {value:.2g}" for name, value in zip(MEASURES, measures, strict=True))
        lines.append((", ".join(named), "grey"))
    return lines


class Evaluator(ClassEvaluator[Predictor, Dataset]):
    """Scores a classifier on images, or on the user's own data set if it was trained on that."""

    def run(self) -> Evaluation:
        return super().run() if self.predictor.takes_images else self._run_on_own_data()

    def class_counts(self, dataset: Dataset, rows: Rows) -> np.ndarray:
        return np.bincount(dataset.labels[rows], minlength=len(dataset.classes))

    def known_rows(self, dataset: Dataset, rows: Rows) -> Rows:
        return rows[self.match.codes[dataset.labels[rows]] != UNKNOWN]

    def measure(self, dataset: Dataset, rows: Rows) -> Metrics:
        labels = self.match.codes[dataset.labels]
        return self._measure(
            (self.predictor.inputs(items), labels[chunk])
            for chunk, items in self.items(dataset, rows)
        )

    def _run_on_own_data(self) -> Evaluation:
        source, split = self._build_own_data(), self.request.split or "val"
        rows, known = self.requested_rows({split: source.splits[split]}), self.config["classes"]
        codes = ClassMatch.of(source.classes, np.ones(len(source.classes)), known).codes
        seen: list[int] = []

        def batches() -> Iterator[tuple[Any, Codes]]:
            for batch in source.batches(split, in_batches(rows, self.config["batch_size"])):
                seen.extend(labels := batch.labels.tolist())
                yield batch.inputs if self.has_own("model") else batch.images, codes[labels]

        metrics = self._measure(batches())
        counts = np.bincount(seen, minlength=len(source.classes))
        evaluation = Evaluation(metrics, int(counts[codes != UNKNOWN].sum()))
        return ClassMatch.of(source.classes, counts, known).annotate(evaluation)

    def _build_own_data(self) -> OwnSource:
        """Build the user's data set as a trial does, from its code where the search found it."""
        request, device = self.request, self.predictor.device
        params = ClassificationParams.model_validate(request.params)
        shared = {"training": request.training, "import_folders": self.parts.import_folders}
        path = Path(request.data.path) if request.data.path else None
        context = Context(data=path, device_type="cuda" if device.type == "cuda" else "cpu")
        try:
            return OwnSource(params, TrialSettings.model_validate(shared), context)
        except (ImportError, OSError, ValueError) as error:
            raise UserError(
                f"the data set {params.dataset.name} cannot be built: {error}"
            ) from None

    def _measure(self, batches: Iterable[tuple[Any, Codes]]) -> Metrics:
        predictor, classes = self.predictor, len(self.config["classes"])
        accumulator = MetricAccumulator(classes, predictor.device)
        kept = []
        with predictor.computing():
            for inputs, codes in batches:
                labels = torch.from_numpy(codes).to(predictor.device)
                is_known = labels != UNKNOWN
                logits, labels = predictor.logits(inputs)[is_known], labels[is_known]
                accumulator.add(logits, labels)
                if self.has_own("metric"):
                    kept.append((logits.float().cpu(), labels.cpu()))
        columns = map(torch.cat, zip(*kept, strict=True))
        return accumulator.result() | self.own_metrics(*columns, num_classes=classes)
