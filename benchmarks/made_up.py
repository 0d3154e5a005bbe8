"""Labelled images that are made up on the spot, for benchmarks that measure only speed."""

import numpy as np
from PIL import Image, ImageDraw

CLASSES = 5


def write_images(folder, labels, count, side, is_grey=False, is_varied=False):
    """Write JPEG files in the ratio 4:3, with `labels` of `classes`, `tags`, `boxes` or `masks`.

    Their shorter side is `side`. If they are varied, it is as little as half of that.
    """
    rng = np.random.default_rng(0)
    tags = ["image," + ",".join(f"tag{label}" for label in range(CLASSES))]
    for number in range(count):
        height = int(rng.integers(side // 2, side + 1)) if is_varied else side
        size = height * 4 // 3, height
        coarse = Image.fromarray(rng.integers(256, size=(24, 32, 3), dtype=np.uint8))
        image = coarse.convert("L" if is_grey else "RGB").resize(size, Image.Resampling.BICUBIC)
        label, (x, y) = number % CLASSES, rng.uniform(0.3, 0.7, 2)
        name = f"class{label}/{number}.jpg" if labels == "classes" else f"images/{number}.jpg"
        image.save(_within(folder, name), quality=90)
        if labels == "tags":
            flags = (rng.random(CLASSES) < 0.3) | (np.arange(CLASSES) == label)
            tags.append(",".join([name, *map(str, flags.astype(int))]))
        elif labels == "boxes":
            _within(folder, f"labels/{number}.txt").write_text(f"{label} {x} {y} 0.4 0.4\n")
        elif labels == "masks":
            mask = Image.new("L", size)
            ImageDraw.Draw(mask).circle((x * size[0], y * height), height / 4, label + 1)
            mask.save(_within(folder, f"masks/{number}.png"))
    if labels == "tags":
        (folder / "labels.csv").write_text("\n".join(tags))


def _within(folder, name):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    return folder / name
