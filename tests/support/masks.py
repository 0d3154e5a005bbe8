"""Small generated data sets for segmentation."""

import numpy as np
from PIL import Image

from support.exports import photo

PALETTE = np.array([(60, 16, 152), (132, 41, 246), (226, 169, 41)], np.uint8)


def stripes(number, classes=3):
    """Each pixel's class, in an image of 24 by 16."""
    return ((np.indices((16, 24))[1] + number) // 4 % classes).astype(np.uint8)


def as_index(classes):
    return Image.fromarray(classes)


def as_colours(classes):
    return Image.fromarray(PALETTE[classes])


def as_palette(classes, order=(0, 1, 2)):
    """`order` has the place of each class in the file's palette."""
    image = Image.fromarray(np.array(order, np.uint8)[classes])
    image.putpalette(PALETTE[np.argsort(order)].tobytes())
    return image


def pairs(root, image="images/{}.jpg", mask="masks/{}.png", draw=None, numbers=range(5)):
    for number in numbers:
        photo(root / image.format(number), (24, 16))
        (file := root / mask.format(number)).parent.mkdir(parents=True, exist_ok=True)
        (draw(number) if draw else as_index(stripes(number))).save(file)
    return root


def scene(number, shape=(12, 16, 20)):
    """A volume with a bright and a dark block in noise, and its mask."""
    rng, mask = np.random.default_rng(number), np.zeros(shape, np.int64)
    for label in (1, 2):
        mask[tuple(slice(start, start + 6) for start in rng.integers(np.array(shape) - 5))] = label
    return (np.array([500, 900, 100])[mask] + rng.normal(0, 40, shape)).astype(np.int16), mask


def volumes(root, count=10):
    root.mkdir(exist_ok=True)
    for number in range(count):
        for suffix, array in zip(["", "_mask"], scene(number), strict=True):
            np.save(root / f"case{number}{suffix}.npy", array)
    return root
