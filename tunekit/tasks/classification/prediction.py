"""`predict` for a classifier: a table of labels and probabilities."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from tunekit.data.decoding import IMAGE_SUFFIXES, decode, in_colour
from tunekit.data.files import printable
from tunekit.data.sheets import path_cell, text_cell
from tunekit.errors import UserError
from tunekit.export.predictor import Item
from tunekit.export.uncertainty import MEASURES, Uncertainty
from tunekit.tasks.base.prediction import PredictRequest, tallied
from tunekit.tasks.base.prediction_files import Input
from tunekit.tasks.classification.inference import Predictor, Verdict
from tunekit.training.drawing import INK, Caption, contact_sheet

_TILE, _COLUMNS, _TILES = 160, 8, 48


def predict(predictor: Predictor, order: PredictRequest) -> str:
    if order.pictures and not predictor.takes_images:
        raise UserError("the winner takes arrays of one's own data set, which cannot be drawn")
    inputs = order.inputs(IMAGE_SUFFIXES if predictor.takes_images else (".npy", ".npz"))
    uncertainty = Uncertainty(predictor, predictor.logits, order.passes) if order.passes else None
    run = partial(predictor.map, partial(_forward, predictor, uncertainty))
    header = ["path", "label", "confidence", *(MEASURES if uncertainty else ())]
    header += [f"p({name})" for name in predictor.model.classes]
    labels, captions = Counter[str](), {}
    with order.table("predictions.csv", header) as add:
        answers = order.answers(inputs, predictor.read, run, predictor.config["batch_size"])
        for source, (verdict, unsure) in answers:
            numbers = (f"{n:.6g}" for n in [verdict.confidence, *unsure, *verdict.probabilities])
            add([path_cell(source.name), text_cell(verdict.label), *numbers])
            labels[verdict.label] += 1
            if order.pictures:
                captions[source] = _caption(source, verdict, unsure)
    _draw(captions, order)
    return tallied(labels.most_common())


def _forward(
    predictor: Predictor, uncertainty: Uncertainty | None, items: Sequence[Item]
) -> list[tuple[Verdict, list[float]]]:
    unsure: list[list[float]] = [[]] * len(items)
    if uncertainty:
        unsure = uncertainty(predictor.inputs(items), len(items)).tolist()
    return list(zip(predictor.forward(items), unsure, strict=True))


def _caption(source: Input, verdict: Verdict, unsure: Sequence[float]) -> Caption:
    lines = [(f"{verdict.label} ({verdict.confidence:.0%})", INK), (printable(source.stem), "grey")]
    measures = ", ".join(f"{name} {n:.2g}" for name, n in zip(MEASURES, unsure, strict=False))
    return lines + [(measures, "grey")] * bool(unsure)


def _draw(captions: dict[Input, Caption], order: PredictRequest) -> None:
    sources = list(captions)
    for number, start in enumerate(range(0, len(sources), _TILES), 1):
        shown = sources[start : start + _TILES]
        images = [in_colour(decode(source.file, _TILE, whole=True)[0]) for source in shown]
        title = f"Predictions {start + 1} to {start + len(shown)}"
        sheet = contact_sheet(title, images, [captions[s] for s in shown], (_TILE,) * 2, _COLUMNS)
        (order.out / "pictures").mkdir(exist_ok=True)
        sheet.save(order.out / "pictures" / f"sheet-{number:03}.png")
