"""A classifier's predictions: written as a table of probabilities, or scored against labels."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tunekit.contract import Context, Metrics
from tunekit.data.batches import in_batches
from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import printable
from tunekit.data.pixels import read_picture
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
from tunekit.tasks.classification.inference import Prediction, Predictor, Tagging
from tunekit.tasks.classification.metrics import MetricAccumulator, TagAccumulator
from tunekit.tasks.classification.plots import tag_lines
from tunekit.tasks.classification.settings import ClassificationParams, TrialSettings
from tunekit.training.drawing import INK, Caption, contact_sheet
from tunekit.training.lettering import save_picture

_TILE, _COLUMNS, _TILES = 160, 8, 48


class Writer(BaseWriter[Predictor]):
    """Writes `predictions.csv`, and contact sheets if pictures are wanted."""

    def __init__(self, predictor: Predictor, request: PredictRequest) -> None:
        super().__init__(predictor, request)
        if request.pictures and not predictor.takes_images:
            raise UserError("the winner takes arrays of one's own data set, which cannot be drawn")
        passes, threshold = request.passes, request.threshold
        if passes and predictor.gives_tags:
            raise UserError(
                "--uncertainty does not apply to tags; the table has each tag's own probability"
            )
        if threshold is not None:
            if not predictor.gives_tags:
                raise UserError("--threshold does not apply to classification, except to tags")
            predictor.config["thresholds"] = [threshold] * len(self.config["classes"])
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
        answer = ["tags"] if self.predictor.gives_tags else ["label", "confidence"]
        return {"predictions.csv": ["path", *answer, *measures, *probabilities]}

    def predict(self, items: Sequence[Item]) -> Sequence[Any]:
        return self.predictor.map(self._forward, items)

    def write(self, source: Input, answer: tuple[Prediction | Tagging, list[float]]) -> None:
        prediction, measures = answer
        if isinstance(prediction, Tagging):
            labels, numbers = prediction.tags, prediction.probabilities
            cell = _joined(labels)
        else:
            labels, cell = [prediction.label], prediction.label
            numbers = [prediction.confidence, *measures, *prediction.probabilities]
        self.add_row(source, text_cell(cell), *(f"{n:.6g}" for n in numbers))
        self._labels.update(labels)
        if self.request.pictures:
            self._captions[source] = self._caption(
                source, labels, prediction.probabilities, measures
            )

    def finish(self) -> str:
        sources, folder = list(self._captions), self.request.out / "pictures"
        for number, start in enumerate(range(0, len(sources), _TILES), 1):
            shown = sources[start : start + _TILES]
            images = [read_picture(source.file, _TILE) for source in shown]
            captions = [self._captions[source] for source in shown]
            title = f"Predictions {start + 1} to {start + len(shown)}"
            folder.mkdir(exist_ok=True)
            sheet = contact_sheet(title, images, captions, (_TILE, _TILE), _COLUMNS)
            save_picture(sheet, folder / f"sheet-{number:03}.png")
        return most_common(self._labels)

    def _forward(self, items: Sequence[Item]) -> list[tuple[Prediction | Tagging, list[float]]]:
        measures: list[list[float]] = [[] for _ in items]
        if self._uncertainty:
            measures = self._uncertainty(self.predictor.inputs(items), len(items)).tolist()
        return list(zip(self.predictor.forward(items), measures, strict=True))

    def _caption(
        self, source: Input, labels: list[str], probabilities: list[float], measures: list[float]
    ) -> Caption:
        by_name = dict(zip(self.config["classes"], probabilities, strict=True))
        given = tag_lines([(f"{label} ({by_name[label]:.0%})", INK) for label in labels])
        lines = [*given, (printable(source.stem), "grey")]
        if measures:
            named = (f"{name} {value:.2g}" for name, value in zip(MEASURES, measures, strict=True))
            lines.append((", ".join(named), "grey"))
        return lines


def _joined(tags: Sequence[str]) -> str:
    """Return tags as a row of a CSV with semicolons, in which a tag that has one is quoted."""
    row = io.StringIO()
    csv.writer(row, delimiter=";").writerow(tags)
    return row.getvalue().removesuffix("\r\n")


class Evaluator(ClassEvaluator[Predictor, Dataset]):
    """Scores a classifier on images, or on the user's own data set if it was trained on that."""

    def run(self) -> Evaluation:
        return super().run() if self.predictor.takes_images else self._run_on_own_data()

    def read_dataset(self, data: Any, side: int) -> Dataset:
        if self.predictor.gives_tags and data.labels == "auto":  # A few rows may not show it.
            data = data.model_copy(update={"labels": "tags"})
        return super().read_dataset(data, side)

    def class_counts(self, dataset: Dataset, rows: Rows) -> np.ndarray:
        if dataset.has_tags and not self.predictor.gives_tags:
            raise UserError(
                "the images have tags, and the winner gives each image one class. "
                "If each cell is the name of one class, add data.labels=classes"
            )
        return dataset.counts(rows)

    def known_rows(self, dataset: Dataset, rows: Rows) -> Rows:
        if self.predictor.gives_tags:  # An image without any of its tags tests it too.
            return rows
        return rows[self.match.codes[dataset.labels[rows]] != UNKNOWN]

    def measure(self, dataset: Dataset, rows: Rows) -> Metrics:
        return self._measure(
            (self.predictor.inputs(items), self._matched(dataset.labels[chunk], self.match.codes))
            for chunk, items in self.items(dataset, rows)
        )

    def _matched(self, labels: np.ndarray, codes: Codes) -> np.ndarray:
        """Return `labels` as the winner's, whose places the data's classes have in `codes`."""
        if not self.predictor.gives_tags:
            return codes[labels]
        rows, found = labels.nonzero() if labels.ndim == 2 else (np.arange(len(labels)), labels)
        flags = np.zeros((len(labels), len(self.config["classes"]) + 1), np.float32)
        flags[rows, codes[found]] = 1
        return flags[:, :-1]  # The last column has caught what is `UNKNOWN`.

    def _run_on_own_data(self) -> Evaluation:
        source, split = self._build_own_data(), self.request.split or "val"
        rows, known = self.requested_rows({split: source.splits[split]}), self.config["classes"]
        codes = ClassMatch.of(source.classes, np.ones(len(source.classes)), known).codes
        counts = np.zeros(len(source.classes), np.int64)

        def batches() -> Iterator[tuple[Any, np.ndarray]]:
            for batch in source.batches(split, in_batches(rows, self.config["batch_size"])):
                labels = batch.labels.cpu().numpy()
                np.add.at(counts, labels.nonzero()[1] if source.has_tags else labels, 1)
                inputs = batch.inputs if self.has_own("model") else batch.images
                yield inputs, self._matched(labels, codes)

        metrics = self._measure(batches())
        count = len(rows) if source.has_tags else int(counts[codes != UNKNOWN].sum())
        return ClassMatch.of(source.classes, counts, known).annotate(Evaluation(metrics, count))

    def _build_own_data(self) -> OwnSource:
        """Build the user's data set as a trial does, from its code where the search found it."""
        request, device = self.request, self.predictor.device
        params = ClassificationParams.model_validate(request.params)
        shared = {"training": request.training, "import_folders": self.parts.import_folders}
        shared["data"] = {"labels": "tags" if self.predictor.gives_tags else "classes"}
        path = Path(request.data.path) if request.data.path else None
        context = Context(data=path, device_type="cuda" if device.type == "cuda" else "cpu")
        try:
            return OwnSource(params, TrialSettings.model_validate(shared), context)
        except (ImportError, OSError, ValueError) as error:
            raise UserError(
                f"the data set {params.dataset.name} cannot be built: {error}"
            ) from None

    def _measure(self, batches: Iterable[tuple[Any, np.ndarray]]) -> Metrics:
        predictor, classes = self.predictor, len(self.config["classes"])
        accumulator = (
            TagAccumulator(self.config["classes"], self.config["thresholds"])
            if predictor.gives_tags
            else MetricAccumulator(classes, predictor.device)
        )
        kept = []
        with predictor.computing():
            for inputs, matched in batches:
                labels = torch.from_numpy(matched).to(predictor.device)
                logits = predictor.logits(inputs)
                if not predictor.gives_tags:
                    logits, labels = logits[labels != UNKNOWN], labels[labels != UNKNOWN]
                accumulator.add(logits, labels)
                if self.has_own("metric"):
                    kept.append((logits.float().cpu(), labels.cpu()))
        columns = map(torch.cat, zip(*kept, strict=True))
        return accumulator.result() | self.own_metrics(*columns, num_classes=classes)
