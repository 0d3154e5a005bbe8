"""`predict` for a segmenter: a mask for each input, at its own size."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageOps

from tunekit.data.decoding import IMAGE_SUFFIXES
from tunekit.data.files import printable
from tunekit.data.formats.array_files import VOLUME_KEYS, read_array
from tunekit.data.formats.tree import ARRAY_SUFFIXES
from tunekit.data.sheets import path_cell
from tunekit.export.predictor import Item
from tunekit.export.uncertainty import MEASURES, Uncertainty
from tunekit.tasks.base.prediction import PICTURE_SIDE, PredictRequest, picture_of
from tunekit.tasks.base.prediction_files import Input
from tunekit.tasks.segmentation.inference import Predictor
from tunekit.tasks.segmentation.model import strips
from tunekit.training.drawing import INK, contact_sheet, with_legend

_TINT, _BATCHES_AT_ONCE = 0.55, 2

Maps = dict[str, np.ndarray]
"""Each of `MEASURES` for each pixel, if they were asked for."""


def predict(predictor: Predictor, order: PredictRequest) -> str:
    config, is_flat = predictor.config, predictor.takes_images
    inputs = order.inputs(IMAGE_SUFFIXES if is_flat else ARRAY_SUFFIXES)
    read = predictor.read if is_flat else partial(_read_volume, predictor)
    uncertainty = Uncertainty(predictor, predictor.model, order.passes) if order.passes else None
    run = partial(predictor.map, partial(_forward, predictor, uncertainty))
    at_once = _BATCHES_AT_ONCE * config["batch_size"] if is_flat else 1
    with order.table("predictions.csv", ["path", "mask", *MEASURES * bool(uncertainty)]) as add:
        for source, (mask, maps) in order.answers(inputs, read, run, at_once):
            file = order.file("masks", source, ".png" if is_flat else ".npy")
            file.write_bytes(predictor.mask_file(mask))
            means = (f"{values.mean(dtype=float):.6g}" for values in maps.values())
            add([path_cell(source.name), printable(file.relative_to(order.out)), *means])
            if maps:
                np.savez(order.file("uncertainty", source, ".npz"), allow_pickle=False, **maps)
            if order.pictures:
                _picture(predictor, source, mask, maps).save(order.file("pictures", source, ".png"))
    values = dict(zip(config["classes"], config["mask_values"], strict=True))
    (order.out / "classes.json").write_text(json.dumps(values, indent=2))
    return f"masks of {len(values)} classes"


def _read_volume(predictor: Predictor, file: str | Path) -> Item:
    return predictor.volume(read_array(str(file), VOLUME_KEYS))


def _forward(
    predictor: Predictor, uncertainty: Uncertainty | None, items: Sequence[Item]
) -> list[tuple[np.ndarray, Maps]]:
    maps = [Maps() for _ in items]
    if uncertainty:
        inputs, size = predictor.stacked(items), predictor.config["batch_size"]
        found = predictor.model.tiled(inputs, size, lambda tiles: uncertainty(tiles, len(tiles)))
        for own, item, small in zip(maps, items, found, strict=True):
            parts = [strip.half().cpu().numpy() for _, strip in strips(small, item.original)]
            own.update(zip(MEASURES, np.concatenate(parts, axis=1), strict=True))
    return list(zip(predictor.forward(items), maps, strict=True))


def _picture(predictor: Predictor, source: Input, mask: np.ndarray, maps: Maps) -> Image.Image:
    """A volume shows the slice that has least of its commonest class."""
    if predictor.takes_images:
        photo = picture_of(source)
    else:
        depth = (mask != np.bincount(mask.ravel()).argmax()).sum(axis=(1, 2)).argmax()
        mask, maps = mask[depth], {name: values[depth] for name, values in maps.items()}
        grey = _read_volume(predictor, source.file).inputs[depth, ..., 0].numpy()
        photo = _shaded(grey - grey.min(), "gray")
        photo = ImageOps.contain(photo, (PICTURE_SIDE // 2,) * 2)
    classes, colours = predictor.model.classes, np.array(predictor.config["colours"], np.uint8)
    tint = np.asarray(Image.fromarray(mask).resize(photo.size, Image.Resampling.NEAREST))
    tiles = {"": photo, "mask": Image.blend(photo, Image.fromarray(colours[tint]), _TINT)}
    tiles |= {f"{name}, up to {m.max():.2g} nats": _shaded(m, "magma") for name, m in maps.items()}
    captions = [[(text, INK)] for text in tiles]
    sheet = contact_sheet(source.name, list(tiles.values()), captions, photo.size, columns=2)
    return with_legend(sheet, dict(zip(classes, map(tuple, colours.tolist()), strict=True)))


def _shaded(values: np.ndarray, colormap: str) -> Image.Image:
    shares = values.astype(np.float32) / (float(values.max()) or 1)
    return Image.fromarray(colormaps[colormap](shares, bytes=True)[..., :3])
