"""A segmenter's predictions: written as masks of the inputs' own size, or scored against masks."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from PIL import Image, ImageOps
from torch import Tensor

from tunekit.contract import Metrics
from tunekit.data.array_store import VolumeStore
from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import comparable, printable
from tunekit.data.formats.array_files import VOLUME_KEYS, read_array
from tunekit.data.formats.tree import VOLUME_SUFFIXES
from tunekit.data.nifti import NIFTI_SUFFIXES, nifti_file
from tunekit.data.splits import Rows
from tunekit.errors import UserError
from tunekit.export.predictor import Item
from tunekit.export.uncertainty import MEASURES, Uncertainty
from tunekit.tasks.base.evaluation import UNKNOWN, ClassEvaluator, Evaluation
from tunekit.tasks.base.prediction import PICTURE_SIDE, BaseWriter, PredictRequest, picture_of
from tunekit.tasks.base.prediction_files import Input
from tunekit.tasks.segmentation.class_map import VOID, ClassMap
from tunekit.tasks.segmentation.data import Dataset
from tunekit.tasks.segmentation.inference import Predictor
from tunekit.tasks.segmentation.metrics import MetricAccumulator, scores
from tunekit.tasks.segmentation.model import strips
from tunekit.tasks.segmentation.settings import SegmentationData
from tunekit.training.drawing import INK, contact_sheet, with_legend
from tunekit.training.lettering import save_picture

logger = logging.getLogger(__name__)

_TINT = 0.55

Maps = dict[str, np.ndarray]
"""Each of `MEASURES` for each pixel, if they were asked for."""


class Writer(BaseWriter[Predictor]):
    """Writes a mask for each input, `predictions.csv` that lists them, and `classes.json`."""

    def __init__(self, predictor: Predictor, request: PredictRequest) -> None:
        super().__init__(predictor, request)
        passes = request.passes
        self._uncertainty = Uncertainty(predictor, predictor.model, passes) if passes else None

    def find_inputs(self) -> list[Input]:
        return self.request.inputs(
            IMAGE_SUFFIXES if self.predictor.takes_images else VOLUME_SUFFIXES
        )

    def read(self, file: str) -> Item:
        if self.predictor.takes_images:
            return self.predictor.read(file)
        return self.predictor.volume(read_array(file, VOLUME_KEYS))

    def headers(self) -> Mapping[str, Sequence[str]]:
        return {"predictions.csv": ["path", "mask", *(MEASURES if self._uncertainty else ())]}

    def predict(self, items: Sequence[Item]) -> Sequence[Any]:
        return self.predictor.map(self._forward, items)

    def write(self, source: Input, answer: tuple[np.ndarray, Maps]) -> None:
        (mask, maps), request = answer, self.request
        if source.file.lower().endswith(NIFTI_SUFFIXES):
            values = np.array(self.config["mask_values"], np.uint8).take(mask)
            suffix, content = ".nii.gz", nifti_file(values, like=source.file)
        else:
            suffix = ".png" if self.predictor.takes_images else ".npy"
            content = self.predictor.mask_file(mask)
        (file := request.file("masks", source, suffix)).write_bytes(content)
        means = (f"{values.mean(dtype=float):.6g}" for values in maps.values())
        self.add_row(source, printable(file.relative_to(request.out)), *means)
        if maps:
            np.savez(request.file("uncertainty", source, ".npz"), allow_pickle=False, **maps)
        if request.pictures:
            save_picture(
                self._picture(source, mask, maps), request.file("pictures", source, ".png")
            )

    def finish(self) -> str:
        values = dict(zip(self.config["classes"], self.config["mask_values"], strict=True))
        (self.request.out / "classes.json").write_text(json.dumps(values, indent=2))
        return f"masks of {len(values)} classes"

    def _forward(self, items: Sequence[Item]) -> list[tuple[np.ndarray, Maps]]:
        predictor, uncertainty = self.predictor, self._uncertainty
        maps = [Maps() for _ in items]
        if uncertainty:
            inputs, size = predictor.stacked(items), self.config["batch_size"]
            found = predictor.model.tiled(
                inputs, size, lambda tiles: uncertainty(tiles, len(tiles))
            )
            for own, item, small in zip(maps, items, found, strict=True):
                parts = [strip.half().cpu().numpy() for _, strip in strips(small, item.original)]
                own.update(zip(MEASURES, np.concatenate(parts, axis=1), strict=True))
        return list(zip(predictor.forward(items), maps, strict=True))

    def _picture(self, source: Input, mask: np.ndarray, maps: Maps) -> Image.Image:
        """Draw the input and its mask. A volume shows its most occupied slice."""
        if self.predictor.takes_images:
            photo = picture_of(source)
        else:
            depth = (mask != np.bincount(mask.ravel()).argmax()).sum(axis=(1, 2)).argmax()
            mask, maps = mask[depth], {name: values[depth] for name, values in maps.items()}
            grey = self.read(source.file).inputs[depth, ..., 0].numpy()
            photo = ImageOps.contain(_shaded(grey - grey.min(), "gray"), (PICTURE_SIDE // 2,) * 2)
        colours = np.array(self.config["colours"], np.uint8)
        tint = np.asarray(Image.fromarray(mask).resize(photo.size, Image.Resampling.NEAREST))
        tiles = {"": photo, "mask": Image.blend(photo, Image.fromarray(colours[tint]), _TINT)}
        for name, values in maps.items():
            tiles[f"{name}, up to {values.max():.2g} nats"] = _shaded(values, "magma")
        captions = [[(text, INK)] for text in tiles]
        sheet = contact_sheet(source.name, list(tiles.values()), captions, photo.size, columns=2)
        legend = zip(self.config["classes"], map(tuple, colours.tolist()), strict=True)
        return with_legend(sheet, dict(legend))


def _shaded(values: np.ndarray, colormap: str) -> Image.Image:
    shares = values.astype(np.float32) / (float(values.max()) or 1)
    return Image.fromarray(colormaps[colormap](shares, bytes=True)[..., :3])


class Evaluator(ClassEvaluator[Predictor, Dataset]):
    """Scores a segmenter at the masks' own size. Pixels of a class that it lacks count as void."""

    @cached_property
    def _class_map(self) -> ClassMap:
        values = zip(self.config["classes"], self.config["values"], strict=True)
        return ClassMap(dict(values), self.config["empty"], "")

    def read_dataset(self, data: SegmentationData, side: int) -> Dataset:
        """Read other data than the search's.

        Masks whose values have no names that the winner knows are read as its own were.
        """
        dataset = None
        if data.classes is None:
            with suppress(UserError):
                dataset = super().read_dataset(data, side)
            if not (dataset and _has_known_names(dataset.class_map, self._class_map)):
                dataset = None
                data = data.model_copy(update={"classes": self._class_map.classes})
        dataset = dataset or super().read_dataset(data, side)
        logger.info("Void, and so not scored: %s", dataset.class_map.void)
        return dataset

    def score(self, dataset: Dataset, rows: Rows) -> Evaluation:
        takes = holds = "images"
        if not self.predictor.takes_images:
            takes = f"volumes of {len(self.config['mean'])} channels"
        if isinstance(dataset.store, VolumeStore):
            holds = f"volumes of {dataset.store.shapes[rows[0]][-1]} channels"
        if takes != holds:
            raise UserError(f"the winner takes {takes}, and the data has {holds}")
        return super().score(dataset, rows)

    def class_counts(self, dataset: Dataset, rows: Rows) -> np.ndarray:
        return dataset.class_counts(rows)

    def measure(self, dataset: Dataset, rows: Rows) -> Metrics:
        predictor, matched = self.predictor, self.match.codes
        codes = np.full(VOID + 1, VOID, np.uint8)
        codes[: len(matched)] = np.where(matched == UNKNOWN, VOID, matched)
        classes = len(self.config["classes"])
        accumulator = MetricAccumulator(classes, predictor.device)
        with predictor.computing():
            for row, logits in self._logits(dataset, rows):
                mask = torch.from_numpy(codes.take(dataset.mask(row))).to(predictor.device)
                for part, strip in strips(logits, mask.shape):
                    accumulator.add(strip, mask[part])
        confusion = accumulator.confusion()
        metrics = scores(confusion, self._class_map) | {"loss": accumulator.loss()}
        return metrics | self.own_metrics(torch.from_numpy(confusion), num_classes=classes)

    def _logits(self, dataset: Dataset, rows: Rows) -> Iterator[tuple[int, Tensor]]:
        for chunk, items in self.items(dataset, rows):
            for places in self.predictor.batches(items):
                logits = self.predictor.logits([items[place] for place in places])
                yield from zip(chunk[places].tolist(), logits, strict=True)


def _has_known_names(found: ClassMap, known: ClassMap) -> bool:
    """Whether the two maps share a class name. A class that is called by its value has none."""
    names = {name for name, values in found.classes.items() if [name] != list(map(str, values))}
    return not set(map(comparable, names)).isdisjoint(map(comparable, known.classes))
