"""The built-in sample: generated shapes on mottled ground, with masks and COCO boxes."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from tunekit.data.cache import cached_folder

SAMPLE_SIDE = 96
"""The longer side of the sample's images, in pixels."""

_SHAPES = {"disc": (210, 70, 60), "square": (70, 190, 80), "triangle": (80, 110, 230)}
_COUNT, _HEIGHT, _CELL = 240, 64, 32


def sample_folder(cache: Path) -> Path:
    """Return the sample's folder. It is written as files, so that it is read like any data."""
    return cached_folder(cache / "samples" / "shapes", _write)


def _write(folder: Path) -> None:
    rng, images, boxes = np.random.default_rng(0), [], []
    for kind in ("images", "masks"):
        (folder / kind).mkdir(parents=True)
    for number in range(_COUNT):
        image, mask, drawn = _scene(rng)
        image.save(folder / "images" / f"{number:03}.png", compress_level=1)
        mask.save(folder / "masks" / f"{number:03}.png")
        images.append({"id": number, "file_name": f"images/{number:03}.png"})
        boxes += [box | {"image_id": number} for box in drawn]
    categories = [{"id": code, "name": name} for code, name in enumerate(_SHAPES, 1)]
    coco = {"images": images, "annotations": boxes, "categories": categories}
    (folder / "boxes.json").write_text(json.dumps(coco), encoding="utf-8")
    (folder / "classes.txt").write_text("\n".join(["ground", *_SHAPES]), encoding="utf-8")


def _scene(rng: np.random.Generator) -> tuple[Image.Image, Image.Image, list[dict[str, Any]]]:
    """Draw one to three shapes, each in a cell of its own."""
    size, columns = (SAMPLE_SIDE, _HEIGHT), SAMPLE_SIDE // _CELL
    ground = Image.fromarray(rng.integers(70, 170, (4, 6, 3), np.uint8))
    image, mask, boxes = ground.resize(size), Image.new("L", size), []
    for cell in rng.permutation(columns * _HEIGHT // _CELL)[: rng.integers(1, 4)].tolist():
        code, side = int(rng.integers(len(_SHAPES))), int(rng.integers(16, _CELL))
        corner = np.array(divmod(cell, columns)[::-1]) * _CELL + rng.integers(0, _CELL - side, 2)
        (left, top), (right, bottom) = corner.tolist(), (corner + side - 1).tolist()
        name, colour = list(_SHAPES.items())[code]
        tint = tuple((np.array(colour) + rng.integers(-25, 25, 3)).tolist())
        _draw(image, name, (left, top, right, bottom), tint)
        _draw(mask, name, (left, top, right, bottom), code + 1)
        boxes.append({"category_id": code + 1, "bbox": [left, top, side, side]})
    return image, mask, boxes


def _draw(image: Image.Image, name: str, box: tuple[int, ...], fill: int | tuple[int, ...]) -> None:
    draw, (left, top, right, bottom) = ImageDraw.Draw(image), box
    if name == "triangle":
        draw.polygon([(left, bottom), (right, bottom), ((left + right) // 2, top)], fill)
    else:
        (draw.ellipse if name == "disc" else draw.rectangle)(box, fill)
